package pool

import (
	"time"

	"panacea/controller/history"
	"panacea/internal/fleet"
	"panacea/internal/wire"
	"panacea/lb"
	"panacea/predictor/training"
	"panacea/rejuvenation"
)

// firstCheckTimeout is how long a run that was in service may stay unchecked before it counts as unhealthy.
const firstCheckTimeout = 3 * time.Second

// resumedBaselineAge approximates the time to become healthy, which a stored trace does not record.
const resumedBaselineAge = 10 * time.Second

// An instanceState merges the agent's reports and the balancer's observations into the arbiter's view of one
// instance.
type instanceState struct {
	rejuvenation.View
	// reportedAt is when the last report arrived, or when the instance was loaded from the store.
	reportedAt  time.Time
	hasReported bool
	checkedAt   time.Time

	// forecaster is created at a run's first sample, and first replays the samples in trace.
	forecaster *training.Forecaster
	trace      *history.Trace
	flushedAt  time.Time
	slowSince  time.Time
	// slowedDown marks a run that was restarted after it had failed its objective.
	slowedDown bool
	// verifiesLimits marks the one run of a pool that ignores unconfirmed limits.
	verifiesLimits bool

	// failedAt, on the controller's clock, is when a run that is restarted for failing began to fail.
	failedAt time.Time
	// baselineFinal is set once Baseline holds a sample taken after the run became healthy.
	baselineFinal bool

	traffic   lb.Traffic
	meter     meter
	errorRate errorRateMeter
	prober    *prober
}

// A meter turns the balancer's counters into a rate and a mean latency.
type meter struct {
	at      time.Time
	traffic lb.Traffic
}

func (m *meter) read(now time.Time, traffic lb.Traffic) (perSecond, latencyMs fleet.Reading) {
	last := *m
	*m = meter{now, traffic}
	if last.at.IsZero() || !now.After(last.at) || traffic.Requests < last.traffic.Requests {
		return perSecond, latencyMs
	}
	requests := float64(traffic.Requests - last.traffic.Requests)
	if requests > 0 {
		latencyMs = fleet.Known(toMilliseconds(traffic.Latency-last.traffic.Latency) / requests)
	}
	return fleet.Known(requests / now.Sub(last.at).Seconds()), latencyMs
}

func toMilliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// applyReport applies report, except for its sample. If it shows that the run has ended, it returns the run's
// trace.
func (w *instanceState) applyReport(at time.Time, report wire.Instance) (ended *history.Trace) {
	if report.Run != w.Run || report.Phase == wire.Exited || report.Phase == wire.Stopped {
		ended = w.endTrace(report.LastEnd)
		counted := w.traffic
		if report.Run != w.Run {
			counted = lb.Traffic{}
		}
		*w = instanceState{checkedAt: at, traffic: counted, Inherited: w.Inherited}
	}
	report.Sample = w.Sample
	w.Instance, w.reportedAt, w.hasReported = report, at, true
	return ended
}

func (w *instanceState) endTrace(end *wire.End) *history.Trace {
	if w.trace == nil {
		return nil
	}
	w.trace.Ended = true
	switch {
	case w.Sample == nil || !w.Measured:
		// Its last samples are missing, so the level at which it failed is unknown.
	case end != nil && end.Run == w.Run && !end.Ordered && !end.Graceful:
		w.trace.Ending, w.trace.Kill = fleet.Crashed, end.Kill
	case !w.failedAt.IsZero():
		// Later samples show the failure's effects, such as queued connections, and not its cause.
		truncateTrace(w.trace, w.failedAt)
		w.trace.Ending = fleet.Crashed
	case w.slowedDown:
		w.trace.Ending = fleet.TooSlow
	}
	return w.trace
}

