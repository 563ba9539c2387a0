package rejuvenation

import (
	"strings"
	"testing"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
)

func TestBoots_MeasuredFromFirstReport(t *testing.T) {
	w := newSimulation()
	m := w.addInstance("a", false)
	m.Phase = wire.Busy
	w.runFor(8 * time.Second)
	w.startRun(m)
	w.runFor(3 * time.Second)
	if log := strings.Join(w.log, "\n"); !strings.Contains(log, "joined a: starting at") ||
		!strings.Contains(log, "healthy after 9.8s") {
		t.Errorf("unexpected events:\n%s", log)
	}
}

func TestReconcile_AgentStateLossCountsOneCrash(t *testing.T) {
	w := newSimulation()
	m := w.addInstance("a", true)
	w.runFor(3 * time.Second)
	m.Phase, m.Run = wire.Busy, fleet.RunID{}
	w.runFor(time.Second)
	w.startRun(m)
	w.runFor(3 * time.Second)
	if w.pool.Crashes != 1 || w.pool.CountServing() != 1 {
		t.Errorf("unexpected events:\n%s", strings.Join(w.log, "\n"))
	}
}
