package plan_test

import (
	"math"
	"testing"
	"time"

	"panacea/controller/federation/plan"
	"panacea/controller/federation/plan/plantest"
)

// newInput returns three sites with a capacity of 200 requests per second: a, b at 10 ms from a, and c at 50
// ms.
func newInput(demandAtA float64) plan.Input {
	all := []string{"a", "b", "c"}
	site := func(demand float64, sendTo map[string]float64) plan.Report {
		return plan.Report{Demand: demand, Capacity: 200, Instances: 2, SendTo: sendTo, AcceptFrom: all}
	}
	return plan.Input{Reports: map[string]plan.Report{
		"a": site(demandAtA, map[string]float64{"b": 10, "c": 50}),
		"b": site(100, map[string]float64{"a": 10, "c": 40}),
		"c": site(100, map[string]float64{"a": 50, "b": 40}),
	}}
}

func withReport(s plan.Input, site string, change func(*plan.Report)) plan.Input {
	r := s.Reports[site]
	change(&r)
	s.Reports[site] = r
	return s
}

func TestComputeNext_TargetShares(t *testing.T) {
	evacuated := func(s plan.Input) plan.Input { s.Evacuated = map[string]bool{"a": true}; return s }
	for name, c := range map[string]struct {
		plan.Input
		expected plan.Shares
	}{
		"local first":                {newInput(200), nil},
		"then the nearest":           {newInput(250), plan.Shares{"b": 0.2}},
		"then the next":              {newInput(320), plan.Shares{"b": 0.25, "c": 0.125}},
		"only to sites named":        {withReport(newInput(250), "a", func(r *plan.Report) { delete(r.SendTo, "b") }), plan.Shares{"c": 0.2}},
		"only to sites that agree":   {withReport(newInput(250), "b", func(r *plan.Report) { r.AcceptFrom = nil }), plan.Shares{"c": 0.2}},
		"nowhere if none is named":   {withReport(newInput(900), "a", func(r *plan.Report) { r.SendTo = nil }), nil},
		"limited by remote capacity": {newInput(1000), plan.Shares{"b": 0.12, "c": 0.12}},
		"all when evacuated":         {evacuated(newInput(100)), plan.Shares{"b": 0.8, "c": 0.2}},
		"all even beyond capacity":   {evacuated(newInput(1000)), plan.Shares{"b": 0.5, "c": 0.5}},
	} {
		rows, _ := plan.ComputeNext(nil, c.Input, time.Hour)
		if !(plan.Rows{"a": rows["a"]}).Equal(plan.Rows{"a": c.expected}) || len(rows) > 1 {
			t.Errorf("%s: got %v, expected a to send %v", name, rows, c.expected)
		}
	}
}

func TestComputeNext_RateLimitsShareChanges(t *testing.T) {
	s := newInput(100)
	s.Evacuated = map[string]bool{"a": true}
	rows, _ := plan.ComputeNext(nil, s, time.Second)
	if remoteShare := rows["a"].RemoteShare(); math.Abs(remoteShare-0.25) > 1e-9 {
		t.Errorf("%v left in the first second", remoteShare)
	}
	delete(s.Reports, "b")
	rows, _ = plan.ComputeNext(plan.Rows{"a": {"b": 1}}, s, time.Second)
	if rows["a"]["c"] != 1 {
		t.Errorf("an evacuated site whose target was removed sends %v", rows["a"])
	}
	rows, _ = plan.ComputeNext(plan.Rows{"a": {"b": 1}}, newInput(100), time.Second)
	if math.Abs(rows["a"]["b"]-0.95) > 1e-9 {
		t.Errorf("a second after an evacuation, the site sends %v", rows["a"])
	}
}

// Site a's instances leak with each request. Rejuvenation keeps up with 50 of the 150 requests per second,
// until a fix is released. Forecasts lag the load by half a run, and are missing for the first quarter of each
// run.
func TestPlan_OffloadsAgingLimitedSiteUntilFixed(t *testing.T) {
	for _, lag := range []time.Duration{5 * time.Second, 30 * time.Second, 2 * time.Minute} {
		const tick, demand = 500 * time.Millisecond, 150
		var (
			meter           plan.CapacityMeter
			rows            plan.Rows
			arrived, served float64
			remoteShare     []float64
		)
		agingRatio, sustainableRate := 3.0, 50.0
		run := func(from, to time.Duration) {
			for now := from; now < to; now += tick {
				kept := demand * (1 - rows["a"].RemoteShare())
				arrived, served = arrived+demand*tick.Seconds(), served+kept*tick.Seconds()
				agingRatio += (kept/sustainableRate - agingRatio) * tick.Seconds() / lag.Seconds()
				forecastRatio := agingRatio
				if now%(2*lag) < lag/2 {
					forecastRatio = 0
				}
				local := meter.Observe(time.Unix(0, 0).Add(now), plan.Signals{
					Arrived: uint64(arrived), Served: uint64(served), Latency: time.Duration(served) * 10 * time.Millisecond,
					Instances: 2, PerInstance: 100, SlowdownRatio: forecastRatio, Lifetime: 2 * lag,
					RoundTrips: map[string]time.Duration{"b": 10 * time.Millisecond, "c": 50 * time.Millisecond},
				})
				rows, _ = plan.ComputeNext(rows, withReport(newInput(0), "a", func(r *plan.Report) { *r = local.Report }), tick)
				remoteShare = append(remoteShare, rows["a"].RemoteShare())
			}
		}
		run(0, 20*time.Minute)
		if agingRatio > 1 || agingRatio < 0.5 || plantest.CountOscillations(remoteShare) > 0 {
			t.Errorf("with a lag of %s, the aging ratio ends at %.2f after %d oscillations",
				lag, agingRatio, plantest.CountOscillations(remoteShare))
		}
		sustainableRate = 1000
		run(20*time.Minute, 30*time.Minute)
		if len(rows) > 0 {
			t.Errorf("with a lag of %s, a fixed site still sends %v", lag, rows)
		}
	}
}

func TestCapacityMeter_ResumedSpillsBeforeQueueing(t *testing.T) {
	// For a time 150 requests arrive each second, of which one instance serves 100.
	run := func(meter *plan.CapacityMeter, ticks int, latency time.Duration, inFlight int) (local plan.Local) {
		for i := range ticks {
			local = meter.Observe(time.Unix(0, 0).Add(time.Duration(i)*200*time.Millisecond), plan.Signals{
				Arrived: uint64(30 * i), Served: uint64(20 * i), Latency: time.Duration(20*i) * latency, InFlight: inFlight,
				Instances: 1, Objective: 100 * time.Millisecond, RoundTrips: map[string]time.Duration{"b": time.Millisecond},
			})
		}
		return local
	}
	var old plan.CapacityMeter
	run(&old, 10, 10*time.Millisecond, 1)
	before := run(&old, 10, time.Second, 100)
	resumed := old.Learned().Resume()
	after := run(&resumed, 2, 10*time.Millisecond, 1)
	shares := plan.ComputeShares(plan.Guidance{Allowances: []plan.Allowance{{Site: "b", Rate: 100}}}, after)
	if after.Untested || after.Capacity != before.Capacity || shares["b"] < 1.0/3 {
		t.Errorf("from %+v to %+v, which sends %v", before.Report, after.Report, shares)
	}
}
