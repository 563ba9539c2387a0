package online

import (
	"fmt"
	"math"
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor"
)

const (
	// Failures whose levels are within ceilingBandFactor of one another belong to the same ceiling.
	ceilingBandFactor = 1.3
	// One failure defines a ceiling if the resource had grown by minSingleFailureGrowth, and no run has exceeded
	// its level by refutationFactor.
	minSingleFailureGrowth, refutationFactor = 1.5, 1.05
	// A level is rejected if passesPerFailure runs exceeded it for each run that failed at it.
	passesPerFailure = 4
	// singleFailureMargin is the margin below a single failure's level, as a share of the run's growth.
	singleFailureMargin  = 0.06
	minFailuresToCompare = 4
	// An unconfirmed ceiling is retested after restartsBeforeRetest restarts, or after
	// restartsBeforeRetestAfterKill if a signal killed the run.
	restartsBeforeRetest, restartsBeforeRetestAfterKill = 20, 3
)

// isSuspectedCause reports whether a run may have failed for lack of r: the failure was not predicted, and r was still growing.
func isSuspectedCause(l predictor.RunSummary, r fleet.Resource) bool {
	if !l.Surprise || r == fleet.Latency || l.Growth[r].PerSecond == 0 || l.Growth[r].Share() >= 1 {
		return false
	}
	// Leaked threads and descriptors also consume memory, so its growth may be only their side effect.
	factor := func(w predictor.ResourceGrowth) float64 { return w.Reached / max(w.Lowest, 1) }
	for _, count := range []predictor.ResourceGrowth{l.Growth[fleet.Threads], l.Growth[fleet.FDs]} {
		if count.PerSecond > 0 && factor(count) > 2*factor(l.Growth[r]) && !isNearStatedLimit(l, r) {
			return false
		}
	}
	return isNearStatedLimit(l, r) || !isNearAnyLimit(l)
}

func isNearAnyLimit(l predictor.RunSummary) bool {
	for _, r := range fleet.Exhaustible {
		if isNearStatedLimit(l, r) && l.Growth[r].PerSecond > 0 {
			return true
		}
	}
	return false
}

// isNearStatedLimit reports whether r came close enough to its stated limit to attribute a failure to r alone.
func isNearStatedLimit(l predictor.RunSummary, r fleet.Resource) bool {
	if r == fleet.Heap {
		return l.Growth[r].Share() >= 2.0/3 // the old generation may be only two thirds of the heap
	}
	return l.Growth[r].Share() >= 0.85
}

func supportsCeiling(l predictor.RunSummary, c predictor.Ceiling) bool {
	w := l.Growth[c.Resource]
	return isSuspectedCause(l, c.Resource) && predictor.SameLimit(w.Limit, c.Under) && w.Reached >= c.Level-c.Margin &&
		w.Reached <= ceilingBandFactor*c.Level
}

// estimateCeiling returns the lowest level of r at which failures are common. Runs that exceeded a crash's level
// distinguish an unrelated crash from one caused by aging.
func (e *PoolModel) estimateCeiling(r fleet.Resource) (best predictor.Ceiling, growth float64) {
	suspects := filter(e.Runs, func(l predictor.RunSummary) bool { return isSuspectedCause(l, r) })
	lowest := math.Inf(1)
	for _, candidate := range suspects {
		at := candidate.Growth[r]
		if at.Reached >= lowest {
			continue
		}
		failures, passes := e.partitionRunsAtLevel(r, candidate)
		levels := mapSlice(failures, func(l predictor.RunSummary) float64 { return l.Growth[r].Reached })
		refutes := func(l predictor.RunSummary) bool {
			return l.Growth[r].Reached > refutationFactor*slices.Max(levels) &&
				(len(failures) == 1 || wereConcurrent(failures) && startedAfter(l, failures[0]))
		}
		if len(passes) >= passesPerFailure*len(failures) || slices.ContainsFunc(passes, refutes) ||
			len(failures) == 1 && at.Reached < minSingleFailureGrowth*at.Lowest {
			continue
		}
		usual := median(levels)
		lowest, growth = at.Reached, usual-at.Lowest
		best = predictor.Ceiling{
			Resource: r, Level: usual, Margin: usual - lowest + singleFailureMargin*growth/math.Sqrt(float64(len(failures))),
			Under: at.Limit, Ending: candidate.Ending, Failures: len(failures),
		}
	}
	return best, growth
}

