package plantest

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// The number of sites, and of instances per site, in every simulation.
const (
	Sites     = 8
	Instances = 4
)

// RoundTrip is the delay between two sites, which lie in three regions.
func RoundTrip(a, b int) time.Duration {
	if a == b {
		return 0
	}
	between := [3][3]time.Duration{{15, 80, 160}, {80, 25, 130}, {160, 130, 35}}
	return between[region(a)][region(b)] * time.Millisecond
}

func region(site int) int { return site / 3 }

// Setup configures a simulation. Arrivals are a Poisson process.
type Setup struct {
	// A request is late if its latency exceeds Objective. Service is the mean service time, of which
	// RandomFraction is exponentially distributed.
	Objective, Service time.Duration
	RandomFraction     float64
	// Workers is how many requests an instance serves at once.
	Workers int
	// Each site's load is drawn uniformly between these fractions of its saturation throughput.
	MinLoad, MaxLoad float64
	// Duration is how long requests are counted after the scenario starts.
	Duration time.Duration
	// AffectedSites holds the index of the affected site for each run. Outcomes are averaged over the runs.
	AffectedSites []int
}

// Saturation is the most requests a second that one instance can serve.
func (s Setup) Saturation() float64 { return float64(s.Workers) / s.Service.Seconds() }

// Scenario is a load surge or an instance loss at one site.
type Scenario struct {
	Name          string
	LoadFactor    float64
	InstancesLeft int
}

// Scenarios are a surge, and the loss of most instances.
var Scenarios = []Scenario{{"triple load", 3, Instances}, {"lose three instances", 1, 1}}

// Outcome is the result of simulating one policy.
type Outcome struct {
	Rule        string
	LatePercent float64
	// OscillationCount counts the oscillations of the affected site's remote share, from ten seconds into the
	// scenario.
	OscillationCount int
}

func (s Setup) simulatePolicy(scenario Scenario, label string, newPolicy func() policy) Outcome {
	o := Outcome{Rule: label}
	for seed, affectedSite := range s.AffectedSites {
		sim := newSimulation(s, uint64(seed))
		sim.run(newPolicy(), affectedSite, scenario)
		o.LatePercent += 100 * float64(sim.lateCount) / float64(sim.sentCount) / float64(len(s.AffectedSites))
		steadyShares := sim.remoteShares[(scenarioStartSeconds+10)/tickSeconds:]
		o.OscillationCount = max(o.OscillationCount, CountOscillations(steadyShares))
	}
	return o
}

// Panacea simulates Panacea's policy with a capacity of perInstance, or a learned capacity if that is zero.
func (s Setup) Panacea(scenario Scenario, perInstance float64) Outcome {
	return s.simulatePolicy(scenario, "Panacea", func() policy { return newPanaceaPolicy(perInstance) })
}

// LoadAware is Envoy's load-aware locality rule.
func (s Setup) LoadAware(scenario Scenario) Outcome {
	return s.simulatePolicy(scenario, "load-aware", newLoadAwarePolicy)
}

// Fixed tries four sets of weights, each as it is and under Envoy's health-based rule. The best comes first.
func (s Setup) Fixed(scenario Scenario) (outcomes []Outcome) {
	for _, label := range slices.Sorted(maps.Keys(weightings)) {
		weight := weightings[label]
		outcomes = append(outcomes,
			s.simulatePolicy(scenario, "static, "+label, func() policy { return newWeightedPolicy(weight, false) }),
			s.simulatePolicy(scenario, "by health, "+label, func() policy { return newWeightedPolicy(weight, true) }))
	}
	slices.SortStableFunc(outcomes, func(a, b Outcome) int { return cmp.Compare(a.LatePercent, b.LatePercent) })
	return outcomes
}

var weightings = map[string]func(from, to *simSite) float64{
	"all local":      func(from, to *simSite) float64 { return selectWeight(from == to, 1, 0) },
	"80% local":      func(from, to *simSite) float64 { return selectWeight(from == to, 28, 1) },
	"even":           func(_, _ *simSite) float64 { return 1 },
	"even in region": func(from, to *simSite) float64 { return selectWeight(region(from.index) == region(to.index), 1, 0) },
}

func selectWeight(condition bool, yes, no float64) float64 {
	if condition {
		return yes
	}
	return no
}
