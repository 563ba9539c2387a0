package rejuvenation

import (
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
)

// jobStopTime is the stop time that shows that a run was finishing a job, and not starting up.
const jobStopTime = 3 * time.Second

// restartNeverHealthy restarts the runs that are about to crash without having passed a health
// check. Such a run may be a worker configured with a port, whose job a crash would lose.
func (p *Pool) restartNeverHealthy(lead time.Duration) {
	for _, inst := range p.instances {
		view := inst.view
		if inst.State != fleet.Starting || inst.RunState.Ended || view.Phase != wire.Running ||
			inst.Operation.Goal != "" || p.input.Policy.Mode != Automatic || p.isOnHold(inst) {
			continue
		}
		reason := p.evaluateTriggers(inst, p.LeadFor(inst, lead))
		if reason.cause != ByCrashForecast || p.isLimitUnenforced(view.Forecast.Crash.Cause) || p.mayBeStarting(inst) {
			continue
		}
		inst.Operation = Operation{Goal: Restart, Cause: reason.cause, Reason: reason.message, At: p.input.Now}
		p.emitWarning(inst, fleet.EventDue, reason.message+
			"; it has never passed a health check: if it has no port, configure it with `worker: true`")
		p.startDrain(inst)
	}
}

// mayBeStarting reports whether inst's growth may be its start-up, which a restart would only repeat.
// In a pool that has never served, one restart is tried, and its stop time decides.
func (p *Pool) mayBeStarting(inst *Instance) bool {
	age := p.since(inst.RunState.StartedAt)
	if age >= p.input.Policy.StartTimeout {
		return false
	}
	hasServed := p.StartDurations != Timings{} || p.Drains != Timings{} || p.countInstances((*Instance).isHealthy) > 0
	stopsQuickly := p.Stops != Timings{} && p.longestStop() < jobStopTime
	return age < minEvaluationPeriod || hasServed || stopsQuickly && p.Crashes == 0
}
