package online

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor"
)

const (
	day = 24 * time.Hour
	// Restarts are counted over countWindow, with a resolution of countInterval.
	countWindow, countInterval = 7 * day, 6 * time.Hour
)

// Leak is how fast one resource grows in a typical run.
type Leak struct {
	Resource fleet.Resource `json:"resource"`
	// PerHour and PerRequest are in the resource's unit: bytes, a count, or milliseconds.
	PerHour    float64       `json:"per_hour"`
	PerRequest fleet.Reading `json:"per_request"`
	// LimitSharePerHour is unknown if the resource has no limit or ceiling.
	LimitSharePerHour fleet.Reading `json:"limit_share_per_hour"`
}

// Rates formats the leak rates for display.
func (l Leak) Rates() string {
	rates := l.Resource.Format(l.PerHour) + " an hour"
	if l.PerRequest.Known {
		rates += " (" + l.Resource.FormatSmall(l.PerRequest.Value) + " a request)"
	}
	return rates
}

// Verdict says what a release did to the leak.
type Verdict string

// The verdicts.
const (
	Worse     Verdict = "worse"
	Better    Verdict = "better"
	Unchanged Verdict = "unchanged"
)

// Release is the latest change in how a pool's runs behave.
type Release struct {
	// Since is when the first run that behaved differently began.
	Since   time.Time `json:"since"`
	Verdict Verdict   `json:"verdict"`
	// Detail gives the rates before and after, for display.
	Detail string `json:"detail"`
	Before []Leak `json:"before"`
}

// Report describes the leaks that rejuvenation would otherwise mask.
type Report struct {
	// Runs is the number of runs, ended or live, that the leaks are measured on.
	Runs int `json:"runs"`
	// Leaks has the resource that uses up its limit soonest first. It is empty if most runs do not leak.
	Leaks []Leak `json:"leaks"`
	// Rejuvenations and Crashes are those of the last CountedSeconds, which is about a week at most.
	Rejuvenations       uint64  `json:"rejuvenations"`
	Crashes             uint64  `json:"crashes"`
	RejuvenationsPerDay float64 `json:"rejuvenations_per_day"`
	CrashesPerDay       float64 `json:"crashes_per_day"`
	CountedSeconds      float64 `json:"counted_seconds"`
	// Release is absent until a change has been noticed.
	Release *Release `json:"release,omitempty"`
	// Learned has one phrase for each thing that the pool has learned.
	Learned []string `json:"learned"`
}

// Count is a pool's running totals at one time.
type Count struct {
	At            time.Time `json:"at"`
	Rejuvenations uint64    `json:"rejuvenations"`
	Crashes       uint64    `json:"crashes"`
}

// RecordTotals records the totals at most once every countInterval, and reports whether it did.
func (e *PoolModel) RecordTotals(now Count) bool {
	if n := len(e.Counts); n > 0 && now.At.Sub(e.Counts[n-1].At) < countInterval {
		return false
	}
	e.Version = Version
	e.Counts = append(filter(e.Counts, func(c Count) bool { return now.At.Sub(c.At) <= countWindow }), now)
	return true
}

// Report summarizes the current release.
func (e *PoolModel) Report(now Count) Report {
	summaries := e.selectMatureRuns()
	report := Report{Runs: len(summaries), Leaks: computeLeaks(summaries, e.Prior.Ceilings...),
		Learned: append([]string{}, e.Prior.Describe()...)}
	if len(e.Counts) > 0 && now.At.After(e.Counts[0].At) {
		first := e.Counts[0]
		span := now.At.Sub(first.At)
		report.Rejuvenations, report.Crashes = now.Rejuvenations-min(now.Rejuvenations,
			first.Rejuvenations), now.Crashes-min(now.Crashes, first.Crashes)
		days := span.Seconds() / day.Seconds()
		report.RejuvenationsPerDay, report.CrashesPerDay = float64(report.Rejuvenations)/days, float64(report.Crashes)/days
		report.CountedSeconds = span.Round(time.Second).Seconds()
	}
	if !e.Since.IsZero() {
		report.Release = &Release{Since: e.Since, Before: append([]Leak{}, e.Before...)}
		report.Release.Verdict, report.Release.Detail = compareLeaks(e.Before, report.Leaks)
	}
	return report
}

// computeLeaks returns the median growth of each resource that grows in at least half the runs.
func computeLeaks(summaries []predictor.RunSummary, ceilings ...predictor.Ceiling) []Leak {
	leaks := []Leak{}
	for r := range fleet.Resources {
		medianOf := func(value func(predictor.ResourceGrowth) float64) float64 {
			return median(mapSlice(summaries, func(l predictor.RunSummary) float64 { return value(l.Growth[r]) }))
		}
		perSecond := medianOf(func(w predictor.ResourceGrowth) float64 { return w.PerSecond })
		leak := Leak{Resource: r, PerHour: time.Hour.Seconds() * perSecond}
		if leak.PerHour == 0 {
			continue
		}
		if perRequest := medianOf(func(w predictor.ResourceGrowth) float64 { return w.PerRequest }); perRequest > 0 {
			leak.PerRequest = fleet.Known(perRequest)
		}
		limit := medianOf(func(w predictor.ResourceGrowth) float64 { return w.Limit })
		if i := slices.IndexFunc(ceilings, func(c predictor.Ceiling) bool { return c.Resource == r }); i >= 0 {
			limit = ceilings[i].Level
		}
		if limit > 0 {
			leak.LimitSharePerHour = fleet.Known(leak.PerHour / limit)
		}
		leaks = append(leaks, leak)
	}
	slices.SortStableFunc(leaks, func(a, b Leak) int {
		return cmp.Compare(b.LimitSharePerHour.Value, a.LimitSharePerHour.Value)
	})
	return leaks
}

// compareLeaks returns the verdict of the most urgent leak that has grown, or else of the most urgent that has
// shrunk.
func compareLeaks(before, after []Leak) (Verdict, string) {
	for _, now := range after {
		if was, ok := findLeak(before, now.Resource); !ok {
			return Worse, fmt.Sprintf("%s leaks %s, and did not leak before", now.Resource, now.Rates())
		} else if isFasterLeak(now, was) {
			return Worse, fmt.Sprintf("%s leaks %s, up from %s", now.Resource, now.Rates(), was.Rates())
		}
	}
	for _, was := range before {
		if now, ok := findLeak(after, was.Resource); !ok {
			return Better, fmt.Sprintf("%s no longer leaks, down from %s", was.Resource, was.Rates())
		} else if isFasterLeak(was, now) {
			return Better, fmt.Sprintf("%s leaks %s, down from %s", was.Resource, now.Rates(), was.Rates())
		}
	}
	return Unchanged, "no significant change in any leak rate"
}

func findLeak(leaks []Leak, r fleet.Resource) (Leak, bool) {
	if i := slices.IndexFunc(leaks, func(l Leak) bool { return l.Resource == r }); i >= 0 {
		return leaks[i], true
	}
	return Leak{}, false
}

// isFasterLeak reports whether a leak is faster than another by more than load explains.
func isFasterLeak(a, b Leak) bool {
	const minRatio = 1.25
	return a.PerHour > minRatio*b.PerHour && (!a.PerRequest.Known || a.PerRequest.Value > minRatio*b.PerRequest.Value)
}
