//go:build e2e

package operator_test

import (
	"syscall"
	"testing"
	"time"

	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
)

// slowLeak reaches its limit after 100 s of load. The rejuvenation must become due in time even if the lead
// time is longer than that.
const (
	slowLeak      = ", --leak, memory, --per-request, 48KiB, --limit, 96MiB"
	slowLeakLimit = ", memory_limit: 96MiB"
)

func TestApproveMode_WaitsForApproval(t *testing.T) {
	s := startSite(t, siteOptions{count: 2, pool: ", mode: approve, lead: 1h", flags: slowLeak, instance: slowLeakLimit})
	traffic := s.startLoad()
	due := s.waitForEvent(fleet.EventDue, "panaceactl approve "+s.findInstance(fleet.Active).ID)
	s.waitUntilRequestBlocked("waiting for approval")
	s.expectCtl(exitSuccess, "waiting for approval", "status")
	s.expectNoDrainOrCrash()
	s.expectCtl(exitSuccess, "approved", "approve", due.Instance)
	s.WaitForRejuvenations("web", 1, harness.DefaultTimeout)
	s.h.AssertNoFailedRequests(traffic)
}

func TestObserveMode_DoesNotRestart(t *testing.T) {
	s := startSite(t, siteOptions{count: 2, pool: ", mode: observe, lead: 1h", flags: slowLeak, instance: slowLeakLimit})
	traffic := s.startLoad()
	s.waitForEvent(fleet.EventDue, "would be rejuvenated")
	s.waitUntilRequestBlocked("observe")
	s.expectNoDrainOrCrash()
	s.h.AssertNoFailedRequests(traffic)
}

func TestNoStandby_RespectsBudget(t *testing.T) {
	s := startSite(t, siteOptions{count: 3, pool: ", standby: 0", flags: ", --start-delay, 1s"})
	traffic := s.startLoad()
	s.expectCtl(exitSuccess, "", "rejuvenate", "web", "--wait")
	s.h.AssertNoFailedRequests(traffic)
	out := 0
	for _, event := range s.Events("") {
		switch {
		case event.Kind == fleet.EventDraining:
			out++
			if out > 1 {
				t.Errorf("two instances were out of service at %+v", event)
			}
		case event.Kind == fleet.EventActivated && out > 0:
			out--
		}
	}
	if pool := s.Pool("web"); pool.Rejuvenations != 3 {
		t.Errorf("expected three rejuvenations, got %+v", pool)
	}
}

func TestSingleInstance_QueuesRequestsDuringRestart(t *testing.T) {
	s := startSite(t, siteOptions{count: 1, flags: ", --start-delay, 1s"})
	traffic := s.startLoad()
	for range 2 {
		s.expectCtl(exitSuccess, "", "rejuvenate", "web", "--wait")
	}
	if result := s.h.AssertNoFailedRequests(traffic); result.Max < time.Second {
		t.Errorf("no request waited for the restart: %v", result)
	}
}

func TestUnpredictedCrash_FailsOverToStandby(t *testing.T) {
	s := startSite(t, siteOptions{count: 2, flags: ", --start-delay, 1s"})
	// One request at a time, so that at most one is in flight when the instance is killed.
	traffic := s.h.StartLoad(lab.Load{URL: s.URL, Concurrency: 1})
	s.h.WaitUntil(harness.DefaultTimeout, "some replies", func() bool { return traffic.Result().Sent > 2 })
	killed := s.findInstance(fleet.Active)
	s.h.Must(syscall.Kill(killed.Run.PID, syscall.SIGKILL))
	s.waitForEvent(fleet.EventCrashed, "exited unexpectedly")
	s.h.WaitUntil(harness.DefaultTimeout, "the standby to answer", func() bool { return len(traffic.Result().Instances) == 2 })
	s.WaitUntilSettled("web")
	result := traffic.Stop()
	audit, err := traffic.Audit(s.h.Ledger)
	s.h.Must(err)
	if result.Failed > 1 || audit.RepeatedPosts > 0 {
		t.Errorf("got %v; %+v", result, audit)
	}
	if standby := s.findInstance(fleet.Standby); standby.ID != killed.ID || standby.Run == killed.Run {
		t.Errorf("expected %s back as the standby, got %+v", killed.ID, standby)
	}
}

func TestTriggers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ trigger, flags, why string }{
		"ceiling":  {"threads: 40", ", --leak, threads, --per-request, 0.2, --limit, 1000", "past the ceiling of 40"},
		"age":      {"age: 8s", "", "the limit of 8"},
		"requests": {"requests: 100", "", "the limit of 100"},
		"schedule": {`schedule: "* * * * *", jitter: 2s`, "", "scheduled for"},
	} {
		t.Run(name, func(t *testing.T) {
			s := startSite(t, siteOptions{count: 2, pool: ", triggers: {" + c.trigger + "}", flags: c.flags})
			traffic, serving := s.startLoad(), s.findInstance(fleet.Active)
			s.waitForEvent(fleet.EventRejuvenated, c.why)
			s.h.WaitUntil(harness.DefaultTimeout, "the serving run to be replaced", func() bool { return !isAlive(serving.Run.PID) })
			s.h.AssertNoFailedRequests(traffic)
		})
	}
}

func TestIneffectiveRestarts_BackOff(t *testing.T) {
	s := startSite(t, siteOptions{count: 2, pool: ", triggers: {threads: 1}"})
	traffic := s.startLoad()
	s.waitForEvent(fleet.EventBackoff, "a restart did not help")
	time.Sleep(10 * time.Second) // a restart loop would complete several more in this time
	s.expectCtl(exitSuccess, "backing off", "status")
	if pool := s.Pool("web"); pool.Rejuvenations > 3 {
		t.Errorf("expected at most 3 rejuvenations before the back-off, got %d", pool.Rejuvenations)
	}
	s.h.AssertNoFailedRequests(traffic)
}
