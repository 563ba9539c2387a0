package online

import (
	"encoding/json"
	"flag"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"gonum.org/v1/gonum/stat"

	"panacea/internal/fleet"
	"panacea/predictor"
	"panacea/predictor/synthetic"
)

var everyService = flag.Bool("every-service", false,
	"run the 200 generations on every synthetic service, and print the figures")

const lead = 5 * time.Second

var scale = synthetic.Scale{Life: 2 * time.Minute, Interval: time.Second}

// A simulatedPool executes runs in sequence, restarting them as the controller would, and learns from them.
type simulatedPool struct {
	PoolModel
	events  []fleet.Event
	crashes int
	// lifetimeShares is each run's lifetime as a share of its lifetime without rejuvenation.
	lifetimeShares []float64
}

func (p *simulatedPool) simulateRun(run fleet.Run) {
	seen := predictor.Protected(run, predictor.Replay(p.Prior.WithoutUnconfirmed(), run), lead)
	if seen.Ending != fleet.Censored {
		p.crashes++
	}
	p.lifetimeShares = append(p.lifetimeShares, float64(len(seen.Samples))/float64(len(run.Samples)))
	p.events = append(p.events, p.AddNext(seen)...)
}

func (p *simulatedPool) releaseEvents() []fleet.Event {
	return filter(p.events, func(e fleet.Event) bool { return e.Kind == fleet.EventRelease })
}

func generateLeakRun(seed int) fleet.Run {
	return synthetic.Named("leak under wandering load").Run(uint64(seed), scale)
}

// scaleLimit states another limit than the one at which the run fails.
func scaleLimit(run fleet.Run, times float64) fleet.Run {
	for i := range run.Samples {
		run.Samples[i].Use[fleet.Memory].Limit.Value *= times
	}
	return run
}

func truncateAsCrash(run fleet.Run, share float64) fleet.Run {
	run.Samples = run.Samples[:int(share*float64(len(run.Samples)))]
	return run
}

func mean(values []float64) float64 { return stat.Mean(values, nil) }

func TestPoolModel_NoDriftOver200Generations(t *testing.T) {
	workloads := map[string]func(generation int) fleet.Run{
		"a hidden ceiling": func(g int) fleet.Run { return scaleLimit(generateLeakRun(g), 8) },
		"jumps":            func(g int) fleet.Run { return synthetic.Named("leak in jumps").Run(uint64(g), scale) },
		"one run in ten crashes by chance": func(g int) fleet.Run {
			if random := rand.New(rand.NewPCG(uint64(g), 1)); g > 0 && random.IntN(10) == 0 {
				return truncateAsCrash(generateLeakRun(g), 0.2+0.8*random.Float64())
			}
			return generateLeakRun(g)
		},
	}
	for _, service := range synthetic.Services {
		if *everyService {
			workloads[service.Name] = func(g int) fleet.Run { return service.Run(uint64(g), scale) }
		}
	}
	for name, workload := range workloads {
		var p simulatedPool
		for generation := range 200 {
			p.simulateRun(workload(generation))
		}
		early, late := mean(p.lifetimeShares[1:51]), mean(p.lifetimeShares[150:])
		t.Logf("%-34s lived %.1f%% of their lives at first and %.1f%% at last; %d crashes, %d releases, scale %.2f, %d ceilings",
			name, 100*early, 100*late, p.crashes, len(p.releaseEvents()), p.Prior.Scale(), len(p.Prior.Ceilings))
		if late < early-0.04 || len(p.releaseEvents()) > 0 && !*everyService || len(p.Runs) > maxEndedRuns+maxKeptFailures {
			t.Errorf("%s: %d summaries kept, and events %v", name, len(p.Runs), p.events)
		}
		if name == "a hidden ceiling" && (p.crashes > 2 || late < 0.8) {
			t.Errorf("%s: expected one crash and one test of it, and most of each lifetime kept", name)
		}
	}
}

