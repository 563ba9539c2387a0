package pool

import (
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
	"panacea/rejuvenation"
)

// departedRetention is how long the drain or hold of a forgotten instance waits for its new identity.
const departedRetention = time.Hour

type departedInstance struct {
	intent rejuvenation.OperatorIntent
	at     time.Time
}

// A move is the handover from an instance's previous identity, which happens once.
type move struct {
	previous wire.Identity
	intent   rejuvenation.OperatorIntent
}

// transferMovedInstances removes each renamed or moved instance of report from its previous pool,
// and passes its drain and hold to its new pool. Call it before the pools get report.
func transferMovedInstances(pools map[string]*Pool, agent string, report wire.Report) {
	for _, inst := range report.Instances {
		source, destination, id := pools[inst.Previous.Pool], pools[inst.Pool], fleet.InstanceID(agent, inst.Name)
		if source == nil || destination != nil && destination.findMove(id).previous == inst.Previous {
			continue
		}
		// If the previous identity is still reported, another instance has taken it.
		if slices.ContainsFunc(report.Instances, func(other wire.Instance) bool {
			return other.Name == inst.Previous.Name && other.Pool == inst.Previous.Pool
		}) {
			continue
		}
		intent := source.removeMovedInstance(fleet.InstanceID(agent, inst.Previous.Name))
		if destination != nil {
			destination.moves.Store(id, move{inst.Previous, intent})
		}
	}
}

func (p *Pool) findMove(id string) move {
	value, _ := p.moves.Load(id)
	found, _ := value.(move)
	return found
}

// removeMovedInstance stops routing to id at once, and returns its drain and hold.
func (p *Pool) removeMovedInstance(id string) (intent rejuvenation.OperatorIntent) {
	p.callIfRunning(func() {
		if p.instances[id] != nil {
			p.movedID = id
			p.step(time.Now())
		}
		intent = p.departed[id].intent
		delete(p.departed, id)
	})
	return intent
}

// completeMove removes p.movedID. It runs after the reports are read, since an unread one would add the instance
// again.
func (p *Pool) completeMove() {
	if p.instances[p.movedID] != nil {
		p.removeInstance(p.movedID)
	}
	p.movedID = ""
}

// retainIntent keeps the drain or hold of an instance that is leaving the pool.
func (p *Pool) retainIntent(id string) {
	p.moves.Delete(id)
	for other, departed := range p.departed {
		if time.Since(departed.at) > departedRetention {
			delete(p.departed, other)
		}
	}
	if inst := p.arbiter.Find(id); inst != nil && inst.OperatorIntent() != (rejuvenation.OperatorIntent{}) {
		p.departed[id] = departedInstance{inst.OperatorIntent(), time.Now()}
	}
}
