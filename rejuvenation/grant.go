package rejuvenation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
)

// waitingEventDelay is how long a request is blocked before an event reports the reason.
const waitingEventDelay = 5 * time.Second

// grantRequests starts the pending requests that the budget allows, the most urgent first.
func (p *Pool) grantRequests() {
	pending := p.filterInstances(func(i *Instance) bool {
		return i.Operation.Goal != "" && i.Operation.Successor == "" && (i.State == fleet.Active || i.State == fleet.Standby)
	})
	if len(pending) == 0 {
		return
	}
	slices.SortStableFunc(pending, func(a, b *Instance) int {
		// Standbys go before active instances, so that traffic moves once and to a fresh run.
		return cmp.Or(cmp.Compare(a.timeToDeadline(), b.timeToDeadline()), cmp.Compare(b.State, a.State),
			compareByAging(a, b))
	})
	available := p.computeAvailability()
	for _, inst := range pending {
		waiting := p.checkPolicyBlock(inst)
		if waiting == "" {
			waiting = p.grantRequest(inst, available)
			if waiting == "" || p.input.Policy.Worker {
				available = p.computeAvailability()
			}
			if waiting == "" && inst.Operation.Cause == ByFailures && p.SharedFailure() != "" {
				p.startBackoff(nil, ByFailures, p.SharedFailure()) // one attempt for each back-off
			}
		}
		p.setWaiting(inst, waiting)
	}
}

// timeToDeadline is the time within which the request must complete to prevent a crash.
func (i *Instance) timeToDeadline() time.Duration {
	if i.Operation.Cause == ByCrashForecast {
		return i.timeToCrash()
	}
	return infiniteDuration
}

func (p *Pool) setWaiting(inst *Instance, why string) {
	inst.Waiting = why
	announced := !inst.Operation.Approved && (p.input.Policy.Mode == Approve || p.input.Policy.Mode == Observe)
	if why != "" && !announced && !inst.stateEventEmitted && p.since(inst.Operation.At) >= waitingEventDelay {
		inst.stateEventEmitted = true
		if inst.Operation.Cause == ByCrashForecast {
			p.emitUrgentWarning(inst, fleet.EventWaiting, why)
		} else {
			p.emitEvent(inst, fleet.EventWaiting, why)
		}
	}
}

// checkPolicyBlock returns why inst's request is blocked regardless of availability, or an empty string.
func (p *Pool) checkPolicyBlock(inst *Instance) string {
	request := inst.Operation
	switch {
	case request.Goal == Cordon:
		return ""
	case !inst.view.Fresh || inst.view.Phase != wire.Running:
		return "the agent does not report the instance as running"
	case request.Approved:
		return ""
	case p.input.Policy.Mode == Observe:
		return "the pool is in observe mode"
	case p.input.Policy.Mode == Approve:
		return "waiting for approval"
	case p.isOnHold(inst):
		return "on hold"
	case !inst.triggeredAt.Equal(p.input.Now) && (!p.input.Policy.Worker || !p.hasStandbys()): // a started replacement is not wasted
		return "no trigger is currently firing"
	case request.Cause.isRoutine() && p.input.Now.Before(p.RolloutPause.Until):
		return "backing off: " + p.RolloutPause.Reason
	case p.isBackedOff(inst):
		return "backing off: " + p.Backoff.Reason
	case request.Cause == BySlowdown:
		return p.checkSlowdownBlock(inst)
	}
	return ""
}

// availability summarizes the pool for grantRequest. It is recomputed after each grant.
type availability struct {
	servingCount, desiredCount, returningCount int
	// unverifiedCount is the number of restarted instances that are not healthy yet.
	unverifiedCount int
	hasStandbys     bool
	successor       *Instance
	// startTimedOut is an instance that is not healthy after Policy.StartTimeout.
	startTimedOut *Instance
	// unresponsive is a standby that does not answer its probe.
	unresponsive *Instance
}

func (p *Pool) computeAvailability() availability {
	r := availability{servingCount: p.CountServing(), desiredCount: p.Desired(),
		returningCount: p.countInstances(p.isReturning), hasStandbys: p.hasStandbys()}
	r.unverifiedCount = p.countInstances(func(i *Instance) bool {
		return i.State == fleet.Starting && i.RunState.Rejuvenated || p.isAvailableSoon(i)
	})
	// A standby that is due for a crash forecast is skipped, unless its restart is backed off.
	candidates := p.filterInstances(func(i *Instance) bool {
		return i.isReadyStandby() && i.view.Fresh && (i.Operation.Cause != ByCrashForecast || p.isBackedOff(i))
	})
	if len(candidates) > 0 {
		r.successor = slices.MaxFunc(candidates, compareByAging)
	}
	if found := p.filterInstances(func(i *Instance) bool {
		return i.State == fleet.Standby && i.outcomes.unresponsive &&
			!i.isCordoned()
	}); len(found) > 0 {
		r.unresponsive = found[0]
	}
	if stuck := p.filterInstances(p.hasStartTimedOut); len(stuck) > 0 {
		r.startTimedOut = stuck[0]
	}
	return r
}

