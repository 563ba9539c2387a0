package training

import (
	"math"
	"time"

	"panacea/predictor"
)

// Errors measure forecasts of held-out failed runs. Where no failure was predicted, the forecast counts as the
// run's lifetime. All but Late are over every row.
type Errors struct {
	// Late is the absolute error over the true remaining time, both summed over the second half of
	// every run. No forecast counts as more than the run's lifetime. Learners are ranked by it.
	Late float64
	// Max and Mean are absolute errors in seconds.
	Max, Mean float64
	// Relative is the mean error over that of always predicting the mean remaining time.
	Relative float64
	// SoftShare and SoftSeconds are mean errors that ignore an error under 10% and under 300 s.
	SoftShare, SoftSeconds float64
}

func computeErrors(runs []*replayedRun, predictions [][]float64) Errors {
	const toleratedShare, toleratedSeconds = 0.1, 300
	var e Errors
	var truths []float64
	var total, lateTotal float64
	for i, run := range runs {
		if !run.hasFailed() {
			continue
		}
		for j, predicted := range predictions[i] {
			r := &run.rows[j]
			if math.IsInf(predicted, 1) {
				predicted = run.lifetime
			}
			absError := math.Abs(predicted - r.remaining)
			truths, total = append(truths, r.remaining), total+r.remaining
			e.Max, e.Mean = max(e.Max, absError), e.Mean+absError
			if absError >= toleratedShare*r.remaining {
				e.SoftShare += absError
			}
			if absError >= toleratedSeconds {
				e.SoftSeconds += absError
			}
			if r.isInSecondHalf() {
				e.Late, lateTotal = e.Late+math.Abs(min(predicted, run.lifetime)-r.remaining), lateTotal+r.remaining
			}
		}
	}
	n, naive := float64(len(truths)), 0.0
	for _, truth := range truths {
		naive += math.Abs(truth - total/n)
	}
	return Errors{Late: divideOrZero(e.Late, lateTotal), Max: e.Max, Mean: e.Mean / n,
		Relative: divideOrZero(e.Mean, naive), SoftShare: e.SoftShare / n, SoftSeconds: e.SoftSeconds / n}
}

func divideOrZero(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return part / whole
}

// Decisions are what the default policy would have done on runs that the model had not seen.
type Decisions struct {
	Bound Bound
	// Saved counts the failed runs that were restarted at least one lead time before their end, and Wasted is the
	// mean share of their lifetimes by which the restart was early.
	Saved  int
	Wasted float64
	// Needless counts the censored runs that would have been restarted more than three lead times before their
	// end.
	Needless int
	// Held is how often the lower bound held in the second half of a failed run.
	Held float64
}

func simulateDecisions(m Model, bound Bound, lead time.Duration, runs []*replayedRun, predictions [][]float64) Decisions {
	m.Bound = bound
	d, late := Decisions{Bound: bound}, 0.0
	for i, run := range runs {
		remainingAtRestart := math.Inf(-1) // the time left at the first restart
		for j, predicted := range predictions[i] {
			r := &run.rows[j]
			forecast := r.untrained
			if r.features != nil {
				forecast = m.reviseForecast(r.untrained, predicted)
			}
			if forecast.Due(lead) {
				remainingAtRestart = max(remainingAtRestart, r.remaining)
			}
			if run.hasFailed() && r.isInSecondHalf() {
				late++
				d.Held += scoreCoverage(forecast, r.remaining)
			}
		}
		if run.hasFailed() && remainingAtRestart >= lead.Seconds() {
			d.Saved++
			d.Wasted += (remainingAtRestart - lead.Seconds()) / run.lifetime
		} else if !run.hasFailed() && remainingAtRestart > 3*lead.Seconds() {
			d.Needless++
		}
	}
	d.Wasted, d.Held = divideOrZero(d.Wasted, float64(d.Saved)), divideOrZero(d.Held, late)
	return d
}

func scoreCoverage(f predictor.Forecast, left float64) float64 {
	if soonest := f.Soonest(); soonest.Predicted && soonest.Lower.Seconds() <= left {
		return 1
	}
	return 0
}
