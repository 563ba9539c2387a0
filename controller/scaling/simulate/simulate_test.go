package simulate

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"panacea/controller/scaling"
	"panacea/internal/recording"
	"panacea/internal/testutil"
	"panacea/predictor/perf"
)

var plant = Plant{InstanceRate: 50, Boot: 2 * time.Minute}

// generateSinusoid returns a load with a period of one hour, which rises faster than a reactive policy can
// follow.
func generateSinusoid(steps int) []float64 {
	random := rand.New(rand.NewPCG(1, 1))
	rates := make([]float64, steps)
	for i := range rates {
		rates[i] = (500 - 400*math.Cos(2*math.Pi*float64(i)/240)) * (1 + 0.01*random.NormFloat64())
	}
	return rates
}

func runPolicy(t *testing.T, policy scaling.Policy, rates []float64) []Row {
	t.Helper()
	settings := scaling.Settings{Policy: policy, Learner: perf.QueueingOnly, Min: 1, Max: 60, Utilization: 0.8}
	rows, err := plant.Run(t.Context(), rates, settings)
	testutil.Must(t, err)
	return rows
}

func TestRun_PredictiveOutperformsRule(t *testing.T) {
	rates := generateSinusoid(960)
	rows := runPolicy(t, scaling.Predictive, rates)
	predictive, rule := plant.Measure(rows[480:], 100), plant.Measure(runPolicy(t, scaling.Rule, rates)[480:], 100)
	if predictive.Instances > rule.Instances || 3*predictive.Late >= rule.Late {
		t.Errorf("predictive: %+v\nrule: %+v", predictive, rule)
	}
	if !slices.Equal(runPolicy(t, scaling.Predictive, rates[:100]), rows[:100]) {
		t.Error("decisions depend on later load, or are not deterministic")
	}
	svg, err := plant.Chart([]Result{{Policy: scaling.Predictive, Rows: rows}})
	if err != nil || !bytes.Contains(svg, []byte("predictive")) {
		t.Errorf("the chart does not name the policy, or: %v", err)
	}
}

func TestRun_CountsStartingInstances(t *testing.T) {
	rows := runPolicy(t, scaling.Lazy, slices.Concat(slices.Repeat([]float64{20}, 20), slices.Repeat([]float64{70}, 20)))
	requestStep := slices.IndexFunc(rows, func(r Row) bool { return r.Target > 1 })
	if requestStep != 20 || rows[requestStep+1].Starting == 0 ||
		rows[requestStep+8].Ready != 1 || rows[requestStep+9].Ready == 1 {
		t.Errorf("asked at step %d: %+v", requestStep, rows[20:30])
	}
}

func TestRates_HoldsRateUntilNextRow(t *testing.T) {
	rates, err := Rates([]recording.Load{{At: 0, RequestsPerSecond: 1}, {At: 30 * time.Second, RequestsPerSecond: 2}})
	if err != nil || !slices.Equal(rates, []float64{1, 1, 2, 2}) {
		t.Errorf("got %v, %v", rates, err)
	}
	if _, err := Rates([]recording.Load{{}, {At: 2 * MaxDuration}}); err == nil {
		t.Error("a trace of years was accepted")
	}
}
