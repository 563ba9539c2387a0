package api

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func openKeyring(t *testing.T, dir string) *Keyring {
	t.Helper()
	k, err := OpenKeyring(dir)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func TestReplacedTokenLastsItsGraceAndNoLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		k := openKeyring(t, dir)
		first, reader := k.Valid()[0], k.Valid()[1]
		rotate := func(grace time.Duration) string {
			token, err := k.Rotate(Operator, time.Now().Add(grace))
			if err != nil {
				t.Fatal(err)
			}
			return token
		}
		expect := func(when string, operators ...string) {
			for _, k := range []*Keyring{k, openKeyring(t, dir)} {
				if len(k.Valid()) != len(operators)+1 || k.roleOf(reader) != ReadOnly || k.roleOf("") != "" ||
					slices.ContainsFunc(operators, func(token string) bool { return k.roleOf(token) != Operator }) {
					t.Errorf("%s, %d tokens are valid, or the wrong ones", when, len(k.Valid()))
				}
			}
		}
		second := rotate(time.Hour)
		third := rotate(2 * time.Hour)
		expect("within the grace", first, second, third)
		time.Sleep(time.Hour)
		if expect("after the first grace", second, third); k.roleOf(first) != "" {
			t.Error("a token outlived its grace")
		}
		expect("with no grace", rotate(0))
		for _, name := range []string{OperatorTokenFile, ReadOnlyTokenFile, retiringFile} {
			if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode().Perm() != 0o600 {
				t.Errorf("%s: %v, %v", name, info, err)
			}
		}
	})
}

func TestRetiringTokensOfVersion1StillOpen(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	if role := openKeyring(t, dir).roleOf("EXAMPLEEXAMPLEEXAMPLE"); role != ReadOnly {
		t.Errorf("role = %q", role)
	}
}
