package rejuvenation

import (
	"fmt"
	"math"
	"time"

	"panacea/internal/fleet"
)

const (
	// An established run must fail establishedMinExcess of its requests for establishedMinDuration.
	// A successor needs only successorMinExcess, since keeping the old run costs little.
	establishedMinExcess   = 0.25
	establishedMinDuration = 3 * time.Second
	successorMinExcess     = 0.1
)

// outcomeState is what the arbiter tracks of one run's requests and probes. It is not stored.
type outcomeState struct {
	run    fleet.RunID
	window outcomeWindow
	// sinceActivation counts from the run's latest activation.
	sinceActivation Outcomes
	lastSuccessAt   time.Time
	// lastErrorAt is the latest failure that was not a client giving up.
	lastErrorAt      time.Time
	unansweredFor    time.Duration // as of the previous step
	probeRequestedAt time.Time
	lastAbandonedAt  time.Time
	// unresponsive means that a probe is overdue.
	unresponsive  bool
	failure       failure
	recoveryCount int
	cutCount      uint64
}

// A failure is the finding that a run's requests hang or fail. The zero value is none.
type failure struct {
	reason            string
	onset, detectedAt time.Time
	// ejected runs do not count as serving, and get requests only as a last resort.
	ejected bool
	// poolErrorRatio is that of the whole pool from onset to detection.
	poolErrorRatio float64
	// poolTotalAtEjection and own, subtracted from the pool's total, give the peers' outcomes since the ejection.
	poolTotalAtEjection, own Outcomes
	// isTimeout means that its only evidence is clients that gave up, as they do under overload too.
	isTimeout bool
	// waitBeforeOnset is how long requests had been unanswered when the first one failed.
	waitBeforeOnset time.Duration
	// hadSlowProbe means that a prompt probe would show a recovery.
	hadSlowProbe bool
}

// poolOutcomeState is what the arbiter tracks of the pool's requests. It is not stored.
type poolOutcomeState struct {
	// baseline is an exponentially decayed count of what has left the runs' windows.
	baseline  Outcomes
	decayedAt time.Time
	total     Outcomes
	// longestWait and longestProbe are waits that ended in a response.
	longestWait, longestProbe recentMaximum
	hasProbeResponse          bool
	lastFailedID              string
	// replacedAt is when a failing run was last drained for a restart.
	replacedAt time.Time
	shared     sharedFailure
}

// Failure returns why the run's requests or probes count as failing, or an empty string.
func (i *Instance) Failure() string { return i.outcomes.failure.reason }

// Ejected reports whether a failure has taken the run out of service.
func (i *Instance) Ejected() bool { return i.outcomes.failure.ejected }

// updateOutcomes records the step's outcomes, and updates each run's failure.
func (p *Pool) updateOutcomes() {
	pool := &p.outcomes
	pool.baseline = pool.baseline.scale(math.Exp2(-max(0, p.since(pool.decayedAt)).Seconds() / baselineHalfLife.Seconds()))
	pool.decayedAt = p.input.Now
	reference := Outcomes{}
	for _, inst := range p.instances {
		p.recordOutcomes(inst)
		if inst.Failure() == "" {
			reference = reference.add(inst.outcomes.window.sum())
		}
	}
	reference = reference.add(pool.baseline)
	for _, inst := range p.instances {
		switch {
		case inst.RunState.Ended:
			inst.outcomes.failure = failure{}
		case inst.State != fleet.Active && inst.State != fleet.Standby:
		case inst.Failure() != "":
			p.updateFailure(inst, reference)
		case inst.isHealthy():
			p.detectFailure(inst, reference.subtract(inst.outcomes.window.sum()))
		}
	}
	p.updateSharedFailure()
}

