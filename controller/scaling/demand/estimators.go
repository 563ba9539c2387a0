package demand

import (
	"math"
	"slices"
	"sort"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
)

// regression is weighted least squares with exponential forgetting.
type regression struct {
	Gram    [featureCount * featureCount]float64 `json:"gram"`
	Moments [featureCount]float64                `json:"moments"`
	Weights [featureCount]float64                `json:"weights"`
}

func (r *regression) add(x [featureCount]float64, y, weight float64) {
	for i, v := range x {
		floats.AddScaled(r.Gram[i*featureCount:(i+1)*featureCount], weight*v, x[:])
	}
	floats.AddScaled(r.Moments[:], weight*y, x[:])
}

// refresh decays the statistics by decay, and solves for the weights. overlap is the number of concurrent
// forecasts, whose errors are correlated.
func (r *regression) refresh(decay float64, overlap int) {
	floats.Scale(decay, r.Gram[:])
	floats.Scale(decay, r.Moments[:])
	// The ridge penalty shrinks the forecast toward the current level until there is enough data.
	gram := r.Gram
	for i := range featureCount {
		gram[i*featureCount+i] = gram[i*featureCount+i]*1.001 + 20*float64(overlap)
	}
	var normal mat.Cholesky
	var weights mat.VecDense
	if normal.Factorize(mat.NewSymDense(featureCount, gram[:])) &&
		normal.SolveVecTo(&weights, mat.NewVecDense(featureCount, r.Moments[:])) == nil {
		copy(r.Weights[:], weights.RawVector().Data)
	}
}

// spread holds the weights of the error features. The weighted sum, the width, is twice the error's
// standard deviation.
type spread [spreadFeatureCount]float64

func (s *spread) initialize() {
	for i := range s {
		s[i] = 0.4
	}
}

func (s *spread) computeWidth(x [spreadFeatureCount]float64) float64 { return floats.Dot(s[:], x[:]) }

// add takes a multiplicative gradient step on the likelihood of a normal error, which keeps every weight
// positive. residual is clamped to between zero and two widths.
func (s *spread) add(x [spreadFeatureCount]float64, residual, width float64) {
	const learningRate = 0.00045
	z := min(max(residual/width, 0), 2)
	gradient := 8*z*z - 1
	for i := range s {
		s[i] = max(s[i]+learningRate*gradient*min(x[i]/width, 3)*math.Sqrt(s[i]), 0.01)
	}
}

// errorHistogram is the distribution of errors, in widths. Its bins widen away from zero. The last, from
// about eight widths, is unbounded, so that no headroom is planned for such outliers.
type errorHistogram struct {
	Counts   [tailBins]float64 `json:"counts"`
	Survival [tailBins]float64 `json:"beyond"`
}

const (
	tailBins    = 96
	zeroBin     = 40
	binsPerUnit = 16.0
)

func computeBinPosition(z float64) float64 {
	return min(max(zeroBin+binsPerUnit*math.Asinh(2*z), 0), tailBins-1)
}

// initialize seeds the counts with a heavy-tailed prior that a few minutes of errors outweigh.
func (t *errorHistogram) initialize() {
	for i := range t.Counts {
		t.Counts[i] = 2 * math.Exp(-math.Pow((float64(i)-zeroBin)/binsPerUnit, 2)/1.2)
	}
	t.refresh(1)
}

func (t *errorHistogram) add(z float64) { t.Counts[int(computeBinPosition(z))]++ }

func (t *errorHistogram) refresh(decay float64) {
	floats.Scale(decay, t.Counts[:])
	total, beyond := floats.Sum(t.Counts[:]), 0.0
	for i, count := range slices.Backward(t.Counts[:]) {
		beyond += count / total
		t.Survival[i] = beyond
	}
}

func (t *errorHistogram) computeSurvival(z float64) float64 {
	bin, part := math.Modf(computeBinPosition(z))
	return t.Survival[int(bin)]*(1-part) + t.Survival[min(int(bin)+1, tailBins-1)]*part
}

// computeUpperQuantile is the inverse of computeSurvival.
func (t *errorHistogram) computeUpperQuantile(risk float64) float64 {
	bin := sort.Search(tailBins-2, func(i int) bool { return t.Survival[i+1] < risk })
	at := float64(bin) + min((t.Survival[bin]-risk)/max(t.Survival[bin]-t.Survival[bin+1], 1e-12), 1)
	return math.Sinh((at-zeroBin)/binsPerUnit) / 2
}