// partitionRunsAtLevel returns the runs that failed at the same level of r as failed, and the others that exceeded
// it. Runs of an earlier release do not count against a failure of the current one.
func (e *PoolModel) partitionRunsAtLevel(r fleet.Resource, failed predictor.RunSummary) (failures,
	passes []predictor.RunSummary) {
	at := failed.Growth[r]
	for _, l := range e.Runs {
		switch w := l.Growth[r]; {
		case w.Reached < at.Reached || !predictor.SameLimit(w.Limit, at.Limit):
		case isSuspectedCause(l, r) && w.Reached <= ceilingBandFactor*at.Reached:
			failures = append(failures, l)
		case !l.Began.Before(e.Since) || failed.Began.Before(e.Since):
			passes = append(passes, l)
		}
	}
	return failures, passes
}

// shouldRetestCeiling reports whether a ceiling that is based on the runs in failed is due for a test. Restarts
// keep later runs below it, so without a test one unrelated crash would shorten every lifetime permanently.
func (e *PoolModel) shouldRetestCeiling(failed []predictor.RunSummary) bool {
	wait := restartsBeforeRetest
	for _, l := range failed {
		if l.Kill == fleet.KilledByOOM || isNearAnyLimit(l) {
			return false
		}
		if l.Kill == fleet.KilledBySignal {
			wait = restartsBeforeRetestAfterKill
		}
	}
	// Any failure resets the count, so that inconclusive tests stay rare.
	var latest time.Time
	for _, l := range e.Runs {
		if l.Ending != fleet.Censored && computeEndTime(l).After(latest) {
			latest = computeEndTime(l)
		}
	}
	laterRuns := filter(e.Runs, func(l predictor.RunSummary) bool { return !l.Live && computeEndTime(l).After(latest) })
	return wereConcurrent(failed) && len(laterRuns) >= wait
}

// wereConcurrent reports whether the runs overlapped in time, and so may have failed from one common cause.
func wereConcurrent(runs []predictor.RunSummary) bool {
	return !slices.ContainsFunc(runs, func(l predictor.RunSummary) bool { return startedAfter(l, runs[0]) })
}

func startedAfter(later, earlier predictor.RunSummary) bool {
	return !later.Began.Before(computeEndTime(earlier))
}

func computeEndTime(l predictor.RunSummary) time.Time { return l.Began.Add(l.Lasted) }

func (e *PoolModel) learnCeilings() (events []fleet.Event) {
	var ceilings []predictor.Ceiling
	var waste [fleet.Resources]float64
	for _, r := range fleet.Exhaustible {
		if c, growth := e.estimateCeiling(r); c.Failures > 0 {
			failed := filter(e.Runs, func(l predictor.RunSummary) bool { return supportsCeiling(l, c) })
			c.Unconfirmed = e.shouldRetestCeiling(failed)
			ceilings = append(ceilings, c)
			waste[r] = c.Margin/growth + median(mapSlice(failed, func(l predictor.RunSummary) float64 {
				return l.Growth[r].Lingered
			}))
		}
	}
	// Resources grow together. With minFailuresToCompare failures, keep the ceiling that loses the least lifetime.
	ceilings = filter(ceilings, func(c predictor.Ceiling) bool {
		return !slices.ContainsFunc(ceilings, func(other predictor.Ceiling) bool {
			return other.Failures >= max(c.Failures, minFailuresToCompare) && waste[other.Resource] < waste[c.Resource]
		})
	})
	for _, c := range ceilings {
		if !slices.Contains(e.Prior.Ceilings, c) {
			event := newLearnedEvent(fmt.Sprintf("%s, below any configured or detected limit; they will be rejuvenated before %s",
				c, c.Resource.Format(c.Level-c.Margin)))
			if c.Unconfirmed {
				event.Message = fmt.Sprintf("%s; the failure may be unrelated, so one run will ignore this ceiling to verify it", c)
			}
			event.Warning = true
			events = append(events, event)
		}
	}
	for _, old := range e.Prior.Ceilings {
		if !slices.ContainsFunc(ceilings, func(c predictor.Ceiling) bool { return c.Resource == old.Resource }) {
			events = append(events, newLearnedEvent(fmt.Sprintf(
				"the ceiling of %s on %s is dropped: later runs exceeded it, or another resource predicts failures better",
				old.Resource.Format(old.Level), old.Resource)))
		}
	}
	e.Prior.Ceilings = ceilings
	return events
}
