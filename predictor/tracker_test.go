package predictor

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor/synthetic"
)

const month = 30 * 24 * time.Hour

var minutes = synthetic.Scale{Life: 4 * time.Minute, Interval: time.Second}

// runOf has one sample a second of memory against a limit of 1,000.
func runOf(seconds int, level func(second float64) float64) fleet.Run {
	run := fleet.Run{Samples: make([]fleet.Sample, seconds)}
	for i := range run.Samples {
		run.Samples[i].Time = time.Unix(int64(i), 0)
		run.Samples[i].Use[fleet.Memory] = fleet.Use{Used: fleet.Known(level(float64(i))), Limit: fleet.Known(1000)}
	}
	return run
}

func scoreOf(services []synthetic.Service, seeds uint64, scale synthetic.Scale, lead time.Duration) (score Score) {
	for _, service := range services {
		for seed := range seeds {
			run := service.Run(1000+seed, scale)
			score.Add(run, Replay(Prior{}, run), lead)
		}
	}
	return score
}

func TestOneSettingServesLivesOfAMinuteAndOfAMonth(t *testing.T) {
	for name, c := range map[string]struct {
		scale synthetic.Scale
		lead  time.Duration
	}{
		"a minute": {synthetic.Scale{Life: time.Minute, Interval: time.Second, NoLoad: true}, 3 * time.Second},
		"minutes":  {minutes, 5 * time.Second},
		"a month":  {synthetic.Scale{Life: month, Interval: 3 * time.Hour, Uneven: true}, time.Hour},
	} {
		score := scoreOf(synthetic.Services, 3, c.scale, c.lead)
		if score.Saved < score.Failing*95/100 || score.Wasted() > 0.14 || score.Needless > 1 {
			t.Errorf("%s: %s", name, score)
		}
	}
}

func TestWhatIsNotALeakIsLeftAlone(t *testing.T) {
	ramp := func(from, to, at, takes float64) func(float64) float64 {
		return func(s float64) float64 { return from + (to-from)*min(max((s-at)/takes, 0), 1) }
	}
	for name, level := range map[string]func(float64) float64{
		"a warm-up":             func(s float64) float64 { return 850 - 750*math.Exp(-s/30) },
		"a cache filled fast":   ramp(100, 550, 0, 20),
		"a step":                ramp(300, 900, 200, 1),
		"a step over 5 samples": ramp(300, 900, 200, 5),
		"a high plateau":        func(s float64) float64 { return 960 + 2*math.Sin(s) },
		"a drift on a plateau":  ramp(950, 953, 0, 400),
		"a sawtooth":            func(s float64) float64 { return 500 + math.Mod(s*9, 270) },
	} {
		forecasts := Replay(Prior{}, runOf(400, level))
		for _, lead := range []time.Duration{5 * time.Second, 15 * time.Second} {
			if i := FirstDue(forecasts, lead); i >= 0 {
				t.Errorf("%s is due at %d s with a lead of %s: %+v", name, i, lead, forecasts[i].Crash)
			}
		}
	}
}

// latencyRun has noisy latency about a course, and fails after ten slow samples in a row.
func latencyRun(seed uint64, course func(second float64) float64) fleet.Run {
	random := rand.New(rand.NewPCG(seed, 1))
	run, slow := runOf(400, func(s float64) float64 { return course(s) * math.Exp(0.15*random.NormFloat64()) }), 0
	for i := range run.Samples {
		use := &run.Samples[i].Use
		use[fleet.Latency], use[fleet.Memory] = use[fleet.Memory], fleet.Use{}
		if slow++; use[fleet.Latency].Used.Value < 1000 {
			slow = 0
		} else if slow == slowStreak {
			return fleet.Run{Samples: run.Samples[:i+1], Ending: fleet.TooSlow}
		}
	}
	return run
}

func TestLatency_IgnoresStepsAndPredictsMostAcceleration(t *testing.T) {
	step := func(s float64) float64 { return 200 + 500*min(math.Floor(s/200), 1) }
	queue := func(s float64) float64 { return 100 / max(1-s/333, 0.01) }
	var score Score
	for seed := range uint64(20) {
		for _, run := range []fleet.Run{latencyRun(seed, step), latencyRun(seed, queue)} {
			score.Add(run, Replay(Prior{}, run), 15*time.Second)
		}
	}
	// Known limitation: 8 of the 20 accelerating runs are not due a full lead time before they fail.
	if score.Failing != 20 || score.Saved < 12 || score.Needless > 0 {
		t.Error(score)
	}
}

