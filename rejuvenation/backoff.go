package rejuvenation

import (
	"cmp"
	"fmt"
	"time"

	"panacea/internal/backoff"
	"panacea/internal/fleet"
)

// Backoff pauses restarts that have been ineffective, for an exponentially growing time.
type Backoff struct {
	Until        time.Time `json:"until"`
	FailureCount int       `json:"strikes"`
	Reason       string    `json:"reason"`
}

const (
	initialBackoff    = time.Minute
	maxBackoff        = 12 * time.Hour
	backoffResetDelay = 10 * time.Minute
	// backoffLeadTime replaces the lead time for a run whose restarts are backed off.
	backoffLeadTime = 5 * time.Second
	// minReclaimableShare is the share of its limit that a run must have grown by for a restart to be effective.
	minReclaimableShare = 0.1
	// minEvaluationPeriod is how long no trigger may fire for a new run, for its restart to count as effective.
	minEvaluationPeriod = 10 * time.Second

	sharedSlowdownHint = "probable cause: a slow dependency or overload"
)

// isIneffectiveFor reports whether a restart for cause is known to be ineffective. One that did not fix a slowdown
// may still prevent a crash.
func (l RunState) isIneffectiveFor(cause Cause) bool {
	return l.Ineffective && (cause != ByCrashForecast || l.IneffectiveFor == cause || l.IneffectiveFor == "")
}

func (p *Pool) startBackoff(inst *Instance, cause Cause, why string) {
	if inst != nil {
		inst.RunState.Ineffective, inst.RunState.IneffectiveFor = true, cause
	}
	if p.input.Now.Before(p.Backoff.Until) {
		return
	}
	pause := backoff.Compute(initialBackoff, maxBackoff, 2*p.Backoff.FailureCount) // quadruples each time
	p.Backoff = Backoff{Until: p.input.Now.Add(pause), FailureCount: p.Backoff.FailureCount + 1, Reason: why}
	p.emitWarning(inst, fleet.EventBackoff, fmt.Sprintf("%s; backing off for %s", why, fleet.FormatDuration(pause)))
}

// evaluateRestart starts a back-off if the rejuvenation that started inst's run was ineffective.
func (p *Pool) evaluateRestart(inst *Instance, reason restartReason, lead time.Duration) {
	if p.input.Policy.Lead == 0 {
		lead -= p.longestStop() // a slow stop does not make a restart ineffective
	}
	evaluationPeriod := max(lead, minEvaluationPeriod)
	switch reason.cause {
	case ByCrashForecast, BySlowdown, ByCeiling:
	case ByHealth:
		evaluationPeriod += p.input.Policy.Triggers.Unhealthy
	case "":
		if p.isSlowSinceStart(inst, evaluationPeriod) {
			p.startBackoff(inst, BySlowdown,
				"a restart did not help: the new run also exceeds the latency objective; "+sharedSlowdownHint)
		} else if inst.RunState.Ineffective && inst.view.Measured && inst.view.SlowFor == 0 &&
			p.since(inst.triggeredAt) > requestExpiry {
			inst.RunState.Ineffective, inst.RunState.IneffectiveFor = false, ""
		}
		return
	default:
		return
	}
	if inst.RunState.Rejuvenated && !inst.RunState.isIneffectiveFor(reason.cause) &&
		p.timeInService(inst) < evaluationPeriod {
		p.startBackoff(inst, reason.cause, "a restart did not help: "+reason.message)
	}
}

// isSlowSinceStart reports whether a run that replaced a slow run has been slow since its activation. Its latency
// has no trend, so the forecast trigger may never fire.
func (p *Pool) isSlowSinceStart(inst *Instance, evaluationPeriod time.Duration) bool {
	slowFor := inst.view.SlowFor
	return inst.RunState.Rejuvenated && !inst.RunState.Ineffective && slowFor >= SlowFailure &&
		p.timeInService(inst)-slowFor < evaluationPeriod &&
		p.since(p.slowdownRestartAt)-slowFor < p.cycleDuration()+evaluationPeriod
}

// isSlowdownShared distinguishes a slow dependency or overload from aging: every serving instance has been slow
// for minDuration, and no forecast predicted it.
func (p *Pool) isSlowdownShared(minDuration time.Duration) bool {
	slow := p.countInstances(func(i *Instance) bool { return i.isServing() && i.view.SlowFor >= minDuration })
	wasPredicted := func(i *Instance) bool {
		return i.Operation.Cause == BySlowdown && p.since(i.Operation.At) > i.view.SlowFor+reactionMargin
	}
	return slow >= 2 && slow == p.CountServing() && p.countInstances(wasPredicted) == 0
}

