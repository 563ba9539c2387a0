package online

import (
	"fmt"
	"math"
	"slices"
	"time"

	"gonum.org/v1/gonum/stat"

	"panacea/internal/fleet"
	"panacea/predictor"
)

const (
	// Detecting a change needs minComparedRuns runs, of which minRunsAfter follow the change point.
	minComparedRuns, minRunsAfter = 5, 2
	// With fewer than minRunsBefore runs before the change point, only an increase by largeChangeFactor counts: a
	// healthy release has few, long runs.
	minRunsBefore, largeChangeFactor = 3, 10
	// A change must be by a factor of at least minChangeFactor, and by minTScore standard errors.
	minChangeFactor, minTScore = 1.5, 6.0
	// minLogStdDev is the lower bound of the standard deviation between runs, in log space.
	minLogStdDev = 0.15
	// failureStreak consecutive unpredicted failures, at a level that earlier runs exceeded, are also a change.
	failureStreak = 3
	// minRunAge is the age from which a run's growth can be distinguished from its warm-up.
	minRunAge = 30 * time.Second
)

// detectRelease looks for a change point in the runs' behavior. It uses behavior alone, since a new config or
// traffic pattern invalidates the model as much as a new binary does.
func (e *PoolModel) detectRelease() []fleet.Event {
	summaries := e.selectMatureRuns()
	at, description := findFailureChangePoint(summaries)
	if at == 0 {
		at, description = findGrowthChangePoint(summaries)
	}
	if at == 0 {
		return nil
	}
	before, after := computeLeaks(summaries[:at]), computeLeaks(summaries[at:])
	verdict, comparison := compareLeaks(before, after)
	if description == "" {
		description = comparison
	}
	// Ceilings are kept until a run exceeds them, since dropping a true one causes a crash.
	e.Since, e.Before, e.Prior = summaries[at].Began, before, predictor.Prior{Ceilings: e.Prior.Ceilings}
	return []fleet.Event{{
		Kind: fleet.EventRelease, Warning: verdict == Worse,
		Message: fmt.Sprintf("the last %d runs behave like a new release: %s; warm-up baseline and calibration are reset",
			len(summaries)-at, description),
	}}
}

// selectMatureRuns returns the current release's summaries, without those that may show only a warm-up.
func (e *PoolModel) selectMatureRuns() []predictor.RunSummary {
	summaries := e.selectCurrentRuns()
	minDuration := quantile(mapSlice(summaries, func(l predictor.RunSummary) time.Duration { return l.Lasted }), 0.75) / 2
	for _, usual := range e.Prior.WarmUps {
		minDuration = min(minDuration, 2*usual.Takes)
	}
	return filter(summaries, func(l predictor.RunSummary) bool {
		isNearLimit := slices.ContainsFunc(l.Growth[:], func(w predictor.ResourceGrowth) bool { return w.Share() > 0.7 })
		return l.Lasted >= max(minDuration, minRunAge) || l.Ending != fleet.Censored || isNearLimit && !l.Live
	})
}

// findFailureChangePoint finds where runs began to fail at a level that earlier ones had passed, or returns 0.
func findFailureChangePoint(summaries []predictor.RunSummary) (at int, description string) {
	for _, r := range fleet.Exhaustible {
		var levels []float64
		for at = len(summaries) - 1; at > 0 && len(levels) < failureStreak; at-- {
			if l := summaries[at]; isSuspectedCause(l, r) {
				levels = append(levels, l.Growth[r].Reached)
			} else if len(levels) > 0 && l.Growth[r].Reached > slices.Max(levels) {
				break
			}
		}
		at++
		if len(levels) < failureStreak || slices.Max(levels) > math.Sqrt(ceilingBandFactor)*slices.Min(levels) {
			continue
		}
		exceedsLevel := func(l predictor.RunSummary) bool { return l.Growth[r].Reached > ceilingBandFactor*slices.Min(levels) }
		if slices.ContainsFunc(summaries[:at], exceedsLevel) {
			return at, fmt.Sprintf("they fail with %s at %s, a level that earlier runs exceeded", r,
				r.Format(median(levels)))
		}
	}
	return 0, ""
}

// findGrowthChangePoint returns the index at which the leak rate or the initial level changed, or 0. description
// is set only for a change of level.
func findGrowthChangePoint(summaries []predictor.RunSummary) (at int, description string) {
	if len(summaries) < minComparedRuns {
		return 0, ""
	}
	best := minTScore
	for _, r := range fleet.Exhaustible {
		growths := mapSlice(summaries, func(l predictor.RunSummary) predictor.ResourceGrowth { return l.Growth[r] })
		perSecond := computeLogs(mapSlice(growths, func(w predictor.ResourceGrowth) float64 { return w.PerSecond }))
		perRequest := computeLogs(mapSlice(growths, func(w predictor.ResourceGrowth) float64 { return w.PerRequest }))
		bases := mapSlice(growths, func(w predictor.ResourceGrowth) float64 { return max(w.Base, w.Lowest) })
		base := computeLogs(bases)
		for split := 1; split <= len(summaries)-minRunsAfter; split++ {
			// More load raises a request-driven leak's rate per second but not per request, and lowers a
			// timer-driven leak's rate per request but not per second. So both rates must change.
			score := computeTScore(perSecond, split)
			if perRequest != nil {
				score = combineScores(score, computeTScore(perRequest, split))
			}
			if math.Abs(score) > best {
				best, at, description = math.Abs(score), split, ""
			}
			if score := math.Abs(computeTScore(base, split)); r == fleet.Memory && score > best {
				best, at = score, split
				description = fmt.Sprintf("initial %s is about %s (was %s)", r, r.Format(median(bases[split:])),
					r.Format(median(bases[:split])))
			}
		}
	}
	return at, description
}

// computeLogs returns the logarithms of values, clamped below at a twentieth of the maximum, or nil if all are
// zero.
func computeLogs(values []float64) []float64 {
	if len(values) == 0 || slices.Max(values) <= 0 {
		return nil
	}
	floor := slices.Max(values) / 20
	return mapSlice(values, func(value float64) float64 { return math.Log(max(value, floor)) })
}

// computeTScore is Student's t for the difference between the values from split on and those before. It is zero
// for a small change, and for one that the first and the latest of the later values have no part in.
func computeTScore(values []float64, split int) float64 {
	if values == nil {
		return 0
	}
	before, after := values[:split], values[split:]
	old, oldVariance := stat.PopMeanVariance(before, nil)
	next, nextVariance := stat.PopMeanVariance(after, nil)
	change := next - old
	if math.Abs(change) < math.Log(minChangeFactor) || (after[0]-old)/change < 0.5 ||
		(after[len(after)-1]-old)/change < 0.5 {
		return 0
	}
	if split < minRunsBefore && change < math.Log(largeChangeFactor) {
		return 0
	}
	// Inflate the standard deviation for the uncertainty of its own estimate, which is large with few runs.
	degreesOfFreedom := float64(len(values) - 2)
	squares := max(oldVariance*float64(len(before))+nextVariance*float64(len(after)), 0)
	stdDev := max(math.Sqrt(squares/degreesOfFreedom)*(1+2/degreesOfFreedom), minLogStdDev)
	return change / stdDev / math.Sqrt(1/float64(len(before))+1/float64(len(after)))
}

// combineScores returns the larger of two t-scores in magnitude, or zero unless both show a change in the same
// direction.
func combineScores(a, b float64) float64 {
	if a*b <= 0 || min(math.Abs(a), math.Abs(b)) < minTScore/2 {
		return 0
	}
	return math.Copysign(max(math.Abs(a), math.Abs(b)), a)
}
