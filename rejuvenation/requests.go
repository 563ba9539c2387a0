package rejuvenation

import (
	"fmt"
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
)

// Cause is the reason to take an instance out of service.
type Cause string

// The causes.
const (
	ByCrashForecast Cause = "crash-forecast"
	BySlowdown      Cause = "slowdown"
	ByCeiling       Cause = "ceiling"
	ByAge           Cause = "age"
	ByRequests      Cause = "requests"
	BySchedule      Cause = "schedule"
	ByHealth        Cause = "health"
	ByFailures      Cause = "failures"
	ByScaling       Cause = "scaling"
	ByOperator      Cause = "operator"
)

const (
	// SlowFailure is how long latency must stay over the objective for a run to count as failed.
	SlowFailure = 10 * time.Second
	// requestExpiry is how long a request outlasts its trigger, so that a fluctuating forecast does not raise it
	// repeatedly.
	requestExpiry = time.Minute
	// Until a boot is measured, it is assumed to take the time in service divided by unmeasuredBootDivisor.
	unmeasuredBootDivisor = 20
)

// raiseRequests turns the triggers that fire into requests, and withdraws those that have lapsed.
func (p *Pool) raiseRequests() {
	lead := p.Lead()
	p.detectSharedSlowdown()
	p.restartNeverHealthy(lead)
	early, earlyReason := p.selectEarlyRestart(lead)
	for _, inst := range p.instances {
		if !inst.isEligible() {
			continue
		}
		reason := p.evaluateTriggers(inst, p.LeadFor(inst, lead))
		if reason.cause == "" && inst == early {
			reason = earlyReason
		} else {
			p.evaluateRestart(inst, reason, lead)
		}
		switch {
		case reason.cause != "":
			p.raiseRequest(inst, reason)
		case inst.Operation.Goal != "" && p.since(inst.triggeredAt) > requestExpiry && inst.view.Measured:
			p.emitEvent(inst, fleet.EventCancelled, "no longer due")
			inst.Operation, inst.Waiting = Operation{}, ""
		}
	}
}

// isEligible reports whether the instance is in service, with no request in progress or approved.
func (i *Instance) isEligible() bool {
	inService := i.State == fleet.Active || i.State == fleet.Standby
	return inService && i.view.Fresh && i.view.Phase == wire.Running && i.Operation.Successor == "" && !i.Operation.Approved
}

func (p *Pool) raiseRequest(inst *Instance, reason restartReason) {
	lapsed := p.since(inst.triggeredAt) > StaleAfter
	inst.triggeredAt = p.input.Now
	if inst.Operation.Cause == reason.cause {
		if lapsed {
			inst.Operation.Reason = reason.message
		}
		return
	}
	isNew := inst.Operation.Goal == ""
	inst.stateEventEmitted = inst.stateEventEmitted && !isNew
	inst.Operation = Operation{Goal: Restart, Cause: reason.cause, Reason: reason.message, At: p.input.Now}
	switch {
	case !isNew:
	case p.input.Policy.Mode == Approve:
		p.emitUrgentWarning(inst, fleet.EventDue, fmt.Sprintf("%s; approve with `panaceactl approve %s`",
			reason.message, inst.ID))
	case p.input.Policy.Mode == Observe:
		p.emitWarning(inst, fleet.EventDue, "would be rejuvenated, but the pool is in observe mode: "+reason.message)
	default:
		p.emitEvent(inst, fleet.EventDue, reason.message)
	}
}

// selectEarlyRestart staggers restarts. It returns the instance to rejuvenate early, if waiting would leave a
// later one in the queue without a standby or budget when it is due.
func (p *Pool) selectEarlyRestart(lead time.Duration) (*Instance, restartReason) {
	if p.input.Policy.Mode == Collect {
		return nil, restartReason{}
	}
	queue := p.filterInstances(func(i *Instance) bool {
		return i.isServing() && i.isEligible() && i.timeToFailure() < infiniteDuration && !i.RunState.Ineffective &&
			!p.isOnHold(i)
	})
	if len(queue) < 2 {
		return nil, restartReason{}
	}
	slices.SortFunc(queue, compareByAging)
	concurrency := p.countInstances((*Instance).isReadyStandby)
	if !p.hasStandbys() {
		concurrency = p.input.Policy.Budget - max(0, p.Desired()-p.CountServing())
	}
	// A young run's forecast may be warm-up, and nothing would check that restarting it helped.
	if concurrency < 1 || p.timeInService(queue[0]) < lead {
		return nil, restartReason{}
	}
	if p.hasStandbys() {
		concurrency += p.countInstances(p.isAvailableSoon)
	}
	cycle := p.cycleDuration()
	if p.StartDurations == (Timings{}) {
		// The boot time is unknown, so restart slightly earlier to measure it.
		cycle += min(p.input.Policy.StartTimeout, p.timeInService(queue[0])/unmeasuredBootDivisor)
	}
	for index, inst := range queue {
		if wait := time.Duration(index/concurrency) * cycle; wait > 0 &&
			inst.timeToFailure()-wait <= p.LeadFor(inst, lead) {
			return queue[0], buildForecastReason(queue[0].view, lead,
				fmt.Sprintf("staggered early: %d instances are due, and each restart takes %s",
					index+1, fleet.FormatDuration(cycle)))
		}
	}
	return nil, restartReason{}
}
