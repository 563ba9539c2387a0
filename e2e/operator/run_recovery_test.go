//go:build e2e

package operator_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"panacea/e2e/harness"
	"panacea/internal/config"
	"panacea/internal/fleet"
)

func TestRun_AdoptsAfterSIGKILL(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	s := site{Site: h.StartStandalone("--", h.Bin("panacea-lab"), "serve"), h: h}
	serving, traffic := s.findInstance(fleet.Active), s.startLoad()
	pids := []int{serving.Run.PID, s.findDaemonPID("panacea-controller"), s.findDaemonPID("panacea-agent")}
	s.Controller.Kill()
	s.Controller = h.Restart(s.Controller)
	h.WaitUntil(harness.DefaultTimeout, "the second run to serve", func() bool {
		_, afterAdoption, _ := strings.Cut(s.Controller.Output(), "Adopting")
		return strings.Contains(afterAdoption, "Serving on")
	})
	if actual := s.findInstance(fleet.Active).Run; actual != serving.Run {
		t.Errorf("active run = %v, expected %v", actual, serving.Run)
	}
	h.AssertNoFailedRequests(traffic)
	s.Controller.Signal(syscall.SIGTERM)
	if code := s.Controller.ExitCode(); code != 0 {
		t.Errorf("run exited with status %d", code)
	}
	for _, pid := range pids {
		if isAlive(pid) {
			t.Errorf("process %d is still running", pid)
		}
	}
}

func TestAgent_LogStaysBoundedAfterSIGKILL(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	controller := h.StartController("site", "pools: [{name: jobs, worker: true, standby: 0}]")
	script := h.WriteFile("service.sh", `until [ -e resume ]; do sleep 0.1; done; seq 1 1000000; touch finished; exec sleep 300`)
	agent := controller.AddAgent("vm",
		"instances: [{pool: jobs, worker: true, process: {log_size: 1MiB, command: [sh, "+script+"]}}]")
	controller.WaitUntilSettled("")
	agent.Kill()
	h.WriteFile("resume", "")
	h.WaitUntil(harness.DefaultTimeout, "a rotation after the service has written 6 MiB", func() bool {
		_, finishedErr := os.Stat(h.Path("finished"))
		info, err := os.Stat(config.InstanceLog(h.Path("site-vm"), "jobs"))
		return finishedErr == nil && err == nil && info.Sys().(*syscall.Stat_t).Blocks*512 <= 2<<20
	})
}
