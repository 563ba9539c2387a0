package online

import (
	"fmt"
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor"
)

// The baseline allows warmUpHeadroom of the observed growth on top of its level, and warmUpDurationFactor times
// its duration.
const warmUpHeadroom, warmUpDurationFactor = 0.1, 2

func (e *PoolModel) learnWarmUps() (events []fleet.Event) {
	var warmUps []predictor.WarmUp
	summaries := e.selectCurrentRuns()
	for _, r := range fleet.Exhaustible {
		i := slices.IndexFunc(e.Prior.WarmUps, func(w predictor.WarmUp) bool { return w.Resource == r })
		if i >= 0 && isWarmUpValid(e.Prior.WarmUps[i], summaries) {
			warmUps = append(warmUps, e.Prior.WarmUps[i])
		} else if next, ok := fitWarmUp(summaries, r); ok {
			warmUps = append(warmUps, next)
			events = append(events, newLearnedEvent(next.String()+"; growth within it is not treated as a leak"))
		} else if i >= 0 {
			events = append(events, newLearnedEvent(fmt.Sprintf("warm-up baseline of %s dropped: recent runs do not match it", r)))
		}
	}
	e.Prior.WarmUps = warmUps
	return events
}

// fitWarmUp fits a baseline to all runs with a warm-up except the latest, and accepts it if it covers the
// latest's.
func fitWarmUp(summaries []predictor.RunSummary, r fleet.Resource) (predictor.WarmUp, bool) {
	warmed := filter(summaries, func(l predictor.RunSummary) bool {
		return l.Growth[r].WarmUp.Takes > 0 && l.Growth[r].Limit > 0
	})
	if len(warmed) < 2 {
		return predictor.WarmUp{}, false
	}
	seen, heldOut := warmed[:len(warmed)-1], warmed[len(warmed)-1].Growth[r].WarmUp
	fit := predictor.WarmUp{
		Resource: r,
		Level: quantile(mapSlice(seen, func(l predictor.RunSummary) float64 {
			w := l.Growth[r]
			return w.WarmUp.Level + warmUpHeadroom*(w.WarmUp.Level-w.Lowest)
		}), 0.9),
		// A long run shows its start only coarsely, and so overstates the time.
		Takes: warmUpDurationFactor * median(mapSlice(seen, func(l predictor.RunSummary) time.Duration {
			return l.Growth[r].WarmUp.Takes
		})),
	}
	return fit, fit.Covers(heldOut.Takes, heldOut.Level) && isWarmUpValid(fit, summaries)
}

// isWarmUpValid reports whether most runs with enough data stayed within the baseline, and none failed during it.
func isWarmUpValid(usual predictor.WarmUp, summaries []predictor.RunSummary) bool {
	votes := 0
	for _, l := range summaries {
		switch w := l.Growth[usual.Resource]; {
		case l.Ending != fleet.Censored && l.Lasted <= usual.Takes && w.Reached > usual.Level:
			return false
		case w.WarmUp.Takes > 0 && w.WarmUp.Level <= usual.Level:
			votes++
		case w.Reached > usual.Level:
			votes--
		}
	}
	return votes >= 0
}
