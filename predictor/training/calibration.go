package training

import (
	"cmp"
	"math"
	"slices"
)

// Calibration turns a learner's forecast into a lower bound with 90% coverage. It is measured on held-out runs,
// separately for near and far forecasts.
type Calibration []Knot

// Knot is a point of the calibration curve: a forecast of Seconds has a lower bound of Share times Seconds.
type Knot struct {
	Seconds float64 `json:"seconds"`
	Share   float64 `json:"share"`
}

func (c Calibration) computeLowerBound(seconds float64) float64 {
	if len(c) == 0 {
		return 0
	}
	switch i, _ := slices.BinarySearchFunc(c, seconds,
		func(k Knot, s float64) int { return cmp.Compare(k.Seconds, s) }); i {
	case 0:
		return seconds * c[0].Share
	case len(c):
		return seconds * c[i-1].Share
	default:
		along := (seconds - c[i-1].Seconds) / (c[i].Seconds - c[i-1].Seconds)
		return seconds * (c[i-1].Share + along*(c[i].Share-c[i-1].Share))
	}
}

// calibrationPoint is a forecast with its outcome. For a censored run, remaining is a lower bound of the true
// time.
type calibrationPoint struct {
	predicted, remaining float64
	failed               bool
}

func calibrate(runs []*replayedRun, predictions [][]float64) Calibration {
	var trials []calibrationPoint
	var forecasts []float64
	for i, run := range runs {
		for j, predicted := range predictions[i] {
			if predicted > 0 && !math.IsInf(predicted, 1) {
				// A restart can begin at the next row at the earliest.
				trials = append(trials, calibrationPoint{predicted, run.rows[min(j+1, len(run.rows)-1)].remaining,
					run.hasFailed()})
				if run.hasFailed() {
					forecasts = append(forecasts, predicted)
				}
			}
		}
	}
	if len(forecasts) == 0 {
		return nil
	}
	var c Calibration
	from := 0.0
	// The near bands, where an overestimate causes a crash, use a lower risk.
	for _, b := range []struct{ upTo, risk float64 }{{0.04, 0.02}, {0.1, 0.02}, {0.2, 0.05}, {0.35, 0.1}, {0.6, 0.1},
		{1, 0.1}} {
		to := quantile(forecasts, b.upTo)
		band := slices.DeleteFunc(slices.Clone(trials), func(t calibrationPoint) bool {
			return t.predicted <= from || t.predicted > to
		})
		if len(band) > 0 {
			slices.SortFunc(band, func(a, b calibrationPoint) int { return cmp.Compare(a.predicted, b.predicted) })
			middle := band[len(band)/2].predicted
			c = append(c, Knot{Seconds: middle, Share: estimateRatioQuantile(band, b.risk)})
		}
		from = to
	}
	return c
}

// estimateRatioQuantile returns the Kaplan-Meier estimate of the risk quantile of remaining/predicted, at most 1.
func estimateRatioQuantile(band []calibrationPoint, risk float64) float64 {
	slices.SortFunc(band, func(a, b calibrationPoint) int {
		return cmp.Compare(a.remaining/a.predicted, b.remaining/b.predicted)
	})
	surviving := 1.0
	for i, t := range band {
		if t.failed {
			surviving *= 1 - 1/float64(len(band)-i)
		}
		if surviving < 1-risk {
			return min(t.remaining/t.predicted, 1)
		}
	}
	return 1
}
