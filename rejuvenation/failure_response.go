package rejuvenation

import (
	"fmt"
	"time"

	"panacea/internal/fleet"
)

// A failing run is ejected at once, and restarted only after Triggers.Unhealthy. In between, an
// overloaded or busy run recovers, and a shared cause makes the replacement fail too.
const (
	// totalFailureRatio is the error ratio that justifies a restart with no peer to compare with.
	totalFailureRatio = 0.9
	// The cause is shared if the peers' error ratio after an ejection is still this share of the pool's before it.
	sharedRatioShare = 0.75
	// A replacement fails alike if its failure begins within replacementWindow of its activation.
	replacementWindow = 30 * time.Second
	// ejectionTimeout returns a responsive run to service if it has not been restarted, as under a hold.
	ejectionTimeout = 5 * time.Minute
	// inFlightTimeout bounds the wait for an unresponsive run that may be busy with one long request.
	inFlightTimeout = 90 * time.Second
	// backlogPause is how long a run whose requests time out gets none, even if it has no peer.
	backlogPause = 15 * time.Second
	// maxRecoveryCount is how often a run may recover while its peers carry the same load without failing.
	maxRecoveryCount = 2
)

// A sharedFailure is one that replacing a run does not fix. The zero value is none.
type sharedFailure struct {
	reason            string
	since, lastSeenAt time.Time
	errorRatio        float64
}

// SharedFailure returns why the pool's failing requests are attributed to a shared cause, or an empty string.
func (p *Pool) SharedFailure() string { return p.outcomes.shared.reason }

func (p *Pool) reportFailure(inst *Instance, found failure) {
	found.detectedAt = p.input.Now
	inst.outcomes.failure = found
	if p.outcomes.lastFailedID != inst.ID {
		p.outcomes.lastFailedID, inst.outcomes.recoveryCount = inst.ID, 0
	}
	if p.SharedFailure() == "" {
		p.emitWarning(inst, fleet.EventUnhealthy, found.reason)
		own := inst.outcomes.window.sumSince(found.onset)
		switch peers := p.sumOutcomesSince(found.onset).subtract(own); {
		case min(own.Failed, peers.Failed) >= minFailureCount && peers.ErrorRatio() >= sharedRatioShare*own.ErrorRatio():
			p.reportSharedFailure(found.poolErrorRatio,
				fmt.Sprintf("the peers of %s fail %.0f%% of their requests too", inst.ID, 100*peers.ErrorRatio()))
		case p.failsLikePredecessor(inst):
			p.reportSharedFailure(found.poolErrorRatio, inst.ID+" fails like the run that it replaced")
		}
	}
	p.updateEjection(inst)
}

// failsLikePredecessor reports whether inst is the second run to fail, with no peer doing better.
func (p *Pool) failsLikePredecessor(inst *Instance) bool {
	onset, replacedAt := inst.outcomes.failure.onset, p.outcomes.replacedAt
	isSucceeding := func(i *Instance) bool {
		return i.isServing() && i.Failure() == "" && i.outcomes.lastSuccessAt.After(onset.Add(bucketWidth))
	}
	isReplacement := !replacedAt.IsZero() && inst.RunState.Rejuvenated && inst.RunState.StartedAt.After(replacedAt) &&
		p.timeInService(inst)-p.since(onset) < replacementWindow
	hasFailingPeer := p.countInstances(func(i *Instance) bool {
		return i != inst && i.State == fleet.Active && i.Ejected()
	}) > 0
	return inst.State == fleet.Active && (isReplacement || hasFailingPeer) && p.countInstances(isSucceeding) == 0
}

func (p *Pool) reportSharedFailure(errorRatio float64, evidence string) {
	reason := evidence + ", so the cause is shared: check the service's dependencies, load and release"
	p.outcomes.shared = sharedFailure{reason: reason, since: p.input.Now, lastSeenAt: p.input.Now, errorRatio: errorRatio}
	if p.input.Now.Before(p.Backoff.Until) {
		p.emitWarning(nil, fleet.EventBackoff, reason)
	}
	p.startBackoff(nil, ByFailures, reason)
}

