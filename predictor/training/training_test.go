package training

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor"
)

// generateLeakRuns returns runs that leak with each request, at a rate of their own, until 1000 of the signal are used.
func generateLeakRuns(seed uint64, n int, put func(s *fleet.Sample, used float64)) []fleet.Run {
	random := rand.New(rand.NewPCG(seed, 0))
	runs := make([]fleet.Run, n)
	for i := range runs {
		runs[i].Ending = fleet.Crashed
		perRequest, busy := 0.4+0.5*random.Float64(), 0.0
		for used := 100.0; used < 1000; {
			busy = 0.95*busy + 0.1*random.NormFloat64()
			load := 10 * math.Exp(busy)
			used += perRequest * load
			s := fleet.Sample{Time: time.Unix(int64(2*len(runs[i].Samples)), 0), RequestsPerSecond: fleet.Known(load),
				CPUPercent: fleet.Known(random.Float64())}
			put(&s, used)
			runs[i].Samples = append(runs[i].Samples, s)
		}
	}
	return runs
}

func setMemory(s *fleet.Sample, used float64) {
	s.Use[fleet.Memory] = fleet.Use{Used: fleet.Known(used), Limit: fleet.Known(1000)}
}

// setIdleConnections is a failure that the untrained forecast cannot see: an exhausted connection pool.
func setIdleConnections(s *fleet.Sample, used float64) {
	s.Features = map[string]float64{"idle_connections": 1000 - used}
}