func TestAFloorThatLeaksLeavesRoomForRecurringSpikes(t *testing.T) {
	run := runOf(560, func(s float64) float64 {
		switch {
		case s == 20:
			return 960 // hides all that follows from the peaks
		case math.Mod(s, 50) == 20:
			return 450 + s
		}
		return 200 + s
	})
	// The spike at 570 s would be fatal, and the one at 520 s reaches 97% of the limit.
	if first := FirstDue(Replay(Prior{}, run), 15*time.Second); first < 490 || first > 520 {
		t.Errorf("due at %d s, expected from 490 to 520 s", first)
	}
}

func TestUnprovenGrowthHidesNoOtherFailure(t *testing.T) {
	leak := runOf(300, func(s float64) float64 { return 100 + 3*s })
	want := FirstDue(Replay(Prior{}, leak), time.Minute)
	for i := range leak.Samples { // garbage, for all that is known, until it is collected
		leak.Samples[i].Use[fleet.Heap] = fleet.Use{Used: fleet.Known(min(100+3.4*float64(i), 925)), Limit: fleet.Known(1000)}
	}
	if got := FirstDue(Replay(Prior{}, leak), time.Minute); got != want {
		t.Errorf("due at %d s, want %d s", got, want)
	}
}

func TestALongerLeadNeverActsLater(t *testing.T) {
	run := runOf(40, func(s float64) float64 { return 100 + 22.5*s })
	forecasts, previous := Replay(Prior{}, run), 35
	for _, lead := range []time.Duration{5 * time.Second, 15 * time.Second, time.Minute, time.Hour} {
		first := FirstDue(forecasts, lead)
		if first < 0 || first > previous {
			t.Errorf("with a lead of %s it is due at %d s, want by %d s", lead, first, previous)
		}
		previous = first
	}
}

// refit forecasts from every sample so far, with none merged.
func refit(tracker *Tracker, unthinned history) Estimate {
	whole := *tracker
	whole.history = unthinned
	return whole.foresee().Crash
}

func TestBoundedHistoryAgreesWithAFullRefit(t *testing.T) {
	var gaps []float64
	for _, name := range []string{"steady leak", "leak under wandering load", "leak in jumps", "leak after warm-up", "heap leak"} {
		run := synthetic.Named(name).Run(7, synthetic.Scale{Life: time.Hour, Interval: 2 * time.Second})
		tracker, unthinned := NewTracker(Prior{}), history{}
		for i := range run.Samples {
			tracker.record(&run.Samples[i])
			unthinned = append(unthinned, tracker.history[len(tracker.history)-1])
			if i < len(run.Samples)/2 || i > len(run.Samples)*9/10 || i%20 != 0 {
				continue
			}
			got, want := tracker.foresee().Crash, refit(tracker, unthinned)
			gaps = append(gaps, math.Abs((got.Median-want.Median).Seconds())/max(want.Median.Seconds(), 1))
		}
	}
	slices.Sort(gaps)
	if usual, rare := gaps[len(gaps)/2], gaps[len(gaps)*9/10]; usual > 0.02 || rare > 0.15 {
		t.Errorf("the forecasts differ by %.1f%% in the median and %.1f%% at the 90th percentile", 100*usual, 100*rare)
	}
}

func TestAStraightLineIsForecastExactly(t *testing.T) {
	for i, forecast := range Replay(Prior{}, runOf(1800, func(s float64) float64 { return 100 + s/2 })) {
		if want := float64(1800 - i); i > 100 && math.Abs(forecast.Crash.Median.Seconds()-want) > 1+want/100 {
			t.Fatalf("at %d s: %s left, want %.0f s", i, forecast.Crash.Median, want)
		}
	}
}

func TestForecastsDependOnNeitherUnitNorEpoch(t *testing.T) {
	run := synthetic.Named("leak in jumps").Run(3, minutes)
	want := Replay(Prior{}, run)
	for i := range run.Samples {
		sample := &run.Samples[i]
		sample.Time = sample.Time.AddDate(-30, 0, 0)
		sample.Use[fleet.Memory].Used.Value /= 1024
		sample.Use[fleet.Memory].Limit.Value /= 1024
	}
	for i, got := range Replay(Prior{}, run) {
		if (got.Crash.Lower-want[i].Crash.Lower).Abs() > time.Millisecond || got.Crash.Unproven != want[i].Crash.Unproven {
			t.Fatalf("sample %d: got %+v, want %+v", i, got.Crash, want[i].Crash)
		}
	}
}

