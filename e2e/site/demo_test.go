//go:build e2e

package site_test

import (
	"regexp"
	"testing"

	"panacea/e2e/harness"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	output := h.Exec(h.Bin("panacea-lab"), "demo", "--duration", "40s")
	for _, expected := range []string{
		`Dashboard: http://127\.0\.0\.1:`, `fails in \d+s`,
		`requests failed +0 +\d+ +[1-9]`, `crashes +0 +[1-9] +[1-9]`, `rejuvenations +[1-9]`,
	} {
		if !regexp.MustCompile(expected).MatchString(output) {
			t.Errorf("expected %q in:\n%s", expected, output)
		}
	}
}
