package regress

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"
)

// Linear is a weighted sum. With no weights it is a constant.
type Linear struct {
	Intercept float64   `json:"intercept"`
	Weights   []float64 `json:"weights,omitempty"`
}

// Predict implements Model.
func (l *Linear) Predict(x []float64) float64 {
	return l.Intercept + floats.Dot(l.Weights, x[:len(l.Weights)])
}

// Check implements Model.
func (l *Linear) Check(width int) error {
	if len(l.Weights) > width {
		return fmt.Errorf("%d weights for %d features", len(l.Weights), width)
	}
	return nil
}

// FitLinear fits by least squares, then drops the columns that are not justified by Akaike's
// criterion. Constant and collinear columns get no weight.
func FitLinear(d Data) *Linear {
	rows, s := standardize(d)
	fit := computeMoments(rows).solve(listIndexes(d.width()), 0)
	fit.dropWeakColumns()
	return new(s.unscaleModel(fit.linear()))
}

// leastSquares is a fit that columns can enter and leave in quadratic time, by the sweep operator.
type leastSquares struct {
	*moments
	columns    []int
	swept      [][]float64 // over columns, then the target
	isIncluded []bool
	size       int // columns that are in, plus the intercept
}

// solve fits the target to columns, with ridge added to each one's scatter.
func (m *moments) solve(columns []int, ridge float64) *leastSquares {
	k := len(columns)
	f := &leastSquares{moments: m, columns: append(columns[:k:k], m.targetIndex()), swept: newMatrix(k+1, k+1),
		isIncluded: make([]bool, k), size: 1}
	for a, i := range f.columns {
		for b, j := range f.columns[:a+1] {
			f.swept[a][b] = m.scatter(i, j)
			f.swept[b][a] = f.swept[a][b]
		}
	}
	for a, i := range columns {
		f.swept[a][a] += ridge
		// The residual of a column that the others explain is rounding error.
		if f.swept[a][a] > 1e-7*m.scatter(i, i)+1e-11*m.n {
			f.sweep(a)
		}
	}
	return f
}

// sweep toggles whether column a is in the model.
func (f *leastSquares) sweep(a int) {
	row, pivot := f.swept[a], f.swept[a][a]
	floats.Scale(1/pivot, row)
	for b, other := range f.swept {
		if factor := other[a]; b != a {
			floats.AddScaled(other, -factor, row)
			other[a] = -factor / pivot
		}
	}
	row[a] = 1 / pivot
	f.isIncluded[a] = !f.isIncluded[a]
	if f.isIncluded[a] {
		f.size++
	} else {
		f.size--
	}
}

func (f *leastSquares) squaredError() float64 {
	return max(f.swept[len(f.isIncluded)][len(f.isIncluded)], 0)
}

// dropWeakColumns drops columns while that adds less than two variances of error each.
func (f *leastSquares) dropWeakColumns() {
	allowed := 2 * f.squaredError() / max(f.n-float64(f.size), 1)
	for {
		cheapest, cost := -1, math.Inf(1)
		for a, in := range f.isIncluded {
			if weight := f.swept[a][len(f.isIncluded)]; in && weight*weight/f.swept[a][a] < cost {
				cheapest, cost = a, weight*weight/f.swept[a][a]
			}
		}
		if cheapest < 0 || cost > allowed {
			return
		}
		f.sweep(cheapest)
	}
}

func (f *leastSquares) linear() Linear {
	l := Linear{Intercept: f.sums[f.targetIndex()] / f.n, Weights: make([]float64, f.targetIndex())}
	for a, in := range f.isIncluded {
		if j := f.columns[a]; in {
			l.Weights[j] = f.swept[a][len(f.isIncluded)]
			l.Intercept -= l.Weights[j] * f.sums[j] / f.n
		}
	}
	return l
}

// FitMedian minimizes the weighted mean of absolute errors plus ridge times half the squared
// weights, by reweighted least squares. Columns are taken at their own scale, and errors below
// smooth count as squared.
func FitMedian(d Data, weights []float64, ridge, smooth float64) *Linear {
	const rounds = 12
	p, total := d.width(), floats.Sum(weights)
	row, model := make([]float64, p+1), Linear{}
	for range rounds {
		m := newMoments(p + 1)
		for i, x := range d.X {
			copy(row, x)
			row[p] = d.Y[i]
			m.add(row, weights[i]/total/max(math.Abs(d.Y[i]-model.Predict(x)), smooth))
		}
		model = m.solve(listIndexes(p), ridge).linear()
	}
	return &model
}
