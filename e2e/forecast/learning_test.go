//go:build e2e

// Package forecast tests online learning, and `panaceactl predict` against a real Prometheus.
package forecast

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
)

func TestLearning_OneCrashRevealsHiddenLimit(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	site := h.StartController("north",
		fmt.Sprintf("pools:\n- name: web\n  listen: %s\n  standby: 0\n  budget: 1\n  lead: 8s\n", h.AllocateAddress()))
	// The injector kills the service after about 35 s, at a level that no config states.
	site.AddAgent("vm", fmt.Sprintf(`instances:
- pool: web
  port: %d
  process:
    command: [%q, inject, --memory, 70MiB, --memory-min, 64KiB, --memory-max, 128KiB, --memory-min-wait, 40ms, --memory-max-wait, 50ms, --crash, --, %[2]q, serve]
`, h.AllocatePorts(1), h.Bin("panacea-lab")))
	expect := func(expected string, command ...string) {
		t.Helper()
		output, code := site.RunCtl(command...)
		t.Log("\n" + output)
		if code != 0 || !strings.Contains(output, expected) {
			t.Errorf("%v exited with %d, expected 0 and the output %q", command, code, expected)
		}
	}
	h.WaitUntil(3*time.Minute, "a ceiling to be learned", func() bool { return len(site.Events(fleet.EventLearned)) > 0 })
	expect("runs crash when memory reaches about", "events")

	site.Controller.Signal(syscall.SIGKILL)
	h.WaitUntil(harness.DefaultTimeout, "the controller to exit", func() bool { return !site.Controller.Running() })
	site.Controller = h.Restart(site.Controller)
	site.WaitForAPI()
	h.WaitUntil(3*time.Minute, "a rejuvenation", func() bool { return site.Pool("web").Rejuvenations > 0 })
	if crashes := site.Events(fleet.EventCrashed); len(crashes) != 1 {
		t.Errorf("expected one crash: %v", crashes)
	}
	expect("from one failure", "explain", "web")
	expect("an hour", "leaks")
	report := harness.Call(site, api.GetLeaks, api.PoolQuery{}).Pools[0]
	if len(report.Leaks) == 0 || report.Leaks[0].Resource != fleet.Memory || report.RejuvenationsPerDay == 0 {
		t.Errorf("got %+v, expected a memory leak and its rejuvenations", report)
	}
	expect("learned model reset", "forget", "web")
	expect("nothing yet", "explain", "web")
}
