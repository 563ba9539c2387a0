package scaling

import (
	"math"
	"slices"

	"panacea/internal/fleet"
	"panacea/predictor/perf"
)

const (
	// agingRatio is the ratio of latency to baseline above which an instance counts as aging.
	agingRatio = 1.12
	// stepChangeRatio is the latency ratio within two steps above which the cause is not aging.
	stepChangeRatio = 1.4
	// bucketWidth is the width of a load bucket, in log space. A bucket's baseline is the mean of its
	// first baselineSteps steps.
	bucketWidth   = 0.06
	baselineSteps = 4
)

// latencyBaseline holds a run's initial latency in each load bucket. Latency above the baseline of the
// same or a higher load is caused by aging, not by load.
type latencyBaseline struct {
	run     fleet.RunID
	buckets map[int]loadBucket
	// earlier are the last two steps, the older first.
	earlier [2]intervalStats
	// selfLogRatio is a moving average of log(latency/baseline), peerLogRatio of log(latency/peer
	// latency), and jitter of the step-to-step change in log(latency/baseline).
	selfLogRatio, peerLogRatio, jitter float64
	lastResidual                       float64
}

type loadBucket struct {
	steps   float64
	latency float64
}

// excludeAging returns the elements of stats whose latency matches both their own baseline and their
// peers'.
func (sm *Sampler) excludeAging(stats []intervalStats, seconds float64, restartIneffective bool) []intervalStats {
	baselines := map[string]*latencyBaseline{}
	for id, target := range sm.last.Balancer.Targets {
		baselines[id] = sm.baselines[id]
		if baselines[id] == nil || baselines[id].run != target.Run {
			baselines[id] = &latencyBaseline{run: target.Run}
		}
	}
	sm.baselines = baselines
	busy := slices.DeleteFunc(slices.Clone(stats), func(s intervalStats) bool { return s.completed < minRequestCount })
	allChanged := !slices.ContainsFunc(busy, func(s intervalStats) bool { return !baselines[s.ID].hasStepChange(s) })
	if allChanged || restartIneffective { // the service itself has changed
		for _, s := range busy {
			*baselines[s.ID] = latencyBaseline{run: baselines[s.ID].run}
		}
	}
	var latencies [perf.MaxTypes][]float64
	for _, s := range busy {
		latencies[s.Type] = append(latencies[s.Type], baselines[s.ID].removeAging(s))
	}
	for _, peers := range latencies {
		slices.Sort(peers)
	}
	return slices.DeleteFunc(slices.Clone(stats), func(s intervalStats) bool {
		if s.completed < minRequestCount {
			return s.AgingLimited
		}
		peers := latencies[s.Type]
		return baselines[s.ID].observeStep(s, seconds, peers[len(peers)/4]) || s.AgingLimited
	})
}

// hasStepChange reports whether latency rose by stepChangeRatio with no increase in load. It is false for
// a heavily aged instance: near saturation, a small load increase has the same effect.
func (lat *latencyBaseline) hasStepChange(s intervalStats) bool {
	before := lat.earlier[0]
	sameLoad := s.arrived < before.arrived*(1+bucketWidth)+2*math.Sqrt(before.arrived)
	return before.completed > 0 && s.meanLatency() > stepChangeRatio*before.meanLatency() &&
		sameLoad && lat.computeLogSlowdown() < math.Log(stepChangeRatio)
}

// observeStep updates the baseline with s, and reports whether the run is aging. peerLatency is the lower
// quartile of the latencies of instances of the same type.
func (lat *latencyBaseline) observeStep(s intervalStats, seconds, peerLatency float64) bool {
	if lat.buckets == nil {
		lat.buckets, lat.jitter = map[int]loadBucket{}, 0.5/math.Sqrt(s.completed)
	}
	lat.earlier = [2]intervalStats{lat.earlier[1], s}
	// Latency does not measure aging while a backlog grows or drains.
	if math.Abs(s.inFlightDelta) <= 0.03*s.completed+2 {
		lat.updateRatios(int(math.Floor(math.Log(s.completed/seconds)/bucketWidth)), s.meanLatency(), peerLatency)
	}
	return lat.computeLogSlowdown() > lat.computeNoiseThreshold()
}

// computeNoiseThreshold returns the largest computeLogSlowdown that noise may explain.
func (lat *latencyBaseline) computeNoiseThreshold() float64 {
	return math.Log(agingRatio) + 1.5*lat.jitter
}

// removeAging returns s's latency without the run's own aging. A promoted standby that has aged as much as
// its peers is detectable only against this value.
func (lat *latencyBaseline) removeAging(s intervalStats) float64 {
	if lat.selfLogRatio > lat.computeNoiseThreshold() {
		return s.meanLatency() / math.Exp(lat.selfLogRatio)
	}
	return s.meanLatency()
}

// computeLogSlowdown returns the logarithm of the ratio of the run's latency to its expected latency.
func (lat *latencyBaseline) computeLogSlowdown() float64 {
	return max(lat.selfLogRatio, lat.peerLogRatio, 0)
}

func (lat *latencyBaseline) updateRatios(bucketIndex int, latency, peerLatency float64) {
	if len(lat.buckets) == 0 {
		lat.peerLogRatio = math.Log(latency / peerLatency)
	}
	baseline, minimum := math.Inf(1), latency
	for load, b := range lat.buckets {
		minimum = min(minimum, b.latency)
		if load >= bucketIndex {
			baseline = min(baseline, b.latency*(1+lat.jitter/math.Sqrt(b.steps)))
		}
	}
	// In a new load bucket, the run is assumed to have the slowdown measured in the previous one.
	if b := lat.buckets[bucketIndex]; b.steps < baselineSteps {
		unaged := max(latency/math.Exp(max(lat.selfLogRatio-lat.jitter/2, 0)), minimum)
		lat.buckets[bucketIndex] = loadBucket{b.steps + 1, b.latency + (unaged-b.latency)/(b.steps+1)}
	}
	lat.peerLogRatio += (math.Log(latency/peerLatency) - lat.peerLogRatio) / 3
	if !math.IsInf(baseline, 1) {
		residual := math.Log(latency / baseline)
		lat.selfLogRatio += (residual - lat.selfLogRatio) / 3
		lat.jitter += (min(math.Abs(residual-lat.lastResidual), 3*lat.jitter+0.02) - lat.jitter) / 12
		lat.lastResidual = residual
	}
}