func TestCeiling_SingleCrashIsRetestedOnce(t *testing.T) {
	hidden := func(seed int) fleet.Run { return scaleLimit(generateLeakRun(seed), 8) }
	for name, c := range map[string]struct {
		first             fleet.Run
		kill              fleet.KillCause
		next              func(seed int) fleet.Run
		spared            int
		crashes, ceilings int
	}{
		"a bug": {truncateAsCrash(generateLeakRun(0), 0.6), "", generateLeakRun,
			restartsBeforeRetest, 1, 0},
		"kill -9": {truncateAsCrash(generateLeakRun(0), 0.6), fleet.KilledBySignal, generateLeakRun,
			restartsBeforeRetestAfterKill, 1, 0},
		"a true ceiling":            {hidden(0), "", hidden, restartsBeforeRetest, 2, 1},
		"a kill for lack of memory": {hidden(0), fleet.KilledByOOM, hidden, 60, 1, 1},
		"a crash near a stated limit": {scaleLimit(generateLeakRun(0), 1.15), "",
			func(s int) fleet.Run { return scaleLimit(generateLeakRun(s), 1.15) }, 60, 1, 1},
	} {
		var p simulatedPool
		c.first.Kill = c.kill
		p.simulateRun(c.first)
		for seed := 1; seed <= 60; seed++ {
			if seed <= c.spared && len(p.Prior.WithoutUnconfirmed().Ceilings) != 1 {
				t.Fatalf("%s: run %d is not protected: %v", name, seed, p.events)
			}
			p.simulateRun(c.next(seed))
		}
		if p.crashes != c.crashes || len(p.Prior.Ceilings) != c.ceilings || mean(p.lifetimeShares[30:]) < 0.8 {
			t.Errorf("%s: %d crashes, %.0f%% of each lifetime kept, and events %v", name, p.crashes,
				100*mean(p.lifetimeShares[30:]), p.events)
		}
	}
}

func TestCeiling_ConcurrentCrashesDoNotConfirm(t *testing.T) {
	var p simulatedPool
	for _, label := range []string{"a", "b", "c"} {
		summary, _ := predictor.SummarizeRun(truncateAsCrash(generateLeakRun(0), 0.6))
		summary.Run = label
		p.Add(summary)
	}
	for seed := range restartsBeforeRetest + 1 {
		p.simulateRun(generateLeakRun(seed))
	}
	if len(p.events) == 0 || len(p.Prior.Ceilings) > 0 {
		t.Errorf("ceilings %v after events %v", p.Prior.Ceilings, p.events)
	}
}

func TestCeiling_LearnedFromLatencyStep(t *testing.T) {
	cliff := func(seed int) fleet.Run {
		run := synthetic.Named("timed leak").Run(uint64(seed),
			synthetic.Scale{Life: 48 * time.Hour, Interval: 5 * time.Minute})
		for i := range run.Samples {
			use := &run.Samples[i].Use
			use[fleet.Memory], use[fleet.Threads] = fleet.Use{Used: use[fleet.Threads].Used}, fleet.Use{}
			use[fleet.Latency] = fleet.Use{Used: fleet.Known(100), Limit: fleet.Known(400)}
			if i >= len(run.Samples)-10 {
				use[fleet.Latency].Used.Value = 800
			}
		}
		run.Ending = fleet.TooSlow
		return run
	}
	next := cliff(2)
	forecasts := predictor.Replay(Learn([]fleet.Run{cliff(1)}), next)
	first := predictor.FirstDue(forecasts, 5*time.Minute)
	if first < len(forecasts)*8/10 || first >= len(forecasts)-11 || forecasts[first].Threshold.Cause != fleet.Memory {
		t.Errorf("due at sample %d of %d", first, len(forecasts))
	}
}

func TestCeiling_NoFalsePositives(t *testing.T) {
	censored := scaleLimit(generateLeakRun(1), 8)
	censored.Ending = fleet.Censored
	flat := synthetic.Named("warm-up").Run(1, scale)
	flat.Ending = fleet.Crashed
	for name, runs := range map[string][]fleet.Run{
		"runs that were cut short":           {censored, censored, censored},
		"a crash at the stated limit":        {generateLeakRun(1)},
		"a crash with nothing growing":       {flat},
		"a crash that an earlier run passed": {censored, truncateAsCrash(scaleLimit(generateLeakRun(2), 8), 0.5)},
		"a crash that a later run passes":    {truncateAsCrash(scaleLimit(generateLeakRun(2), 8), 0.5), censored},
		"a crash after slight growth": {truncateAsCrash(scaleLimit(synthetic.Named("steady leak").Run(1,
			synthetic.Scale{Life: time.Hour, Interval: time.Second}), 8), 0.02)},
	} {
		if ceilings := Learn(runs).Ceilings; len(ceilings) > 0 {
			t.Errorf("%s: %v", name, ceilings)
		}
	}
}

func TestCeiling_ThreadLeakIsNotAttributedToMemory(t *testing.T) {
	run := synthetic.Named("timed leak").Run(1, scale)
	for i := range run.Samples {
		use := &run.Samples[i].Use
		use[fleet.Threads] = fleet.Use{Used: fleet.Known(float64(5 + i))}
		use[fleet.Memory] = fleet.Use{Used: fleet.Known(float64(3e6 + 3e4*i))}
	}
	if ceilings := Learn([]fleet.Run{run}).Ceilings; len(ceilings) != 1 || ceilings[0].Resource != fleet.Threads {
		t.Errorf("got %v", ceilings)
	}
}

