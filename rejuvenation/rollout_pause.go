package rejuvenation

import (
	"fmt"
	"time"

	"panacea/internal/fleet"
)

const (
	// A restarted run that crashes within earlyCrashWindow, and in under half of another run's time in service,
	// indicates a bad release rather than aging.
	earlyCrashWindow = 10 * time.Minute
	// rolloutPauseDuration is how long routine restarts are then paused, to keep the working runs.
	rolloutPauseDuration = time.Hour
)

// isRoutine reports whether the cause implies no imminent failure, so that the restart can be deferred.
func (c Cause) isRoutine() bool { return c == ByAge || c == ByRequests || c == BySchedule }

// reportEarlyExit pauses a rollout after the unexpected exit of a run that a rejuvenation started.
func (p *Pool) reportEarlyExit(crashed *Instance) {
	p.pauseRollout(crashed, fmt.Sprintf("the new run of %s crashed after %s",
		crashed.ID, fleet.FormatDuration(p.timeInService(crashed))))
}

// pauseRollout cancels or defers the planned restarts of runs older than failed, if failed started recently and
// one of them has served for much longer.
func (p *Pool) pauseRollout(failed *Instance, evidence string) {
	served := p.timeInService(failed)
	isOlder := func(i *Instance) bool { return i.isHealthy() && i.RunState.StartedAt.Before(failed.RunState.StartedAt) }
	isEstablished := func(i *Instance) bool {
		return isOlder(i) && i.State == fleet.Active && (p.timeInService(i) > 2*served || served < rolloutProbation)
	}
	if served >= earlyCrashWindow || p.countInstances(isEstablished) == 0 {
		return
	}
	why := evidence + "; probable cause: a bad release"
	for _, inst := range p.filterInstances(func(i *Instance) bool {
		return isOlder(i) && i.hasPendingRestart() && i.Operation.Cause == ByOperator && !i.view.Removed
	}) {
		inst.Operation, inst.Waiting = Operation{}, ""
		p.emitWarning(inst, fleet.EventCancelled, "restart cancelled: "+why)
	}
	if triggers := p.input.Policy.Triggers; triggers.Age > 0 || triggers.Requests > 0 || triggers.Schedule != nil {
		p.RolloutPause = Hold{Until: p.input.Now.Add(rolloutPauseDuration), Reason: why}
		p.emitWarning(failed, fleet.EventBackoff, fmt.Sprintf("%s; restarts by age, requests or schedule are paused for %s",
			why, fleet.FormatDuration(rolloutPauseDuration)))
	}
}
