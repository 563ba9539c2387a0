package rejuvenation

import (
	"fmt"
	"slices"

	"panacea/internal/fleet"
	"panacea/internal/wire"
)

// A worker takes jobs whenever it runs, so in a worker pool the standbys are stopped instances, and
// an instance leaves service only by being stopped.

func (i *Instance) isStartable() bool {
	return i.State == fleet.Stopped && i.view.Fresh && i.view.Phase == wire.Stopped && !i.isCordoned()
}

// runningStandbyCount is how many instances are kept running beyond the active ones.
func (p *Pool) runningStandbyCount() int {
	if p.input.Policy.Worker {
		return 0
	}
	return p.input.Policy.Standby
}

func (p *Pool) startInstance(inst *Instance, reason string) {
	p.setState(inst, fleet.Starting)
	inst.RunState.StartingSince, inst.bootUnobserved = p.input.Now, false
	p.emitEvent(inst, fleet.EventStarting, reason)
}

// startReplacement starts a stopped instance to take over from the worker inst, and reports
// whether there was one.
func (p *Pool) startReplacement(inst *Instance) bool {
	index := slices.IndexFunc(p.instances, (*Instance).isStartable)
	if index >= 0 {
		p.startInstance(p.instances[index], "to replace "+inst.ID)
	}
	return index >= 0
}

// isReplaced reports whether the pool has enough workers without inst, which then stays stopped.
func (p *Pool) isReplaced(inst *Instance) bool {
	return p.input.Policy.Worker && !inst.view.Removed && p.countInstances((*Instance).countsAsActive) >= p.Desired()
}

// stopSurplusWorkers stops the running standbys that no pending request needs as a successor.
func (p *Pool) stopSurplusWorkers() {
	needsSuccessor := func(i *Instance) bool {
		return i.State == fleet.Active && i.Operation.Goal != "" && i.Operation.Successor == "" && p.checkPolicyBlock(i) == ""
	}
	if p.CountServing() < p.Desired() || p.countInstances(needsSuccessor) > 0 {
		return
	}
	for _, inst := range p.filterInstances(func(i *Instance) bool {
		return i.isReadyStandby() && i.isEligible() &&
			!p.isOnHold(i)
	}) {
		p.drainSurplus(inst, Stop, fmt.Sprintf("surplus worker: %d/%d already active",
			p.CountServing(), p.Desired()))
	}
}
