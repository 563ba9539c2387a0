package kriging

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

func evaluateSurface(x []float64) float64 { return math.Sin(x[0]) + x[1]*x[1]/2000 }

// generateSamples returns noisy samples of evaluateSurface. The third input is irrelevant.
func generateSamples(n int, noise float64, seed uint64) (x [][]float64, y []float64) {
	random := rand.New(rand.NewPCG(seed, 1))
	for range n {
		point := []float64{6 * random.Float64(), 50 * random.Float64(), random.Float64()}
		x, y = append(x, point), append(y, evaluateSurface(point)+noise*random.NormFloat64())
	}
	return x, y
}

func TestFitShape_MatchesScikitLearn(t *testing.T) {
	var fixture struct {
		X, Queries [][]float64
		Y          []float64
		Shape      Shape
		Trends     [2]struct{ Means, Variances []float64 }
	}
	data, err := os.ReadFile("testdata/sklearn.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(data, &fixture); err != nil {
		t.Fatal(err)
	}
	for trend, expected := range fixture.Trends {
		m, err := FitShape(fixture.X, fixture.Y, Trend(trend), fixture.Shape)
		if err != nil {
			t.Fatal(err)
		}
		for i, query := range fixture.Queries {
			mean, variance := m.Predict(query)
			variance /= m.ProcessVariance()
			if math.Abs(mean-expected.Means[i]) > 1e-4 || math.Abs(variance-expected.Variances[i]) > 1e-4 {
				t.Errorf("trend %d at %v: got %v ± %v, expected %v ± %v", trend, query, mean, variance,
					expected.Means[i], expected.Variances[i])
			}
		}
	}
}

func TestFit_FindsNoiseAndRelevantInputs(t *testing.T) {
	x, y := generateSamples(230, 0.1, 1)
	m, err := Fit(x, y, Ordinary)
	if err != nil {
		t.Fatal(err)
	}
	if noise := math.Sqrt(m.ProcessVariance() * m.Shape().Noise); noise < 0.08 || noise > 0.12 {
		t.Errorf("noise is %v, expected about 0.1", noise)
	}
	if scales := m.Shape().Scales; scales[0] > 6 || scales[2] < 3 {
		t.Errorf("scales are %v: the first input matters within its range, and the last does not", scales)
	}
	heldOut, _ := generateSamples(200, 0, 2)
	covered := 0
	for _, point := range heldOut {
		if mean, variance := m.Predict(point); math.Abs(mean-evaluateSurface(point)) < 2*math.Sqrt(variance) {
			covered++
		}
	}
	_, near := m.Predict(heldOut[0])
	_, far := m.Predict([]float64{30, 25, 0.5})
	if covered < 170 || near > 0.01 || far < 100*near {
		t.Errorf("two deviations covered %d of 200; variance %v among the samples and %v far away", covered, near, far)
	}
}

func TestGradient_MatchesFiniteDifferences(t *testing.T) {
	x, y := generateSamples(37, 0.1, 3)
	l := likelihood{x: x, y: y, stdDevs: []float64{2, 15, 0.3}, correlation: newLowerTriangular(37),
		model: Model{basis: newBasis(x, Universal), factor: newLowerTriangular(37)}}
	logs, slope := []float64{0.2, -0.4, 5.5, -3}, make([]float64, 4)
	l.gradient(slope, logs)
	for k := range logs {
		before := l.evaluate(logs)
		logs[k] += 1e-6
		if expected := (l.evaluate(logs) - before) / 1e-6; math.Abs(slope[k]-expected) > 1e-2 {
			t.Errorf("slope %d is %v, expected %v", k, slope[k], expected)
		}
	}
}

func TestDot4_MatchesPortableCode(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for n := range 40 {
		var rows [5][]float64
		for i := range 5 * n {
			rows[i%5] = append(rows[i%5], float64(random.IntN(100)))
		}
		got, expected := dot4(rows[0], rows[1], rows[2], rows[3], rows[4]), dot4Plain(rows[0], rows[1], rows[2], rows[3], rows[4])
		if got != expected {
			t.Errorf("length %d: got %v, expected %v", n, got, expected)
		}
	}
}

func TestFit_DegenerateSamples(t *testing.T) {
	for name, sample := range map[string]func(i float64) ([]float64, float64){
		"one point":       func(float64) ([]float64, float64) { return []float64{1, 2}, 5 },
		"constant value":  func(i float64) ([]float64, float64) { return []float64{i, 2}, 5 },
		"repeated inputs": func(i float64) ([]float64, float64) { return []float64{1, 2}, 4 + 2*math.Mod(i, 2) },
		"collinear":       func(i float64) ([]float64, float64) { return []float64{i, 2 * i}, 4 + i },
	} {
		x, y := make([][]float64, 20), make([]float64, 20)
		for i := range x {
			x[i], y[i] = sample(float64(i))
		}
		m, err := Fit(x, y, Universal)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if mean, variance := m.Predict([]float64{1, 2}); !(math.Abs(mean-5) < 0.01 && variance < 1) {
			t.Errorf("%s: got %v ± %v, expected 5", name, mean, variance)
		}
	}
}

func TestFit_RejectsInvalidSamples(t *testing.T) {
	for expected, x := range map[string][][]float64{
		"must be equal": {{1}},
		"has 2 inputs":  {{1}, {1, 2}},
		"finite":        {{1}, {math.NaN()}},
	} {
		if _, err := Fit(x, []float64{1, 2}, Ordinary); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error with %q", err, expected)
		}
	}
}

func BenchmarkFit(b *testing.B) {
	for _, n := range []int{200, 655, 1553} {
		x, y := generateSamples(n, 0.1, 1)
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				if _, err := Fit(x, y, Ordinary); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkPredict(b *testing.B) {
	x, y := generateSamples(655, 0.1, 1)
	m, err := Fit(x, y, Ordinary)
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		m.Predict(x[7])
	}
}