func (p *Pool) detectSharedSlowdown() {
	if p.input.Policy.Mode == Collect || p.Backoff.FailureCount > 0 && p.since(p.Backoff.Until) < p.cycleDuration() {
		return
	}
	if p.isSlowdownShared(SlowFailure/2) && p.since(p.slowdownRestartAt) > p.cycleDuration() {
		p.startBackoff(nil, BySlowdown, fmt.Sprintf("all %d active instances exceed the latency objective; %s",
			p.CountServing(), sharedSlowdownHint))
	}
}

// checkSlowdownBlock returns why the slow inst is not restarted yet, or an empty string. One restart is evaluated
// at a time.
func (p *Pool) checkSlowdownBlock(inst *Instance) string {
	switch {
	case p.Backoff.FailureCount == 0 && p.isSlowdownShared(time.Nanosecond) && p.input.Policy.Mode != Collect:
		return "all active instances are slow"
	case inst.view.SlowFor > 0 && p.since(p.slowdownRestartAt) < p.cycleDuration()+minEvaluationPeriod:
		return "evaluating whether the last restart reduced latency"
	}
	return ""
}

// isBackedOff reports whether the back-off blocks inst's request. A run within backoffLeadTime of a crash is
// exempt if wouldReclaimEnough.
func (p *Pool) isBackedOff(inst *Instance) bool {
	cause, crash := inst.Operation.Cause, inst.view.Forecast.Crash
	switch {
	case !p.input.Now.Before(p.Backoff.Until):
		return false
	case cause == ByFailures:
		return p.SharedFailure() != ""
	case inst.RunState.isIneffectiveFor(cause) || cause == BySlowdown:
		return !inst.view.Measured || !crash.Predicted || crash.Lower > backoffLeadTime || !p.wouldReclaimEnough(inst)
	}
	// If the usage is no higher than a new run's, a restart is known to be ineffective without trying one.
	return cause == ByCrashForecast && crash.Predicted && p.isLimitUnenforced(crash.Cause) && !p.wouldReclaimEnough(inst)
}

// wouldReclaimEnough reports whether inst has grown by minReclaimableShare of the limit that it is nearing.
// Where runs outlive that limit, growth in a run's first seconds is its start-up, and does not count.
func (p *Pool) wouldReclaimEnough(inst *Instance) bool {
	resource := inst.view.Forecast.Crash.Cause
	use, baseline := inst.view.Sample.Use[resource], inst.view.Baseline[resource]
	if p.isLimitUnenforced(resource) {
		baseline = max(baseline, inst.postStartupUse[resource])
	}
	return use.Used.Value-baseline >= minReclaimableShare*max(use.Limit.Value, use.Used.Value)
}

func (p *Pool) isLimitUnenforced(resource fleet.Resource) bool {
	return p.since(p.overLimitAt[resource]) < maxBackoff
}

func (p *Pool) recordUse(inst *Instance) {
	if !inst.view.Measured {
		return
	}
	for resource, use := range inst.view.Sample.Use {
		if p.since(inst.RunState.StartedAt) <= minEvaluationPeriod {
			inst.postStartupUse[resource] = use.Used.Value
		}
		if use.Limit.Known && use.Used.Value > use.Limit.Value {
			p.overLimitAt[resource] = p.input.Now
		}
	}
}

// resetBackoff clears the back-off and its FailureCount once its cause has been absent for backoffResetDelay.
func (p *Pool) resetBackoff() {
	if p.Backoff.FailureCount == 0 || p.countInstances(func(i *Instance) bool {
		return i.RunState.Ineffective ||
			i.view.SlowFor > 0 || i.Failure() != ""
	}) > 0 {
		p.healthySince = time.Time{}
		return
	}
	p.healthySince = cmp.Or(p.healthySince, p.input.Now)
	if p.since(p.healthySince) >= backoffResetDelay {
		p.emitEvent(nil, fleet.EventBackoff, "back-off reset: no failure or slowdown for "+p.formatSince(p.healthySince))
		p.Backoff = Backoff{}
	}
}