func (p *Pool) recordOutcomes(inst *Instance) {
	view, state, pool := inst.view, &inst.outcomes, &p.outcomes
	if state.run != inst.RunState.Run {
		pool.baseline.Succeeded += state.window.sum().Succeeded // its last failures may be caused by its exit
		*state = outcomeState{run: inst.RunState.Run}
	}
	outcomes := view.NewOutcomes
	if view.Health != fleet.Healthy {
		outcomes = Outcomes{} // the health check has already found the fault
	}
	// A lasting partial failure that no restart fixes, such as a broken route, becomes the baseline.
	evicted := state.window.record(p.input.Now, outcomes)
	if inst.Failure() == "" || !inst.Ejected() && evicted.ErrorRatio() < totalFailureRatio {
		pool.baseline = pool.baseline.add(evicted)
	}
	pool.total = pool.total.add(outcomes)
	state.sinceActivation = state.sinceActivation.add(outcomes)
	state.failure.own = state.failure.own.add(outcomes)
	if outcomes.Failed > float64(view.NewAbandonedCount) {
		state.lastErrorAt = p.input.Now
	}
	if view.NewAbandonedCount > 0 {
		state.lastAbandonedAt = p.input.Now
	}
	if outcomes.Succeeded > 0 {
		state.lastSuccessAt = p.input.Now
		// If clients abandoned requests during a failure, unansweredFor measures a hang, not a slow response.
		if inst.Failure() == "" || state.lastAbandonedAt.Before(state.failure.onset) {
			pool.longestWait.record(p.input.Now, state.unansweredFor)
		}
	}
	if p.since(view.Probe.AnsweredAt) < probeMaxAge {
		pool.hasProbeResponse = true
		if inst.Failure() == "" && state.window.sum().Failed == 0 {
			pool.longestProbe.record(p.input.Now, view.Probe.Latency)
		}
	}
	state.unansweredFor = view.UnansweredFor
	state.unresponsive = p.isProbeOverdue(inst) && (pool.hasProbeResponse || view.UnansweredFor > 0)
	state.cutCount += view.NewCutCount
	if state.cutCount > 0 && (view.Drained || inst.State != fleet.Draining) {
		p.emitWarning(inst, fleet.EventDrained, fmt.Sprintf(
			"the drain closed %d requests or connections that were still open at its deadline", state.cutCount))
		state.cutCount = 0
	}
}

// detectFailure compares inst with reference, which is its peers' and the pool's earlier outcomes.
func (p *Pool) detectFailure(inst *Instance, reference Outcomes) {
	view, state, timeout := inst.view, &inst.outcomes, p.hangTimeout()
	hasReference := p.outcomes.hasProbeResponse || p.outcomes.total.Succeeded > 0
	var found failure
	switch {
	case state.unresponsive && hasReference && view.UnansweredFor >= timeout && view.Probe.UnansweredFor >= timeout/2:
		found = failure{onset: p.input.Now.Add(-view.UnansweredFor), poolErrorRatio: 1,
			reason: "no response to any request or HTTP probe for " + fleet.FormatDuration(view.UnansweredFor)}
	case p.outcomes.hasProbeResponse && min(view.Probe.UnansweredFor, p.since(state.lastSuccessAt)) >= timeout:
		found = failure{onset: p.input.Now.Add(-view.Probe.UnansweredFor), poolErrorRatio: 1,
			reason: "HTTP probes have failed for " + fleet.FormatDuration(view.Probe.UnansweredFor)}
	default:
		suffix, expected := p.findErrorAnomaly(inst, reference)
		if suffix == nil {
			return
		}
		observed, onset := suffix.sum(), suffix[0].start
		found = failure{
			onset:           onset,
			isTimeout:       state.lastErrorAt.Before(onset),
			waitBeforeOnset: max(0, view.UnansweredFor-p.since(onset)),
			poolErrorRatio:  p.sumOutcomesSince(onset).ErrorRatio(),
			reason: fmt.Sprintf("%.0f of %.0f requests failed or timed out (baseline error rate %.0f%%)",
				observed.Failed, observed.Total(), 100*expected.ErrorRatio()),
		}
	}
	p.reportFailure(inst, found)
}

func (p *Pool) findErrorAnomaly(inst *Instance, reference Outcomes) (outcomeWindow, Outcomes) {
	window := inst.outcomes.window
	if window.sum().Failed < minFailureCount {
		return nil, reference
	}
	if p.countInstances(func(i *Instance) bool { return i.Operation.Successor == inst.ID }) > 0 {
		return window.findAnomaly(reference, successorMinExcess, 0)
	}
	return window.findAnomaly(reference, establishedMinExcess, establishedMinDuration)
}

func (p *Pool) sumOutcomesSince(start time.Time) (sum Outcomes) {
	for _, inst := range p.instances {
		sum = sum.add(inst.outcomes.window.sumSince(start))
	}
	return sum
}