func TestAnySamplesGiveSaneForecastsInBoundedSpace(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	odd := []float64{math.NaN(), math.Inf(1), -1, 0, 1e-300, 1e17, 9.2e18}
	reading := func(usual float64) fleet.Reading {
		if random.IntN(30) == 0 {
			return fleet.Reading{Value: odd[random.IntN(len(odd))], Known: random.IntN(4) > 0}
		}
		return fleet.Known(usual)
	}
	gaps := []time.Duration{time.Second, time.Second, time.Second, time.Second, 0, -time.Second, time.Millisecond, 24 * time.Hour}
	for range 10 {
		tracker, run, now := NewTracker(Prior{}), fleet.Run{Ending: fleet.Crashed}, time.Unix(0, 0)
		for i := range 400 {
			now = now.Add(gaps[random.IntN(len(gaps))])
			sample := fleet.Sample{Time: now, RequestsPerSecond: reading(10)}
			for r := range sample.Use {
				sample.Use[r] = fleet.Use{Used: reading(float64(i + random.IntN(40))), Limit: reading(500)}
			}
			run.Samples = append(run.Samples, sample)
			if e := tracker.Observe(sample).Soonest(); e.Lower < 0 || e.Lower > e.Median || cap(tracker.history) > maxBuckets {
				t.Fatalf("sample %d: %+v, with %d buckets", i, e, cap(tracker.history))
			}
		}
		if _, err := json.Marshal(tracker.Explain()); err != nil {
			t.Error(err)
		}
		summary, _ := SummarizeRun(run)
		if _, err := json.Marshal(summary); err != nil {
			t.Error(err)
		}
	}
}

func TestAPriorAppliesOnlyWhereItHolds(t *testing.T) {
	leak := func(s float64) float64 { return 100 + 2*s }
	ceiling := Ceiling{Resource: fleet.Memory, Level: 500, Under: 1000, Ending: fleet.Crashed, Failures: 1}
	underOtherLimit := ceiling
	underOtherLimit.Under = 600
	for _, c := range []struct {
		name    string
		prior   Prior
		seconds int
		left    float64
		reason  string
	}{
		{"untrained", Prior{}, 151, 300, "the limit of"},
		{"a ceiling", Prior{Ceilings: []Ceiling{ceiling}}, 151, 50, "the learned ceiling of"},
		{"a ceiling that the run has passed", Prior{Ceilings: []Ceiling{ceiling}}, 301, 150, "the limit of"},
		{"a ceiling under another limit", Prior{Ceilings: []Ceiling{underOtherLimit}}, 151, 300, "the limit of"},
		{"a warm-up", Prior{WarmUps: []WarmUp{{fleet.Memory, 500, time.Hour}}}, 151, 0, "warm-up baseline"},
		{"growth past the warm-up", Prior{WarmUps: []WarmUp{{fleet.Memory, 300, time.Hour}}}, 151, 300, "the limit of"},
		{"a warm-up that leaves no room", Prior{WarmUps: []WarmUp{{fleet.Memory, 990, time.Hour}}}, 151, 300, "the limit of"},
	} {
		tracker := NewTracker(c.prior)
		for _, sample := range runOf(c.seconds, leak).Samples {
			tracker.Observe(sample)
		}
		if course := tracker.Explain()[0]; math.Abs(course.Estimate.Median.Seconds()-c.left) > 3 || !strings.Contains(course.Reason, c.reason) {
			t.Errorf("%s: %s left, because it %s; want %.0f s and %q", c.name, course.Estimate.Median, course.Reason, c.left, c.reason)
		}
	}
}

// BenchmarkObserve follows a run in which all five resources have limits, and either one or all of them grow.
func BenchmarkObserve(b *testing.B) {
	for name, shapes := range map[string][fleet.Resources]string{
		"one leak":   {"leak under wandering load", "busy heap", "high plateau", "use that follows load", "noisy latency"},
		"five leaks": {"leak under wandering load", "heap leak", "timed leak", "leak in jumps", "slowdown"},
	} {
		scale := synthetic.Scale{Life: time.Hour, Interval: time.Second}
		samples := synthetic.Named(shapes[0]).Run(1, scale).Samples
		for r, shape := range shapes {
			service := synthetic.Named(shape)
			other := service.Run(1, scale).Samples
			samples = samples[:min(len(samples), len(other))]
			for i := range samples {
				samples[i].Use[r] = other[i].Use[service.Resource]
			}
		}
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			var tracker *Tracker
			for i := 0; b.Loop(); i++ {
				if i%len(samples) == 0 {
					tracker = NewTracker(Prior{})
				}
				tracker.Observe(samples[i%len(samples)])
			}
		})
	}
}
