//go:build e2e

package faults_test

import (
	"os"
	"syscall"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/rejuvenation"
)

// A fault is injected while the instance is at a given step.
type fault struct {
	name string
	// lossless is true if the fault must not fail any request.
	lossless bool
	inject   func(*site, api.InstanceStatus)
}

// suspendProcess stops pid with SIGSTOP for longer than rejuvenation.StaleAfter.
func suspendProcess(pid int) {
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	time.Sleep(rejuvenation.StaleAfter + time.Second)
	_ = syscall.Kill(pid, syscall.SIGCONT)
}

var faults = []fault{
	{"kill the agent", true, func(s *site, _ api.InstanceStatus) {
		s.agent.Signal(syscall.SIGKILL)
		<-s.agent.Done()
		s.agent = s.h.Restart(s.agent)
	}},
	{"freeze the agent", true, func(s *site, _ api.InstanceStatus) { suspendProcess(s.agent.PID()) }},
	{"kill the controller", false, func(s *site, _ api.InstanceStatus) {
		s.h.T.Log("forwarding again after", s.restartController())
	}},
	{"freeze the controller", true, func(s *site, _ api.InstanceStatus) { suspendProcess(s.Controller.PID()) }},
	{"kill the service", false, func(s *site, inst api.InstanceStatus) {
		if inst.Run.PID > 0 {
			_ = syscall.Kill(inst.Run.PID, syscall.SIGKILL)
			s.h.WaitUntil(harness.DefaultTimeout, "a new run", func() bool { return s.fetchInstance(inst.ID).Run != inst.Run })
		}
	}},
	{"freeze the service", false, func(_ *site, inst api.InstanceStatus) {
		if inst.Run.PID > 0 {
			suspendProcess(inst.Run.PID)
		}
	}},
}

// A step is a stage of an operation. isReached is also true for later stages, which a slow machine may observe
// first.
type step struct {
	name      string
	isReached func(s *site, before, now api.InstanceStatus) bool
}

var rejuvenationSteps = []step{
	{"ramping up the standby", func(_ *site, _, now api.InstanceStatus) bool {
		return now.Request == nil || now.Request.Waiting == ""
	}},
	{"draining", func(_ *site, _, now api.InstanceStatus) bool { return now.State != fleet.Active }},
	{"collecting evidence", func(s *site, _, _ api.InstanceStatus) bool {
		_, err := os.Stat(s.h.Path("in-hook"))
		return err == nil
	}},
	bootingStep,
}

var bootingStep = step{"booting", func(s *site, before, now api.InstanceStatus) bool {
	return now.Run != before.Run && s.countStarts(now) > 0
}}

var scaleOutSteps = []step{{"ordered", func(*site, api.InstanceStatus, api.InstanceStatus) bool { return true }}, bootingStep}

func TestFault_InjectedAtEveryStep(t *testing.T) {
	t.Parallel()
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			s := startSite(harness.New(t))
			traffic := s.startLoad()
			_, err := s.holdPool(1)
			s.h.Must(err)
			for _, at := range rejuvenationSteps {
				t.Log("rejuvenation:", at.name)
				s.h.Must(os.RemoveAll(s.h.Path("in-hook")))
				inst := s.filterByState(s.Pool("web"), fleet.Active)[0]
				s.runCommandWithFault(f, at, inst, 1, api.Rejuvenate, api.Command{Target: inst.ID})
			}
			for i, at := range scaleOutSteps {
				t.Log("scale-out:", at.name)
				s.runCommandWithFault(f, at, s.filterByState(s.Pool("web"), fleet.Stopped)[0], 2+i, api.Scale,
					api.Command{Target: "web", Active: 2 + i, Seconds: 3600})
			}
			s.expectHold(1)
			if f.lossless {
				s.h.AssertNoFailedRequests(traffic)
			} else {
				s.expectNoPostRepeated(traffic)
			}
		})
	}
}

// runCommandWithFault injects f at a step, and checks that cmd still completes and starts the instance once.
func (s *site) runCommandWithFault(f fault, at step, before api.InstanceStatus, active int,
	endpoint api.Endpoint[api.Command, api.Affected], cmd api.Command) {
	s.h.T.Helper()
	starts := s.countStarts(before)
	harness.Call(s.Site, endpoint, cmd)
	var now api.InstanceStatus
	s.h.WaitUntil(harness.DefaultTimeout, at.name, func() bool {
		now = s.fetchInstance(before.ID)
		return at.isReached(s, before, now)
	})
	f.inject(s, now)
	s.h.WaitUntil(3*harness.DefaultTimeout, "the new run", func() bool { return s.fetchInstance(before.ID).Run != before.Run })
	s.waitUntilHealthy(active)
	maxStartCount := 1
	if f.name == "kill the service" && now.Run != before.Run {
		maxStartCount++ // the fault killed the new run
	}
	if got := s.countStarts(before) - starts; got < 1 || got > maxStartCount {
		s.h.T.Errorf("%s: %s was started %d times", at.name, before.ID, got)
	}
}
