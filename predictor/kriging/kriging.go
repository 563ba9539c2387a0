// Package kriging is Gaussian process regression with an estimated trend. It predicts a mean and a variance.
package kriging

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat"
)

// MaxSamples bounds a fit, whose time grows with the cube of the samples.
const MaxSamples = 4000

// Trend is what a model reverts to, far from its samples.
type Trend uint8

// The trends.
const (
	Ordinary  Trend = iota // a constant
	Universal              // a linear function
)

// Shape holds the hyperparameters of the Gaussian correlation between samples.
type Shape struct {
	// Scales has a length scale for each input, in that input's unit.
	Scales []float64 `json:"scales"`
	// Noise is the variance of a measurement, as a share of the process's variance.
	Noise float64 `json:"noise"`
}

// Model is a fitted model. It never changes, so it is safe for concurrent use.
type Model struct {
	shape           Shape
	basis           basis
	points          [][]float64     // inputs over their scales
	factor          lowerTriangular // L, where LLᵀ is the correlation between samples
	whitened        [][]float64     // L⁻¹ times each function of the basis
	trend           []float64       // coefficients of the basis
	trendCovariance mat.SymDense
	weights         []float64
	variance        float64
}

// Fit finds the most likely shape, and fits a model with it.
func Fit(x [][]float64, y []float64, trend Trend) (*Model, error) {
	if err := validateSamples(x, y); err != nil {
		return nil, err
	}
	return FitShape(x, y, trend, findMostLikelyShape(x, y, trend))
}

// FitShape fits a model with a shape that is already known, which is many times faster than Fit.
func FitShape(x [][]float64, y []float64, trend Trend, shape Shape) (*Model, error) {
	if err := validateSamples(x, y); err != nil {
		return nil, err
	}
	if len(shape.Scales) != len(x[0]) || !(slices.Min(shape.Scales) > 0) || !(shape.Noise >= 0) {
		return nil, fmt.Errorf("a shape needs %d positive length scales and a noise of zero or more", len(x[0]))
	}
	m := &Model{shape: shape, basis: newBasis(x, trend), factor: newLowerTriangular(len(x))}
	m.fillCorrelation(x)
	return m, m.estimateTrend(x, y)
}

func validateSamples(x [][]float64, y []float64) error {
	if len(x) != len(y) || len(x) < 2 || len(x) > MaxSamples {
		return fmt.Errorf("got %d inputs and %d values: the counts must be equal, and from 2 to %d", len(x), len(y),
			MaxSamples)
	}
	for i, point := range x {
		if len(point) == 0 || len(point) != len(x[0]) {
			return fmt.Errorf("sample %d has %d inputs, and the first has %d", i+1, len(point), len(x[0]))
		}
		if sum := floats.Sum(point) + y[i]; math.IsNaN(sum) || math.IsInf(sum, 0) {
			return fmt.Errorf("sample %d contains a value that is not finite", i+1)
		}
	}
	return nil
}

// fillCorrelation fills the factor with the correlation between the samples.
func (m *Model) fillCorrelation(x [][]float64) {
	inputs := len(x[0])
	cells := make([]float64, len(x)*inputs)
	m.points = slices.Collect(slices.Chunk(cells, inputs))
	for i, row := range m.factor {
		if i >= len(x) {
			clear(row)
			row[i] = 1
			continue
		}
		computeCorrelations(row, floats.DivTo(m.points[i], x[i], m.shape.Scales), m.points[:i])
		row[i] = 1 + m.shape.Noise
	}
}

func computeCorrelations(into, point []float64, others [][]float64) {
	for j, other := range others {
		var distance float64
		for k, v := range point {
			distance += (v - other[k]) * (v - other[k])
		}
		// Beyond this squared distance the correlation is under 1e-17, and its products would be slow subnormals.
		if distance > 80 {
			into[j] = 0
		} else {
			into[j] = math.Exp(-distance / 2)
		}
	}
}

