package agent

import (
	"context"
	"maps"
	"slices"

	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/wire"
)

// A reconciler makes the supervised instances match the latest config. Only Run's goroutine uses it.
type reconciler struct {
	agent      *Agent
	configs    []config.Instance
	supervised map[string]*instance
	// removing has the process instances that are being drained and stopped; removed receives each name
	// on completion.
	removing map[string]*instance
	removed  chan string
	// previous has the former identity of each renamed or moved instance that is yet to be launched.
	previous map[string]wire.Identity
}

func newReconciler(a *Agent) *reconciler {
	return &reconciler{
		agent: a, supervised: map[string]*instance{}, removing: map[string]*instance{},
		removed: make(chan string), previous: map[string]wire.Identity{},
	}
}

// run handles reloads and completed removals until ctx ends. The next agent resumes incomplete removals.
func (r *reconciler) run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case request := <-r.agent.reloads:
			r.applyConfig(ctx, request.instances)
			close(request.done)
		case name := <-r.removed:
			delete(r.removing, name)
			if ctx.Err() == nil {
				r.launchUnblocked(ctx)
			}
		case <-ctx.Done():
		}
	}
	for range len(r.removing) {
		<-r.removed
	}
}

// applyConfig starts removing the instances that are missing from configs, and launches those that are
// not blocked.
func (r *reconciler) applyConfig(ctx context.Context, configs []config.Instance) {
	r.configs = configs
	records := r.agent.store.copyRecords()
	for name, in := range r.supervised {
		records[name] = in.snapshot().record
	}
	maps.Copy(r.previous, findPreviousIdentities(configs, records))
	for name, stored := range records {
		if r.removing[name] != nil || !mustRemove(name, stored, configs, records) {
			continue
		}
		commands := findMovedCommands(name, stored, configs)
		if in := r.supervised[name]; in != nil {
			if commands != nil {
				commands = in.snapshot().config.Commands // the old program's stop command
			}
			in.cancel()
			<-in.done
			delete(r.supervised, name)
			stored = in.snapshot().record
		}
		if stored.Target != processTarget && commands == nil {
			r.agent.log.Info("removed", "instance", name)
			r.agent.store.remove(name)
			continue
		}
		outgoing := r.agent.newRemovedInstance(name, stored)
		outgoing.state.config.Commands, r.removing[name] = commands, outgoing
		go func() {
			outgoing.drainAndRemove(ctx)
			r.removed <- name
		}()
	}
	r.launchUnblocked(ctx)
}

// mustRemove reports whether the instance with the given name and record cannot continue under configs.
func mustRemove(name string, stored record, configs []config.Instance, records map[string]record) bool {
	index := slices.IndexFunc(configs, func(c config.Instance) bool { return c.Name == name })
	if index < 0 || formatTarget(configs[index]) != stored.Target || findMovedCommands(name, stored, configs) != nil {
		return true
	}
	if stored.Target != processTarget || !stored.hasActiveRun() {
		return false
	}
	// The run executes the old pool's program, so it must never serve the new pool.
	if c := configs[index]; stored.Pool != "" && stored.Pool != c.Pool || stored.Worker != c.Worker {
		return true
	}
	// Its port now belongs to an instance that cannot run on any other.
	return slices.ContainsFunc(configs, func(c config.Instance) bool {
		claimant := records[c.Name]
		hasFallback := claimant.hasActiveRun() && claimant.Pool == c.Pool && canKeepPort(c)
		return c.Name != name && !c.Worker && c.Port == stored.Port && c.Host == stored.Host && !hasFallback
	})
}

// findMovedCommands returns the new config of a running commands instance that has moved to another
// pool, or nil. Like a process, it runs the old pool's program until it is restarted.
func findMovedCommands(name string, stored record, configs []config.Instance) *config.Commands {
	for _, c := range configs {
		isMoved := stored.Pool != "" && stored.Pool != c.Pool
		if c.Name == name && formatTarget(c) == stored.Target && stored.hasActiveRun() && isMoved {
			return c.Commands
		}
	}
	return nil
}

