package cli

import (
	"strings"
	"testing"
)

func TestInit_QuotesPathsForShell(t *testing.T) {
	var output strings.Builder
	root := newRoot()
	root.SetArgs([]string{"init", t.TempDir() + "/it's mine"})
	root.SetOut(&output)
	root.SetErr(&output)
	code := execute(t.Context(), root)
	for _, expected := range []string{"--config '/", `/it'\''s mine/controller.yaml'`, "--data-dir '/", `/it'\''s mine/data'`} {
		if code != 0 || !strings.Contains(output.String(), expected) {
			t.Errorf("exited with %d, expected output %s:\n%s", code, expected, &output)
		}
	}
}
