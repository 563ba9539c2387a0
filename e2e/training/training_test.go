//go:build e2e

// Package training goes from collecting runs to a pool that forecasts with a trained model.
package training

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"panacea/e2e/harness"
	"panacea/internal/fleet"
)

// Each injector kills its service after about 20 s, at a level that no config states.
var injectors = []struct {
	resource fleet.Resource
	flags    string
}{
	{fleet.Memory, "--memory, 40MiB, --memory-min, 64KiB, --memory-max, 128KiB, --memory-min-wait, 40ms, --memory-max-wait, 50ms"},
	{fleet.Threads, "--threads, '150', --threads-min-wait, 120ms, --threads-max-wait, 140ms"},
}

func TestCollectExportTrainUse(t *testing.T) {
	t.Parallel()
	for _, injector := range injectors {
		t.Run(injector.resource.String(), func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			pool := fmt.Sprintf("pools:\n- name: web\n  listen: %s\n  standby: 0\n  budget: 2\n  lead: 4s\n", h.AllocateAddress())
			site := h.StartController("north", pool+"  mode: collect\n")
			site.AddAgent("vm", fmt.Sprintf(
				"instances:\n- pool: web\n  port: %d\n  count: 3\n  process:\n    command: [%q, inject, %s, --crash, --, %[2]q, serve]\n",
				h.AllocatePorts(3), h.Bin("panacea-lab"), injector.flags))
			reload := func(settings string) {
				h.Must(site.WriteConfig(pool + settings))
				site.Controller.Signal(syscall.SIGHUP)
			}
			waitForEvent := func(kind fleet.EventKind, text string) {
				h.WaitUntil(2*time.Minute, "an event with "+text, func() bool {
					return slices.ContainsFunc(site.Events(kind), func(e fleet.Event) bool { return strings.Contains(e.Message, text) })
				})
			}

			var exported string
			h.WaitUntil(2*time.Minute, "three failed runs in the export", func() bool {
				if site.Pool("web").Crashes < 3 {
					return false
				}
				exported, _ = site.RunCtl("export", "web")
				return strings.Count(exported, ",crash") >= 3
			})
			if due := site.Events(fleet.EventDue); len(due) > 0 {
				t.Errorf("a pool that collects acted: %v", due)
			}
			csv, model := h.WriteFile("web.csv", exported+"\n"), h.Path("web.model")
			t.Log(h.Exec(h.Bin("panaceactl"), "train", csv, "--out", model, "--window", "3s"))

			reload("  model: web.model\n")
			waitForEvent(fleet.EventModel, "forecasts now use model")
			waitForEvent(fleet.EventDue, "lead time")

			activeModel := site.Pool("web").Model
			h.Must(os.Truncate(model, 50))
			reload("  model: web.model\n")
			waitForEvent(fleet.EventModel, "cannot be used")
			if status := site.Pool("web"); activeModel == "" || status.Model != activeModel || len(status.Problems) == 0 {
				t.Errorf("got model %q and problems %q, expected %q kept and the file reported",
					status.Model, status.Problems, activeModel)
			}
			check := h.Command(h.Bin("panaceactl"), "check", site.Config)
			if output, err := check.CombinedOutput(); err == nil || !strings.Contains(string(output), "web.model") {
				t.Errorf("check passed a damaged model: %s", output)
			}
		})
	}
}