func mustTrain(t *testing.T, runs []fleet.Run, options Options) *Result {
	t.Helper()
	result, err := Train(t.Context(), runs, options)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func mustEncode(t *testing.T, m *Model) []byte {
	t.Helper()
	data, err := m.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// scoreHeldOut returns the late error, the share of late rows where the bound held, and the runs saved at a 15 s lead.
func scoreHeldOut(m *Model, runs []fleet.Run) (late, bound float64, saved int) {
	var score predictor.Score
	for _, run := range runs {
		forecasts, _ := Replay(m, run)
		score.Add(run, forecasts, 15*time.Second)
	}
	return score.RelativeError(), score.Held(), score.Saved
}

func TestTrain_ExcludesStandbyTime(t *testing.T) {
	waited := generateLeakRuns(1, 6, setMemory)
	for i, run := range waited {
		idle := run.Samples[0]
		idle.RequestsPerSecond = fleet.Known(0)
		for range 3 {
			idle.Time = idle.Time.Add(-time.Hour)
			waited[i].Samples = slices.Insert(waited[i].Samples, 0, idle)
		}
	}
	life := func(runs []fleet.Run) float64 {
		return mustTrain(t, runs, Options{Learner: WearLearner}).Model.Fit.Wear.Lifetime
	}
	if actual, expected := life(waited), life(generateLeakRuns(1, 6, setMemory)); actual != expected {
		t.Errorf("the usual life is %v s, expected %v s", actual, expected)
	}
}

func TestLearners_ForecastHeldOutRunsAfterDecode(t *testing.T) {
	runs, unseen := generateLeakRuns(1, 12, setMemory), generateLeakRuns(2, 12, setMemory)
	for i, learner := range Learners[1:] {
		options := Options{Learner: learner, Features: FeatureSets[i%2], Bound: LearnedBound}
		data := mustEncode(t, mustTrain(t, runs, options).Model)
		if !bytes.Equal(data, mustEncode(t, mustTrain(t, runs, options).Model)) {
			t.Errorf("%s: training twice gave two models", learner)
		}
		model, err := Decode(data)
		if err != nil || model.Learner != learner {
			t.Fatalf("%s: got %v, %v", learner, model, err)
		}
		if late, bound, _ := scoreHeldOut(model, unseen); late > 0.5 || bound < 0.75 {
			t.Errorf("%s: error %.2f, bound held %.2f", learner, late, bound)
		}
	}
}

func TestTrain_DefaultBoundKeepsUntrainedDecisions(t *testing.T) {
	result := mustTrain(t, generateLeakRuns(1, 10, setMemory), Options{})
	if len(result.Candidates) != 15 || result.Chosen.Errors.Late > 1.2*result.Candidates[0].Errors.Late {
		t.Fatalf("chose %s of %d candidates", result.Chosen.Learner, len(result.Candidates))
	}
	unseen := append(generateLeakRuns(2, 3, setMemory),
		generateLeakRuns(3, 3, func(s *fleet.Sample, used float64) { setMemory(s, min(used, 500)) })...)
	for _, model := range []*Model{result.Model, mustTrain(t, generateLeakRuns(1, 10, setMemory),
		Options{Learner: Linear}).Model} {
		for _, run := range unseen {
			trained, _ := Replay(model, run)
			for i, untrained := range predictor.Replay(model.Prior, run) {
				for _, lead := range []time.Duration{time.Second, 15 * time.Second, time.Hour} {
					if trained[i].Due(lead) != untrained.Due(lead) ||
						trained[i].Soonest().Lower > trained[i].Soonest().Median {
						t.Fatalf("%s, sample %d, lead %s: got %+v, untrained %+v", model.Learner, i, lead, trained[i],
							untrained)
					}
				}
			}
		}
	}
}

func TestTrain_UsesLearnerForUnpredictedFailures(t *testing.T) {
	model := mustTrain(t, generateLeakRuns(1, 12, setIdleConnections), Options{}).Model
	late, bound, saved := scoreHeldOut(model, generateLeakRuns(2, 30, setIdleConnections))
	if model.Bound != EarlierBound || saved < 25 || late > 0.25 || bound < 0.8 || bound > 0.97 {
		t.Errorf("%s with the %s bound: saved %d of 30, error %.2f, bound held %.2f", model.Learner, model.Bound, saved,
			late, bound)
	}
}

func TestTrain_SelectsSignificantlyBetterLearner(t *testing.T) {
	runs := generateLeakRuns(1, 12, func(*fleet.Sample, float64) {})
	random := rand.New(rand.NewPCG(1, 1))
	for _, run := range runs {
		// Neither column ends at a level of its own; only their difference tells.
		shared := 0.0
		for i := range run.Samples {
			shared += 50 * random.NormFloat64()
			run.Samples[i].Features = map[string]float64{"issued": shared + float64(len(run.Samples)-i), "used": shared}
		}
	}
	if chosen := mustTrain(t, runs, Options{}).Chosen; chosen.Learner == WearLearner || chosen.Errors.Late > 0.1 {
		t.Errorf("chose %s, with error %.2f", chosen.Learner, chosen.Errors.Late)
	}
}

func TestTrain_CensoredRunsAreNotFailures(t *testing.T) {
	runs, probe := generateLeakRuns(1, 8, setMemory), generateLeakRuns(2, 1, setMemory)[0]
	median := func(learner Learner, runs []fleet.Run) time.Duration {
		forecasts, _ := Replay(mustTrain(t, runs, Options{Learner: learner, Features: AllFeatures,
			Bound: LearnedBound}).Model, probe)
		return forecasts[len(forecasts)/2].Soonest().Median
	}
	rejuvenated := generateLeakRuns(3, 30, setMemory)
	for i, run := range rejuvenated {
		rejuvenated[i] = fleet.Run{Samples: run.Samples[:len(run.Samples)*6/10]}
	}
	for _, learner := range []Learner{WearLearner, Linear} {
		if before, after := median(learner, runs), median(learner, append(rejuvenated, runs...)); after < before*9/10 {
			t.Errorf("%s: early restarts pulled the forecast from %s to %s", learner, before, after)
		}
	}
}

func TestImputeCensored_ExtendsTargets(t *testing.T) {
	fit := &Fit{}
	at := func(predicted, left float64) example {
		forecast := predictor.Forecast{Crash: predictor.Estimate{Predicted: true, Median: toDuration(predicted)}}
		return example{row: &row{untrained: forecast, remaining: left}}
	}
	survivors := imputeCensored(fit, []example{at(10, 8), at(10, 11), at(10, 16)},
		[]example{at(50, 20), at(50, 53), at(50, 90)})
	if len(survivors) != 2 || survivors[0].target != 56 || math.Round(survivors[1].target) != 90 {
		t.Errorf("got %+v", survivors)
	}
}

func TestTrain_TooFewFailures(t *testing.T) {
	one := generateLeakRuns(1, 1, setMemory)
	flat := generateLeakRuns(1, 3, func(s *fleet.Sample, _ float64) {
		*s = fleet.Sample{Time: s.Time, RequestsPerSecond: s.RequestsPerSecond}
		setMemory(s, 7)
	})
	for expected, runs := range map[string][]fleet.Run{"only one run failed": one,
		"no run failed": {{Samples: one[0].Samples}}, "no measurement that varies": flat} {
		if result := mustTrain(t, runs, Options{}); result.Model.Learner != Untrained ||
			!strings.Contains(strings.Join(result.Notes, ""), expected) {
			t.Errorf("got %s with notes %q, expected %q", result.Model, result.Notes, expected)
		}
		if _, err := Train(t.Context(), runs, Options{Learner: M5P}); err == nil ||
			!strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func TestTrain_ShortAndConstantRuns(t *testing.T) {
	runs := generateLeakRuns(1, 3, func(s *fleet.Sample, _ float64) { setMemory(s, 7) })
	for i := range runs {
		runs[i].Samples = runs[i].Samples[:i+1]
	}
	if _, err := Decode(mustEncode(t, mustTrain(t, runs, Options{}).Model)); err != nil {
		t.Error(err)
	}
}

func TestTrain_StopsOnCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := Train(ctx, generateLeakRuns(1, 4, setMemory),
		Options{Progress: func(int, int, string) { cancel() }}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestForecaster_FallsBackWhenModelIsInapplicable(t *testing.T) {
	model := mustTrain(t, generateLeakRuns(1, 6, setMemory), Options{Learner: M5P, Bound: LearnedBound}).Model
	for expected, change := range map[string]func(*fleet.Sample){
		"memory limit":  func(s *fleet.Sample) { s.Use[fleet.Memory].Limit = fleet.Known(4000) },
		`"cpu_percent"`: func(s *fleet.Sample) { s.CPUPercent = fleet.Reading{} },
	} {
		run := generateLeakRuns(2, 1, func(s *fleet.Sample, used float64) { setMemory(s, used); change(s) })[0]
		if actual, unused := Replay(model, run); !slices.Equal(actual, predictor.Replay(model.Prior, run)) ||
			!strings.Contains(unused, expected) {
			t.Errorf("the model was used, or the reason %q lacks %s", unused, expected)
		}
	}
}

func TestSetModel_KeepsRunHistory(t *testing.T) {
	model, run := mustTrain(t, generateLeakRuns(1, 6, setMemory), Options{Learner: Linear}).Model, generateLeakRuns(2,
		1, setMemory)[0]
	f, expected := NewForecaster(nil), predictor.Replay(predictor.Prior{}, run)
	for i, sample := range run.Samples[:len(run.Samples)*3/4] {
		if i == len(run.Samples)/2 {
			f.SetModel(model, run.Samples[:i])
			f.SetPrior(predictor.Prior{})
		}
		if actual := f.Observe(sample); expected[i].Crash.Predicted && actual.Crash.Lower != expected[i].Crash.Lower {
			t.Fatalf("sample %d: got %+v, expected the bound of %+v", i, actual, expected[i])
		}
	}
	throughout, _ := Replay(model, run)
	if actual, expected := f.forecast.Crash.Median, throughout[len(run.Samples)*3/4-1].Crash.Median; (actual - expected).Abs() > expected/10 {
		t.Errorf("got a median of %s, expected the %s of a run that always had the model", actual, expected)
	}
	if reason := f.Explain()[0].Reason; !strings.Contains(reason, "the linear model, trained on 6 failures") {
		t.Errorf("got %q", reason)
	}
}

func TestFitResponse_FromGenerationTime(t *testing.T) {
	slowing := func(measured bool) func(*fleet.Sample, float64) {
		return func(s *fleet.Sample, used float64) {
			s.Features = map[string]float64{fleet.GenerationTime: 1000 + used/2}
			s.Use[fleet.Latency].Limit = fleet.Known(1000)
			if measured {
				s.Use[fleet.Latency].Used = fleet.Known(used)
			}
		}
	}
	model := mustTrain(t, generateLeakRuns(1, 1, slowing(true)), Options{}).Model
	if r := model.Response; r == nil || math.Abs(r.Slope-2) > 1e-6 || math.Abs(r.Intercept+2000) > 1e-3 {
		t.Fatalf("got %+v", r)
	}
	if forecasts, _ := Replay(model, generateLeakRuns(2, 1,
		slowing(false))[0]); !forecasts[len(forecasts)*3/4].Threshold.Predicted {
		t.Error("no slowdown predicted")
	}
	if r := fitResponse(generateLeakRuns(1, 1, func(s *fleet.Sample,
		used float64) {
		s.Use[fleet.Latency].Used = fleet.Known(used)
	})); r != nil {
		t.Errorf("a steady generation time explains nothing, yet got %+v", r)
	}
}

func TestWindow_MeansAndSlopes(t *testing.T) {
	for _, c := range []struct{ gap, mean float64 }{{1, 3 * 993}, {3600, 3 * 3600 * 1000}, {0.1, 3 * 92.5}} {
		w := window{seconds: 15}
		for i := range 1001 {
			w.add(float64(i)*c.gap, []float64{3 * float64(i) * c.gap})
		}
		if actual := w.appendFeatures(nil); math.Abs(actual[0]-c.mean) > 1 || math.Abs(actual[1]-3) > 1e-6 ||
			len(w.slots) > maxSlots+2 {
			t.Errorf("gap %v: got %v from %d slots, expected mean %v and slope 3", c.gap, actual, len(w.slots), c.mean)
		}
	}
}

func TestComputeErrors(t *testing.T) {
	run := &replayedRun{ending: fleet.Crashed, lifetime: 1000,
		rows: []row{{remaining: 1000}, {age: 500, remaining: 500}, {age: 1000}}}
	expected := Errors{Late: 0.12, Max: 600, Mean: 220, Relative: 0.66, SoftShare: 620.0 / 3, SoftSeconds: 200}
	if actual := computeErrors([]*replayedRun{run, {rows: run.rows}},
		[][]float64{{400, 540, 20}, {0, 0, 0}}); actual != expected {
		t.Errorf("got %+v, expected %+v", actual, expected)
	}
}

func readFixture(t testing.TB) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/version1.model")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestDecode_Version1(t *testing.T) {
	model, err := Decode(readFixture(t))
	if err != nil {
		t.Fatal(err)
	}
	if late, _, saved := scoreHeldOut(model, generateLeakRuns(2, 10, setIdleConnections)); late > 0.3 || saved < 8 {
		t.Errorf("error %.2f, saved %d of 10", late, saved)
	}
}

func TestDecode_RejectsInvalidFiles(t *testing.T) {
	good := string(readFixture(t))
	for text, expected := range map[string]string{
		good[:len(good)/2]: "not the whole",
		`{"version":1}`:    "not a model",
		strings.Replace(good, `"version":1`, `"version":2`, 1):           "upgrade Panacea",
		strings.Replace(good, `"view":`, `"view":7`, 1):                  "indicators do not match",
		strings.Replace(good, `"learner":"wear"`, `"learner":"tree"`, 1): "unknown learner",
	} {
		if _, err := Decode([]byte(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func FuzzDecode(f *testing.F) {
	const head = `{"format":"panacea-model","version":1,"learner":"m5p","bound":"learned","window_ns":9,"signals":["cpu_percent"],"fit":{"columns":[0],`
	f.Add(readFixture(f))
	f.Add([]byte(head + `"tree":{"nodes":[{"split":1,"right":2},{"leaf":{"weights":[1]}},{"leaf":{}}]}}}`))
	f.Add([]byte(head + `"kernel":{"scale":{"mean":[0,1],"gain":[1,1]},"centres":[[1]],"sum":{"weights":[1,2]}}}}`))
	run := generateLeakRuns(1, 1, setIdleConnections)[0]
	f.Fuzz(func(t *testing.T, data []byte) {
		model, err := Decode(data)
		if err != nil {
			return
		}
		forecasts, _ := Replay(model, run)
		for _, forecast := range forecasts {
			if soonest := forecast.Soonest(); soonest.Lower < 0 || soonest.Lower > soonest.Median {
				t.Fatalf("got %+v", soonest)
			}
		}
	})
}

func BenchmarkObserve(b *testing.B) {
	runs := generateLeakRuns(1, 8, setMemory)
	for _, learner := range Learners {
		result, err := Train(b.Context(), runs, Options{Learner: learner})
		if err != nil {
			b.Fatal(err)
		}
		b.Run(string(learner), func(b *testing.B) {
			for b.Loop() {
				Replay(result.Model, runs[0])
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(runs[0].Samples)), "ns/sample")
		})
	}
}
