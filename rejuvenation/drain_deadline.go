package rejuvenation

import "time"

const (
	// minDrainDuration is the lower bound of a drain's timeout, even if a crash is predicted sooner.
	minDrainDuration = 5 * time.Second
	// A drain whose trigger no longer fires keeps its deadline drainExtension ahead, up to maxLapsedDrain.
	drainExtension = 3 * time.Second
	maxLapsedDrain = time.Hour
)

// updateDrainDeadline keeps the drain deadline before the predicted crash. It is recomputed at each step, because
// most leaks slow down without load.
func (p *Pool) updateDrainDeadline(inst *Instance) {
	if !inst.drainDeadline.IsZero() && !inst.drainDeadline.After(p.input.Now) {
		return
	}
	allowed := p.input.Policy.Drain
	if crash := inst.view.Forecast.Crash; inst.view.Measured && crash.Predicted {
		allowed = min(allowed, max(minDrainDuration, inst.view.Sample.Time.Sub(inst.Since)+crash.Lower))
	}
	if p.countInstances((*Instance).countsAsActive) == 0 {
		// New requests are queued meanwhile, and the restart also has to fit in Policy.Hold.
		allowed = min(allowed, max(minDrainDuration, p.input.Policy.NoTargetTimeout/3))
	}
	inst.drainDeadline = inst.Since.Add(allowed)
	if p.shouldExtendDrain(inst) {
		inst.drainDeadline = p.input.Now.Truncate(time.Second).Add(drainExtension)
	}
}

// shouldExtendDrain reports whether inst's deadline is about to abort requests although the trigger of the drain
// no longer fires, and no other instance urgently needs a standby.
func (p *Pool) shouldExtendDrain(inst *Instance) bool {
	view, cause := inst.view, inst.Operation.Cause
	if cause != ByCrashForecast && cause != ByCeiling && cause != BySlowdown || !view.Measured || view.PendingCount == 0 ||
		inst.drainDeadline.Sub(p.input.Now) >= drainExtension || p.since(inst.Since) >= maxLapsedDrain {
		return false
	}
	switch p.evaluateTriggers(inst, p.Lead()).cause {
	case ByCrashForecast, ByCeiling, ByHealth, ByFailures:
		return false
	}
	return p.countInstances(func(i *Instance) bool { return i.isServing() && i.hasPendingRestart() && p.isUrgent(i) }) == 0
}