// hasStandbys reports whether there is a standby, or will be once the restarts under way are done.
func (p *Pool) hasStandbys() bool {
	return p.countInstances(func(i *Instance) bool {
		return i.countsAsActive() || i.isReadyStandby() || p.isReturning(i)
	}) > p.Desired()
}

// isReturning is isAvailableSoon, excluding instances that are being removed from the pool.
func (p *Pool) isReturning(i *Instance) bool { return p.isAvailableSoon(i) && !i.view.Removed }

// isUrgent reports whether inst must begin to drain now, to have stopped before its crash.
func (p *Pool) isUrgent(inst *Instance) bool {
	return inst.timeToCrash() <= p.Drains.Max()+min(p.longestStop(), p.estimateStopTime(inst))+reactionMargin
}

// grantRequest starts inst's request and returns an empty string, or returns why it is blocked.
func (p *Pool) grantRequest(inst *Instance, r availability) string {
	request, urgent := inst.Operation, p.isUrgent(inst)
	if inst.isServing() && !urgent && !inst.view.Removed {
		if waiting := p.checkSuccessor(inst, r); waiting != "" {
			return waiting
		}
	}
	switch {
	case inst.view.Health == fleet.Unchecked && inst.State == fleet.Active:
		return "waiting for the first health check"
	case !inst.isServing():
		// If the cause is a dependency, further restarts would fail too.
		if r.unverifiedCount >= max(1, p.input.Policy.Budget) && !request.Approved && request.Cause != ByCrashForecast {
			return "waiting for another restarted instance to become healthy"
		}
	case r.servingCount > r.desiredCount:
	case r.successor != nil:
		p.startHandover(inst, r.successor)
		return ""
	case r.hasStandbys && r.returningCount > 0 && (!urgent || r.servingCount == 1 && !p.isCrashCertain(inst)):
		return "waiting for a standby"
	case r.servingCount == 1 && p.CountStandbys() > 0 && inst.Operation.Cause == ByCrashForecast && !p.isCrashCertain(inst):
		return "waiting for a standby that is not due for a restart"
	case p.input.Policy.Worker && !r.hasStandbys && r.startTimedOut == nil && p.startReplacement(inst):
		return "waiting for its replacement to start"
	case inst.view.Removed && r.servingCount == 1 && p.countInstances(p.isAvailableSoon) > 0:
		return "waiting for another instance to serve"
	case inst.view.Removed: // it stops whatever the budget
	case r.startTimedOut != nil && request.Goal == Restart && !urgent:
		// With a bad release or a failed dependency, inst would not become healthy after a restart either.
		return fmt.Sprintf("restart blocked: instance %s is not healthy after start_timeout (%s); fix or drain %[1]s",
			r.startTimedOut.ID, fleet.FormatDuration(p.input.Policy.StartTimeout))
	case !p.isWithinBudget(r.servingCount - 1):
		return fmt.Sprintf("no standby is ready, and the budget allows %d of %d instances out of service (%d serving)",
			p.input.Policy.Budget, r.desiredCount, r.servingCount)
	case r.servingCount == 1 && p.input.Policy.CannotQueue:
		return "no other instance is serving, and the balancer cannot queue requests during a restart: add a standby"
	case r.servingCount == 1 && request.Goal == Cordon:
		return "no other instance is serving"
	}
	p.startDrain(inst)
	return ""
}

// checkSuccessor returns why the runs that would take inst's load are not ready for it, or an empty string.
func (p *Pool) checkSuccessor(inst *Instance, r availability) string {
	if r.servingCount > r.desiredCount {
		r.successor = nil
	}
	switch waiting := p.checkProbation(inst, r.successor); {
	case waiting != "":
		return waiting
	case r.successor != nil && p.awaitProbe(inst, r.successor):
		return "waiting for " + r.successor.ID + " to answer an HTTP probe"
	case r.successor == nil && r.unresponsive != nil && r.servingCount <= r.desiredCount:
		return "the standby " + r.unresponsive.ID + " does not answer HTTP probes"
	case r.successor == nil && p.isPeerRamping(inst):
		return "waiting for another instance's slow start to end"
	}
	return ""
}

