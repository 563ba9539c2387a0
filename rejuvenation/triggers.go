package rejuvenation

import (
	"fmt"
	"hash/crc32"
	"time"

	"panacea/internal/fleet"
)

// scheduleWindow is how late a scheduled restart may begin, so that one missed at night does not run at noon.
const scheduleWindow = time.Hour

// A restartReason is the result of a trigger. The zero value means that the trigger does not fire.
type restartReason struct {
	cause   Cause
	message string
}

// A trigger is the strategy for one reason to restart. It changes no state, and is called only for
// an instance with a recent sample. Modes, holds, back-off and the budget apply later, in grantRequests.
type trigger func(p *Pool, inst *Instance, leadTime time.Duration) restartReason

// The triggers, in priority order. Collect mode restarts only runs that have already failed.
var (
	defaultTriggers = []trigger{
		checkHealth, checkRequestFailures, checkForecast, checkCeilings, checkAge, checkRequestCount, checkSchedule,
	}
	collectTriggers = []trigger{checkHealth, checkRequestFailures, checkLatencyObjective}
)

// evaluateTriggers returns the result of the first trigger that fires for inst.
func (p *Pool) evaluateTriggers(inst *Instance, leadTime time.Duration) restartReason {
	if !inst.view.Measured {
		return restartReason{}
	}
	triggers := defaultTriggers
	if p.input.Policy.Mode == Collect {
		triggers = collectTriggers
	}
	for _, check := range triggers {
		if reason := check(p, inst, leadTime); reason.cause != "" {
			return reason
		}
	}
	return restartReason{}
}

func checkHealth(p *Pool, inst *Instance, _ time.Duration) restartReason {
	limit := p.input.Policy.Triggers.Unhealthy
	if limit <= 0 || inst.unhealthyAt.IsZero() || p.since(inst.unhealthyAt) < limit {
		return restartReason{}
	}
	return restartReason{ByHealth, "health check failing for " + p.formatSince(inst.unhealthyAt)}
}

func checkRequestFailures(p *Pool, inst *Instance, _ time.Duration) restartReason {
	if !p.isDueForFailure(inst) {
		return restartReason{}
	}
	return restartReason{ByFailures, inst.Failure()}
}

func checkLatencyObjective(_ *Pool, inst *Instance, _ time.Duration) restartReason {
	if inst.view.SlowFor < SlowFailure {
		return restartReason{}
	}
	return restartReason{BySlowdown, "latency above the objective for " + fleet.FormatDuration(inst.view.SlowFor)}
}

func checkForecast(_ *Pool, inst *Instance, leadTime time.Duration) restartReason {
	if !inst.view.Forecast.Due(leadTime) {
		return restartReason{}
	}
	return buildForecastReason(inst.view, leadTime, "lead time "+fleet.FormatDuration(leadTime))
}

func checkCeilings(p *Pool, inst *Instance, _ time.Duration) restartReason {
	for index, ceiling := range p.input.Policy.Triggers.Ceilings {
		resource, used := fleet.Resource(index), inst.view.Sample.Use[index].Used
		if ceiling > 0 && used.Known && used.Value >= ceiling {
			return restartReason{ByCeiling, fmt.Sprintf("%s is %s, past the ceiling of %s",
				resource, resource.Format(used.Value), resource.Format(ceiling))}
		}
	}
	return restartReason{}
}

func checkAge(p *Pool, inst *Instance, _ time.Duration) restartReason {
	limit, startedAt := p.input.Policy.Triggers.Age, inst.RunState.StartedAt
	if limit <= 0 || p.since(startedAt) < limit {
		return restartReason{}
	}
	return restartReason{ByAge, fmt.Sprintf("age %s reached the limit of %s",
		p.formatSince(startedAt), fleet.FormatDuration(limit))}
}

func checkRequestCount(p *Pool, inst *Instance, _ time.Duration) restartReason {
	limit := p.input.Policy.Triggers.Requests
	if limit == 0 || inst.RequestCount < limit {
		return restartReason{}
	}
	return restartReason{ByRequests, fmt.Sprintf("request count %d reached the limit of %d", inst.RequestCount, limit)}
}

func checkSchedule(p *Pool, inst *Instance, _ time.Duration) restartReason {
	triggers := p.input.Policy.Triggers
	if triggers.Schedule == nil {
		return restartReason{}
	}
	jitter := time.Duration(float64(triggers.Jitter) * float64(crc32.ChecksumIEEE([]byte(inst.ID))) / (1 << 32))
	from := p.input.Now.Add(-jitter - scheduleWindow)
	if inst.RunState.StartedAt.After(from) {
		from = inst.RunState.StartedAt
	}
	at := triggers.Schedule(from)
	if at.IsZero() || p.since(at) < jitter {
		return restartReason{}
	}
	return restartReason{BySchedule, fmt.Sprintf("scheduled for %s, with %s of jitter", at.Format(time.RFC3339),
		fleet.FormatDuration(jitter))}
}

// buildForecastReason describes view's forecast. A crash that is due takes priority over a slowdown,
// because only slowdowns can be deferred.
func buildForecastReason(view *View, leadTime time.Duration, detail string) restartReason {
	estimate := view.Forecast.Soonest()
	if crash := view.Forecast.Crash; crash.Predicted && crash.Lower <= leadTime {
		estimate = crash
	}
	cause, prediction := ByCrashForecast, "exhaustion predicted"
	if estimate.Cause == fleet.Latency {
		cause, prediction = BySlowdown, "predicted to exceed the objective"
	}
	resource, use := estimate.Cause, view.Sample.Use[estimate.Cause]
	usage := ""
	if use.Used.Known {
		usage = " at " + resource.Format(use.Used.Value)
		switch {
		case estimate.FailsAt > 0:
			usage += " of an effective limit of " + resource.Format(estimate.FailsAt)
		case use.Limit.Known:
			usage += " of " + resource.Format(use.Limit.Value)
		}
		usage += ","
	}
	return restartReason{cause, fmt.Sprintf("%s%s %s in %s (lower bound %s, %s)", resource, usage, prediction,
		fleet.FormatDuration(estimate.Median), fleet.FormatDuration(estimate.Lower), detail)}
}
