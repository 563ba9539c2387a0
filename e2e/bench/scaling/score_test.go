//go:build bench

package scaling

import (
	"math"
	"slices"
	"time"

	"panacea/controller/scaling/simulate"
)

const (
	maxInstances = 60
	// A trace is scaled so that its 99.9th percentile saturates peakInstances.
	peakInstances = 30
	warmUpSteps   = int(48 * time.Hour / simulate.Step)
	// maxGain caps the gain, so that a trace with almost no late steps does not dominate the mean.
	maxGain = 10
)

// scaleRates returns a trace's rates for a plant.
func scaleRates(rates []float64, plant simulate.Plant) []float64 {
	peak := slices.Sorted(slices.Values(rates))[len(rates)*999/1000]
	result := make([]float64, len(rates))
	for i, rate := range rates {
		result[i] = rate / peak * peakInstances * plant.InstanceRate
	}
	return result
}

// replayPolicy measures a policy, which gives the target after each step.
func replayPolicy(plant simulate.Plant, rates []float64, policy func(step int, row simulate.Row) int) simulate.Metrics {
	var rows []simulate.Row
	for step, row := range plant.Replay(rates, maxInstances) {
		row.Target = min(max(policy(step, *row), 1), maxInstances)
		rows = append(rows, *row)
	}
	return plant.Measure(rows[warmUpSteps:], 0)
}

// newHPAPolicy is the rule of Kubernetes' HorizontalPodAutoscaler with its default behavior. Unlike the
// planner's own rule policy, it is told the capacity.
func newHPAPolicy(plant simulate.Plant, utilization float64) func(int, simulate.Row) int {
	const tolerance, window = 0.1, int(5 * time.Minute / simulate.Step)
	var recent [window]int
	return func(step int, row simulate.Row) int {
		current, ready := row.Ready+row.Starting, float64(row.Ready)
		ratio := min((row.Rate+row.Backlog/simulate.Step.Seconds())/(ready*plant.InstanceRate), 1) / utilization
		desired := current
		// Instances that are still starting count as idle.
		if ratio*ready/float64(current) > 1+tolerance || ratio < 1-tolerance {
			desired = int(math.Ceil(ratio * ready))
		}
		recent[step%window] = desired
		if desired > current {
			return min(desired, max(2*current, current+4))
		}
		return min(slices.Max(recent[:]), current)
	}
}

// compareWithHPA returns how many times fewer steps were late than under the HPA rule at the same cost,
// and the cost over that of the rule at 80%.
func compareWithHPA(plant simulate.Plant, rates []float64, ours simulate.Metrics) (gain, cost float64) {
	const minLateRatio = 1e-5
	var cheaper simulate.Metrics
	var late float64
	for i, utilization := range []float64{0.9, 0.85, 0.8, 0.7, 0.6, 0.5} {
		rule := replayPolicy(plant, rates, newHPAPolicy(plant, utilization))
		rule.Late = max(rule.Late, minLateRatio)
		if utilization == 0.8 {
			cost = ours.Instances / rule.Instances
		}
		switch {
		case i == 0 || ours.Instances >= rule.Instances:
			late = rule.Late
		case ours.Instances > cheaper.Instances:
			late = cheaper.Late * math.Pow(rule.Late/cheaper.Late,
				(ours.Instances-cheaper.Instances)/(rule.Instances-cheaper.Instances))
		}
		cheaper = rule
	}
	return min(late/max(ours.Late, minLateRatio), maxGain), cost
}
