package scaling

import (
	"fmt"

	"panacea/predictor/perf"
)

// minSignificantSlowdown is the Reading.SlowdownRatio above which noise is an unlikely cause.
const minSignificantSlowdown = 0.1

// peakCapacity is the highest capacity estimate for counts and mix since they were selected or since
// isUnderPressure was last true.
type peakCapacity struct {
	counts   perf.Counts
	mix      perf.Mix
	capacity float64
	// aged means that SlowdownRatio exceeded minSignificantSlowdown in that period.
	aged bool
}

// compensateForAging prevents policy from scaling out because of a leak. Slow aging enters the samples
// before it is distinguishable from noise, and lowers the capacity estimates. So unless the pool is under
// pressure, it scales out only if it also would at its peak capacity.
func (p *Planner) compensateForAging(policy func(policyInput) Decision, s policyInput) Decision {
	if p.peak.counts != p.desired || p.peak.mix != p.model.mix || p.isUnderPressure(s.Sample) {
		p.peak = peakCapacity{counts: p.desired, mix: p.model.mix}
	}
	capacity := p.model.estimateCapacity(p.desired)
	p.peak.capacity = max(p.peak.capacity, capacity)
	p.peak.aged = p.peak.aged || s.SlowdownRatio > minSignificantSlowdown
	d := policy(s)
	if capacity == 0 || p.computePrice(d.Counts) <= p.computePrice(p.desired) {
		return d
	}
	s.capacityFactor *= p.peak.capacity / capacity
	if p.computePrice(policy(s).Counts) <= p.computePrice(p.desired) {
		d.Counts = p.desired
		d.Reason = fmt.Sprintf("the load is %s; %s can serve %s without aging",
			formatRate(s.Rate), p.settings.Describe(p.desired), formatRate(p.peak.capacity))
	}
	return d
}

// isUnderPressure reports whether s misses a latency target or, if no aging was observed, exceeds the
// midpoint between the service time and the objective.
func (p *Planner) isUnderPressure(s perf.Sample) bool {
	halfway := (p.model.models.Queueing[0].Service + p.model.spec.Objectives[0]) / 2
	return !p.model.meetsLatencyTargets(s) || !p.peak.aged && s.Latency[0] > halfway
}
