package training

import (
	"cmp"
	"slices"

	"panacea/internal/fleet"
	"panacea/predictor"
)

// Above these limits, rows are subsampled evenly, since adjacent samples are highly correlated.
const (
	maxRows    = 60_000
	maxFitRows = 30_000
	maxCells   = 1_500_000 // rows times signals
	maxFolds   = 5
)

// row is an observation of a recorded run, with its outcome.
type row struct {
	observation
	age float64
	// remaining is the seconds until the run failed. For a censored run it is a lower bound.
	remaining float64
	// endsWindow marks the last row of each window, so that the rows so marked do not overlap.
	endsWindow bool
}

// replayedRun is a run as the learners see it.
type replayedRun struct {
	ending   fleet.Ending
	lifetime float64
	fold     int
	rows     []row
}

func (r *replayedRun) hasFailed() bool { return r.ending != fleet.Censored }

// isInSecondHalf tells whether a row is in the second half of its run.
func (r *row) isInSecondHalf() bool { return r.remaining <= r.age }

func computeLifetime(run fleet.Run) float64 {
	return run.Samples[len(run.Samples)-1].Time.Sub(run.Samples[0].Time).Seconds()
}

func hasFailed(run fleet.Run) bool { return run.Ending != fleet.Censored }

// assignFolds gives each run a fold, failed runs first, so that every fold has some.
func assignFolds(runs []fleet.Run, folds int) []int {
	assignments, next := make([]int, len(runs)), 0
	for _, failed := range []bool{true, false} {
		for i, run := range runs {
			if hasFailed(run) == failed {
				assignments[i], next = next%folds, next+1
			}
		}
	}
	return assignments
}

// replayRun keeps every stride-th sample of a run, counting back from its last.
func replayRun(m *Model, prior predictor.Prior, run fleet.Run, stride int) replayedRun {
	const minRows = 20 // even for a run that is much shorter than the others
	stride = max(min(stride, len(run.Samples)/minRows), 1)
	out, o := replayedRun{ending: run.Ending, lifetime: computeLifetime(run)}, newObserver(m, prior)
	var sample fleet.Sample
	for i := range run.Samples {
		sample = run.Samples[i]
		o.observe(&sample)
		if (len(run.Samples)-1-i)%stride == 0 {
			r := row{observation: o.buildObservation(nil), age: sample.Time.Sub(run.Samples[0].Time).Seconds()}
			r.remaining, r.history.now = out.lifetime-r.age, r.history.now.clone()
			out.rows = append(out.rows, r)
		}
	}
	windows := 0.0
	for i := range out.rows {
		if r := &out.rows[i]; r.features != nil && (r.age >= (windows+1)*m.Window.Seconds() || i == len(out.rows)-1) {
			r.endsWindow, windows = true, float64(int(r.age/m.Window.Seconds()))
		}
	}
	return out
}

// example is a row with the remaining seconds that a learner should give for it.
type example struct {
	*row
	target float64
	// ended marks the last row of a failed run.
	ended bool
}

// collectExamples returns the rows of the failed runs, or of the censored ones: all rows, or only the last of each
// window.
func collectExamples(runs []*replayedRun, failed, windowEndsOnly bool) []example {
	var all []example
	for _, run := range runs {
		for i := range run.rows {
			if r := &run.rows[i]; run.hasFailed() == failed && r.features != nil && (r.endsWindow || !windowEndsOnly) {
				all = append(all, example{row: r, target: r.remaining, ended: failed && i == len(run.rows)-1})
			}
		}
	}
	stride, kept := (len(all)+maxFitRows-1)/maxFitRows, all[:0]
	for i, e := range all {
		if i%stride == 0 || e.ended {
			kept = append(kept, e)
		}
	}
	return kept
}

// quantile returns the value at index floor(share*len(values)) in sorted order; stat.Quantile rounds differently.
// It sorts values, which must not be empty.
func quantile[T cmp.Ordered](values []T, share float64) T {
	slices.Sort(values)
	return values[min(int(share*float64(len(values))), len(values)-1)]
}
