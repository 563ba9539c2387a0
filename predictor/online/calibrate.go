package online

import (
	"fmt"
	"math"

	"panacea/internal/fleet"
	"panacea/predictor"
)

const (
	// targetMissRate is how often the lower bound may exceed the true remaining time. It is slightly under the
	// nominal 10%, since a miss can cause a crash.
	targetMissRate = 0.08
	// A scale is fitted to at least minCalibrationRuns runs, and validated on half as many newer ones.
	minCalibrationRuns = 6
	// A new scale must reduce the validation loss by the share minLossReduction.
	minLossReduction = 0.03
	// The scale never exceeds 1: that would gain about 1% of a lifetime, and cause crashes.
	minBoundScale, maxBoundScale = 0.7, 1
)

// calibrate fits a scale for the lower bound to the older runs, and adopts it only if it does better
// than the current one on the newer runs.
func (e *PoolModel) calibrate() []fleet.Event {
	summaries := filter(e.selectCurrentRuns(), func(l predictor.RunSummary) bool { return !l.Live && len(l.Ratios) > 0 })
	split := len(summaries) * 2 / 3
	if split < minCalibrationRuns {
		return nil
	}
	current, heldOut := e.Prior.Scale(), collectRatios(summaries[split:])
	scale := min(max(quantile(collectRatios(summaries[:split]), targetMissRate), minBoundScale), maxBoundScale)
	scale = math.Round(scale*50) / 50
	oldLoss, oldCoverage := evaluateScale(current, heldOut)
	loss, coverage := evaluateScale(scale, heldOut)
	if loss > (1-minLossReduction)*oldLoss {
		return nil
	}
	e.Prior.BoundScale = scale
	return []fleet.Event{newLearnedEvent(fmt.Sprintf(
		"lower bound scale is now %.2f (was %.2f); coverage on %d held-out runs is %.0f%% (was %.0f%%)",
		scale, current, len(summaries)-split, 100*coverage, 100*oldCoverage))}
}

func collectRatios(summaries []predictor.RunSummary) (ratios []float64) {
	for _, l := range summaries {
		for _, ratio := range l.Ratios {
			ratios = append(ratios, float64(ratio))
		}
	}
	return ratios
}

// evaluateScale returns scale's pinball loss, which is minimal at the targetMissRate quantile, and its coverage.
func evaluateScale(scale float64, ratios []float64) (loss, coverage float64) {
	for _, ratio := range ratios {
		if ratio < scale {
			loss += (1 - targetMissRate) * (scale - ratio)
			continue
		}
		// Near the end of a run the ratio is large for any scale, so it is capped to keep it from dominating the
		// loss.
		loss += targetMissRate * (min(ratio, 1.5) - scale)
		coverage++
	}
	return loss, coverage / float64(len(ratios))
}
