package regress

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// LassoStep is the Lasso's solution at one penalty.
type LassoStep struct {
	Lambda float64
	Model  Linear
	// Scaled are the weights on standardized columns and target, so their sizes compare.
	Scaled []float64
}

// Kept returns the columns that have a weight.
func (s LassoStep) Kept() []int {
	return slices.DeleteFunc(listIndexes(len(s.Scaled)), func(j int) bool { return s.Scaled[j] == 0 })
}

// LassoPath minimizes half the mean squared error plus λ times the sum of absolute weights, on
// standardized data, for λ from 1 (which keeps nothing) down to 0.0001 in six steps a decade.
func LassoPath(d Data) []LassoStep {
	const steps, perDecade, maxPasses, tolerance = 25, 6, 1000, 1e-7
	rows, s := standardize(d)
	m, p := computeMoments(rows), d.width()
	correlation, gradient, weights := newMatrix(p, p), make([]float64, p), make([]float64, p)
	for i := range p {
		gradient[i] = m.scatter(i, p) / m.n
		for j := range p {
			correlation[i][j] = m.scatter(i, j) / m.n
		}
	}
	path := make([]LassoStep, steps)
	for step := range path {
		lambda := math.Pow(10, -float64(step)/perDecade)
		for pass, moved := 0, 1.0; pass < maxPasses && moved > tolerance; pass++ {
			moved = 0
			for j := range p {
				free := gradient[j] + weights[j]
				if change := math.Copysign(max(math.Abs(free)-lambda, 0), free) - weights[j]; change != 0 {
					weights[j] += change
					floats.AddScaled(gradient, -change, correlation[j])
					moved = max(moved, math.Abs(change))
				}
			}
		}
		path[step] = LassoStep{Lambda: lambda, Model: s.unscaleModel(Linear{Weights: weights}),
			Scaled: slices.Clone(weights)}
	}
	return path
}