// isCrashCertain reports whether inst is about to reach a limit that is enforced. Only then does
// draining the last serving instance lose fewer requests than waiting for a standby.
func (p *Pool) isCrashCertain(inst *Instance) bool {
	if !p.isUrgent(inst) {
		return false
	}
	resource := inst.view.Forecast.Crash.Cause
	return inst.view.Sample.Use[resource].Source != "config" && !p.isLimitUnenforced(resource) && p.wouldReclaimEnough(inst)
}

func (p *Pool) isWithinBudget(serving int) bool { return serving >= p.Desired()-p.input.Policy.Budget }

func (p *Pool) startHandover(inst, successor *Instance) {
	ramp := p.input.Policy.Ramp
	message := "takes over from " + inst.ID
	if !p.input.Policy.Worker {
		message += ", with a slow start of " + fleet.FormatDuration(ramp)
	}
	p.activateInstance(successor, message)
	inst.Operation.Successor, inst.Operation.Handover = successor.ID, p.input.Now.Add(ramp)
	successor.RunState.Rejuvenated = successor.RunState.Rejuvenated || p.input.Policy.Worker
	if inst.Operation.Cause == BySlowdown {
		// If the standby is equally slow, aging was not the cause.
		successor.RunState.Rejuvenated = true
		p.slowdownRestartAt = p.input.Now
	}
}

// completeHandovers drains the instances whose successors have ramped up.
func (p *Pool) completeHandovers() {
	for _, inst := range p.filterInstances(func(i *Instance) bool { return i.Operation.Successor != "" }) {
		request := &inst.Operation
		successor := p.Find(request.Successor)
		why, isSuccessorAtFault := "", false
		switch {
		case p.input.StoreUnwritable:
			why = "the controller cannot store its state"
		case successor == nil || successor.State != fleet.Active || successor.view.Health == fleet.Unhealthy ||
			successor.Ejected():
			why = request.Successor + " failed during the handover"
			isSuccessorAtFault = successor != nil && successor.Operation.Cause != ByOperator &&
				successor.Operation.Cause != ByScaling
		case !successor.isHealthy():
			continue
		case inst.timeToDeadline() > max(reactionMargin, p.Drains.Max()+p.longestStop()) && inst.isHealthy() &&
			(p.input.Now.Before(request.Handover) || !p.hasEnoughOutcomes(inst, successor)):
			continue
		case p.failsProbeOnly(inst, successor):
			why, isSuccessorAtFault = fmt.Sprintf("%s answers HTTP probes with status %d, and %s with %d", successor.ID,
				successor.view.Probe.Status, inst.ID, inst.view.Probe.Status), true
			p.reportFailure(successor, failure{reason: why, onset: successor.Since, poolErrorRatio: 1})
		case inst.isHealthy() && !p.isWithinBudget(p.CountServing()):
			why = "too few instances are serving"
		default:
			p.startDrain(inst)
			continue
		}
		request.Successor, request.Handover = "", time.Time{}
		if isSuccessorAtFault && request.Goal == Restart {
			p.handleSuccessorFailure(inst, why)
		} else {
			p.emitEvent(inst, fleet.EventCancelled, "handover cancelled, instance stays active: "+why)
		}
	}
}

// handleSuccessorFailure keeps a release that fails under traffic from being activated repeatedly. Only a request
// for a crash forecast is retried immediately.
func (p *Pool) handleSuccessorFailure(inst *Instance, why string) {
	cause := inst.Operation.Cause
	if inst.Operation.Approved && cause != ByCrashForecast {
		inst.Operation = Operation{}
		p.emitWarning(inst, fleet.EventCancelled, "restart cancelled: "+why)
		return
	}
	p.emitEvent(inst, fleet.EventCancelled, "handover cancelled, instance stays active: "+why)
	if cause != ByCrashForecast {
		p.startBackoff(inst, cause, why)
	}
}

func (p *Pool) startDrain(inst *Instance) {
	if inst.Operation.Cause == BySlowdown {
		p.slowdownRestartAt = p.input.Now
	}
	if inst.Operation.Cause == ByFailures {
		p.outcomes.replacedAt = p.input.Now
	}
	p.setState(inst, fleet.Draining)
	p.updateDrainDeadline(inst)
	if inst.Operation.Goal != Stop { // only standbys are stopped, and they have nothing to drain
		p.emitEvent(inst, fleet.EventDraining, fmt.Sprintf("%s; %d of %d serve without it", inst.Operation.Reason,
			p.CountServing(), p.Desired()))
	}
}

func (p *Pool) activateInstance(inst *Instance, why string) {
	if inst.State == fleet.Draining {
		inst.Operation = Operation{}
	}
	p.setState(inst, fleet.Active)
	inst.outcomes.sinceActivation = Outcomes{}
	inst.RunState.Activated = cmp.Or(inst.RunState.Activated, p.input.Now)
	p.emitEvent(inst, fleet.EventActivated, why)
}
