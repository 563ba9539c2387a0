package crashlog

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"panacea/internal/fleet"
)

func TestReadKillCause_MatchesOnlyRecentOOMMessage(t *testing.T) {
	const node = "FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory\n"
	accessLog := strings.Repeat("GET / 200\n", tailBytes)
	for name, c := range map[string]struct {
		log      string
		age      time.Duration
		expected fleet.KillCause
	}{
		"Node.js":                 {accessLog + node + strings.Repeat(" 1: 0xb78db3 v8::internal [node]\n", 100), 0, fleet.KilledByOOM},
		"a JVM":                   {"Terminating due to java.lang.OutOfMemoryError: Java heap space\n", 0, fleet.KilledByOOM},
		"CPython":                 {"MemoryError\n", 0, fleet.KilledByOOM},
		"a bug":                   {"TypeError: memory is undefined\n", 0, ""},
		"message before the tail": {node + accessLog, 0, ""},
		"stale message":           {node, time.Hour, ""},
	} {
		path, written := filepath.Join(t.TempDir(), "log"), time.Now().Add(-c.age)
		log := OpenAtEnd(path)
		if err := errors.Join(os.WriteFile(path, []byte(c.log), 0o600), os.Chtimes(path, written, written)); err != nil {
			t.Fatal(err)
		}
		if actual := log.ReadKillCause(); actual != c.expected {
			t.Errorf("%s: got %q, expected %q", name, actual, c.expected)
		}
	}
	if actual := OpenAtEnd(filepath.Join(t.TempDir(), "none")).ReadKillCause(); actual != "" {
		t.Errorf("no log: got %q", actual)
	}
}

func TestReadKillCause_AfterTruncation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	before := os.WriteFile(path, make([]byte, 100), 0o600)
	log := OpenAtEnd(path)
	if err := errors.Join(before, os.WriteFile(path, []byte("MemoryError\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if actual := log.ReadKillCause(); actual != fleet.KilledByOOM {
		t.Errorf("got %q", actual)
	}
}
