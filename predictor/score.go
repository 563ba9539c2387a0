package predictor

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"panacea/internal/fleet"
)

// Replay returns the forecast after each sample of a run.
func Replay(prior Prior, run fleet.Run) []Forecast {
	tracker := NewTracker(prior)
	forecasts := make([]Forecast, len(run.Samples))
	for i, sample := range run.Samples {
		forecasts[i] = tracker.Observe(sample)
	}
	return forecasts
}

// FirstDue returns the index of the first forecast at which the default policy acts, or -1.
func FirstDue(forecasts []Forecast, lead time.Duration) int {
	for i, forecast := range forecasts {
		if forecast.Due(lead) {
			return i
		}
	}
	return -1
}

// Protected returns as much of a run as would have happened under the default policy: it is cut short
// one lead after it is first due, unless it ends before that.
func Protected(run fleet.Run, forecasts []Forecast, lead time.Duration) fleet.Run {
	first := FirstDue(forecasts, lead)
	if first < 0 {
		return run
	}
	switched := run.Samples[first].Time.Add(lead)
	if end := slices.IndexFunc(run.Samples, func(s fleet.Sample) bool { return !s.Time.Before(switched) }); end >= 0 {
		run.Samples, run.Ending = run.Samples[:end+1], fleet.Censored
	}
	return run
}

// Score tallies forecasts against how runs ended. The zero value is empty.
type Score struct {
	// Saved counts the Failing runs whose first restart came at least one lead before the end.
	Failing, Saved int
	// Needless counts the Healthy runs, which did not fail, that were restarted.
	Healthy, Needless int

	wasted, missedBy, truth float64
	rows, held              int
}

// Add tallies one run, given the forecast after each of its samples.
func (s *Score) Add(run fleet.Run, forecasts []Forecast, lead time.Duration) {
	first := FirstDue(forecasts, lead)
	if run.Ending == fleet.Censored {
		if s.Healthy++; first >= 0 {
			s.Needless++
		}
		return
	}
	s.Failing++
	end := run.Samples[len(run.Samples)-1].Time
	life := end.Sub(run.Samples[0].Time)
	if first >= 0 && life > 0 {
		if spare := end.Sub(run.Samples[first].Time) - lead; spare >= 0 {
			s.Saved++
			s.wasted += spare.Seconds() / life.Seconds()
		}
	}
	for i, forecast := range forecasts {
		left := end.Sub(run.Samples[i].Time)
		if left > life/2 {
			continue
		}
		median := life
		if soonest := forecast.Soonest(); soonest.Predicted {
			median = min(soonest.Median, life)
			if soonest.Lower <= left {
				s.held++
			}
		}
		s.rows++
		s.truth += left.Seconds()
		s.missedBy += math.Abs((median - left).Seconds())
	}
}

// Wasted is how much earlier than needed the saved runs were restarted, as a mean share of their lives.
func (s Score) Wasted() float64 { return s.wasted / float64(max(s.Saved, 1)) }

// RelativeError is the absolute error over the true remaining time, in the second half of failing runs.
func (s Score) RelativeError() float64 { return s.missedBy / max(s.truth, 1e-9) }

// Held is how often the lower bound held, in the second half of failing runs.
func (s Score) Held() float64 { return float64(s.held) / float64(max(s.rows, 1)) }

func (s Score) String() string {
	var parts []string
	if s.Failing > 0 {
		parts = append(parts, fmt.Sprintf("saved %d/%d, life wasted %.1f%%, error %.1f%%, bound held %.0f%%",
			s.Saved, s.Failing, 100*s.Wasted(), 100*s.RelativeError(), 100*s.Held()))
	}
	if s.Healthy > 0 {
		parts = append(parts, fmt.Sprintf("needless restarts %d/%d", s.Needless, s.Healthy))
	}
	return strings.Join(parts, ", ")
}
