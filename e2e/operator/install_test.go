//go:build e2e

package operator_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab/testenv"
)

// replaceInFile replaces each old text in a file with the new one that follows it.
func replaceInFile(h *harness.Harness, name string, pairs ...string) {
	h.T.Helper()
	text, err := os.ReadFile(h.Path(name))
	h.Must(err)
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(string(text), pairs[i]) {
			h.T.Fatalf("%s lacks %q:\n%s", name, pairs[i], text)
		}
	}
	h.WriteFile(name, strings.NewReplacer(pairs...).Replace(string(text)))
}

func TestInitTokenAndJoin(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	ctl, listen, agents := h.Bin("panaceactl"), h.AllocateAddress(), h.AllocateAddress()
	h.Exec(ctl, "init", "--site", "paris", "--listen", listen)
	replaceInFile(h, "controller.yaml", `":7400"`, strconv.Quote(agents), "127.0.0.1:7070", h.AllocateAddress())
	replaceInFile(h, "agent.yaml", "127.0.0.1:7400", agents, "port: 9001", fmt.Sprint("port: ", h.AllocatePorts(2)),
		"node, server.js", strconv.Quote(h.Bin("panacea-lab"))+", serve", "\ninstances:", "\nname: vm\ninstances:")
	h.WriteFile("agent.token", h.Exec(ctl, "token")+"\n")
	h.Exec(ctl, "check", "controller.yaml", "agent.yaml")

	// The agent may start before the controller.
	agent := h.Start("agent", h.Bin("panacea-agent"), "--config", "agent.yaml")
	controller := h.Start("controller", h.Bin("panacea-controller"), "--config", "controller.yaml")
	s := site{Site: h.Attach(&testenv.Site{Name: "paris", DataDir: h.Path("data"), Controller: controller}), h: h}
	s.URL = "http://" + listen
	s.WaitUntilSettled("web")
	traffic := s.startLoad()
	s.expectCtl(exitSuccess, "1 of 1 serving", "status", "--check")

	// After joining, the agent needs only its certificate. The service keeps running when the agent is killed.
	serving := s.findInstance(fleet.Active)
	agent.Kill()
	h.Must(os.Remove(h.Path("agent.token")))
	h.WaitUntil(harness.DefaultTimeout, "the agent to stop reporting", func() bool {
		return !s.findInstance(fleet.Active).Reporting
	})
	s.expectCtl(exitFailure, "not reporting", "rejuvenate", serving.ID)
	agent = h.Restart(agent)
	h.WaitUntil(harness.DefaultTimeout, "the agent to return", func() bool { return s.findInstance(fleet.Active).Reporting })
	if now := s.findInstance(fleet.Active); now.Run != serving.Run {
		t.Errorf("the new agent has run %v in place of %v", now.Run, serving.Run)
	}
	s.expectCtl(exitSuccess, serving.ID, "rejuvenate", serving.ID, "--wait")
	h.AssertNoFailedRequests(traffic)

	if code := controller.Stop(); code != 0 {
		t.Errorf("the controller exited with status %d", code)
	}
	s.expectCtl(exitUnreachable, "", "events")
	agent.Kill() // or status would come from its gossip
	s.expectCtl(exitUnreachable, "", "status")
}

func TestCheck_ReportsFileLineAndSuggestion(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.WriteFile("controller.yaml", "site: paris\npools:\n- name: web\n  listen: :8080\n  standbys: 2\n")
	for _, command := range [][]string{{h.Bin("panaceactl"), "check"}, {h.Bin("panacea-controller"), "--config"}} {
		p := h.Start(command[1], append(command, "controller.yaml")...)
		if p.ExitCode() == 0 || !strings.Contains(p.Output(), "controller.yaml:5") ||
			!strings.Contains(strings.ReplaceAll(p.Output(), "standbys", ""), "standby") {
			t.Errorf("%q exited with status %d, and printed: %s", command, p.ExitCode(), p.Output())
		}
	}
}

func TestSIGHUP_ReloadsPools(t *testing.T) {
	s := startSite(t, siteOptions{count: 3, pool: ", active: 1"})
	traffic := s.startLoad()
	s.h.Must(s.WriteConfig(s.formatPools(", active: 2, mode: sometimes")))
	s.Controller.Signal(syscall.SIGHUP)
	s.waitForEvent(fleet.EventController, "the old config stays in force")
	s.expectCtl(exitSuccess, "(automatic): 1 of 1 serving", "status")

	second := s.h.AllocateAddress()
	s.h.Must(s.WriteConfig(s.formatPools(", active: 2, mode: approve") + fmt.Sprintf("- {name: api, listen: %q}\n", second)))
	s.Controller.Signal(syscall.SIGHUP)
	s.h.WaitForListener(second)
	s.h.WaitUntil(harness.DefaultTimeout, "both instances to answer", func() bool { return len(traffic.Result().Instances) == 2 })
	s.expectCtl(exitSuccess, "(approve): 2 of 2 serving", "status", "web")
	s.expectCtl(exitDegraded, "pool api is degraded", "status", "--check")
	s.h.AssertNoFailedRequests(traffic)
}
