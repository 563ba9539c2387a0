package regress

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
)

// generateData draws rows of two useful columns at very different scales, a constant, a copy and noise.
func generateData(seed uint64, n int, f func(a, b float64) float64) Data {
	random := rand.New(rand.NewPCG(seed, 0))
	var d Data
	for range n {
		a, b := random.Float64(), random.Float64()
		d.X = append(d.X, []float64{1e9 + 1e8*a, b - 0.5, 7, 2 * b, random.Float64()})
		d.Y = append(d.Y, f(a, b)+0.05*random.NormFloat64())
	}
	return d
}

func plane(a, b float64) float64           { return 5 + 10*a - 4*b }
func piecewiseLinear(a, b float64) float64 { return 20*math.Abs(a-0.5) + 2*b }

var fits = map[string]func(Data) Model{
	"linear":  func(d Data) Model { return FitLinear(d) },
	"lasso":   func(d Data) Model { return &LassoPath(d)[24].Model },
	"m5p":     func(d Data) Model { return FitM5P(d) },
	"reptree": func(d Data) Model { return FitREPTree(d) },
	"svr":     func(d Data) Model { return FitSVR(d) },
	"lssvm":   func(d Data) Model { return FitLSSVM(d) },
}

func TestFit_HeldOutError(t *testing.T) {
	for _, c := range []struct {
		fit  string
		f    func(a, b float64) float64
		most float64
	}{
		{"linear", plane, 0.045}, {"lasso", plane, 0.045}, {"m5p", plane, 0.05}, {"svr", plane, 0.06}, {"lssvm", plane,
			0.05},
		{"m5p", piecewiseLinear, 0.3}, {"reptree", piecewiseLinear, 0.45}, {"svr", piecewiseLinear, 0.7}, {"lssvm",
			piecewiseLinear, 0.7},
	} {
		model, heldOut, sum := fits[c.fit](generateData(1, 800, c.f)), generateData(2, 300, c.f), 0.0
		for i, x := range heldOut.X {
			sum += math.Abs(model.Predict(x) - heldOut.Y[i])
		}
		if err := model.Check(5); sum/300 > c.most || err != nil {
			t.Errorf("%s: mean error %.3f, expected at most %v; check: %v", c.fit, sum/300, c.most, err)
		}
	}
}

func TestFit_DegenerateDataPredictsMean(t *testing.T) {
	for name, fit := range fits {
		for _, d := range []Data{
			{X: [][]float64{{1, 2}}, Y: []float64{3}},
			{X: [][]float64{{1}, {2}, {3}, {4}, {5}}, Y: []float64{3, 3, 3, 3, 3}},
			{X: [][]float64{{1}, {1}, {1}}, Y: []float64{2, 3, 4}},
			{X: [][]float64{{}, {}, {}}, Y: []float64{2, 3, 4}},
		} {
			if actual := fit(d).Predict(d.X[0]); !(math.Abs(actual-3) < 0.05) {
				t.Errorf("%s on %v: got %v", name, d, actual)
			}
		}
	}
}

func TestLassoPath_IsOptimal(t *testing.T) {
	d := generateData(3, 200, plane)
	rows, _ := standardize(d)
	path := LassoPath(d)
	for _, step := range path {
		for j, weight := range step.Scaled {
			gradient := 0.0
			for _, row := range rows {
				gradient += row[j] * (row[5] - floats.Dot(step.Scaled, row[:5])) / 200
			}
			if math.Abs(gradient) > step.Lambda+1e-5 ||
				weight != 0 && math.Abs(gradient-math.Copysign(step.Lambda, weight)) > 1e-5 {
				t.Errorf("λ %v: column %d has weight %v and pull %v", step.Lambda, j, weight, gradient)
			}
		}
	}
	if len(path[0].Kept()) != 0 || !slices.Equal(path[1].Kept(), []int{0}) {
		t.Errorf("the path begins with %v and %v", path[0].Kept(), path[1].Kept())
	}
}

func TestFitMedian_IgnoresOutliers(t *testing.T) {
	var d Data
	for i := range 100 {
		d.X, d.Y = append(d.X, []float64{float64(i)}), append(d.Y, float64(2*i+1000*(i%10/9)))
	}
	if actual := FitMedian(d, slices.Repeat([]float64{1}, 100), 0,
		0.01).Predict([]float64{50}); math.Abs(actual-100) > 0.1 {
		t.Errorf("got %v, expected 100", actual)
	}
}

func TestTreeCheck_RejectsInvalidNodes(t *testing.T) {
	leaf := Node{Leaf: &Linear{}}
	for _, nodes := range [][]Node{nil, {{}}, {{Right: 3}, leaf, leaf}, {{Column: 1, Right: 2}, leaf, leaf},
		{{Leaf: &Linear{Weights: []float64{1, 2}}}}} {
		if (&Tree{Nodes: nodes}).Check(1) == nil {
			t.Errorf("accepted %v", nodes)
		}
	}
}
