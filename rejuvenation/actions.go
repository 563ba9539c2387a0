package rejuvenation

import (
	"cmp"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
)

const (
	commandRetryInterval = 2 * time.Second
	// failoverQueueTimeout is how long requests are queued when no instance is expected to become available.
	failoverQueueTimeout = 2 * time.Second
)

// RouteMode is what the balancer may send to an instance.
type RouteMode uint8

// The duties.
const (
	Idle    RouteMode = iota
	Reserve           // requests only when no other instance can take them
	Serve
	Drain
)

// Route is the balancer's part of an instance's intent.
type Route struct {
	ID, Address string
	Run         fleet.RunID
	Mode        RouteMode
	Deadline    time.Time
	// CloseIdle closes idle connections, so that a server that handles one connection at a time can answer its
	// probe.
	CloseIdle bool
}

// Routes returns a route for each instance that has a run, and how long requests may be held.
func (p *Pool) Routes() ([]Route, time.Duration) {
	routes := make([]Route, 0, len(p.instances))
	for _, inst := range p.instances {
		if !inst.RunState.Ended {
			routes = append(routes, p.buildRoute(inst))
		}
	}
	policy := p.input.Policy
	mayServeSoon := func(i *Instance) bool {
		return p.isAvailableSoon(i) || (i.outcomes.unresponsive || p.isPaused(i)) && !i.isCordoned()
	}
	switch {
	case p.countInstances(mayServeSoon) == 0 && p.since(p.lastLeftAt) > StaleAfter:
		return routes, min(failoverQueueTimeout, policy.NoTargetTimeout)
	case policy.HoldWhileStarting:
		return routes, policy.NoTargetTimeout + policy.StartTimeout
	}
	return routes, policy.NoTargetTimeout
}

func (p *Pool) buildRoute(inst *Instance) Route {
	route := Route{ID: inst.ID, Address: inst.Address, Run: inst.RunState.Run,
		CloseIdle: inst.view.Probe.UnansweredFor >= slowProbeLatency/2}
	isActive, isStandby := inst.State == fleet.Active, inst.State == fleet.Standby
	switch {
	case isStandby && inst.outcomes.unresponsive, isActive && p.isPaused(inst):
	case isActive && inst.Ejected() && p.countInstances((*Instance).countsAsActive) > 0:
		route.Mode = Reserve
	case inst.State == fleet.Active:
		route.Mode = Serve
	case inst.State == fleet.Standby && !inst.isCordoned():
		route.Mode = Reserve
	case inst.State == fleet.Standby || inst.State == fleet.Starting:
	case inst.State == fleet.Rejuvenating && !inst.view.Fresh && p.since(inst.commandSentAt) > StaleAfter:
		// A dead agent must not keep the only working instance out of service.
		route.Mode = Reserve
	default:
		route.Mode, route.Deadline = Drain, cmp.Or(inst.drainDeadline, inst.Since.Add(p.input.Policy.Drain))
	}
	return route
}

// Command is an agent command with the ID of its target instance.
type Command struct {
	ID string
	wire.Command
}

// TakeDueCommands returns the agent commands to send now. Each is withheld until its intent is stored, and is retried
// until a report shows its effect.
func (p *Pool) TakeDueCommands() []Command {
	var commands []Command
	for _, inst := range p.instances {
		action := p.selectAction(inst)
		if action == "" && inst.needsAwaitDrain() && p.since(inst.awaitDrainSentAt) >= commandRetryInterval {
			inst.awaitDrainSentAt = p.input.Now
			commands = append(commands, Command{inst.ID,
				wire.Command{Instance: inst.view.Name, Action: wire.AwaitDrain, Run: inst.RunState.Run}})
		}
		if action == "" || p.since(inst.commandSentAt) < commandRetryInterval {
			continue
		}
		inst.commandSentAt = p.input.Now
		commands = append(commands, Command{inst.ID, wire.Command{
			Instance: inst.view.Name, Action: action, Run: inst.RunState.Run, Evidence: inst.State == fleet.Rejuvenating,
		}})
	}
	return commands
}

func (p *Pool) selectAction(inst *Instance) wire.Action {
	view := inst.view
	switch {
	case !view.Fresh || inst.State != inst.stored.State || inst.RunState.Run != inst.stored.RunState.Run:
	case inst.State == fleet.Starting && view.Phase == wire.Stopped:
		return wire.Start
	case view.Phase != wire.Running || !view.Drained || p.isCommandRejected(inst):
	case inst.needsCollection():
		return wire.CollectGarbage
	case inst.State == fleet.Stopped || inst.State == fleet.Rejuvenating && inst.Operation.StayStopped:
		return wire.Stop
	case inst.State == fleet.Rejuvenating || inst.State == fleet.Draining && inst.isCordoned() && view.Removed:
		return wire.Restart
	}
	return ""
}

// needsAwaitDrain reports whether the agent would otherwise stop the run before it has drained.
// Agents that report no stop_timeout do not know wire.AwaitDrain.
func (i *Instance) needsAwaitDrain() bool {
	return i.view.Fresh && i.view.Removed && i.view.Phase == wire.Running && i.stopTimeout() > 0
}
