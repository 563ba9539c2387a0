package pool

import (
	"testing"
	"time"

	"panacea/controller/history"
	"panacea/internal/fleet"
	"panacea/internal/wire"
	"panacea/lb"
)

func TestErrorRateMeter_IsUnknownWithoutRequests(t *testing.T) {
	var meter errorRateMeter
	now := time.Unix(1000, 0)
	advance := func(seconds int, traffic lb.Traffic) fleet.Reading {
		for range seconds {
			now = now.Add(time.Second)
			meter.record(now, countOutcomes(traffic))
		}
		return meter.readRate()
	}
	if rate := advance(10, lb.Traffic{}); rate.Known {
		t.Errorf("rate %v before any request, expected unknown", rate)
	}
	traffic := lb.Traffic{Requests: 8, ServerErrors: 2, Failed: 3, Abandoned: 1}
	if rate := advance(20, traffic); rate != fleet.Known(0.4) {
		t.Errorf("rate %v, expected 0.4", rate)
	}
	if rate := advance(15, traffic); rate.Known {
		t.Errorf("rate %v 35 s after the last request, expected unknown", rate)
	}
}

func TestEndTrace_FailureIsACrashAtItsOnset(t *testing.T) {
	w := &instanceState{trace: &history.Trace{}, Measured: true, failedAt: time.Unix(6, 0)}
	for second := range int64(10) {
		w.Sample = &fleet.Sample{Time: time.Unix(second, 0)}
		w.Sample.Use[fleet.FDs].Used = fleet.Known(float64(second))
		w.trace.Add(*w.Sample)
	}
	run := w.endTrace(&wire.End{Ordered: true}).ToRun()
	if last := run.Samples[len(run.Samples)-1]; run.Ending != fleet.Crashed || last.Use[fleet.FDs].Used.Value != 6 {
		t.Errorf("ending %q at %v descriptors, expected a crash at 6", run.Ending, last.Use[fleet.FDs].Used)
	}
}
