package rejuvenation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
)

const (
	// A stop longer than slowStopThreshold shows that the service finishes background work before it exits.
	slowStopThreshold = time.Second
	// A run with fewer than idleRequestRate requests per second does not owe its growth to requests.
	idleRequestRate = 0.5
)

func (i *Instance) stopTimeout() time.Duration {
	return time.Duration(i.view.StopTimeoutMillis) * time.Millisecond
}

// longestStop is the longest measured time from the stop signal to the exit, or zero.
func (p *Pool) longestStop() time.Duration { return slices.Max(p.Stops[:]) }

// estimateStopTime returns the part of inst's lead that is reserved for its stop. A drain does not
// end growth that comes from background jobs, and one stop says little about the longest job, so
// such a run gets its whole stop_timeout until p.Stops is full. The result is at most half of the
// predicted lifetime, so that restarts cannot be continuous.
func (p *Pool) estimateStopTime(inst *Instance) time.Duration {
	estimate, crash := p.longestStop(), inst.view.Forecast.Crash
	if !crash.Predicted {
		return estimate
	}
	if estimate > slowStopThreshold {
		estimate = max(estimate, min(estimate*3/2, inst.stopTimeout()))
	}
	isIdle := float64(inst.RequestCount) < idleRequestRate*p.timeInService(inst).Seconds()
	mayRunJobs := p.input.Policy.Worker || isIdle && (estimate == 0 || estimate > slowStopThreshold)
	if mayRunJobs && slices.Contains(p.Stops[:], 0) {
		estimate = max(estimate, inst.stopTimeout())
	}
	return min(estimate, (p.since(inst.RunState.StartedAt)+crash.Median)/2)
}

// recordStop records the duration of an ordered stop, and warns if the run was killed during it.
func (p *Pool) recordStop(inst *Instance, end wire.End) {
	duration := time.Duration(end.StopMillis) * time.Millisecond
	switch {
	case end.Kill == fleet.KilledByOOM:
		p.Crashes++
		p.emitWarning(inst, fleet.EventCrashed, fmt.Sprintf(
			"OOM-killed while stopping, within %s of the stop signal; work in progress was lost",
			fleet.FormatDuration(duration)))
		duration = max(duration, inst.stopTimeout()) // the measurement is censored
	case end.TimedOut:
		p.emitWarning(inst, fleet.EventExited, fmt.Sprintf(
			"killed with SIGKILL after stop_timeout (%s); work in progress was lost: handle the stop signal, or raise stop_timeout",
			fleet.FormatDuration(cmp.Or(inst.stopTimeout(), duration))))
	}
	if duration > 0 || inst.stopTimeout() > 0 { // older agents report neither
		p.Stops.add(duration)
	}
}
