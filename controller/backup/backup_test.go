package backup

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"panacea/internal/testutil"
)

func createArchive(t testing.TB) []byte {
	dir := t.TempDir()
	err := os.CopyFS(dir, fstest.MapFS{
		"pki/ca.json": {Data: []byte("ca")}, "state.db": {Data: []byte("torn")}, "api.url": {}, "empty": {},
	})
	var packed bytes.Buffer
	if err == nil {
		snapshots := map[string]Snapshot{"state.db": strings.NewReader("whole")}
		err = Write(&packed, dir, snapshots, func(name string) bool { return name == "api.url" })
	}
	testutil.Must(t, err)
	return packed.Bytes()
}

func TestRestore_RoundTrips(t *testing.T) {
	released, err := os.ReadFile("testdata/format-1.tar.gz")
	testutil.Must(t, err)
	for _, packed := range [][]byte{createArchive(t), released} {
		dir := filepath.Join(t.TempDir(), "new")
		if err := Restore(bytes.NewReader(packed), dir, acceptAny); err != nil {
			t.Fatal(err)
		}
		for name, expected := range map[string]string{"pki/ca.json": "ca", "state.db": "whole", "empty": ""} {
			if actual, err := os.ReadFile(filepath.Join(dir, name)); err != nil || string(actual) != expected {
				t.Errorf("%s: %q, %v", name, actual, err)
			}
		}
		if _, err := os.Stat(filepath.Join(dir, "api.url")); err == nil {
			t.Error("an excluded file was restored")
		}
		if err := Restore(bytes.NewReader(packed), dir, acceptAny); err == nil || !strings.Contains(err.Error(), "not empty") {
			t.Errorf("a second restore: %v", err)
		}
	}
}

func TestWrite_FollowsSymlinks(t *testing.T) {
	volume, dir, restored := t.TempDir(), t.TempDir(), t.TempDir()
	var packed bytes.Buffer
	err := errors.Join(
		os.WriteFile(filepath.Join(volume, "key"), []byte("secret"), 0o600),
		os.Symlink(volume, filepath.Join(dir, "pki")), os.Symlink("pki/key", filepath.Join(dir, "token")),
		os.Symlink("gone", filepath.Join(dir, "dangling")),
		Write(&packed, dir, nil, func(string) bool { return false }), Restore(&packed, restored, acceptAny))
	for _, name := range []string{"pki/key", "token"} {
		if actual, _ := os.ReadFile(filepath.Join(restored, name)); err != nil || string(actual) != "secret" {
			t.Errorf("%s: %q, %v", name, actual, err)
		}
	}
}

func TestRestore_IgnoresLostAndFound(t *testing.T) {
	dir := t.TempDir()
	testutil.Must(t, os.Mkdir(filepath.Join(dir, "lost+found"), 0o700))
	testutil.Must(t, Restore(bytes.NewReader(createArchive(t)), dir, acceptAny))
}

func TestRestore_TruncatedArchiveLeavesNoFiles(t *testing.T) {
	packed, dir := createArchive(t), t.TempDir()
	for length := 0; length < len(packed); length += 3 {
		err := Restore(bytes.NewReader(packed[:length]), dir, acceptAny)
		if left, _ := os.ReadDir(dir); err == nil || len(left) > 0 {
			t.Fatalf("%d of %d bytes: %v, leaving %v", length, len(packed), err, left)
		}
	}
}

func FuzzRestore(f *testing.F) {
	f.Add(createArchive(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		parent := t.TempDir()
		err := Restore(bytes.NewReader(data), filepath.Join(parent, "dir"), acceptAny)
		siblings, _ := os.ReadDir(parent)
		if restored, _ := os.ReadDir(filepath.Join(parent, "dir")); len(siblings) != 1 || err != nil && len(restored) > 0 {
			t.Errorf("%v, leaving %v and %v", err, siblings, restored)
		}
	})
}

func acceptAny(string) error { return nil }
