package rejuvenation

import (
	"errors"
	"fmt"
	"time"

	"panacea/internal/fleet"
)

// Operators' commands take effect at the next step, and count time from the last one.
// A nil instance means the whole pool.

// Rejuvenate requests a restart regardless of the mode and holds, but within the budget.
func (p *Pool) Rejuvenate(inst *Instance, reason string) error {
	switch {
	case inst.RunState.Ended || inst.State == fleet.Stopped:
		return fmt.Errorf("%s is not running", inst.ID)
	case inst.isCordoned():
		return fmt.Errorf("%s is drained by an operator: release it first", inst.ID)
	case !inst.view.Fresh:
		return fmt.Errorf("the agent of %s is not reporting", inst.ID)
	case inst.State == fleet.Rejuvenating:
		return nil
	}
	p.recordOperatorRequest(inst, Restart, reason)
	if inst.State == fleet.Starting {
		p.startDrain(inst)
	}
	return nil
}

// Drain takes an instance out of service until it is released, across restarts too.
func (p *Pool) Drain(inst *Instance, reason string) error {
	others := p.countInstances(func(i *Instance) bool {
		return i != inst && !i.isCordoned() && (i.isServing() || i.isReadyStandby() || p.isAvailableSoon(i) ||
			p.input.Policy.Worker && i.isStartable())
	})
	switch {
	case inst.State == fleet.Rejuvenating:
		return fmt.Errorf("%s is being restarted: retry when the restart has finished", inst.ID)
	case inst.State == fleet.Active && inst.isHealthy() && others == 0:
		return fmt.Errorf("%s is the only instance that can serve; draining it would cause an outage", inst.ID)
	}
	p.recordOperatorRequest(inst, Cordon, reason)
	return nil
}

func (p *Pool) recordOperatorRequest(inst *Instance, goal Goal, reason string) {
	request := &inst.Operation
	request.Goal, request.Cause, request.At, request.Approved = goal, ByOperator, p.input.Now, true
	request.Reason = appendReason("requested by an operator", reason)
	inst.stateEventEmitted = false
	operation := map[Goal]string{Restart: "rejuvenation", Cordon: "drain"}[goal]
	p.emitEvent(inst, fleet.EventOperator, appendReason(operation+" requested", reason))
}

// ApproveDue allows the rejuvenations that are due.
func (p *Pool) ApproveDue(inst *Instance) error {
	due := p.filterInstances(func(i *Instance) bool {
		return (inst == nil || i == inst) && i.Operation.Goal == Restart && i.isEligible()
	})
	if len(due) == 0 {
		return errors.New("no rejuvenation is waiting for approval on this target")
	}
	for _, inst := range due {
		inst.Operation.Approved = true
		p.emitEvent(inst, fleet.EventOperator, "rejuvenation approved")
	}
	return nil
}

// HoldFor suspends automatic rejuvenation and scale-in for d, and cancels the pending restarts that an operator
// has requested or approved. Operations in progress complete.
func (p *Pool) HoldFor(inst *Instance, d time.Duration, reason string) {
	*p.selectHold(inst) = Hold{Until: p.input.Now.Add(d), Reason: reason}
	p.emitEvent(inst, fleet.EventOperator, appendReason("on hold for "+fleet.FormatDuration(d), reason))
	for _, held := range p.instances {
		if (inst == nil || held == inst) && held.hasPendingRestart() && held.Operation.Approved {
			held.Operation, held.Waiting = Operation{}, ""
			p.emitEvent(held, fleet.EventCancelled, "restart cancelled by the hold")
		}
	}
}

func (p *Pool) selectHold(inst *Instance) *Hold {
	if inst == nil {
		return &p.Hold
	}
	return &inst.Hold
}

// Release ends an instance's hold and drain, or the pool's hold and back-off.
func (p *Pool) Release(inst *Instance) {
	*p.selectHold(inst) = Hold{}
	switch {
	case inst == nil:
		p.Backoff, p.RolloutPause = Backoff{}, Hold{}
	case inst.isCordoned():
		inst.Operation, inst.Waiting = Operation{}, ""
		if inst.State == fleet.Draining {
			// It may never have been healthy in this run.
			p.setState(inst, fleet.Starting)
		}
	}
	p.emitEvent(inst, fleet.EventOperator, "released")
}

// Scale overrides the number of active instances for a time; zero ends the override.
func (p *Pool) Scale(active int, d time.Duration, reason string) {
	if active == 0 {
		p.Override = Override{}
		p.emitEvent(nil, fleet.EventOperator, appendReason("instance count override removed", reason))
		return
	}
	p.Override = Override{Active: active, Until: p.input.Now.Add(d)}
	p.emitEvent(nil, fleet.EventOperator, appendReason(fmt.Sprintf("%d active instances for %s", active,
		fleet.FormatDuration(d)), reason))
}

func (p *Pool) expireTimers() {
	expireHold := func(inst *Instance) {
		if hold := p.selectHold(inst); !hold.Until.IsZero() && !p.input.Now.Before(hold.Until) {
			p.emitEvent(inst, fleet.EventOperator, appendReason("hold expired", hold.Reason))
			*hold = Hold{}
		}
	}
	expireHold(nil)
	for _, inst := range p.instances {
		expireHold(inst)
	}
	if p.Override.Active > 0 && !p.input.Now.Before(p.Override.Until) {
		p.emitEvent(nil, fleet.EventOperator, fmt.Sprintf("the override of %d active instances has expired",
			p.Override.Active))
		p.Override = Override{}
	}
	p.resetBackoff()
}

func appendReason(message, reason string) string {
	if reason == "" {
		return message
	}
	return message + ": " + reason
}
