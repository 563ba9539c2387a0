// Package reference generates the schemas and pages in docs/reference from types and their comments.
// Tests check that those files match the code, and `make docs` rewrites them.
package reference

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// findModuleRoot returns the nearest ancestor of the working directory that has a go.mod.
func findModuleRoot(t testing.TB) string {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatalf("no go.mod was found: %v", err)
	return ""
}

// AssertFileMatches checks that a file in docs/reference has this text.
func AssertFileMatches(t testing.TB, name, text string) {
	t.Helper()
	path := filepath.Join(findModuleRoot(t), "docs", "reference", name)
	if os.Getenv("PANACEA_WRITE_DOCS") != "" {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	stored, err := os.ReadFile(path)
	if diff := cmp.Diff(string(stored), text); err != nil || diff != "" {
		t.Errorf("docs/reference/%s is out of date: run `make docs` (%v)\n%s", name, err, diff)
	}
}

// AssertJSONMatches calls AssertFileMatches with document as indented JSON.
func AssertJSONMatches[T any](t testing.TB, name string, document T) {
	t.Helper()
	data, err := json.MarshalIndent(document, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	AssertFileMatches(t, name, string(data)+"\n")
}

// Heading returns the header of a generated page.
func Heading(title string) string {
	return "# " + title + "\n\n<!-- Written from the code by `make docs`. -->\n\n"
}
