package eightsites

import (
	"time"

	"panacea/controller/api"
	"panacea/controller/federation/plan"
	"panacea/controller/federation/plan/plantest"
	"panacea/e2e/harness"
)

const (
	// warmUp lets the sites learn their usual load and latency.
	warmUp = 10 * time.Second
	// settlingTime is the time allowed for a share to converge. It must not oscillate afterwards.
	settlingTime = 10 * time.Second
)

// RunScenario loads every site to half its capacity and applies scenario to the site at siteIndex. It compares
// the late requests of all sites with those of other policies in a simulation of the same sites, load and
// delays. The simulation favors those policies: it has no overhead and no measurement delay.
func (w *Cluster) RunScenario(scenario plantest.Scenario, siteIndex int, duration time.Duration) {
	s, normalRate := w.sites[siteIndex], int64(setup.MinLoad*plantest.Instances*setup.Saturation())
	for _, s := range w.sites {
		s.rate.Store(normalRate)
	}
	time.Sleep(warmUp)

	began := time.Now()
	s.rate.Store(int64(scenario.LoadFactor * float64(normalRate)))
	lost := s.Pool(pool).Instances[scenario.InstancesLeft:]
	for _, inst := range lost {
		harness.Call(s.Site, api.Drain, api.Command{Target: inst.ID})
	}
	var remoteShares []float64
	time.Sleep(settlingTime)
	for ; len(remoteShares) == 0 || time.Since(began) < duration; time.Sleep(250 * time.Millisecond) {
		remoteShares = append(remoteShares, plan.Shares(s.Shares(pool)).RemoteShare())
	}
	ended := time.Now()
	w.h.T.Logf("%s at %s, which sends %v", scenario.Name, s.Name, s.Shares(pool))
	if serving := s.Pool(pool).Serving; serving > scenario.InstancesLeft {
		w.h.T.Errorf("%d instances still serve", serving)
	}
	s.rate.Store(normalRate)
	for _, inst := range lost {
		harness.Call(s.Site, api.Release, api.Command{Target: inst.ID})
	}
	time.Sleep(observationTime) // lets the last requests finish

	requests, late := w.listOutcomes(began, ended), 0
	for _, o := range requests {
		if o.Err != nil {
			w.h.T.Errorf("a request at %s failed: %v", o.from.Name, o.Err)
		}
		if o.Latency > setup.Objective+w.limits.LatencyMargin {
			late++
		}
	}
	model := setup
	model.Duration, model.AffectedSites = duration, []int{siteIndex, siteIndex, siteIndex}
	got := plantest.Outcome{
		Rule: "Panacea, real", LatePercent: 100 * float64(late) / float64(len(requests)),
		OscillationCount: plantest.CountOscillations(remoteShares),
	}
	fixed, envoy := model.Fixed(scenario)[0], model.LoadAware(scenario)
	for _, o := range []plantest.Outcome{got, model.Panacea(scenario, 0), fixed, envoy} {
		w.h.T.Logf("%-28s %6.2f%% late, %d oscillations", o.Rule, o.LatePercent, o.OscillationCount)
	}
	if got.LatePercent > min(fixed.LatePercent/2, envoy.LatePercent) || got.OscillationCount > w.limits.OscillationCount {
		w.h.T.Errorf("%s: too many late requests or oscillations; remote shares: %.2f", scenario.Name, remoteShares)
	}
}