// applyObservation applies the balancer's observation of the instance.
func (w *instanceState) applyObservation(now time.Time, seen lb.TargetObservation, inService bool) {
	if seen.Run != w.Run || seen.Health == "" {
		seen = lb.TargetObservation{Health: fleet.Unchecked}
	}
	w.NewRequests = seen.Requests - min(seen.Requests, w.traffic.Requests)
	w.NewCutCount = seen.Cut - min(seen.Cut, w.traffic.Cut)
	w.NewAbandonedCount = seen.Abandoned - min(seen.Abandoned, w.traffic.Abandoned)
	w.NewOutcomes = computeIncrease(countOutcomes(w.traffic), countOutcomes(seen.Traffic))
	w.errorRate.record(now, countOutcomes(seen.Traffic))
	w.PendingCount, w.UnansweredFor, w.Probe = seen.InFlight-seen.Streams, seen.UnansweredFor, w.prober.readResult(now)
	w.Health, w.Drained, w.traffic, w.HealthCheckError = seen.Health, seen.Drained, seen.Traffic, ""
	if seen.Problem != nil && seen.Health != fleet.Healthy {
		w.HealthCheckError = seen.Problem.Error()
	}
	if w.Health != fleet.Unchecked {
		w.checkedAt = now
	} else if inService && now.Sub(w.checkedAt) > firstCheckTimeout {
		w.Health = fleet.Unhealthy
	}
}

// applySample completes the agent's sample with the balancer's load and latency, and forecasts.
func (w *instanceState) applySample(
	now time.Time, id string, sample fleet.Sample, objective time.Duration,
	newForecaster func(*instanceState) *training.Forecaster,
) {
	if w.Sample != nil && sample.Time.Sub(w.Sample.Time) < wire.ReportInterval/10 {
		return
	}
	latency := fleet.Use{}
	sample.RequestsPerSecond, latency.Used = w.meter.read(now, w.traffic)
	if objective > 0 {
		latency.Limit, latency.Source = fleet.Known(toMilliseconds(objective)), "slo"
	}
	sample.Use[fleet.Latency] = latency
	w.updateSlowDuration(sample.Time, latency)
	if w.forecaster == nil {
		w.startForecasting(id, sample, newForecaster(w))
	}
	if !w.baselineFinal {
		// A restart does not reclaim what a run allocates during startup.
		w.setBaseline(sample)
		w.baselineFinal = w.Health == fleet.Healthy
	}
	w.Sample, w.Forecast = &sample, w.forecaster.Observe(sample)
	if times := w.trace.Times; len(times) == 0 || sample.Time.UnixMilli() > times[len(times)-1] {
		w.trace.Add(sample)
	}
}

func (w *instanceState) startForecasting(id string, sample fleet.Sample, f *training.Forecaster) {
	if w.trace == nil {
		w.trace, w.flushedAt = &history.Trace{Instance: id, Run: w.Run}, sample.Time
	}
	for _, past := range w.trace.ToRun().Samples {
		if past.Time.Sub(time.UnixMilli(w.trace.Times[0])) <= resumedBaselineAge {
			w.setBaseline(past)
			w.baselineFinal = true
		}
		if past.Time.Before(sample.Time) {
			f.Observe(past)
		}
	}
	w.forecaster = f
}

func (w *instanceState) setBaseline(sample fleet.Sample) {
	for r, use := range sample.Use {
		w.Baseline[r] = use.Used.Value
	}
}

// updateSlowDuration sets w.SlowFor. An interval with no responses continues a slow period, unless no request is
// pending.
func (w *instanceState) updateSlowDuration(at time.Time, latency fleet.Use) {
	slow := latency.Limit.Known && latency.Used.Value > latency.Limit.Value
	switch {
	case slow && w.slowSince.IsZero():
		w.slowSince = at.Add(-wire.ReportInterval)
	case !slow && (latency.Used.Known || w.PendingCount == 0):
		w.slowSince = time.Time{}
	}
	w.SlowFor = 0
	if !w.slowSince.IsZero() {
		w.SlowFor = at.Sub(w.slowSince)
	}
}

func (w *instanceState) updateFreshness(now time.Time) {
	w.Fresh = w.hasReported && now.Sub(w.reportedAt) < rejuvenation.StaleAfter
	w.Measured = w.Fresh && w.Sample != nil && now.Sub(w.Sample.Time) < rejuvenation.StaleAfter
}

// isFlushDue reports whether the live trace should be stored. The interval grows with the run's age.
func (w *instanceState) isFlushDue(now time.Time) bool {
	if w.trace == nil || w.Sample == nil {
		return false
	}
	age := now.Sub(time.UnixMilli(w.trace.Times[0]))
	return now.Sub(w.flushedAt) > min(max(age/4, 30*time.Second), 30*time.Minute)
}
