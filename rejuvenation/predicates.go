package rejuvenation

import (
	"cmp"
	"math"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
)

func (i *Instance) isHealthy() bool { return i.view.Health == fleet.Healthy && !i.Ejected() }

// countsAsActive reports whether the instance counts toward the desired active count. An unchecked instance does,
// so that a restarted controller does not activate every standby.
func (i *Instance) countsAsActive() bool {
	return i.State == fleet.Active && i.Operation.Successor == "" && i.view.Health != fleet.Unhealthy && !i.Ejected()
}

func (i *Instance) isServing() bool { return i.countsAsActive() && i.isHealthy() }

func (i *Instance) isCordoned() bool { return i.Operation.Goal == Cordon }

func (i *Instance) isReadyStandby() bool {
	return i.State == fleet.Standby && i.isHealthy() && !i.isCordoned() && !i.outcomes.unresponsive
}

// hasPendingRestart reports whether a restart is requested and has not begun.
func (i *Instance) hasPendingRestart() bool {
	return i.Operation.Goal == Restart && i.Operation.Successor == "" && (i.State == fleet.Active || i.State == fleet.Standby)
}

// canReactivate reports whether the instance is draining only for a scale-in.
func (i *Instance) canReactivate() bool {
	return i.State == fleet.Draining && i.isHealthy() && (i.Operation.Goal == Standby || i.Operation.Goal == Stop)
}

const infiniteDuration = time.Duration(math.MaxInt64)

// timeToFailure is the lower bound of the time to any failure.
func (i *Instance) timeToFailure() time.Duration {
	if soonest := i.view.Forecast.Soonest(); i.view.Measured && soonest.Predicted {
		return soonest.Lower
	}
	return infiniteDuration
}

// timeToCrash is the lower bound of the time to a crash.
func (i *Instance) timeToCrash() time.Duration {
	if crash := i.view.Forecast.Crash; i.view.Measured && crash.Predicted {
		return crash.Lower
	}
	return infiniteDuration
}

// compareByAging puts the most aged instance first.
func compareByAging(a, b *Instance) int {
	return cmp.Or(cmp.Compare(a.timeToFailure(), b.timeToFailure()), cmp.Compare(b.RequestCount, a.RequestCount),
		a.RunState.StartedAt.Compare(b.RunState.StartedAt))
}

// isAvailableSoon reports whether i is expected to become a standby without intervention.
func (p *Pool) isAvailableSoon(i *Instance) bool {
	switch {
	case i.isCordoned():
		return false
	case i.State == fleet.Rejuvenating && i.view.Fresh && i.view.Phase == wire.Busy:
		return p.since(i.Since) < i.stopTimeout()+p.input.Policy.StartTimeout
	case i.State == fleet.Starting || i.State == fleet.Rejuvenating:
		return p.since(i.Since) < p.input.Policy.StartTimeout
	default:
		return i.Operation.Successor != "" || i.State == fleet.Draining && i.Operation.Goal != Stop
	}
}

func (p *Pool) hasStartTimedOut(i *Instance) bool {
	return i.State == fleet.Starting && i.view.Fresh && !i.isCordoned() && !p.isAvailableSoon(i)
}

func (p *Pool) countInstances(matches func(*Instance) bool) int {
	n := 0
	for _, inst := range p.instances {
		if matches(inst) {
			n++
		}
	}
	return n
}

func (p *Pool) filterInstances(matches func(*Instance) bool) []*Instance {
	var found []*Instance
	for _, inst := range p.instances {
		if matches(inst) {
			found = append(found, inst)
		}
	}
	return found
}

// Desired is how many instances should be active, as of the last step.
func (p *Pool) Desired() int {
	return cmp.Or(p.Override.Active, p.input.Demand.Active, p.input.Policy.Active,
		max(1, len(p.instances)-p.input.Policy.Standby))
}

// CountServing is how many instances are active and healthy, not counting those being replaced.
func (p *Pool) CountServing() int { return p.countInstances((*Instance).isServing) }

// CountStandbys is how many standbys could serve at once.
func (p *Pool) CountStandbys() int { return p.countInstances((*Instance).isReadyStandby) }

// Settled reports whether no transition is in progress, so that the step interval may be longer.
func (p *Pool) Settled() bool {
	return p.countInstances(p.isAvailableSoon) == 0 && p.countInstances(func(i *Instance) bool {
		return i.State == fleet.Draining && !i.view.Drained
	}) == 0
}

func (p *Pool) isOnHold(inst *Instance) bool {
	return !p.Hold.Until.IsZero() || !inst.Hold.Until.IsZero()
}
