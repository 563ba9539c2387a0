package harness

import (
	"os"
	"path/filepath"
	"testing"
)

// ListDataFiles returns the CSV files in $DATA/directory, which holds benchmark data that is not in the
// repository. It skips the test if there are none.
func ListDataFiles(t testing.TB, directory string) []string {
	t.Helper()
	data := os.Getenv("DATA")
	if data == "" {
		t.Skip("needs data that is not in the repository: run make bench DATA=DIR, as docs/benchmarks.md describes")
	}
	if _, err := os.Stat(data); err != nil {
		t.Fatalf("DATA: %v", err)
	}
	paths, _ := filepath.Glob(filepath.Join(data, directory, "*.csv"))
	if len(paths) == 0 {
		t.Skipf("%s has no CSV files", filepath.Join(data, directory))
	}
	return paths
}
