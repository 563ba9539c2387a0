package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"panacea/internal/testutil"
)

func TestPredict_UsesEarlierRunsOnlyWithLearnFlag(t *testing.T) {
	var file strings.Builder
	file.WriteString("run,time,memory_bytes,event\n")
	for run, seconds := range []int{100, 150} {
		for second := range seconds {
			fmt.Fprintf(&file, "%d,%d,%d,\n", run, second, 1e7+9e7*second/seconds)
		}
		fmt.Fprintf(&file, "%d,%d,100000000,crash\n", run, seconds)
	}
	path := filepath.Join(t.TempDir(), "hidden.csv")
	testutil.Must(t, os.WriteFile(path, []byte(file.String()), 0o600))
	for _, c := range []struct {
		arguments []string
		code      int
		want      string
	}{
		{[]string{path}, 0, "saved 0/2"},
		{[]string{path}, 0, "See its effect with --learn"},
		{[]string{path, "--learn"}, 0, "saved 1/2"},
		{[]string{path, "--learn"}, 0, "After run 0: runs crash when memory reaches about 95 MiB"},
		{[]string{path, "--learn", "-o", "csv"}, 0, "\n0,100,,,,0\n1,0,,,,0\n"},
		{[]string{path, "--last", "1d"}, exitUsage, "--last needs --prometheus"},
		{nil, exitUsage, "specify one recording"},
	} {
		var output strings.Builder
		root := newRoot()
		root.SetArgs(append([]string{"predict"}, c.arguments...))
		root.SetOut(&output)
		root.SetErr(&output)
		if code := execute(t.Context(), root); code != c.code || !strings.Contains(output.String(), c.want) {
			t.Errorf("%v exited with %d, expected output %q:\n%s", c.arguments, code, c.want, &output)
		}
	}
}
