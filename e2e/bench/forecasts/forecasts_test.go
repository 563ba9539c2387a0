//go:build bench

// Package forecasts scores panaceactl predict and train on the recordings in $DATA.
package forecasts

import (
	"slices"
	"testing"
	"time"

	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/predictor"
)

const (
	defaultLead = 15 * time.Second
	publicLead  = 5 * time.Minute
)

var leads = []time.Duration{5 * time.Second, defaultLead, time.Minute}

// hasHiddenLimit reports whether a service fails at a level that its recording does not state.
func hasHiddenLimit(s service) bool {
	return s.name == "node-heap-limit" || s.name == "kubeedge-slowdown"
}

func loadServicesWithKnownLimits(t *testing.T, directory string) []service {
	t.Helper()
	return slices.DeleteFunc(loadServices(t, directory), hasHiddenLimit)
}

// runOnEachDataset runs a test on the recordings that were used in development, and on those that were not.
func runOnEachDataset(t *testing.T, test func(t *testing.T, c ctl, directory string)) {
	t.Helper()
	for _, directory := range []string{"recorded", "held-out"} {
		t.Run(directory, func(t *testing.T) { test(t, ctl{harness.New(t)}, directory) })
	}
}

func (c ctl) scoreUntrained(all []service, lead time.Duration) (total predictor.Score) {
	for _, s := range all {
		var own predictor.Score
		c.scoreRuns(s.runs, lead, nil, &own, &total)
		c.T.Logf("  %-24s %s", s.name, own)
	}
	c.T.Logf("lead %s: %s", lead, total)
	return total
}

func TestUntrained(t *testing.T) {
	goals := []struct{ saved, wasted float64 }{{0.98, 0.09}, {0.98, 0.11}, {0.95, 0.18}}
	runOnEachDataset(t, func(t *testing.T, c ctl, directory string) {
		all := loadServicesWithKnownLimits(t, directory)
		for i, lead := range leads {
			s := c.scoreUntrained(all, lead)
			met := float64(s.Saved) >= goals[i].saved*float64(s.Failing) && s.Wasted() <= goals[i].wasted &&
				(s.Needless == 0 || lead > defaultLead) && s.RelativeError() <= 0.35 && s.Held() >= 0.85 && s.Held() <= 0.97
			if directory == "recorded" && !met {
				t.Errorf("lead %s: expected %+v, no needless restart, an error of 35%% and a bound that holds 85 to 97%% of the time", lead, goals[i])
			}
		}
	})
}

func TestUntrainedOnPublicData(t *testing.T) {
	s := ctl{harness.New(t)}.scoreUntrained(loadServicesWithKnownLimits(t, "public/ageing"), publicLead)
	if s.Saved < s.Failing || s.Wasted() > 0.06 || s.Needless > 1 {
		t.Error("expected every leak saved, 6% wasted and one needless restart at most")
	}
}

func TestVariants(t *testing.T) {
	runOnEachDataset(t, func(t *testing.T, c ctl, directory string) {
		all := loadServicesWithKnownLimits(t, directory)
		for _, v := range variants {
			var total predictor.Score
			for _, s := range all {
				c.scoreRuns(v.applyTo(s.runs), defaultLead*v.timeScale, nil, &total)
			}
			t.Logf("%-24s %s", v.name, total)
		}
	})
}

// TestThreshold scores the baseline: a restart once any resource has been at 80% of its limit for three
// samples.
func TestThreshold(t *testing.T) {
	high := func(use fleet.Use) bool { return use.Limit.Known && use.Used.Value >= 0.8*use.Limit.Value }
	runOnEachDataset(t, func(t *testing.T, _ ctl, directory string) {
		all := loadServicesWithKnownLimits(t, directory)
		for _, lead := range leads {
			var total predictor.Score
			for _, s := range all {
				for _, run := range s.runs {
					forecasts, streak := make([]predictor.Forecast, len(run.Samples)), 0
					for i, sample := range run.Samples {
						streak++
						if !slices.ContainsFunc(sample.Use[:], high) {
							streak = 0
						}
						forecasts[i].Crash.Predicted = streak >= 3
					}
					total.Add(run, forecasts, lead)
				}
			}
			t.Logf("lead %s: saved %d/%d, life wasted %.1f%%, needless restarts %d/%d",
				lead, total.Saved, total.Failing, 100*total.Wasted(), total.Needless, total.Healthy)
		}
	})
}

// TestHiddenCeilings learns from each run alone and scores the others, or the same run where it is the only one.
func TestHiddenCeilings(t *testing.T) {
	c := ctl{harness.New(t)}
	for directory, lead := range map[string]time.Duration{"recorded": defaultLead, "public/ageing": publicLead} {
		for _, s := range slices.DeleteFunc(loadServices(t, directory), func(s service) bool { return !hasHiddenLimit(s) }) {
			var total predictor.Score
			for i := range s.runs {
				others := s.runs
				if len(others) > 1 {
					others = slices.Concat(others[:i], others[i+1:])
				}
				c.scoreRuns(others, lead, []string{c.trainModel(s.runs[i : i+1])}, &total)
			}
			t.Logf("%-24s %s", s.name, total)
			if total.Saved < total.Failing {
				t.Errorf("%s: expected every run saved after one failure", s.name)
			}
		}
	}
}

// TestTrained wraps all of training, its choices too, in a further cross-validation.
func TestTrained(t *testing.T) {
	const folds = 5
	runOnEachDataset(t, func(t *testing.T, c ctl, directory string) {
		var trained, untrained predictor.Score
		for _, s := range loadServices(t, directory) {
			var own predictor.Score
			for fold := range min(folds, len(s.runs)) {
				var seen, unseen []fleet.Run
				for i, run := range s.runs {
					if i%folds == fold {
						unseen = append(unseen, run)
					} else {
						seen = append(seen, run)
					}
				}
				c.scoreRuns(unseen, defaultLead, []string{c.trainModel(seen)}, &own, &trained)
			}
			c.scoreRuns(s.runs, defaultLead, nil, &untrained)
			t.Logf("  %-24s %s", s.name, own)
		}
		t.Logf("trained:   %s", trained)
		t.Logf("untrained: %s", untrained)
		if trained.Saved < untrained.Saved || trained.Needless > untrained.Needless {
			t.Error("training made decisions worse")
		}
	})
}
