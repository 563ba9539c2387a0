package scaling

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"panacea/controller/scaling/demand"
	"panacea/internal/fleet"
	"panacea/predictor/perf"
)

// The predictive policy scales in only after stabilizationSteps consecutive steps agree. That window
// doubles after a scale-in that is reversed within reversalSteps, and halves after one that is not.
const minStabilizationSteps, maxStabilizationSteps, reversalSteps = 4, 32, 40

// Planner sizes one pool. It is not safe for concurrent use.
type Planner struct {
	settings   Settings
	types      []Type
	prices     []float64
	model      capacityModel
	candidates []perf.Counts
	starts     startTracker
	// shortTerm forecasts the next step, and longTerm one start-up delay ahead.
	shortTerm, longTerm demand.Forecaster
	costs               costAverages

	desired perf.Counts
	// measured is set by the first valid reading.
	measured bool
	// recommendations are the policy's latest results, oldest first.
	recommendations         []perf.Counts
	scaledOutAt, scaledInAt time.Time
	stabilizationSteps      int
	peak                    peakCapacity
}

// NewPlanner returns an untrained planner.
func NewPlanner(settings Settings) *Planner {
	spec := settings.Spec()
	p := &Planner{settings: settings, types: settings.types(), stabilizationSteps: minStabilizationSteps}
	p.model = capacityModel{spec: spec, learner: settings.Learner, targetLatencies: slices.Clone(spec.Objectives)}
	for _, t := range p.types {
		p.prices = append(p.prices, t.Price)
	}
	return p
}

// policyInput is a Reading and the values derived from it.
type policyInput struct {
	Reading
	startDelay          time.Duration
	shortTerm, longTerm demand.Forecast
	// capacityFactor scales the capacity estimates down while measured throughput is below them.
	capacityFactor float64
	// penalty is the cost of missing the objective for one step.
	penalty float64
}

// Step updates the models with r, and returns the decision for this step.
func (p *Planner) Step(r Reading) Decision {
	if !p.measured {
		if r.Missing != "" {
			return Decision{Counts: p.desired, Reason: "waiting, because " + r.Missing, Unmeasured: true}
		}
		// The pool may have grown since a resumed decision was made.
		p.desired, p.measured = maxCounts(p.desired, r.Ready), true
	}
	before := p.desired
	p.starts.recordCompletions(r.Time, before, r.Ready)
	d := p.computeDecision(r)
	if kept := p.clampCounts(maxCounts(d.Counts, before), r); r.Partial != "" && kept != d.Counts {
		d.Counts, d.Reason = kept, "not scaling in, because "+r.Partial
	}
	p.desired = d.Counts
	if p.model.models != nil {
		d.Capacity = p.model.estimateCapacity(d.Counts)
	}
	p.recordChange(r.Time, before)
	p.starts.recordRequests(r.Time, before, p.desired, r.Ready)
	if r.Overridden {
		clear(p.starts.pending[:])
	}
	return d
}

func (p *Planner) recordChange(now time.Time, before perf.Counts) {
	grew, lastShrank := maxCounts(before, p.desired) != before, p.scaledInAt.After(p.scaledOutAt)
	switch {
	case before == p.desired:
		return
	case grew && lastShrank && now.Sub(p.scaledInAt) < reversalSteps*p.settings.Step:
		p.stabilizationSteps = min(2*p.stabilizationSteps, maxStabilizationSteps)
	case lastShrank:
		p.stabilizationSteps = max(p.stabilizationSteps/2, minStabilizationSteps)
	}
	if grew {
		p.scaledOutAt = now
	} else {
		p.scaledInAt = now
	}
}

func (p *Planner) computeDecision(r Reading) Decision {
	if r.Missing != "" {
		p.recommendations = p.recommendations[:0]
		return Decision{Counts: p.desired, Reason: "holding, because " + r.Missing}
	}
	p.desired = p.clampCounts(p.desired, r)
	p.model.observeMix(r.Mix)
	p.model.observeSample(r.Sample, p.settings.Step)
	s := policyInput{Reading: r, startDelay: max(p.starts.estimateDelay(), r.Boot, p.settings.Step), capacityFactor: 1}
	if p.settings.Policy == Predictive {
		// Half a step of slack prevents timing jitter from extending the horizon by a whole step.
		slack := p.settings.Step / 2
		s.shortTerm = p.shortTerm.Observe(r.Time, r.Rate, 2*p.settings.Step-slack)
		s.longTerm = p.longTerm.Observe(r.Time, r.Rate, s.startDelay-slack)
	}
	switch {
	case p.settings.Policy == Fixed:
		return Decision{Counts: p.clampCounts(perf.Counts{}, r), Reason: "the policy is fixed at the minimum"}
	case p.model.models == nil:
		return p.decideUntrained(r)
	}
	if sample := r.Sample; sample.Valid() && sample.Queue > 0 && sample.Throughput < 0.95*sample.Rate {
		s.capacityFactor = min(max(1.05*sample.Throughput/p.model.computeSaturationRate(sample.Counts), 0.5), 1)
	}
	if p.settings.Policy == Predictive {
		paid, needed := p.computePrice(p.desired), p.computePrice(p.findCheapest(s, s.Rate, p.computePrice))
		s.penalty = p.costs.updatePenalty(paid, needed, paid/float64(p.desired.Total()))
	}
	var d Decision
	switch p.settings.Policy {
	case Rule:
		d = p.decideByUtilization(s)
	case Lazy:
		d = p.stabilize(p.compensateForAging(p.decideLazy, s), s, defaultStabilizationSteps)
	default:
		// The stabilization window is at least half of the start-up delay.
		steps := max(p.stabilizationSteps, int(s.startDelay/p.settings.Step/2))
		d = p.stabilize(p.compensateForAging(p.decidePredictive, s), s, steps)
	}
	d.Problem = p.describeProblem(d, r)
	return d
}

