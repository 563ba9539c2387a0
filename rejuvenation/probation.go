package rejuvenation

import (
	"fmt"
	"slices"
	"time"

	"panacea/internal/fleet"
)

const (
	// A new run must stay up for rolloutProbation before an operator's restart gives up an older
	// run, or if its predecessor crashed. Otherwise routineProbation is enough.
	rolloutProbation = 20 * time.Second
	routineProbation = 10 * time.Second
	// A handover lasts until the successor has answered handoverOutcomeCount requests, but at most
	// handoverExtension beyond its ramp. That is tripled while the evidence is against the successor.
	handoverOutcomeCount = 20
	handoverExtension    = 5 * time.Second
)

// canWait reports whether inst's request may be delayed for evidence about a successor.
func (i *Instance) canWait() bool { return i.Operation.Cause != ByCrashForecast && !i.view.Removed }

// checkProbation returns why inst must keep serving until a newer run has stayed up, or an empty string. One run
// that passes verifies the release for the rest of a rollout. successor may be nil.
func (p *Pool) checkProbation(inst, successor *Instance) string {
	if !inst.canWait() || inst.Operation.Goal != Restart || inst.Failure() != "" {
		return ""
	}
	newer := p.filterInstances(func(i *Instance) bool {
		return (i.isServing() || i.isReadyStandby()) && i.RunState.StartedAt.After(inst.Operation.At) &&
			i.RunState.StartedAt.After(inst.RunState.StartedAt)
	})
	if len(newer) == 0 && successor != nil {
		newer = append(newer, successor)
	}
	if len(newer) == 0 {
		return ""
	}
	oldest := slices.MinFunc(newer, func(a, b *Instance) int { return a.RunState.StartedAt.Compare(b.RunState.StartedAt) })
	required := routineProbation
	if inst.Operation.Cause == ByOperator || oldest.RunState.AfterCrash {
		required = rolloutProbation
	}
	// Runs that started together are the same release, and none can outlive its own triggers.
	required = min(required, oldest.RunState.StartedAt.Sub(inst.RunState.StartedAt), oldest.timeToFailure(),
		inst.timeToFailure()/2)
	if age := p.input.Policy.Triggers.Age; age > 0 {
		required = min(required, age/2)
	}
	if p.since(oldest.RunState.StartedAt) >= required ||
		p.input.Policy.Triggers.Requests > 0 && oldest.RequestCount >= p.input.Policy.Triggers.Requests/2 {
		return ""
	}
	return fmt.Sprintf("waiting for the new run of %s to stay up for %s", oldest.ID,
		fleet.FormatDuration(required.Round(time.Second)))
}

// computeProbationEnd returns until when the run that follows inst's counts as unverified. It is zero if another
// run has already verified the release.
func (p *Pool) computeProbationEnd(inst *Instance) time.Time {
	isVerified := func(i *Instance) bool {
		return i.isServing() && i.RunState.StartedAt.After(inst.Operation.At) &&
			p.since(i.RunState.StartedAt) >= routineProbation
	}
	if inst.Operation.Cause != ByOperator || p.countInstances(isVerified) > 0 {
		return time.Time{}
	}
	return p.input.Now.Add(min(routineProbation, p.since(inst.RunState.StartedAt)))
}

// hasEnoughOutcomes reports whether successor's requests since its activation allow inst to drain.
func (p *Pool) hasEnoughOutcomes(inst, successor *Instance) bool {
	outcomes, overdue := successor.outcomes.sinceActivation, p.since(inst.Operation.Handover)
	isSuspect := outcomes.Failed > outcomes.Succeeded*successorMinExcess ||
		outcomes.Total() == 0 && successor.view.PendingCount > 0
	switch {
	case p.isUrgent(inst) || inst.view.Removed:
		return true
	case isSuspect:
		return outcomes.Total() >= handoverOutcomeCount || overdue >= 3*handoverExtension
	case !inst.canWait() || p.since(inst.outcomes.lastSuccessAt) > handoverExtension:
		return true
	}
	return outcomes.Total() >= handoverOutcomeCount || overdue >= handoverExtension
}

// failsProbeOnly reports whether, with no request to judge by, successor answers probes with a
// server error and inst does not.
func (p *Pool) failsProbeOnly(inst, successor *Instance) bool {
	reference := inst.view.Probe
	return inst.canWait() && successor.outcomes.sinceActivation.Total() == 0 &&
		p.since(inst.outcomes.lastSuccessAt) > handoverExtension &&
		successor.view.Probe.isServerError() && reference.Status != 0 && !reference.isServerError()
}

// isPeerRamping reports whether an instance that was activated after inst is still in its slow start.
func (p *Pool) isPeerRamping(inst *Instance) bool {
	return !p.input.Policy.Worker && p.countInstances(func(i *Instance) bool {
		return i.isServing() && i.Since.After(inst.Since) && p.since(i.Since) < p.input.Policy.Ramp
	}) > 0
}