// estimateTrend factorizes the correlation, and finds the trend by generalized least squares.
func (m *Model) estimateTrend(x [][]float64, y []float64) error {
	if !m.factor.factorize() {
		return errors.New("the correlation matrix is not positive definite: samples are nearly duplicates and shape.Noise is too small")
	}
	n, p := len(m.factor), m.basis.size()
	residual := append(make([]float64, 0, n), y...)[:n]
	m.factor.solve(residual)
	m.whitened = slices.Collect(slices.Chunk(make([]float64, n*p), n))
	gram, moments := mat.NewSymDense(p, nil), mat.NewVecDense(p, nil)
	for k, column := range m.whitened {
		for i, point := range x {
			column[i] = m.basis.evaluate(k, point)
		}
		m.factor.solve(column)
		moments.SetVec(k, floats.Dot(column, residual))
		for j := range k + 1 {
			gram.SetSym(j, k, floats.Dot(column, m.whitened[j]))
		}
		// A small ridge term lets collinear inputs share a coefficient.
		gram.SetSym(k, k, gram.At(k, k)*(1+1e-10))
	}
	var normal mat.Cholesky
	m.trend = make([]float64, p)
	if !normal.Factorize(gram) || normal.SolveVecTo(mat.NewVecDense(p, m.trend), moments) != nil ||
		normal.InverseTo(&m.trendCovariance) != nil {
		return errors.New("the samples do not determine a trend")
	}
	for k, column := range m.whitened {
		floats.AddScaled(residual, -m.trend[k], column)
	}
	m.variance = max(floats.Dot(residual, residual)/float64(len(x)), 1e-100)
	m.factor.solveTransposed(residual)
	m.weights = residual
	return nil
}

// Shape returns the model's hyperparameters, for FitShape.
func (m *Model) Shape() Shape { return m.shape }

// ProcessVariance returns the variance of the true value around the trend.
func (m *Model) ProcessVariance() float64 { return m.variance }

// Predict returns the expected value at x, and the variance of that estimate without the noise.
func (m *Model) Predict(x []float64) (mean, variance float64) {
	n, p := len(m.factor), len(m.trend)
	scratch := make([]float64, n+p+len(x))
	correlation, unexplained, point := scratch[:n], scratch[n:n+p], scratch[n+p:]
	computeCorrelations(correlation, floats.DivTo(point, x, m.shape.Scales), m.points)
	mean = floats.Dot(correlation, m.weights)
	m.factor.solve(correlation)
	variance = 1 - floats.Dot(correlation, correlation)
	for k, column := range m.whitened {
		mean += m.trend[k] * m.basis.evaluate(k, x)
		unexplained[k] = m.basis.evaluate(k, x) - floats.Dot(column, correlation)
	}
	for j, u := range unexplained {
		for k, v := range unexplained {
			variance += u * m.trendCovariance.At(j, k) * v
		}
	}
	return mean, m.variance * max(variance, 0)
}

// A basis is the functions that a trend is made of: a constant, then each input that varies.
type basis []struct {
	input        int
	mean, spread float64
}

func newBasis(x [][]float64, trend Trend) basis {
	// With few samples, a linear trend would leave no degrees of freedom to estimate the variance.
	if trend == Ordinary || len(x) < 2*(len(x[0])+1) {
		return nil
	}
	b := make(basis, len(x[0]))
	used := 0
	for k := range x[0] {
		if mean, stdDev := computeMoments(x, k); stdDev > 0 {
			b[used].input, b[used].mean, b[used].spread = k, mean, stdDev
			used++
		}
	}
	return b[:used]
}

func (b basis) size() int { return len(b) + 1 }

func (b basis) evaluate(k int, x []float64) float64 {
	if k == 0 {
		return 1
	}
	f := b[k-1]
	return (x[f.input] - f.mean) / f.spread
}

// computeMoments returns the mean and standard deviation of an input; the latter is zero if it is constant.
func computeMoments(x [][]float64, input int) (mean, stdDev float64) {
	values := make([]float64, len(x))
	for i, point := range x {
		values[i] = point[input]
	}
	mean, stdDev = stat.MeanStdDev(values, nil)
	if stdDev < 1e-9*math.Abs(mean) {
		return mean, 0
	}
	return mean, stdDev
}
