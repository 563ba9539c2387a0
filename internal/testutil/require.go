package testutil

import (
	"os"
	"testing"
)

// RequirePrerequisite ends the test if err reports a missing prerequisite, such as a program or a
// privilege. The test fails in CI, and is skipped elsewhere.
func RequirePrerequisite(t testing.TB, err error) {
	t.Helper()
	switch {
	case err == nil:
	case os.Getenv("CI") != "":
		t.Fatalf("missing prerequisite: %v", err)
	default:
		t.Skipf("missing prerequisite: %v", err)
	}
}