func TestWarmUp_AvoidsRestartsWithoutMaskingLeaks(t *testing.T) {
	cache := func(seed uint64) fleet.Run {
		run := synthetic.Named("steady leak").Run(seed, scale)
		run.Samples, run.Ending = slices.Concat(run.Samples, run.Samples, run.Samples), fleet.Censored
		for i := range run.Samples {
			run.Samples[i].Time = time.Unix(int64(i), 0)
			run.Samples[i].Use[fleet.Memory].Used.Value = synthetic.Limit * min(0.1+float64(i)/(80+5*float64(seed)), 0.7)
		}
		return run
	}
	due := func(prior predictor.Prior, run fleet.Run, lead time.Duration) int {
		return predictor.FirstDue(predictor.Replay(prior, run), lead)
	}
	if unconfirmed := Learn([]fleet.Run{cache(1)}); len(unconfirmed.WarmUps) > 0 {
		t.Errorf("one run taught %v, with none to try it on", unconfirmed.WarmUps)
	}
	prior := Learn([]fleet.Run{cache(1), cache(2)})
	if untrained, trained := due(predictor.Prior{}, cache(3), time.Minute), due(prior, cache(3),
		time.Minute); untrained < 0 || trained >= 0 {
		t.Errorf("due at %d s untrained, and at %d s with %v", untrained, trained, prior.WarmUps)
	}
	if actual, expected := due(prior, generateLeakRun(1), lead), due(predictor.Prior{}, generateLeakRun(1),
		lead); actual != expected {
		t.Errorf("a leak is due at %d s, expected %d s", actual, expected)
	}
}

func TestCalibrate_RequiresHeldOutImprovement(t *testing.T) {
	scaleAfter := func(ratios ...float32) float64 {
		var e PoolModel
		for i, ratio := range ratios {
			e.Add(predictor.RunSummary{Began: time.Unix(int64(i), 0), Ratios: []float32{ratio, 1.5}})
		}
		return e.Prior.Scale()
	}
	if actual := scaleAfter(.8, .8, .8, .8, .8, .8, .8, .8, .8); actual != 0.8 {
		t.Errorf("bounds that are a quarter too long are scaled by %v", actual)
	}
	if actual := scaleAfter(.8, .8, .8, .8, .8, .8, 1.2, 1.2, 1.2); actual != 1 {
		t.Errorf("a scale of %v was adopted, though the newer runs did not need it", actual)
	}
}

// generateReleaseRun is a steady leak that takes about life, at a load that varies by run.
func generateReleaseRun(seed int, life time.Duration, load float64) fleet.Run {
	run := synthetic.Named("steady leak").Run(uint64(seed), synthetic.Scale{Life: life, Interval: life / 100})
	for i := range run.Samples {
		run.Samples[i].RequestsPerSecond.Value *= load
	}
	return run
}

func TestDetectRelease_Verdicts(t *testing.T) {
	for name, c := range map[string]struct {
		next    func(seed int) fleet.Run
		verdict Verdict
		detail  string
	}{
		"a faster leak": {func(s int) fleet.Run { return generateReleaseRun(s, 20*time.Minute, 1) }, Worse, "up from"},
		"a slower leak": {func(s int) fleet.Run { return generateReleaseRun(s, 3*time.Hour, 1) }, Better, "down from"},
		"a cure": {func(s int) fleet.Run {
			return synthetic.Named("sawtooth").Run(uint64(s), synthetic.Scale{Life: time.Hour, Interval: 20 * time.Second})
		}, Better, "no longer leaks"},
		"a lower ceiling": {func(s int) fleet.Run {
			return truncateAtShare(generateReleaseRun(s, time.Hour, 1),
				0.7)
		}, Unchanged, "earlier runs exceeded"},
		"more load, no fault": {func(s int) fleet.Run { return generateReleaseRun(s, 20*time.Minute, 3) }, "", ""},
	} {
		var p simulatedPool
		for seed := range 10 {
			p.simulateRun(generateReleaseRun(seed, time.Hour, 1))
		}
		for seed := range 3 {
			p.simulateRun(c.next(10 + seed))
		}
		noticed, report := p.releaseEvents(), p.Report(Count{})
		if c.verdict == "" && len(noticed) == 0 {
			continue
		}
		if len(noticed) != 1 || report.Release.Verdict != c.verdict ||
			!strings.Contains(noticed[0].Message, c.detail) || noticed[0].Warning != (c.verdict == Worse) {
			t.Errorf("%s: events %v, and report %+v", name, p.events, report.Release)
		}
		crashes := p.crashes
		p.simulateRun(c.next(20))
		if p.crashes > crashes {
			t.Errorf("%s: the next run crashed", name)
		}
	}
}

