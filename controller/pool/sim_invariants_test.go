package pool

import (
	"slices"
	"strings"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
	"panacea/lb"
	"panacea/rejuvenation"
)

// simMaxStall is the longest that requests may wait while some instance could serve them.
const simMaxStall = 20 * time.Second

// checkEnding: a planned restart or stop fails no request, and is ordered once for one decision.
func (w *simulation) checkEnding(s *service) {
	w.count["planned endings"]++
	if t := w.balancer.targets[s.id]; t != nil && slices.ContainsFunc(t.batches, func(b batch) bool { return !b.lastResort }) {
		w.fail("%s was ended with requests in flight", s.id)
	}
	if !w.decided[s.report.Run] {
		w.fail("%s was ended with no stored decision about this run", s.id)
	}
}

// checkCut: a drain's deadline leaves time for every request of this simulation.
func (w *simulation) checkCut(t *simTarget) {
	if slices.ContainsFunc(t.batches, func(b batch) bool { return !b.lastResort }) {
		w.fail("the drain of %s cut requests short", t.ID)
	}
}

// checkCommand: intent and its reason are stored before they are acted on.
func (w *simulation) checkCommand(id string, command wire.Command) {
	expected := map[wire.Action]fleet.State{wire.Start: fleet.Starting, wire.Stop: fleet.Stopped, wire.Restart: fleet.Rejuvenating}[command.Action]
	if stored := w.stored[id]; stored.State != expected || stored.RunState.Run != command.Run {
		w.fail("%s was told to %s while it is stored as %s", id, command.Action, stored.State)
	}
	if command.Action != wire.Start {
		w.decided[command.Run] = true
	}
}

var eventOfState = map[fleet.State]fleet.EventKind{
	fleet.Active: fleet.EventActivated, fleet.Rejuvenating: fleet.EventRestarting,
}

// checkChanges: every action has an event that says why, and a forecast's has the numbers.
func (w *simulation) checkChanges(changes rejuvenation.Changes) {
	for _, inst := range changes.Instances {
		before := w.stored[inst.ID]
		w.stored[inst.ID] = inst.Intent
		if before.State == inst.State {
			continue
		}
		kind := eventOfState[inst.State]
		if inst.State == fleet.Draining && inst.Operation.Goal != rejuvenation.Stop {
			kind = fleet.EventDraining
		}
		if kind != "" && !slices.ContainsFunc(changes.Events, func(e fleet.Event) bool {
			return e.Instance == inst.ID && e.Kind == kind && e.Message != ""
		}) {
			w.fail("%s became %s with no event", inst.ID, inst.State)
		}
		if inst.Operation.Cause == rejuvenation.ByCrashForecast && !strings.ContainsAny(inst.Operation.Reason, "0123456789") {
			w.fail("the reason %q has no numbers", inst.Operation.Reason)
		}
	}
}

// checkRouting: no more is taken out of service than the budget allows, and nothing on stale data.
func (w *simulation) checkRouting(before, after lb.Routing) {
	serving := 0
	var taken []lb.Target
	for _, target := range after.Targets {
		t := w.balancer.targets[target.ID]
		switch {
		case t == nil || t.Target.Run != target.Run || t.Health != fleet.Healthy:
		case target.Mode == lb.Serve:
			serving++
		case slices.ContainsFunc(before.Targets, func(b lb.Target) bool { return b.ID == target.ID && b.Mode == lb.Serve }):
			taken = append(taken, target)
		}
	}
	for _, target := range taken {
		if desired := w.pool.arbiter.Desired(); serving < desired-w.pool.policy.Budget {
			w.fail("%s was drained, leaving %d of %d with a budget of %d", target.ID, serving, desired, w.pool.policy.Budget)
		}
		// A switch that was begun on fresh data may be finished.
		allowed := rejuvenation.StaleAfter + w.pool.policy.Ramp + time.Second
		if silence := w.now - w.reportedAt[w.services[target.ID].agent]; silence > allowed && w.stored[target.ID].Operation.Goal != rejuvenation.Cordon {
			w.fail("%s was drained %s after its agent's last report", target.ID, silence)
		}
	}
}

// checkRefusal: without faults, every request is answered.
func (w *simulation) checkRefusal() {
	w.count["refused"] += simBatch
	if !w.hadFaults {
		w.fail("requests were refused without faults")
	}
}

// checkStall: whatever has happened to agents, network or disk, a working instance is used.
func (w *simulation) checkStall(waiting bool) {
	i := slices.IndexFunc(w.balancer.routing.Targets, func(target lb.Target) bool {
		s := w.services[target.ID]
		return s.isResponding(w.now) && w.now >= s.unhealthyUntil && s.command == nil && w.stored[s.id].Operation.Goal != rejuvenation.Cordon
	})
	w.stalledFor += simTick
	if !waiting || i < 0 {
		w.stalledFor = 0
	}
	if w.stalledFor > simMaxStall {
		w.fail("requests have waited for %s, though %s works", w.stalledFor, w.balancer.routing.Targets[i].ID)
	}
}

// checkExhaustion: without faults, no leak ends in a crash.
func (w *simulation) checkExhaustion(s *service) {
	w.count["out of memory"]++
	if !w.hadFaults {
		w.fail("%s ran out of memory without faults", s.id)
	}
}

// checkAcknowledged: an operator's drain holds across every fault.
func (w *simulation) checkAcknowledged() {
	for id, parked := range w.cordoned {
		if inst := w.pool.arbiter.Find(id); parked && (inst == nil || inst.Operation.Goal != rejuvenation.Cordon) {
			w.fail("the drain of %s was acknowledged, and then lost", id)
		}
	}
}

// checkDemand: the scaler's decision reaches the arbiter. isRecovered then checks that the pool follows it.
func (w *simulation) checkDemand() {
	if desired := w.pool.arbiter.Desired(); w.demand > 0 && desired != w.demand {
		w.fail("the arbiter's desired count is %d, expected the scaler's %d", desired, w.demand)
	}
}

// isRecovered reports whether the pool has its desired counts, with no transition in progress.
func (w *simulation) isRecovered() bool {
	a := w.pool.arbiter
	standbys := 0
	for _, inst := range a.Instances() {
		switch {
		case inst.State == fleet.Standby:
			standbys++
		case inst.State != fleet.Active && (inst.State != fleet.Stopped || w.services[inst.ID].alive):
			return false
		}
	}
	return len(a.Instances()) == len(w.services) && a.CountServing() == a.Desired() && standbys >= w.pool.policy.Standby
}
