package config

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func repeatNumbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func TestCheck_AllocatesInProportionToFileSize(t *testing.T) {
	const maxAllocatedBytes = 512 << 20
	for name, test := range map[string]struct{ text, expectedError string }{
		"duplicate keys":    {strings.Repeat("site: a\n", 100_000), `:2: mapping key "site" already defined at line 1`},
		"many keys":         {repeatNumbered("k%d: a\n", 90_000), "more than 2000 keys"},
		"aliased scalar":    {"site: &a " + strings.Repeat("x", 500_000) + "\npools:\n" + strings.Repeat("- name: *a\n", 40_000), "aliases expand"},
		"nested aliases":    {"a: &a [" + strings.Repeat("x,", 999) + "]\nb: &b [" + strings.Repeat("*a,", 999) + "]\nc: [" + strings.Repeat("*b,", 999) + "]", "aliases expand"},
		"recursive alias":   {"pools: &a [*a]", "inside its own anchor"},
		"many pools":        {"site: a\npools:\n" + repeatNumbered("- {name: p%[1]d, listen: ':80', hosts: [h%[1]d]}\n", 10_000), ""},
		"conflicting pools": {"site: a\npools:\n" + repeatNumbered("- {name: p%d, listen: ':80'}\n", 10_000), "both listen on :80"},
		"shared host": {
			"site: a\npools:\n- {name: a, listen: ':80'}\n- {name: b, listen: ':80', hosts: [x, y]}\n- {name: c, listen: ':80', hosts: [z, y]}\n",
			"conflicts with pool b: both serve the host y",
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "controller.yaml")
			if err := os.WriteFile(path, []byte(test.text), 0o600); err != nil {
				t.Fatal(err)
			}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := Check(path)
			runtime.ReadMemStats(&after)
			if (err == nil) != (test.expectedError == "") || !strings.Contains(fmt.Sprint(err), test.expectedError) {
				t.Errorf("error %.300v, expected %q", err, test.expectedError)
			}
			if allocated := after.TotalAlloc - before.TotalAlloc; allocated > maxAllocatedBytes {
				t.Errorf("allocated %d MiB for %d KiB", allocated>>20, len(test.text)>>10)
			}
		})
	}
}
