package scaling

import (
	"fmt"
	"math"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor/perf"
)

// queueDrainSteps is the target time to drain a queue, in steps.
const queueDrainSteps = 2

func (p *Planner) estimateCapacity(counts perf.Counts, s policyInput) float64 {
	return s.capacityFactor * p.model.estimateCapacity(counts)
}

func (p *Planner) computePrice(counts perf.Counts) float64 { return counts.Weigh(p.prices) }

// findCheapest returns the configuration of minimum cost that can serve rate or, if none can, the largest.
// cost must not be less than computePrice.
func (p *Planner) findCheapest(s policyInput, rate float64, cost func(perf.Counts) float64) perf.Counts {
	best, minimum := p.desired, math.Inf(1)
	if p.estimateCapacity(best, s) >= rate {
		minimum = cost(best)
	}
	largest := best
	for _, counts := range append(p.listNeighbors(), p.candidates...) {
		if p.computePrice(counts) >= minimum || !p.isReachable(counts, s.Reading) {
			continue
		}
		if p.model.computeSaturationRate(counts) > p.model.computeSaturationRate(largest) {
			largest = counts
		}
		if p.model.computeUpperBound(counts) < rate || p.estimateCapacity(counts, s) < rate {
			continue
		}
		if c := cost(counts); c < minimum {
			best, minimum = counts, c
		}
	}
	if math.IsInf(minimum, 1) {
		return largest
	}
	return best
}

// computeTransitionCost returns the price of counts plus a cost for changing from p.desired. Removing an
// instance costs more than adding one, since reversing it takes a start-up delay.
func (p *Planner) computeTransitionCost(counts perf.Counts) float64 {
	const adding, removing, swapping = 0.3, 0.5, 0.1
	price, now, kept := p.computePrice(counts), p.computePrice(p.desired), p.computePrice(minCounts(counts, p.desired))
	return price + adding*max(price-now, 0) + removing*max(now-price, 0) + swapping*(min(price, now)-kept)
}

func (p *Planner) decideLazy(s policyInput) Decision {
	needed := s.Rate + s.Queue/(queueDrainSteps*p.settings.Step.Seconds())
	counts := p.findCheapest(s, needed, p.computeTransitionCost)
	reason := fmt.Sprintf("the load is %s%s; %s", formatRate(s.Rate), formatQueue(s.Queue), p.describeCapacity(counts, s))
	return Decision{Counts: counts, Expected: s.Rate, Reason: reason}
}

// decidePredictive minimizes the transition cost plus the expected penalty for missing the objective.
func (p *Planner) decidePredictive(s policyInput) Decision {
	risk := func(counts perf.Counts) float64 {
		immediate := minCounts(counts, addCounts(s.Ready, s.Standby))
		return s.longTerm.Risk(p.estimateCapacity(addCounts(counts, s.Standby), s)) +
			s.shortTerm.Risk(p.estimateCapacity(immediate, s))
	}
	queue := p.simulateQueue(s)
	needed := min(s.Rate, p.estimateCapacity(minCounts(p.desired, addCounts(s.Ready, s.Standby)), s))
	if queue > 0 {
		needed = max(needed, s.longTerm.Expected()+queue/(queueDrainSteps*p.settings.Step.Seconds()))
	}
	counts := p.findCheapest(s, needed, func(counts perf.Counts) float64 {
		return p.computeTransitionCost(counts) + s.penalty*risk(counts)
	})
	reason := fmt.Sprintf("the load is %s%s, and %s is expected in %s%s; %s, with a %.1f%% risk of more",
		formatRate(s.Rate), formatQueue(s.Queue), formatRate(s.longTerm.Expected()), fleet.FormatDuration(s.startDelay),
		formatQueue(queue), p.describeCapacity(counts, s), 100*s.longTerm.Risk(p.estimateCapacity(counts, s)))
	return Decision{
		Counts: counts, Reason: reason,
		Expected: s.longTerm.Expected(), High: s.longTerm.Passed(0.1), Ahead: s.startDelay,
	}
}

