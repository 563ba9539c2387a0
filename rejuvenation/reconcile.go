package rejuvenation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
)

// syncMembers adds the instances that are new in Input.Views, removes the absent ones, and attaches the views.
func (p *Pool) syncMembers() {
	p.instances = slices.DeleteFunc(p.instances, func(inst *Instance) bool {
		view, exists := p.input.Views[inst.ID]
		if exists {
			inst.view = view
			return false
		}
		p.removedIDs, p.lastLeftAt = append(p.removedIDs, inst.ID), p.input.Now
		p.emitEvent(inst, fleet.EventLeft, "removed from the pool")
		return true
	})
	if len(p.instances) == len(p.input.Views) {
		return
	}
	var joined []*Instance
	for id, view := range p.input.Views {
		if p.Find(id) == nil {
			joined = append(joined, &Instance{ID: id, view: view})
		}
	}
	p.instances = append(p.instances, joined...)
	slices.SortFunc(p.instances, func(a, b *Instance) int { return cmp.Compare(a.ID, b.ID) })
	for _, inst := range p.filterInstances(func(i *Instance) bool { return i.State == "" }) {
		p.addInstance(inst)
	}
}

func (p *Pool) addInstance(inst *Instance) {
	view := inst.view
	inst.RunState = RunState{Run: view.Run, StartedAt: minTime(time.UnixMilli(view.Run.Started), p.input.Now),
		Ended: view.Phase != wire.Running}
	phase := string(view.Phase)
	if view.Phase == wire.Busy && view.Run == (fleet.RunID{}) {
		phase, inst.RunState.StartingSince = "starting", p.input.Now
	} else if p.since(inst.RunState.StartedAt) < StaleAfter {
		inst.RunState.StartingSince = inst.RunState.StartedAt
	}
	p.setState(inst, fleet.Starting)
	if view.Phase == wire.Stopped {
		p.setState(inst, fleet.Stopped)
	}
	p.emitEvent(inst, fleet.EventJoined, phase+formatAddress(view.Address))
	p.inheritIntent(inst)
}

// formatAddress returns " at ADDRESS", or nothing for a worker.
func formatAddress(address string) string {
	if address == "" {
		return ""
	}
	return " at " + address
}

// reconcileInstance updates inst from the observations of its agent and the balancer.
func (p *Pool) reconcileInstance(inst *Instance) {
	view := inst.view
	inst.RequestCount += view.NewRequests
	if view.Fresh {
		inst.Address = view.Address
		replaced := view.Run != inst.RunState.Run
		if !inst.RunState.Ended && (replaced || view.Phase == wire.Exited || view.Phase == wire.Stopped) {
			p.endRun(inst)
		}
		// An agent may report a run as ended, and later as running again.
		if view.Run == (fleet.RunID{}) && inst.RunState.Ended {
			inst.RunState.Run = view.Run // the agent has no record of a run, and has not started one yet
		} else if replaced || inst.RunState.Ended && view.Phase == wire.Running {
			p.beginRun(inst)
		}
		if view.Removed && view.Phase == wire.Running {
			p.drainRemovedInstance(inst)
		}
	}
	p.updateHealth(inst)
}

// drainRemovedInstance drains a run that its agent is about to stop. It uses goal Restart, so that requests are
// queued for the instance that reuses its port.
func (p *Pool) drainRemovedInstance(inst *Instance) {
	request := &inst.Operation
	if inst.isCordoned() && inst.State == fleet.Starting {
		p.startDrain(inst)
	}
	// An operator's drain is kept, in case the instance reappears in another pool.
	if inst.isCordoned() || request.Goal == Restart && request.Approved || inst.State == fleet.Rejuvenating ||
		inst.State == fleet.Stopped {
		return
	}
	request.Goal, request.Cause, request.Reason = Restart, ByOperator, "removed from the agent's config"
	request.At, request.Approved = p.input.Now, true
	if inst.State == fleet.Starting {
		p.startDrain(inst)
	}
}

func (p *Pool) endRun(inst *Instance) {
	view, run := inst.view, &inst.RunState
	end := wire.End{Ordered: inst.State == fleet.Rejuvenating || inst.State == fleet.Stopped || view.Phase == wire.Stopped}
	if view.LastEnd != nil && view.LastEnd.Run == run.Run {
		end = *view.LastEnd
	}
	runSummary := "after " + p.formatSince(run.StartedAt)
	if !p.input.Policy.Worker {
		runSummary += fmt.Sprintf(" and %d requests", inst.RequestCount)
	}
	wasRejuvenated := run.Rejuvenated
	run.Ended, run.Rejuvenated, run.StartingSince = true, false, p.input.Now
	run.AfterCrash, run.ProbationEnd = !end.Ordered, time.Time{}
	if end.Ordered {
		p.recordStop(inst, end)
	}
	switch {
	case !end.Ordered && end.Graceful:
		p.emitWarning(inst, fleet.EventExited, fmt.Sprintf("exited cleanly without a drain %s: %s", runSummary, end.Detail))
		if wasRejuvenated && p.since(run.StartedAt) < rolloutProbation {
			p.reportEarlyExit(inst)
		}
	case !end.Ordered:
		p.Crashes++
		p.emitWarning(inst, fleet.EventCrashed, fmt.Sprintf("exited unexpectedly %s (%s)",
			runSummary, cmp.Or(end.Detail, "cause unknown")))
		if wasRejuvenated {
			p.reportEarlyExit(inst)
		}
	case inst.State == fleet.Rejuvenating:
		p.Rejuvenations++
		run.ProbationEnd = p.computeProbationEnd(inst)
		run.Rejuvenated, run.StartingSince = true, minTime(inst.Since.Add(time.Duration(end.StopMillis)*time.Millisecond),
			p.input.Now)
		verb := "restarted"
		if inst.Operation.StayStopped {
			verb = "replaced"
		}
		p.emitEvent(inst, fleet.EventRejuvenated, fmt.Sprintf("%s %s: %s", verb, runSummary,
			inst.Operation.Reason)).Evidence = end.Evidence
	}
	if !inst.isCordoned() {
		inst.Operation = Operation{}
	}
	if view.Phase == wire.Stopped {
		p.setState(inst, fleet.Stopped)
	} else {
		p.setState(inst, fleet.Starting)
	}
}

func (p *Pool) beginRun(inst *Instance) {
	inst.RunState = RunState{Run: inst.view.Run, StartedAt: p.input.Now, Rejuvenated: inst.RunState.Rejuvenated,
		StartingSince: inst.RunState.StartingSince,
		AfterCrash:    inst.RunState.AfterCrash, ProbationEnd: inst.RunState.ProbationEnd}
	inst.RequestCount, inst.triggeredAt, inst.unhealthyAt = 0, time.Time{}, time.Time{}
	if inst.State != fleet.Starting {
		inst.RunState.StartingSince = time.Time{}
		p.setState(inst, fleet.Starting)
	}
}

func (p *Pool) updateHealth(inst *Instance) {
	inService := inst.State == fleet.Active || inst.State == fleet.Standby
	switch {
	case inst.isHealthy() && !inst.unhealthyAt.IsZero():
		p.emitEvent(inst, fleet.EventReady, "healthy again after "+p.formatSince(inst.unhealthyAt))
		inst.unhealthyAt = time.Time{}
	case inService && inst.view.Health == fleet.Unhealthy && inst.unhealthyAt.IsZero():
		inst.unhealthyAt = p.input.Now
		p.emitWarning(inst, fleet.EventUnhealthy, appendReason("health check failed"+formatAddress(inst.Address),
			inst.view.HealthCheckError))
	}
}
