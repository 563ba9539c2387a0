package scaling

import (
	"slices"
	"time"

	"panacea/predictor/perf"
)

// MaxBootTime bounds the measured start-up delay. A longer start is treated as stuck, and is not measured.
const MaxBootTime = time.Hour

// startTracker tracks requested instances until they serve, and measures their start-up delay.
type startTracker struct {
	// pending holds the request times, by type, oldest first.
	pending [perf.MaxTypes][]time.Time
	// delays are the latest measurements, newest first.
	delays [8]time.Duration
}

// recordCompletions removes the pending starts that have completed, and records their delay.
func (o *startTracker) recordCompletions(now time.Time, desired, ready perf.Counts) {
	for i, pending := range o.pending {
		completedCount := max(len(pending)-max(desired[i]-ready[i], 0), 0)
		o.pending[i] = pending[completedCount:]
		if completedCount > 0 && now.Sub(pending[0]) <= MaxBootTime {
			copy(o.delays[1:], o.delays[:])
			o.delays[0] = now.Sub(pending[0])
		}
	}
}

// recordRequests records a change of the desired counts. Lost instances are not recorded: the arbiter
// replaces them.
func (o *startTracker) recordRequests(now time.Time, before, desired, ready perf.Counts) {
	for i, pending := range o.pending {
		pending = append(pending, slices.Repeat([]time.Time{now}, max(desired[i]-max(before[i], ready[i]), 0))...)
		o.pending[i] = pending[:min(len(pending), max(desired[i]-ready[i], 0))]
	}
}

// estimateDelay returns the start-up delay to plan with: the second longest measurement, because standby
// promotions make some short and the longest may be an outlier.
func (o *startTracker) estimateDelay() time.Duration {
	sorted := o.delays
	slices.Sort(sorted[:])
	if second := sorted[len(sorted)-2]; second > 0 {
		return second
	}
	return sorted[len(sorted)-1]
}

// countRequestedBy counts the pending instances that were requested no later than t.
func (o *startTracker) countRequestedBy(t time.Time) (counts perf.Counts) {
	for i, pending := range o.pending {
		for _, at := range pending {
			if !at.After(t) {
				counts[i]++
			}
		}
	}
	return counts
}
