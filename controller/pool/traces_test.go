package pool

import (
	"errors"
	"slices"
	"testing"
	"time"

	"panacea/controller/history"
	"panacea/internal/fleet"
	"panacea/internal/wire"
)

func TestResumeTraces_AfterEarlySamples(t *testing.T) {
	disk := openStore(t)
	run := fleet.RunID{PID: 1}
	kept, replaced := &history.Trace{Instance: "vm/a", Run: run}, &history.Trace{Instance: "vm/b", Run: run}
	for _, trace := range []*history.Trace{kept, replaced} {
		trace.Add(fleet.Sample{Time: time.Unix(1, 0)})
	}
	err := disk.SaveTraces("web", []*history.Trace{kept, replaced})
	p, resumeErr := New("web", newDependencies(disk))
	if err = errors.Join(err, resumeErr); err != nil {
		t.Fatal(err)
	}
	p.balancer = noBalancer{}
	report := func(now time.Time) {
		for id, run := range map[string]fleet.RunID{"vm/a": run, "vm/b": {PID: 2}} {
			p.inbox.put(id, receivedReport{now, wire.Instance{Run: run, Phase: wire.Running, Sample: &fleet.Sample{Time: now}}})
		}
		p.observe(now)
	}
	report(time.Unix(2, 0))
	p.resumeTraces(p.loadLiveTraces())
	report(time.Unix(3, 0))
	if a, b := p.instances["vm/a"].trace.Times, p.instances["vm/b"].trace.Times; !slices.Equal(a, []int64{1000, 3000}) || !slices.Equal(b, []int64{3000}) {
		t.Errorf("the live runs have samples at %v and %v", a, b)
	}
	if len(p.unsaved) != 1 || p.unsaved[0].Instance != "vm/b" || !p.unsaved[0].Ended {
		t.Errorf("expected the replaced run ended, got %+v", p.unsaved)
	}
}
