package training

import (
	"fmt"
	"math"
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor"
)

// Forecaster forecasts one run with a model, in bounded memory. It wraps a predictor.Tracker, and returns the
// tracker's forecast wherever the model does not apply. It is not safe for concurrent use.
type Forecaster struct {
	model         *Model
	observer      *observer
	sample        fleet.Sample
	featureBuffer []float64
	forecast      predictor.Forecast
}

var noModel = &Model{Learner: Untrained, Bound: UntrainedBound}

// NewForecaster starts to follow a run, with the model's own prior. The model may be nil.
func NewForecaster(model *Model) *Forecaster {
	if model == nil {
		model = noModel
	}
	return &Forecaster{model: model, observer: newObserver(model, model.Prior),
		featureBuffer: make([]float64, 2*len(model.Signals))}
}

// SetPrior replaces the prior from the next sample on.
func (f *Forecaster) SetPrior(prior predictor.Prior) { f.observer.tracker.SetPrior(prior) }

// SetModel switches to another model, or to none, and to its prior. The untrained forecast keeps
// what the run has shown so far, and the new learner catches up on past, the run's earlier samples.
func (f *Forecaster) SetModel(model *Model, past []fleet.Sample) {
	tracker, forecast := f.observer.tracker, f.forecast
	*f = *NewForecaster(model)
	f.observer.tracker, f.observer.untrained, f.forecast = tracker, forecast, forecast
	f.SetPrior(f.model.Prior)
	for _, sample := range past {
		f.sample = sample
		f.observer.updateSignals(&f.sample)
	}
}

// Observe takes the run's next sample and forecasts from it and the earlier ones.
func (f *Forecaster) Observe(sample fleet.Sample) predictor.Forecast {
	f.sample = sample
	f.observer.observe(&f.sample)
	f.forecast = f.observer.untrained
	if f.isModelApplicable() {
		now := f.observer.buildObservation(f.featureBuffer)
		f.forecast = f.model.reviseForecast(now.untrained, f.model.Fit.predict(&now))
	}
	return f.forecast
}

func (f *Forecaster) isModelApplicable() bool {
	_, changed := f.findChangedLimit()
	return f.observer.complete && !changed && !f.model.Fit.isEmpty()
}

func (f *Forecaster) findChangedLimit() (fleet.Resource, bool) {
	const tolerance = 1.02
	for r := range fleet.Resources {
		if limit := f.sample.Use[r].Limit; limit.Known {
			if trained, ok := f.model.Limits[r]; ok &&
				(limit.Value > trained.Max*tolerance || limit.Value < trained.Min/tolerance) {
				return r, true
			}
		}
	}
	return 0, false
}

// Unused returns why the learner was not used for the last forecast. It is empty if it was used, or there is none.
func (f *Forecaster) Unused() string {
	if r, changed := f.findChangedLimit(); changed && !f.model.Fit.isEmpty() {
		return fmt.Sprintf("the model was trained with a %s limit of %s, not %s", r, r.Format(f.model.Limits[r].Max),
			r.Format(f.sample.Use[r].Limit.Value))
	}
	if i := slices.IndexFunc(f.observer.missingCounts, func(missed int) bool { return missed >= staleSamples }); i >= 0 {
		return fmt.Sprintf("the model needs %.80q, which is not being measured", f.model.Signals[i])
	}
	return ""
}

// Explain gives the reasoning behind the last forecast, for each resource that is measured.
func (f *Forecaster) Explain() []predictor.ResourceForecast {
	forecasts, soonest := f.observer.tracker.Explain(), f.forecast.Soonest()
	detail := f.Unused()
	if detail == "" {
		if soonest == f.observer.untrained.Soonest() {
			return forecasts
		}
		detail = fmt.Sprintf("the %s model predicts no failure", f.model.Learner)
		if soonest.Predicted {
			detail = fmt.Sprintf("the %s model, trained on %d failures, predicts %s (lower bound %s)",
				f.model.Learner, f.model.Failed, fleet.FormatDuration(soonest.Median), fleet.FormatDuration(soonest.Lower))
		}
	}
	cause := f.model.Cause
	if soonest.Predicted {
		cause = soonest.Cause
	}
	i := slices.IndexFunc(forecasts, func(c predictor.ResourceForecast) bool { return c.Resource == cause })
	if i < 0 {
		return append(forecasts, predictor.ResourceForecast{Resource: cause, Estimate: soonest, Reason: detail})
	}
	forecasts[i].Estimate, forecasts[i].Reason = soonest, forecasts[i].Reason+"; "+detail
	return forecasts
}

// reviseForecast puts the learner's remaining seconds into the untrained forecast. Under UntrainedBound the
// result is due exactly when that was, and under EarlierBound at least then.
func (m *Model) reviseForecast(forecast predictor.Forecast, seconds float64) predictor.Forecast {
	const maxSeconds = 50 * 365 * 24 * 3600
	if seconds > maxSeconds || m.Learner == Untrained {
		return forecast
	}
	learned := predictor.Estimate{Predicted: true, Cause: m.Cause, Median: toDuration(seconds),
		Lower: toDuration(m.Calibration.computeLowerBound(seconds))}
	soonest, estimate := forecast.Soonest(), &forecast.Crash
	if soonest.Predicted && soonest != forecast.Crash || !soonest.Predicted && m.Ending == fleet.TooSlow {
		estimate = &forecast.Threshold
	}
	if soonest.Predicted {
		learned.Cause, learned.FailsAt = soonest.Cause, soonest.FailsAt
	}
	switch {
	case m.Bound == LearnedBound && (!soonest.Predicted || soonest.Cause == m.Cause),
		m.Bound == EarlierBound && (!soonest.Predicted || soonest.Unproven || learned.Lower < soonest.Lower):
		*estimate = learned
	case soonest.Predicted:
		estimate.Median = max(learned.Median, estimate.Lower)
	default:
		learned.Unproven = true
		*estimate = learned
	}
	return forecast
}

func toDuration(seconds float64) time.Duration {
	return time.Duration(math.Round(seconds * float64(time.Second)))
}

// Replay returns the forecast after each sample of a run, and what Unused said at its end. The model may be nil.
func Replay(model *Model, run fleet.Run) (forecasts []predictor.Forecast, unused string) {
	return ReplayWith(model, predictor.Prior{}, run)
}

// ReplayWith is Replay with a pool's own learned prior, which takes precedence over the model's.
func ReplayWith(model *Model, learned predictor.Prior, run fleet.Run) (forecasts []predictor.Forecast, unused string) {
	f := NewForecaster(model)
	f.SetPrior(learned.MergeWith(f.model.Prior))
	forecasts = make([]predictor.Forecast, len(run.Samples))
	for i, sample := range run.Samples {
		forecasts[i] = f.Observe(sample)
	}
	return forecasts, f.Unused()
}
