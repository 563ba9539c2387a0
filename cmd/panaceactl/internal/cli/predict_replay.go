package cli

import (
	"fmt"
	"io"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/recording"
	"panacea/predictor"
	"panacea/predictor/online"
	"panacea/predictor/training"
)

// maxReplayedRunBytes bounds the samples of one run that are kept for scoring and learning.
const maxReplayedRunBytes = 32 << 20

// A replayedRun is a run with the forecast after each sample. Every sample is forecast, but a long
// run keeps only evenly spaced ones, its last, and those at which its restart is due and done.
type replayedRun struct {
	fleet.Run
	forecasts []predictor.Forecast
}

// A rowForecast is the part of a predictor.Forecast that CSV and JSON show.
type rowForecast struct {
	median, lower  time.Duration
	cause          fleet.Resource
	predicted, due bool
}

// replay forecasts a recording, one run at a time.
type replay struct {
	*recording.Packed
	lead     time.Duration
	learning bool
	// model may be nil. If it does not apply, one message is written to warnings.
	model    *training.Model
	warnings io.Writer
	// learningLog has one message for each change of the online model, with the run that caused it.
	learningLog []string
}

// forEachRun calls visit with each replayed run, and the forecasts for all of its samples if
// withRows is set.
func (r *replay) forEachRun(withRows bool, visit func(replayedRun, []rowForecast)) {
	var pool online.PoolModel
	warned := false
	for _, packed := range r.Runs {
		forecaster := training.NewForecaster(r.model)
		prior := pool.Prior.WithoutUnconfirmed()
		if r.model != nil {
			prior = prior.MergeWith(r.model.Prior)
		}
		forecaster.SetPrior(prior)
		run, rows := r.replayRun(packed, forecaster, withRows)
		if unused := forecaster.Unused(); unused != "" && !warned {
			warned = true
			fmt.Fprintf(r.warnings, "panaceactl: run %q uses the untrained forecast: %s\n", run.Label, unused)
		}
		if r.learning {
			for _, event := range pool.AddNext(predictor.Protected(run.Run, run.forecasts, r.lead)) {
				r.learningLog = append(r.learningLog, fmt.Sprintf("After run %s: %s.", run.Label, event.Message))
			}
		}
		visit(run, rows)
	}
}

func (r *replay) replayRun(packed recording.PackedRun, forecaster *training.Forecaster, withRows bool) (run replayedRun,
	rows []rowForecast) {
	stride := r.ComputeStride(packed.Len(), maxReplayedRunBytes)
	capacity := packed.Len()/stride + 4
	run = replayedRun{
		Label: packed.Label, Ending: packed.Ending,
		Samples: make([]fleet.Sample, 0, capacity), forecasts: make([]predictor.Forecast, 0, capacity),
	}
	if withRows {
		rows = make([]rowForecast, packed.Len())
	}
	var switchTime time.Time
	wasDue, switched := false, false
	for i := range packed.Len() {
		sample := packed.Sample(i)
		forecast := forecaster.Observe(sample)
		due, keep := forecast.Due(r.lead), i%stride == 0 || i == packed.Len()-1
		if due && !wasDue {
			wasDue, keep, switchTime = true, true, sample.Time.Add(r.lead)
		}
		if wasDue && !switched && !sample.Time.Before(switchTime) {
			switched, keep = true, true
		}
		if keep {
			run.Samples, run.forecasts = append(run.Samples, sample), append(run.forecasts, forecast)
		}
		if withRows {
			soonest := forecast.Soonest()
			rows[i] = rowForecast{soonest.Median, soonest.Lower, soonest.Cause, soonest.Predicted, due}
		}
	}
	return run, rows
}