// decideUntrained keeps the current counts until the first training. A pool with no load yields no
// samples, so it scales in to the minimum.
func (p *Planner) decideUntrained(r Reading) Decision {
	d := Decision{Counts: p.desired, Reason: "measuring the pool"}
	if r.Rate == 0 && r.Queue == 0 {
		d.Counts, d.Reason = p.clampCounts(perf.Counts{}, r), "there is no load"
	}
	return p.overrideCounts(d, p.recordRecommendation(d.Counts, defaultStabilizationSteps))
}

// overrideCounts returns d with counts in place of d.Counts, and extends d.Reason if they differ.
func (p *Planner) overrideCounts(d Decision, counts perf.Counts) Decision {
	if counts != d.Counts {
		d.Counts, d.Reason = counts, d.Reason+"; keeping "+p.settings.Describe(counts)+" during the stabilization window"
	}
	return d
}

// recordRecommendation appends recommended to a window of the given number of steps. It returns
// recommended, with no type scaled in below its maximum in the window.
func (p *Planner) recordRecommendation(recommended perf.Counts, steps int) perf.Counts {
	p.recommendations = append(p.recommendations[max(len(p.recommendations)-steps+1, 0):], recommended)
	if len(p.recommendations) < steps {
		return maxCounts(recommended, p.desired)
	}
	for _, earlier := range p.recommendations {
		recommended = maxCounts(recommended, minCounts(earlier, p.desired))
	}
	return recommended
}

// stabilize prevents thrashing. Scale-out is immediate. Scale-in waits until the given number of steps
// agree, and while the pool misses its objective or instances are starting.
func (p *Planner) stabilize(d Decision, s policyInput, steps int) Decision {
	recommended := d.Counts
	kept := p.recordRecommendation(recommended, steps)
	starting := minCounts(recommended, s.Ready) != recommended || minCounts(p.desired, s.Ready) != p.desired
	recent := maxCounts(recommended, p.desired) != p.desired || s.Time.Sub(p.scaledOutAt) < s.startDelay
	// The models describe instances without aging. Aging does not cause a scale-out, but blocks a
	// scale-in.
	tooAged := s.SlowdownRatio > 0 && p.estimateCapacity(kept, s) < s.Rate*(1+s.SlowdownRatio)
	if s.Queue > 0 || !p.model.meetsObjectives(s.Sample) || tooAged || starting && recent {
		kept = maxCounts(recommended, p.desired)
	}
	if kept.Total() > p.settings.Max {
		kept = recommended
	}
	return p.overrideCounts(d, kept)
}

func (p *Planner) describeProblem(d Decision, r Reading) string {
	for objective, q := range p.model.models.Queueing {
		if limit := p.model.spec.Objectives[objective]; q != nil && q.Service > limit {
			name := "the objective"
			if objective > 0 {
				name += " of " + p.settings.Classes[objective-1].Name
			}
			return fmt.Sprintf("more instances cannot meet %s, %s: requests take %s with no queueing",
				name, formatLatency(limit), formatLatency(q.Service))
		}
	}
	for i := range p.types {
		more := d.Counts
		more[i]++
		if p.isWithinLimits(more, r) {
			return ""
		}
	}
	if capacity := p.model.estimateCapacity(d.Counts); capacity < r.Rate {
		return fmt.Sprintf("the load is %s, and the pool's maximum of %s can serve %s",
			formatRate(r.Rate), p.settings.Describe(d.Counts), formatRate(capacity))
	}
	return ""
}

func formatRate(perSecond float64) string {
	if perSecond < 10 {
		return humanize.FtoaWithDigits(perSecond, 1) + "/s"
	}
	return fmt.Sprintf("%.0f/s", perSecond)
}

func formatLatency(seconds float64) string { return fleet.Latency.Format(1000 * seconds) }

// Models returns the models in use, or nil before the first training.
func (p *Planner) Models() *perf.Models { return p.model.models }

// InstanceCapacity returns the mean rate that one instance of counts serves within the objective. It is
// zero until queueing has been observed, since the estimate is unreliable before that.
func (p *Planner) InstanceCapacity(counts perf.Counts) float64 {
	c := &p.model
	if c.models == nil || counts.Total() == 0 || !c.queueingObserved {
		return 0
	}
	return c.estimateCapacity(counts) / float64(counts.Total())
}
