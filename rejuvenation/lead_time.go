package rejuvenation

import (
	"cmp"
	"slices"
	"time"
)

const (
	// reactionMargin covers the sampling interval and the latency from a sample to a routing update.
	reactionMargin = 3 * time.Second
	// The lead time includes the run's time in service divided by lifetimeMarginDivisor, up to maxLifetimeMargin.
	lifetimeMarginDivisor = 50
	maxLifetimeMargin     = 5 * time.Minute
	// In Approve mode the margin is larger, to give an operator time to respond.
	approvalMarginDivisor = 5
	maxApprovalMargin     = time.Hour
	// defaultTiming is the assumed duration of a drain or a boot until one has been measured.
	defaultTiming = 2 * time.Second
)

// Timings are the latest measurements of one step, newest first.
type Timings [8]time.Duration

func (t *Timings) add(d time.Duration) {
	copy(t[1:], t[:])
	t[0] = max(d, time.Millisecond)
}

// Max returns the longest measurement, or defaultTiming if there is none.
func (t Timings) Max() time.Duration { return cmp.Or(slices.Max(t[:]), defaultTiming) }

// Lead returns the pool's lead time: how long a switch to a standby currently takes.
func (p *Pool) Lead() time.Duration {
	if p.input.Policy.Lead > 0 {
		return p.input.Policy.Lead
	}
	lead := p.input.Policy.Ramp + p.Drains.Max() + p.longestStop() + reactionMargin
	if p.input.Policy.Worker || p.countInstances((*Instance).isReadyStandby) == 0 &&
		p.countInstances(p.isAvailableSoon) > 0 {
		lead += p.StartDurations.Max()
	}
	return lead
}

// LeadFor adds an instance's own margin and stop time to the pool's lead, unless the lead was set.
func (p *Pool) LeadFor(inst *Instance, lead time.Duration) time.Duration {
	if p.input.Policy.Lead > 0 || inst.RunState.Ended {
		return lead
	}
	lead += p.estimateStopTime(inst) - p.longestStop()
	if p.input.Policy.Mode == Approve {
		return lead + min(p.timeInService(inst)/approvalMarginDivisor, maxApprovalMargin)
	}
	return lead + min(p.timeInService(inst)/lifetimeMarginDivisor, maxLifetimeMargin)
}

// cycleDuration is how long one rejuvenation keeps a standby, or a unit of the budget, in use.
func (p *Pool) cycleDuration() time.Duration {
	return p.input.Policy.Ramp + p.Drains.Max() + p.longestStop() + p.StartDurations.Max() + time.Second
}

func (p *Pool) timeInService(inst *Instance) time.Duration {
	return p.since(cmp.Or(inst.RunState.Activated, inst.RunState.StartedAt))
}