// findPreviousIdentities maps the name of each moved or renamed instance to its identity in records.
// A new name is a rename if it takes over the port, unit, container or pid file of a removed name,
// or if `count` was added to that name or removed from it.
func findPreviousIdentities(configs []config.Instance, records map[string]record) map[string]wire.Identity {
	previous, removed := map[string]wire.Identity{}, maps.Clone(records)
	for _, c := range configs {
		delete(removed, c.Name)
	}
	for _, c := range configs {
		if stored, exists := records[c.Name]; exists {
			if stored.Pool != "" && stored.Pool != c.Pool {
				previous[c.Name] = wire.Identity{Name: c.Name, Pool: stored.Pool}
			}
			continue
		}
		for name, stored := range removed {
			sameService := stored.Target != processTarget && stored.Target == formatTarget(c)
			sameAddress := c.Port != 0 && stored.Port == c.Port && stored.Host == c.Host
			if stored.Pool != "" && (sameService || sameAddress || c.Name == name+"-1" || name == c.Name+"-1") {
				previous[c.Name] = wire.Identity{Name: name, Pool: stored.Pool}
			}
		}
	}
	return previous
}

// launchUnblocked launches each instance that can run concurrently with those being removed, so that it
// can take their load.
func (r *reconciler) launchUnblocked(ctx context.Context) {
	records := r.agent.store.copyRecords()
	var next []*instance
	var launches []func()
	for _, c := range r.configs {
		in := r.supervised[c.Name]
		if in == nil {
			stored := records[c.Name]
			if r.isBlocked(c, stored) {
				continue
			}
			if stored.Target != formatTarget(c) {
				stored = record{Target: formatTarget(c)}
			}
			in = r.agent.newInstance(c, stored)
			instanceCtx, cancel := context.WithCancel(ctx)
			in.cancel, r.supervised[c.Name] = cancel, in
			launches = append(launches, func() { in.supervise(instanceCtx) })
		}
		identity, moved := r.previous[c.Name]
		delete(r.previous, c.Name)
		in.updateState(func(state *instanceState) {
			if c.Process != nil {
				state.LogSize = c.Process.LogSize
			}
			state.config, state.stopSettings, state.Pool, state.Type = c, newStopSettings(c), c.Pool, c.Type
			if moved {
				state.Previous = identity
			}
		})
		next = append(next, in)
	}
	for _, name := range slices.Sorted(maps.Keys(r.removing)) {
		if outgoing := r.removing[name]; outgoing.snapshot().known {
			next = append(next, outgoing)
		}
	}
	// Published first, so that a starting instance sees its siblings' ports.
	r.agent.instances.Store(&next)
	for _, launch := range launches {
		go launch()
	}
	r.agent.ReportNow()
}

// isBlocked reports whether c needs the name, the port or the report slot of an instance that is being
// removed.
func (r *reconciler) isBlocked(c config.Instance, stored record) bool {
	if r.removing[c.Name] != nil {
		return true
	}
	blocked := len(r.configs)+len(r.removing) > wire.MaxInstances
	for _, outgoing := range r.removing {
		blocked = blocked || c.Port != 0 && outgoing.snapshot().Port == c.Port
	}
	return blocked && !stored.mainProcess().Alive()
}

func (a *Agent) newInstance(c config.Instance, r record) *instance {
	var health workerHealth
	if r.WasHealthy { // else an adopted run that hangs would never become unhealthy
		health.state = fleet.Healthy
	}
	return &instance{
		name: c.Name, store: a.store, log: a.log.With("instance", c.Name), requestReport: a.ReportNow, ports: &a.ports,
		commands: make(chan wire.Command, 1), done: make(chan struct{}),
		state: instanceState{record: r, config: c, phase: wire.Busy, known: r.hasActiveRun(), health: health},
	}
}
