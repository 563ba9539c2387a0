// Package package_test checks the scripts behind `make package`.
package package_test

import (
	"os/exec"
	"testing"
)

func TestVersion_SortsInCommitOrder(t *testing.T) {
	for described, expected := range map[string]string{
		"a9d092b":           "0.0.0+12.a9d092b",
		"928a647-dirty":     "0.0.0+12.928a647.dirty",
		"v1.2.0-rc1":        "1.2.0~rc1",
		"v1.2.0":            "1.2.0",
		"v1.2.0-3-g928a647": "1.2.0.3.g928a647",
	} {
		if got, err := exec.Command("sh", "version.sh", described, "12").Output(); err != nil || string(got) != expected+"\n" {
			t.Errorf("%s: got %q, %v; expected %s", described, got, err, expected)
		}
	}
}