func TestDetectRelease_AfterOneLongHealthyRun(t *testing.T) {
	var p simulatedPool
	p.simulateRun(synthetic.Named("high plateau").Run(1, synthetic.Scale{Life: 30 * day, Interval: 3 * time.Hour}))
	for seed := range 4 {
		p.simulateRun(generateReleaseRun(seed, time.Hour, 1))
	}
	if actual := p.Report(Count{}).Release; actual == nil || actual.Verdict != Worse ||
		!strings.Contains(actual.Detail, "did not leak before") {
		t.Errorf("got %+v", actual)
	}
}

// truncateAtShare ends a run where it first reaches a share of its limit.
func truncateAtShare(run fleet.Run, share float64) fleet.Run {
	run.Samples = run.Samples[:1+slices.IndexFunc(run.Samples, func(s fleet.Sample) bool {
		return s.Use[fleet.Memory].Used.Value > share*synthetic.Limit
	})]
	return run
}

func TestReport_LeakAndRestartRates(t *testing.T) {
	var e PoolModel
	run, start := generateReleaseRun(1, 10*time.Hour, 1), time.Unix(0, 0)
	e.AddNext(run)
	for hour := range 24 * 30 {
		e.RecordTotals(Count{At: start.Add(time.Duration(hour) * time.Hour),
			Rejuvenations: uint64(max(hour-240, 0) / 2), Crashes: 1})
	}
	report := e.Report(Count{At: start.Add(30 * day), Rejuvenations: 240, Crashes: 1})
	expected := (synthetic.Limit - run.Samples[0].Use[fleet.Memory].Used.Value) / 10
	near := func(actual, expected float64) bool { return math.Abs(actual-expected) < expected/20 }
	if len(report.Leaks) != 1 || !near(report.Leaks[0].PerHour, expected) ||
		!near(report.Leaks[0].PerRequest.Value, expected/3600/100) ||
		!near(report.RejuvenationsPerDay, 12) || report.CrashesPerDay != 0 || report.Release != nil {
		t.Errorf("got %+v, expected %.0f bytes an hour and 12 rejuvenations a day", report, expected)
	}
}

func TestReport_NoLeakForHealthyServices(t *testing.T) {
	for _, service := range filter(synthetic.Services, func(s synthetic.Service) bool { return s.Healthy }) {
		var e PoolModel
		for seed := range uint64(5) {
			e.AddNext(service.Run(seed, synthetic.Scale{Life: 5 * time.Minute, Interval: time.Second}))
		}
		if leaks := e.Report(Count{}).Leaks; len(leaks) > 0 {
			t.Errorf("%s: %+v", service.Name, leaks)
		}
	}
}

func TestAdd_BoundsLiveRuns(t *testing.T) {
	var e PoolModel
	for round := range 3 {
		for run := range strings.SplitSeq("abcdefghijklmnopqrstuvwxyz", "") {
			if e.IsTracking(run) {
				e.Add(predictor.RunSummary{Run: run, Live: true, Lasted: time.Duration(round)})
			}
		}
	}
	e.Add(predictor.RunSummary{Run: "a"})
	if len(e.Runs) != maxLiveRuns || !e.IsTracking("z") {
		t.Errorf("%d summaries, expected %d and room for another live run", len(e.Runs), maxLiveRuns)
	}
}

func TestPoolModel_ReadsVersion1(t *testing.T) {
	data, err := os.ReadFile("testdata/version1.json")
	var p simulatedPool
	if err == nil {
		err = json.Unmarshal(data, &p.PoolModel)
	}
	if err != nil {
		t.Fatal(err)
	}
	p.simulateRun(scaleLimit(generateLeakRun(9), 8))
	if p.crashes > 0 || len(p.Prior.Ceilings) != 1 || len(p.events) > 0 {
		t.Errorf("the stored ceiling did not carry over: %+v, %v", p.Prior, p.events)
	}
}

func BenchmarkAddNext(b *testing.B) {
	var e PoolModel
	run := synthetic.Named("leak under wandering load").Run(1,
		synthetic.Scale{Life: 512 * time.Second, Interval: time.Second})
	for b.Loop() {
		e.AddNext(run)
	}
}
