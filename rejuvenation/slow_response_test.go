package rejuvenation

import (
	"testing"
	"time"
)

func TestHangTimeout_LearnsFromResponseOfEjectedRun(t *testing.T) {
	w := newSimulation()
	w.policy.Probes = true
	m := w.addInstance("a", true)
	w.addInstance("b", true)
	w.runFor(20 * time.Second)
	m.busyUntil = w.now.Add(12*time.Second + 2*tick)
	w.runFor(10 * time.Second)
	if !w.pool.Find("a").Ejected() {
		t.Fatalf("expected an ejection during the first slow response: %q", w.log)
	}
	w.runFor(20 * time.Second)
	if timeout := w.pool.hangTimeout(); timeout != 24*time.Second {
		t.Errorf("hang timeout is %s after a 12s response, expected 24s", timeout)
	}
	for range 5 {
		for _, m := range w.instances {
			if m.route.Mode == Serve {
				m.busyUntil = w.now.Add(12 * time.Second)
			}
		}
		w.runFor(15 * time.Second)
	}
	if count := w.countLogLines("!unhealthy"); count != 1 {
		t.Errorf("%d ejections, expected 1: %q", count, w.log)
	}
}

func TestHangTimeout_IgnoresWaitThatClientsAbandoned(t *testing.T) {
	w := newSimulation()
	w.policy.Probes, w.policy.Standby, w.policy.CannotQueue = true, 0, true
	m := w.addInstance("a", true)
	w.runFor(20 * time.Second)
	m.hung = true
	w.runFor(20 * time.Second)
	m.hung = false
	w.runFor(5 * time.Second)
	if wait := w.pool.outcomes.longestWait.value; wait != 0 {
		t.Errorf("longest wait is %s after a hang, expected 0s", wait)
	}
}
