// Package online learns from a pool's runs in production: unstated ceilings, the warm-up baseline, a calibration
// of the lower bound, and change points between releases. It does no IO and reads no clock.
//
// A censored run shows only that its levels are survivable, and how well its growth was forecast. Its end time is
// not used, so restarts cannot cause progressively earlier restarts.
package online

import (
	"cmp"
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor"
)

const (
	// Version is that of the stored form of a PoolModel.
	Version = 1

	maxEndedRuns, maxLiveRuns = 64, 16
	// Failures that support a ceiling are retained beyond maxEndedRuns, since the ceiling prevents new ones.
	maxKeptFailures = 24
)

// PoolModel is one pool's learning, in bounded space. The zero value has learned nothing. Its fields
// are a stored format. Its methods replace slices and never change them, so a copy is a snapshot.
type PoolModel struct {
	Version int             `json:"version"`
	Prior   predictor.Prior `json:"prior"`
	// Runs summarizes the latest runs, ordered by start time.
	Runs []predictor.RunSummary `json:"lessons,omitempty"`
	// Since is when the first run of the current release began, or zero if no change has been noticed.
	Since time.Time `json:"since,omitzero"`
	// Before is the previous release's leak rates.
	Before []Leak  `json:"before,omitempty"`
	Counts []Count `json:"counts,omitempty"`
}

// Learn returns the prior learned from runs, in the order given.
func Learn(runs []fleet.Run) predictor.Prior {
	var e PoolModel
	for _, run := range runs {
		e.AddNext(run)
	}
	for i := range e.Prior.Ceilings {
		e.Prior.Ceilings[i].Unconfirmed = false // only the pool that learns a ceiling can test it
	}
	return e.Prior
}

// AddNext adds a recorded run as the latest, regardless of its label and timestamps.
func (e *PoolModel) AddNext(run fleet.Run) []fleet.Event {
	summary, ok := predictor.SummarizeRun(run)
	if !ok {
		return nil
	}
	if n := len(e.Runs); n > 0 && !startedAfter(summary, e.Runs[n-1]) {
		summary.Began = computeEndTime(e.Runs[n-1])
	}
	return e.Add(summary)
}

// IsTracking reports whether a summary of this live run would be kept. At most maxLiveRuns are tracked.
func (e *PoolModel) IsTracking(run string) bool {
	live := filter(e.Runs, func(l predictor.RunSummary) bool { return l.Live })
	return len(live) < maxLiveRuns || slices.ContainsFunc(live, func(l predictor.RunSummary) bool { return l.Run == run })
}

// Add adds summary, replacing any live summary of the same run, and returns events for what was learned.
func (e *PoolModel) Add(summary predictor.RunSummary) []fleet.Event {
	e.Version = Version
	e.Runs = filter(e.Runs, func(l predictor.RunSummary) bool { return !l.Live || l.Run != summary.Run })
	if summary.Idle && len(computeLeaks([]predictor.RunSummary{summary})) == 0 {
		return nil
	}
	e.Runs = append(e.Runs, summary)
	slices.SortStableFunc(e.Runs, func(a, b predictor.RunSummary) int { return a.Began.Compare(b.Began) })
	events := e.detectRelease()
	events = append(events, e.learnCeilings()...)
	events = append(events, e.learnWarmUps()...)
	if !summary.Live {
		events = append(events, e.calibrate()...)
	}
	e.prune()
	return events
}

// DropLostRuns marks as ended, and censored, the live summaries of runs for which alive returns false.
func (e *PoolModel) DropLostRuns(alive func(run string) bool) {
	e.Runs = slices.Clone(e.Runs)
	for i := range e.Runs {
		e.Runs[i].Live = e.Runs[i].Live && alive(e.Runs[i].Run)
	}
}

// Reset drops all that was learned.
func (e *PoolModel) Reset() { *e = PoolModel{Version: Version, Counts: e.Counts} }

func (e *PoolModel) prune() {
	var kept []predictor.RunSummary
	ended, failures := 0, 0
	for _, l := range slices.Backward(e.Runs) {
		if !l.Live {
			ended++
		}
		switch {
		case l.Live || ended <= maxEndedRuns:
		case failures < maxKeptFailures && slices.ContainsFunc(e.Prior.Ceilings, func(c predictor.Ceiling) bool {
			return supportsCeiling(l, c)
		}):
			failures++
		default:
			continue
		}
		kept = append(kept, l)
	}
	slices.Reverse(kept)
	e.Runs = kept
}

// selectCurrentRuns returns the summaries of the current release.
func (e *PoolModel) selectCurrentRuns() []predictor.RunSummary {
	first, _ := slices.BinarySearchFunc(e.Runs, e.Since, func(l predictor.RunSummary, t time.Time) int {
		return l.Began.Compare(t)
	})
	return e.Runs[first:]
}

func newLearnedEvent(message string) fleet.Event {
	return fleet.Event{Kind: fleet.EventLearned, Message: message}
}

func filter[T any](all []T, keep func(T) bool) (kept []T) {
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func mapSlice[T, V any](all []T, value func(T) V) []V {
	values := make([]V, len(all))
	for i, item := range all {
		values[i] = value(item)
	}
	return values
}

// quantile returns the value at the index nearest to share*(len(values)-1) in sorted order, or zero if there are
// no values. stat.Quantile rounds differently.
func quantile[T cmp.Ordered](values []T, share float64) (value T) {
	if len(values) == 0 {
		return value
	}
	return slices.Sorted(slices.Values(values))[int(share*float64(len(values)-1)+0.5)]
}

func median[T cmp.Ordered](values []T) T { return quantile(values, 0.5) }