// simulateQueue predicts the queue length one start-up delay ahead, given the pending starts.
func (p *Planner) simulateQueue(s policyInput) float64 {
	steps := min(int(s.startDelay/p.settings.Step), 40)
	span := s.startDelay / time.Duration(steps)
	queue := s.Queue
	for i := range steps {
		part := float64(i) / float64(steps)
		at := perf.Point{Rate: s.shortTerm.Expected()*(1-part) + s.longTerm.Expected()*part, Queue: queue, Mix: p.model.mix}
		started := p.starts.countRequestedBy(s.Time.Add(span*time.Duration(i+1) - s.startDelay))
		at.Counts = addCounts(addCounts(s.Ready, s.Standby), started)
		served := s.capacityFactor * p.model.computeSaturationRate(at.Counts)
		if queue == 0 && at.Rate <= served {
			continue
		}
		if queue > 0 && at.Counts.Total() > 0 {
			served = min(served, p.model.models.Throughput.Predict(at).Value)
		}
		// Clients time out, so the queue is bounded.
		queue = min(max(queue+(at.Rate-served)*span.Seconds(), 0), max(s.Queue, served*p.settings.Step.Seconds()))
	}
	return queue
}

// costAverages holds moving averages, over about two days, of the pool's price and of the minimum price
// that its load needed.
type costAverages struct {
	Steps  float64 `json:"steps"`
	Paid   float64 `json:"paid"`
	Needed float64 `json:"needed"`
}

// updatePenalty adds one step to the averages, and returns the cost of missing the objective for a step:
// missing 1% of steps costs about 20% of the average price. The penalty rises when the pool has little
// headroom, and falls twice as steeply when it has much.
func (s *costAverages) updatePenalty(paid, needed, instancePrice float64) float64 {
	const windowSteps, usualHeadroom, smallPool = 11520, 0.2, 6
	const penaltyFactor, steepness = 20, 5
	s.Steps = min(s.Steps+1, windowSteps)
	s.Paid += (paid - s.Paid) / s.Steps
	s.Needed += (needed - s.Needed) / s.Steps
	basePrice := max(s.Needed, smallPool*instancePrice)
	headroomDeficit := steepness * (usualHeadroom - (s.Paid-s.Needed)/basePrice)
	return penaltyFactor * basePrice * min(max(math.Exp(min(headroomDeficit, 2*headroomDeficit)), 0.15), 2.5)
}

// defaultStabilizationSteps is Kubernetes' scale-in stabilization window of five minutes, in 15 s steps.
const defaultStabilizationSteps = 20

func (p *Planner) decideByUtilization(s policyInput) Decision {
	const tolerance = 0.1
	ready, current := float64(max(s.Ready.Total(), 1)), p.desired.Total()
	busy := 1.0
	if s.Ready.Total() > 0 {
		busy = min((s.Rate+s.Queue/p.settings.Step.Seconds())/p.model.computeSaturationRate(s.Ready), 1)
	}
	ratio, desired := busy/p.settings.Utilization, current
	// Instances that are still starting count as idle.
	if ratio*min(ready/float64(current), 1) > 1+tolerance || ratio < 1-tolerance {
		desired = min(int(math.Ceil(ratio*ready)), max(2*current, current+4))
	}
	counts := p.desired
	for i, t := range p.types {
		counts[i] = min(max(counts[i]+desired-counts.Total(), 0), t.Max)
	}
	reason := fmt.Sprintf("utilization is %.0f%% at %s, and the target is %.0f%%",
		100*busy, formatRate(s.Rate), 100*p.settings.Utilization)
	counts = p.clampCounts(p.recordRecommendation(counts, defaultStabilizationSteps), s.Reading)
	return Decision{Counts: counts, Expected: s.Rate, Reason: reason}
}

func (p *Planner) describeCapacity(counts perf.Counts, s policyInput) string {
	limit := max(p.model.targetLatencies[0], p.model.spec.Objectives[0])
	return fmt.Sprintf("%s can serve %s within %s",
		p.settings.Describe(counts), formatRate(p.estimateCapacity(counts, s)), formatLatency(limit))
}

func formatQueue(requests float64) string {
	if requests < 1 {
		return ""
	}
	return fmt.Sprintf(" with %.0f waiting", requests)
}
