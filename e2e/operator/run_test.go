//go:build e2e

package operator_test

import (
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
)

func isAlive(pid int) bool {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := p.Stat()
	return err == nil && stat.State != "Z"
}

// findDaemonPID returns the pid of the child of `run` that has this name, or 0.
func (s site) findDaemonPID(name string) int {
	all, err := procfs.AllProcs()
	s.h.Must(err)
	for _, p := range all {
		// The kernel keeps 15 bytes of a name.
		if stat, err := p.Stat(); err == nil && stat.PPID == s.Controller.PID() && stat.State != "Z" &&
			stat.Comm == name[:min(len(name), 15)] {
			return p.PID
		}
	}
	return 0
}

func (s site) killAndWaitForRestart(name string) int {
	s.h.T.Helper()
	old := s.findDaemonPID(name)
	if old == 0 {
		s.h.T.Fatalf("%s is not running", name)
	}
	s.h.Must(syscall.Kill(old, syscall.SIGKILL))
	var now int
	s.h.WaitUntil(harness.DefaultTimeout, "a new "+name, func() bool {
		now = s.findDaemonPID(name)
		return now != 0 && now != old
	})
	return now
}

func TestRun_RestartsDaemonsAndCleansUp(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	s := site{Site: h.StartStandalone("--", h.Bin("panacea-lab"), "serve", "--service-time", "2s"), h: h}
	serving := s.findInstance(fleet.Active)

	traffic := s.startLoad()
	agent := s.killAndWaitForRestart("panacea-agent")
	h.AssertNoFailedRequests(traffic)
	controller := s.killAndWaitForRestart("panacea-controller")
	s.WaitForAPI()
	h.WaitUntil(harness.DefaultTimeout, "the agent to report", func() bool {
		return s.WaitUntilSettled("").Instances[0].Reporting
	})
	if now := s.findInstance(fleet.Active); now.Run != serving.Run {
		t.Errorf("run %v serves in place of %v", now.Run, serving.Run)
	}
	h.Must(syscall.Kill(controller, syscall.SIGUSR2))
	s.waitForEvent(fleet.EventController, "restart `run` instead")
	s.expectCtl(exitSuccess, "", "rejuvenate", serving.ID, "--wait")

	pids := []int{agent, controller}
	for _, instance := range s.WaitUntilSettled("").Instances {
		pids = append(pids, instance.Run.PID)
	}
	last := h.StartLoad(lab.Load{URL: s.URL, Requests: 4})
	h.WaitUntil(harness.DefaultTimeout, "the last requests to be in flight", func() bool {
		return s.findInstance(fleet.Active).InFlight+last.Result().Sent >= 4
	})
	s.Controller.Signal(syscall.SIGINT)
	if code := s.Controller.ExitCode(); code != 0 {
		t.Errorf("run exited with status %d", code)
	}
	h.AssertNoFailedRequests(last)
	for _, pid := range pids {
		if isAlive(pid) {
			t.Errorf("process %d is still running", pid)
		}
	}
}

func TestRun_ReportsStartupErrors(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	taken := h.AllocateAddress()
	listener, err := net.Listen("tcp", taken)
	h.Must(err)
	defer listener.Close()
	for name, c := range map[string]struct {
		listen, command, expected string
	}{
		"taken":   {taken, "cat", "address already in use"},
		"missing": {h.AllocateAddress(), "no-such-program", "no-such-program"},
		"exits":   {h.AllocateAddress(), "true", "must stay in the foreground"},
	} {
		p := h.Start(name, h.Bin("panaceactl"), "run", "--listen", c.listen, "--data-dir", h.Path(name), "--", c.command)
		h.WaitUntil(harness.DefaultTimeout, "run to exit", func() bool { return !p.Running() })
		if p.ExitCode() == 0 || !strings.Contains(p.Output(), c.expected) {
			t.Errorf("%s: expected a failure and %q, got status %d and:\n%s", name, c.expected, p.ExitCode(), p.Output())
		}
	}
}
