package plan_test

import (
	"flag"
	"testing"
	"time"

	"panacea/controller/federation/plan/plantest"
)

var seeds = flag.Int("seeds", 1, "simulation runs per policy")

func TestPlan_FewerLateRequestsThanFixedWeightsAndEnvoy(t *testing.T) {
	setup := plantest.Setup{
		Objective: 150 * time.Millisecond, Service: 30 * time.Millisecond, RandomFraction: 0.5, Workers: 4,
		MinLoad: 0.4, MaxLoad: 0.6, Duration: time.Minute,
	}
	for seed := range *seeds {
		setup.AffectedSites = append(setup.AffectedSites, (seed*3+7)%plantest.Sites)
	}
	for _, scenario := range plantest.Scenarios {
		t.Run(scenario.Name, func(t *testing.T) {
			logOutcome := func(label string, o plantest.Outcome) {
				t.Logf("%-30s %7.3f%% late, %d oscillations", label, o.LatePercent, o.OscillationCount)
			}
			fixed, envoy := setup.Fixed(scenario), setup.LoadAware(scenario)
			for _, o := range append(fixed, envoy) {
				logOutcome(o.Rule, o)
			}
			capacities := map[string]float64{"Panacea, learning": 0, "Panacea, configured": 0.8 * setup.Saturation()}
			for label, perInstance := range capacities {
				o := setup.Panacea(scenario, perInstance)
				logOutcome(label, o)
				if o.LatePercent > fixed[0].LatePercent/2 || o.LatePercent > envoy.LatePercent ||
					o.OscillationCount > 0 {
					t.Errorf("%s misses its goal", label)
				}
			}
		})
	}
}
