package pool

import (
	"slices"
	"time"

	"panacea/controller/state"
	"panacea/internal/fleet"
	"panacea/lb"
	"panacea/rejuvenation"
)

// step observes, decides, stores, acts and publishes, in that order.
func (p *Pool) step(now time.Time) {
	p.observe(now)
	p.demand = p.computeDemand()
	wasFrozen := p.storeErr != nil
	p.arbiter.Step(rejuvenation.Input{Now: now, Policy: p.policy, Demand: p.demand, Views: p.views, StoreUnwritable: wasFrozen})
	if !p.routed {
		// What was stored before a restart can be served without waiting for the disk.
		p.updateRouting()
	}
	p.storeChanges(now)
	if p.storeErr != nil && !wasFrozen {
		// Cancel the decisions that were not stored, before anything acts on them.
		p.step(now)
		return
	}
	p.updateRemotes(now)
	p.updateRouting()
	p.sendCommands()
	p.publishSnapshot()
}

// storeChanges publishes the arbiter's new events and stores its changes. It sets p.storeErr.
func (p *Pool) storeChanges(now time.Time) {
	changes, dirty := p.arbiter.Changes()
	for i := min(p.publishedEventCount, len(changes.Events)); i < len(changes.Events); i++ {
		changes.Events[i].Pool = p.name
		p.deps.Events.Publish(changes.Events[i])
	}
	p.publishedEventCount = len(changes.Events)
	if p.storeErr == nil && !dirty || p.storeErr != nil && now.Sub(p.storeTriedAt) < storeRetryInterval {
		return
	}
	err := p.deps.Store.Apply(state.SavePool{Pool: p.name, Changes: changes})
	switch {
	case err != nil && p.storeErr == nil:
		p.deps.Events.Record(fleet.Event{Kind: fleet.EventController, Pool: p.name, Warning: true,
			Message: "cannot write state.db; rejuvenation and scaling are paused, forwarding and failover continue: " + err.Error()})
	case err == nil && p.storeErr != nil:
		p.deps.Events.Record(fleet.Event{Kind: fleet.EventController, Pool: p.name, Message: "state.db is writable again; rejuvenation and scaling resume"})
	}
	p.storeErr, p.storeTriedAt = err, now
	if err == nil {
		p.arbiter.MarkStored()
		p.publishedEventCount = 0
	}
}

func (p *Pool) sendCommands() {
	for _, command := range p.arbiter.TakeDueCommands() {
		agent, _ := fleet.SplitInstanceID(command.ID)
		if err := p.deps.Agents.Send(agent, command.Command); err != nil {
			p.deps.Logger.Debug("cannot send a command; it will be retried", "instance", command.ID, "error", err)
		}
	}
}

var modeOfDuty = [...]lb.Mode{
	rejuvenation.Idle: lb.Idle, rejuvenation.Reserve: lb.Reserve, rejuvenation.Serve: lb.Serve, rejuvenation.Drain: lb.Drain,
}

// updateRouting passes the arbiter's routes to the balancer if they have changed.
func (p *Pool) updateRouting() {
	routes, hold := p.arbiter.Routes()
	targets := make([]lb.Target, len(routes))
	for i, route := range routes {
		targets[i] = lb.Target{
			ID: route.ID, Address: route.Address, Run: route.Run,
			Mode: modeOfDuty[route.Mode], Weight: p.getWeight(route.ID), Deadline: route.Deadline, CloseIdle: route.CloseIdle,
		}
	}
	if p.routed && hold == p.routing.NoTargetTimeout && slices.Equal(targets, p.routing.Targets) {
		return
	}
	p.routing.Targets, p.routing.NoTargetTimeout, p.routed = targets, hold, true
	p.balancer.Route(p.routing)
}

// HandoverRouting returns the last routing, with the health that the balancer observes. Call it after Stop.
func (p *Pool) HandoverRouting() lb.Routing {
	routing, observation := p.routing, p.balancer.Observe()
	routing.Targets = slices.Clone(routing.Targets)
	for i, target := range routing.Targets {
		routing.Targets[i].InitialHealth = observation.Targets[target.ID].Health
	}
	return routing
}
