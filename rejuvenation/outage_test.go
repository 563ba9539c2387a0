package rejuvenation

import (
	"testing"
	"time"

	"panacea/internal/testutil"
)

func TestRoutes_HoldLastsWhileStarting(t *testing.T) {
	w := newSimulation()
	w.policy.HoldWhileStarting, w.bootTime = true, time.Hour
	w.addInstance("a", true)
	w.runFor(time.Second)
	testutil.Must(t, w.pool.Rejuvenate(w.pool.Find("a"), ""))
	w.runFor(100 * time.Second)
	if _, hold := w.pool.Routes(); hold < w.policy.StartTimeout {
		t.Errorf("hold is %s during the start, expected at least start_timeout (%s)", hold, w.policy.StartTimeout)
	}
	w.runFor(time.Minute)
	if _, hold := w.pool.Routes(); hold != failoverQueueTimeout {
		t.Errorf("hold is %s after start_timeout, expected %s", hold, failoverQueueTimeout)
	}
}

func TestBoots_ExcludeAgentDowntime(t *testing.T) {
	w := newSimulation()
	m := w.addInstance("a", true)
	w.runFor(time.Second)
	testutil.Must(t, w.pool.Rejuvenate(w.pool.Find("a"), ""))
	w.runFor(2 * time.Second)
	m.agentOffline, m.readyAt = true, w.now.Add(time.Minute)
	w.runFor(time.Minute)
	m.agentOffline = false
	w.runFor(time.Second)
	if boot := w.pool.StartDurations.Max(); w.pool.CountServing() != 1 || boot != defaultTiming {
		t.Errorf("%d serving and a boot time of %s, expected 1 and %s", w.pool.CountServing(), boot, defaultTiming)
	}
}

func TestLeadFor_ReservesStopTimeOnlyForBackgroundGrowth(t *testing.T) {
	for isIdle, expected := range map[bool]time.Duration{false: 0, true: 30 * time.Second} {
		w := newSimulation()
		w.idle, w.stopTimeout = isIdle, 30*time.Second
		w.addInstance("a", true).lifetime = 10 * time.Minute
		w.runFor(time.Minute)
		if actual := w.pool.estimateStopTime(w.pool.Find("a")); actual != expected {
			t.Errorf("isIdle=%t: stop time %s, expected %s", isIdle, actual, expected)
		}
	}
}

func TestRoutes_HoldContinuesAfterRename(t *testing.T) {
	w := newSimulation()
	w.addInstance("a", true)
	w.runFor(time.Second)
	delete(w.instances, "a")
	w.runFor(time.Second)
	if _, hold := w.pool.Routes(); hold != w.policy.NoTargetTimeout {
		t.Errorf("hold is %s just after the only instance left, expected %s", hold, w.policy.NoTargetTimeout)
	}
}
