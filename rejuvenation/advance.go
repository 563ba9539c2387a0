package rejuvenation

import (
	"cmp"
	"fmt"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
)

const (
	// commandRetryTimeout is how long a command is retried while the agent reports a problem.
	commandRetryTimeout = 10 * time.Second
	// commandSettleDelay lets the last retry arrive before the instance returns to service.
	commandSettleDelay = 2 * StaleAfter
)

// StaleAfter is the age at which a report or a sample is no longer acted on.
const StaleAfter = 5 * time.Second

// advanceState moves inst to its next state if the current one is complete.
func (p *Pool) advanceState(inst *Instance) {
	if !inst.view.Fresh && (inst.State == fleet.Starting || inst.State == fleet.Rejuvenating) {
		inst.bootUnobserved = true
	}
	switch inst.State {
	case fleet.Starting:
		p.advanceStart(inst)
	case fleet.Draining:
		p.advanceDrain(inst)
	case fleet.Rejuvenating, fleet.Stopped:
		p.advanceCommand(inst)
	}
}

func (p *Pool) advanceStart(inst *Instance) {
	switch {
	case inst.view.Health == fleet.Healthy && !inst.RunState.Ended:
		message := "healthy"
		if booting := inst.RunState.StartingSince; !booting.IsZero() {
			if !inst.bootUnobserved {
				p.StartDurations.add(min(p.since(booting), p.input.Policy.StartTimeout))
			}
			message += " after " + p.formatSince(booting)
		}
		inst.RunState.StartingSince, inst.bootUnobserved = time.Time{}, false
		p.setState(inst, fleet.Standby)
		p.emitEvent(inst, fleet.EventReady, message)
	case !inst.stateEventEmitted && p.since(inst.Since) >= p.input.Policy.StartTimeout:
		inst.stateEventEmitted = true
		healthError := appendReason("no health check has passed"+formatAddress(inst.Address), inst.view.HealthCheckError)
		p.emitWarning(inst, fleet.EventUnhealthy, fmt.Sprintf("not healthy %s after start: %s",
			p.formatSince(inst.Since), cmp.Or(inst.view.Problem, healthError)))
	}
}

func (p *Pool) advanceDrain(inst *Instance) {
	goal := inst.Operation.Goal
	p.updateDrainDeadline(inst)
	switch {
	case goal == Cordon && !p.input.Policy.Worker:
		if inst.view.Drained && !inst.stateEventEmitted {
			inst.stateEventEmitted = true
			p.emitEvent(inst, fleet.EventDrained, "no requests in flight; out of service until released")
		}
	case p.input.StoreUnwritable:
		p.cancelRequest(inst, "the controller cannot store its state")
	case !inst.view.Fresh && goal != Standby && min(p.since(inst.Since), p.since(p.resumedAt)) > StaleAfter &&
		inst.isHealthy():
		p.cancelRequest(inst, "the agent is not reporting")
	case !inst.view.Drained:
		if p.countInstances((*Instance).countsAsActive) == 0 && p.countInstances((*Instance).isReadyStandby) == 0 &&
			p.shouldExtendDrain(inst) {
			p.cancelRequest(inst, "the trigger no longer fires, and new requests are queued behind a long-running request")
		}
	case goal == Standby:
		p.emitEvent(inst, fleet.EventDrained, "drained in "+p.formatSince(inst.Since)+"; now a standby")
		inst.Operation = Operation{}
		p.setState(inst, fleet.Standby)
	case !inst.view.Fresh:
	case goal == Stop || goal == Cordon:
		p.emitEvent(inst, fleet.EventStopping, inst.Operation.Reason)
		p.setState(inst, fleet.Stopped)
	case p.awaitHeapCheck(inst):
	default:
		if inst.RequestCount > 0 && !inst.view.Removed { // a removed instance may have been cordoned for a long time
			p.Drains.add(min(p.since(inst.Since), p.input.Policy.Drain))
		}
		message := "drained in " + p.formatSince(inst.Since)
		if p.input.Policy.Worker {
			message = "sending the stop signal and waiting for running jobs to finish"
		}
		inst.Operation.StayStopped = p.isReplaced(inst)
		p.emitEvent(inst, fleet.EventRestarting, message)
		p.setState(inst, fleet.Rejuvenating)
	}
}

// advanceCommand handles a stop or restart command that fails or cannot be sent. reconcileInstance handles
// success.
func (p *Pool) advanceCommand(inst *Instance) {
	view := inst.view
	switch {
	case inst.RunState.Ended:
	case p.input.StoreUnwritable && inst.commandSentAt.IsZero():
		p.cancelRequest(inst, "the controller cannot store its state")
	case !view.Fresh:
		// The instance is routed as Reserve meanwhile, so it needs a full drain again.
		inst.drainDeadline = p.input.Now.Add(p.input.Policy.Drain)
	case view.Phase == wire.Running && p.isCommandRejected(inst) && p.since(inst.commandSentAt) > commandSettleDelay:
		p.cancelRequest(inst, "the agent could not stop the run: "+view.Problem)
		p.startBackoff(inst, "", "the agent's last stop or restart failed")
	}
}

func (p *Pool) isCommandRejected(inst *Instance) bool {
	return inst.view.Problem != "" && inst.commandSentAt.Sub(inst.Since) > commandRetryTimeout
}

// cancelRequest returns inst to state Standby. An operator's request is retried, unless its command has already
// been sent to the agent.
func (p *Pool) cancelRequest(inst *Instance, why string) {
	p.emitWarning(inst, fleet.EventCancelled, fmt.Sprintf("%s cancelled: %s", inst.Operation.Goal.operationName(), why))
	if inst.Operation.Cause != ByOperator || inst.State != fleet.Draining && !inst.commandSentAt.IsZero() {
		inst.Operation = Operation{}
	}
	p.setState(inst, fleet.Standby)
}
