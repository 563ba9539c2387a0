// Package layout_test holds the code to the map in docs/architecture.md.
package layout_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// mayImport lists what each top folder may use besides itself and internal.
var mayImport = map[string][]string{
	"agent":        {"overlay"},
	"controller":   {"lb", "overlay", "predictor", "rejuvenation"},
	"rejuvenation": {"predictor"},
	"predictor":    nil,
	"lb":           nil,
	"overlay":      nil,
	"internal":     nil,
}

// listed maps each of the packages to the list that go list has under field.
func listed(t *testing.T, field string, packages ...string) map[string][]string {
	t.Helper()
	out, err := exec.Command("go", append([]string{"list", "-f", `{{.ImportPath}} {{join .` + field + ` " "}}`}, packages...)...).Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	lists := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		words := strings.Fields(line)
		lists[words[0]] = words[1:]
	}
	return lists
}

func folderOf(path string) string {
	inner, ours := strings.CutPrefix(path, "panacea/")
	if !ours {
		return ""
	}
	folder, _, _ := strings.Cut(inner, "/")
	return folder
}

func TestImportsGoOneWay(t *testing.T) {
	for path, imports := range listed(t, "Imports", "panacea/...") {
		from := folderOf(path)
		allowed, bound := mayImport[from]
		for _, imported := range imports {
			if to := folderOf(imported); bound && !slices.Contains(append(allowed, "", "internal", from), to) {
				t.Errorf("%s may not import %s", path, imported)
			}
		}
	}
}

func TestDecisionsDoNoIO(t *testing.T) {
	for path, imports := range listed(t, "Imports", "panacea/rejuvenation", "panacea/predictor/...", "panacea/controller/federation/plan", "panacea/overlay/topology") {
		for _, imported := range imports {
			if slices.Contains([]string{"os", "os/exec", "net", "net/http", "log/slog"}, imported) {
				t.Errorf("%s imports %s", path, imported)
			}
		}
	}
}

func TestBinariesStayLean(t *testing.T) {
	const cloudSDK = "github.com/aws/"
	keptOut := map[string][]string{
		"panacea/cmd/panacea-agent":      {"github.com/hashicorp/raft", "github.com/nats-io/nats-server", "gonum.org/", cloudSDK},
		"panacea/cmd/panacea-controller": {cloudSDK},
		"panacea/cmd/panacea-lab":        {cloudSDK},
		"panacea/cmd/panaceactl":         {cloudSDK},
	}
	deps := listed(t, "Deps", "panacea/cmd/...")
	for binary, prefixes := range keptOut {
		if len(deps[binary]) == 0 {
			t.Errorf("%s is not there", binary)
		}
		for _, prefix := range prefixes {
			if i := slices.IndexFunc(deps[binary], func(dep string) bool { return strings.HasPrefix(dep, prefix) }); i >= 0 {
				t.Errorf("%s is built with %s", binary, deps[binary][i])
			}
		}
	}
}
