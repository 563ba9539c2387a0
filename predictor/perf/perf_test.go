package perf

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

var (
	spec  = Spec{Sizes: []float64{1}, Objectives: []float64{0.1}}
	truth = Queueing{Service: 0.04, Capacities: []float64{100}, Workers: 4, Sharing: 1, Ceiling: 0.3}
)

func generateSamples(n int, latency func(Point) float64) (samples []Sample) {
	random := rand.New(rand.NewPCG(1, 1))
	for range n {
		s := Sample{Counts: Counts{2 + random.IntN(8)}}
		s.Rate = float64(s.Counts[0]) * (20 + 76*random.Float64())
		s.Latency[0], s.Throughput = latency(s.Point)*math.Exp(0.02*random.NormFloat64()), s.Rate
		samples = append(samples, s)
	}
	return samples
}

// nonQueueingLatency has extra latency at medium loads that no queueing model explains.
func nonQueueingLatency(p Point) float64 {
	return truth.Latency(p) * (1 + 0.5*math.Exp(-math.Pow((spec.Load(p)-50)/12, 2)))
}

func mustTrain(t *testing.T, learner Learner, spec Spec, samples []Sample) *Models {
	t.Helper()
	models, err := Train(learner, spec, samples, nil)
	if err != nil {
		t.Fatal(err)
	}
	return models
}

func TestQueueing_FindsServiceTimeAndCapacity(t *testing.T) {
	samples := generateSamples(80, truth.Latency)
	samples[3].Latency[0] = 5 // an outlier
	q := mustTrain(t, QueueingOnly, spec, samples).Queueing[0]
	if math.Abs(q.Service/0.04-1) > 0.05 || math.Abs(q.Capacities[0]/100-1) > 0.03 {
		t.Errorf("got %+v", q)
	}
}

func TestQueueing_EstimatesCapacityByType(t *testing.T) {
	mixed := Queueing{Service: 0.04, Capacities: []float64{100, 300}, Workers: 4, Sharing: 0.5, Ceiling: 0.3}
	random := rand.New(rand.NewPCG(1, 1))
	var samples []Sample
	for range 80 {
		s := Sample{Counts: Counts{1 + random.IntN(5), random.IntN(4)}}
		s.Rate = mixed.Supply(s.Counts, Mix{}) * (0.4 + 0.55*random.Float64())
		s.Latency[0], s.Throughput = mixed.Latency(s.Point), s.Rate
		samples = append(samples, s)
	}
	q := mustTrain(t, QueueingOnly, Spec{Sizes: []float64{1, 2}, Objectives: spec.Objectives}, samples).Queueing[0]
	if ratio := q.Capacities[1] / q.Capacities[0]; math.Abs(ratio-3) > 0.2 {
		t.Errorf("guessed at twice, the larger type is found to be %.2f times the smaller, expected 3", ratio)
	}
}

func TestCombined_FallsBackFarFromSamples(t *testing.T) {
	models := mustTrain(t, Combined, spec, generateSamples(100, nonQueueingLatency))
	near := Point{Counts: Counts{5}, Rate: 250}
	if e := models.Latency[0].Predict(near); e.FellBack || math.Abs(e.Value/nonQueueingLatency(near)-1) > 0.05 {
		t.Errorf("near: %+v, expected %.4f", e, nonQueueingLatency(near))
	}
	far := Point{Counts: Counts{5}, Rate: 900}
	if e := models.Latency[0].Predict(far); !e.FellBack || e.Value != models.Queueing[0].Latency(far) {
		t.Errorf("far: %+v", e)
	}
	if e := models.Throughput.Predict(near); math.Abs(e.Value/250-1) > 0.01 {
		t.Errorf("throughput: %+v", e)
	}
}

func TestCompare_RanksLearners(t *testing.T) {
	scores, err := Compare(spec, generateSamples(90, nonQueueingLatency), 3, time.Now)
	if err != nil {
		t.Fatal(err)
	}
	mape := map[Learner]float64{}
	for _, s := range scores {
		mape[s.Learner] = s.MAPE
		if !(s.MAPE < 0.3 && s.MAE <= s.RMSE) {
			t.Errorf("%+v", s)
		}
	}
	if mape[Combined] >= mape[QueueingOnly] || mape[Kriging] >= mape[Linear] || mape[MARS] >= mape[Linear] {
		t.Errorf("got %v", mape)
	}
	if _, err := Compare(spec, generateSamples(5, nonQueueingLatency), 3, time.Now); err == nil {
		t.Error("five samples were enough")
	}
}

func TestSamples_RetainRarePeak(t *testing.T) {
	var kept Samples
	add := func(rate float64) {
		kept.Add(spec, Sample{Counts: Counts{1}, Rate: rate, Latency: [1 + MaxClasses]float64{0.05}, Throughput: rate})
	}
	add(95)
	add(math.NaN())
	for range 5 * MaxSamples {
		add(20)
	}
	if len(kept.All) != MaxSamples || kept.All[0].Rate != 95 || kept.All[1].Rate != 20 {
		t.Errorf("%d samples, beginning with %v", len(kept.All), kept.All[:2])
	}
}