// updateEjection ejects a failing run unless that cannot help. An unresponsive run is always
// ejected, since only without load can it show that it was merely overloaded.
func (p *Pool) updateEjection(inst *Instance) {
	state := &inst.outcomes
	isAlternative := func(i *Instance) bool {
		return i != inst && (i.State == fleet.Active && i.isHealthy() || i.isReadyStandby() || i.isStartable())
	}
	switch {
	case p.SharedFailure() != "":
		state.failure.ejected = state.unresponsive || state.failure.ejected && state.failure.hadSlowProbe
	case state.failure.ejected:
	case state.unresponsive || p.isFailingTotally(inst) || p.countInstances(isAlternative) > 0:
		state.failure.ejected, state.failure.poolTotalAtEjection, state.failure.own = true, p.outcomes.total, Outcomes{}
		if inst.RunState.Rejuvenated {
			p.pauseRollout(inst, fmt.Sprintf("the new run of %s is failing (%s)", inst.ID, inst.Failure()))
		}
	}
}

func (p *Pool) isFailingTotally(inst *Instance) bool {
	return inst.outcomes.window.sumSince(inst.outcomes.failure.onset).ErrorRatio() >= totalFailureRatio
}

// updateFailure ends inst's failure if it has recovered, and checks whether its peers now fail instead.
func (p *Pool) updateFailure(inst *Instance, reference Outcomes) {
	state, probe := &inst.outcomes, inst.view.Probe
	current := &state.failure
	isProbeNew := probe.AnsweredAt.After(current.detectedAt)
	current.hadSlowProbe = current.hadSlowProbe || state.unresponsive || isProbeNew && probe.Latency >= slowProbeLatency
	recent := state.window.sumLatest(minReferenceCount, current.detectedAt)
	if current.ejected && current.isTimeout {
		recent.Failed += float64(inst.view.PendingCount) // successes are counted sooner than timeouts
	}
	peers := p.outcomes.total.subtract(current.poolTotalAtEjection).subtract(current.own)
	isProbePrompt := current.hadSlowProbe && isProbeNew &&
		probe.Latency < max(slowProbeLatency, 2*p.outcomes.longestProbe.value)
	isBacklogCleared := inst.hasClearedBacklog()
	recovery := ""
	switch {
	case state.unresponsive:
	case current.ejected && (isProbePrompt || isBacklogCleared) && state.recoveryCount < maxRecoveryCount:
		recovery = "responsive without load, so it was busy or overloaded"
		if peers.Succeeded >= minReferenceCount {
			state.recoveryCount++
		}
	case recent.Total() >= minReferenceCount &&
		recent.ErrorRatio() < min(reference.ErrorRatio()+successorMinExcess, totalFailureRatio):
		recovery = "error rate returned to the pool's baseline"
	case current.ejected && p.since(current.detectedAt) > ejectionTimeout && inst.Operation.Successor == "":
		recovery = "the ejection timed out without a restart"
	case !current.ejected && (inst.State != fleet.Active || len(state.window) == 0):
		*current, state.window = failure{}, nil // no requests to evaluate
		return
	}
	if recovery != "" {
		if p.SharedFailure() == "" {
			p.emitEvent(inst, fleet.EventReady, fmt.Sprintf("healthy again after %s: %s",
				p.formatSince(current.detectedAt), recovery))
		}
		*current, state.window = failure{}, nil
		if inst.Operation.Cause == ByFailures && inst.Operation.Successor == "" {
			inst.Operation, inst.Waiting = Operation{}, ""
		}
		return
	}
	isSignificant := peers.exceeds(reference, successorMinExcess) ||
		peers.Failed >= minFailureCount &&
			(peers.Total() >= 5*windowOutcomeCount || p.since(current.detectedAt) >= replacementWindow/2)
	if current.ejected && p.SharedFailure() == "" && isSignificant &&
		peers.ErrorRatio() >= sharedRatioShare*current.poolErrorRatio {
		p.reportSharedFailure(peers.ErrorRatio(), fmt.Sprintf("%.0f%% of requests still fail without %s",
			100*peers.ErrorRatio(), inst.ID))
	}
	p.updateEjection(inst)
}

