package kriging

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/optimize"
)

// The search runs over the logarithms of the length scales, in standard deviations of their inputs, and of the
// noise. A quadratic penalty applies outside these bounds.
const (
	minLogScale, maxLogScale = -3.5, 5.0
	minLogNoise, maxLogNoise = -15.0, 5.0
	boundPenaltyWeight       = 5.0
)

const (
	// The search first runs on pilotSampleCount samples, from several initial points, so that the expensive search
	// over all samples starts near the optimum.
	pilotSampleCount = 200
	// convergenceTolerance is the gain in log likelihood below which the search stops.
	convergenceTolerance = 0.05
)

// likelihood is the negative log likelihood of a shape, with the trend and the process's variance
// at their best for that shape.
type likelihood struct {
	x              [][]float64
	y              []float64
	stdDevs        []float64
	model          Model
	correlation    lowerTriangular // the correlation, which factorizing overwrites
	cachedLogs     []float64
	value          float64
	cachedGradient []float64 // nil until computed
}

func findMostLikelyShape(x [][]float64, y []float64, trend Trend) Shape {
	stdDevs := make([]float64, len(x[0]))
	for k := range stdDevs {
		_, stdDevs[k] = computeMoments(x, k)
		if stdDevs[k] == 0 {
			stdDevs[k] = 1
		}
	}
	newLikelihood := func(n int) *likelihood {
		l := &likelihood{stdDevs: stdDevs, correlation: newLowerTriangular(n)}
		for i := range n {
			l.x, l.y = append(l.x, x[i*len(x)/n]), append(l.y, y[i*len(x)/n])
		}
		l.model = Model{basis: newBasis(l.x, trend), factor: newLowerTriangular(n)}
		return l
	}
	pilot := newLikelihood(min(len(x), pilotSampleCount))
	start := func(logScale, logNoise float64) []float64 {
		return append(slices.Repeat([]float64{logScale}, len(stdDevs)), logNoise)
	}
	best, value := pilot.minimize(start(0.5, -3))
	if other, otherValue := pilot.minimize(start(-1, -2)); otherValue < value {
		best = other
	}
	if len(x) > len(pilot.x) {
		best, _ = newLikelihood(len(x)).minimize(best)
	}
	return pilot.buildShape(best)
}

func (l *likelihood) buildShape(logs []float64) Shape {
	shape := Shape{Scales: make([]float64, len(l.stdDevs)), Noise: math.Exp(logs[len(l.stdDevs)])}
	for k, stdDev := range l.stdDevs {
		shape.Scales[k] = stdDev * math.Exp(logs[k])
	}
	return shape
}

func (l *likelihood) minimize(start []float64) (best []float64, value float64) {
	problem := optimize.Problem{Func: l.evaluate, Grad: l.gradient}
	settings := optimize.Settings{
		FuncEvaluations:   60,
		GradientThreshold: 0.1,
		Converger:         &optimize.FunctionConverge{Absolute: convergenceTolerance, Iterations: 2},
	}
	// A line search that fails near the optimum still leaves the best point so far.
	result, _ := optimize.Minimize(problem, start, &settings, &optimize.LBFGS{})
	if result == nil || !(result.F < infeasibleLoss) {
		return start, infeasibleLoss
	}
	return result.X, result.F
}

// infeasibleLoss is finite because gonum's line search fails on an infinite value.
const infeasibleLoss = 1e12

func (l *likelihood) evaluate(logs []float64) float64 {
	if slices.Equal(logs, l.cachedLogs) {
		return l.value
	}
	l.cachedLogs, l.cachedGradient, l.value = slices.Clone(logs), nil, infeasibleLoss
	m := &l.model
	m.shape = l.buildShape(logs)
	m.fillCorrelation(l.x)
	for i, row := range m.factor {
		copy(l.correlation[i], row)
	}
	if m.estimateTrend(l.x, l.y) != nil {
		return l.value
	}
	l.value = float64(len(l.x)) / 2 * math.Log(m.variance)
	for i, row := range m.factor {
		l.value += math.Log(row[i])
	}
	for k := range logs {
		l.value += boundPenaltyWeight * computeBoundExcess(logs, k) * computeBoundExcess(logs, k)
	}
	return l.value
}

func (l *likelihood) gradient(into, logs []float64) {
	if l.evaluate(logs) == infeasibleLoss {
		clear(into)
		return
	}
	if l.cachedGradient == nil {
		l.cachedGradient = l.differentiate()
	}
	for k := range into {
		into[k] = l.cachedGradient[k] + 2*boundPenaltyWeight*computeBoundExcess(logs, k)
	}
}

// differentiate computes ½ tr((R⁻¹ − wwᵀ/σ²) ∂R) for each parameter. It overwrites the factor.
func (l *likelihood) differentiate() []float64 {
	m := &l.model
	m.factor.invert()
	slope := make([]float64, len(l.cachedLogs))
	for i, point := range m.points {
		inverse, correlation, weight := m.factor[i], l.correlation[i], m.weights[i]/m.variance
		for j, other := range m.points[:i] {
			share := (inverse[j] - weight*m.weights[j]) * correlation[j]
			for k, v := range point {
				slope[k] += share * (v - other[k]) * (v - other[k])
			}
		}
		slope[len(point)] += (inverse[i] - weight*m.weights[i]) * m.shape.Noise / 2
	}
	return slope
}

// computeBoundExcess is how far a parameter is past its bounds.
func computeBoundExcess(logs []float64, k int) float64 {
	if k == len(logs)-1 {
		return logs[k] - min(max(logs[k], minLogNoise), maxLogNoise)
	}
	return logs[k] - min(max(logs[k], minLogScale), maxLogScale)
}