// hasClearedBacklog reports whether a run whose requests timed out completes them again after backlogPause.
// Pending requests count against it, so that a few successes among stalled responses are no recovery.
func (i *Instance) hasClearedBacklog() bool {
	state := &i.outcomes
	resumedAt := state.failure.detectedAt.Add(backlogPause)
	if !state.failure.isTimeout || state.lastSuccessAt.Before(resumedAt) {
		return false
	}
	// The bucket that contains resumedAt may start up to bucketWidth before it.
	outcomes := state.window.sumSince(resumedAt.Add(-bucketWidth))
	return outcomes.add(Outcomes{Failed: float64(i.view.PendingCount)}).ErrorRatio() < totalFailureRatio
}

// updateSharedFailure ends a shared failure once the pool's error ratio has fallen, or no run fails.
func (p *Pool) updateSharedFailure() {
	shared := &p.outcomes.shared
	if shared.reason == "" {
		return
	}
	mayStillFail := func(i *Instance) bool { return i.Failure() != "" || i.State == fleet.Starting && p.isAvailableSoon(i) }
	if p.countInstances(mayStillFail) > 0 {
		shared.lastSeenAt = p.input.Now
	}
	recent := p.sumOutcomesSince(p.input.Now.Add(-windowDuration))
	hasImproved := p.since(shared.since) > windowDuration && recent.Total() >= minReferenceCount &&
		recent.ErrorRatio() < shared.errorRatio/2
	if hasImproved || p.since(shared.lastSeenAt) > replacementWindow {
		*shared = sharedFailure{}
		p.emitEvent(nil, fleet.EventBackoff, fmt.Sprintf(
			"error rates are back at the pool's baseline: %.0f of the last %.0f requests failed",
			recent.Failed, recent.Total()))
	}
}

// isPaused reports whether inst gets no request at all, so that it can show whether it was only overloaded.
func (p *Pool) isPaused(inst *Instance) bool {
	current := inst.outcomes.failure
	return current.ejected && !p.input.Policy.CannotQueue &&
		(inst.outcomes.unresponsive ||
			(current.isTimeout || current.hadSlowProbe) && p.since(current.detectedAt) < backlogPause)
}

// isDueForFailure reports whether inst has been failing for long enough to be restarted.
func (p *Pool) isDueForFailure(inst *Instance) bool {
	state, delay := &inst.outcomes, p.input.Policy.Triggers.Unhealthy
	duration := p.since(state.failure.detectedAt)
	switch {
	case inst.Failure() == "" || delay == 0 || duration < delay:
		return false
	case !state.unresponsive:
		return inst.Ejected() || p.isFailingTotally(inst) && state.lastErrorAt.After(state.failure.onset)
	case inst.RequestCount == 0 && inst.view.Probe.AnsweredAt.IsZero():
		// Some servers listen long before they have finished starting.
		return p.since(inst.RunState.StartedAt) >= p.input.Policy.StartTimeout
	}
	return inst.view.PendingCount == 0 || duration >= inFlightTimeout
}

// FailureOnset returns when the failure began for which inst is being restarted. It returns zero
// for other restarts, and where the cause may lie outside the run.
func (p *Pool) FailureOnset(inst *Instance) time.Time {
	switch {
	case inst.State != fleet.Draining || p.SharedFailure() != "":
	case inst.Operation.Cause == ByFailures:
		return inst.outcomes.failure.onset.Add(-inst.outcomes.failure.waitBeforeOnset)
	case inst.Operation.Cause == ByHealth && p.Backoff.FailureCount == 0 && p.CountServing() > 0:
		return inst.unhealthyAt
	}
	return time.Time{}
}
