// Package regress fits plain regressors to a matrix: linear, Lasso, median, M5P, REPTree, SVR and
// LS-SVM. Fits are deterministic, and the models marshal to JSON.
package regress

import (
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
)

// Data is a training set: at least one row, all of one width, with finite values. Fits leave it
// unchanged.
type Data struct {
	X [][]float64
	Y []float64
}

// Model predicts a target from a row as wide as those it was fitted to.
type Model interface {
	Predict(x []float64) float64
	// Check rejects a model, such as one from a file, that cannot predict from rows of this width.
	Check(width int) error
}

func (d Data) width() int { return len(d.X[0]) }

// scale maps columns, and the target after them, to zero mean and unit variance.
type scale struct {
	Mean []float64 `json:"mean"`
	// Gain is one over the standard deviation, or zero for a constant column.
	Gain []float64 `json:"gain"`
}

// standardize returns rows that hold the scaled columns and then the scaled target.
func standardize(d Data) ([][]float64, scale) {
	p := d.width()
	s := scale{Mean: make([]float64, p+1), Gain: make([]float64, p+1)}
	rows := newMatrix(len(d.X), p+1)
	for i, row := range rows {
		copy(row, d.X[i])
		row[p] = d.Y[i]
	}
	column := make([]float64, len(rows))
	for j := range p + 1 {
		for i, row := range rows {
			column[i] = row[j]
		}
		mean, deviation := stat.PopMeanStdDev(column, nil)
		s.Mean[j] = mean
		if deviation > 1e-12*math.Abs(mean) {
			s.Gain[j] = 1 / deviation
		}
	}
	for _, row := range rows {
		s.apply(row, row)
	}
	return rows, s
}

func (s scale) apply(to, x []float64) {
	for j, value := range x {
		to[j] = (value - s.Mean[j]) * s.Gain[j]
	}
}

// unscaleTarget undoes the scaling of the target.
func (s scale) unscaleTarget(y float64) float64 {
	last := len(s.Mean) - 1
	if s.Gain[last] == 0 {
		return s.Mean[last]
	}
	return s.Mean[last] + y/s.Gain[last]
}

// unscaleModel rewrites a model of scaled rows for raw ones.
func (s scale) unscaleModel(scaled Linear) Linear {
	raw := Linear{Intercept: s.unscaleTarget(scaled.Intercept), Weights: make([]float64, len(scaled.Weights))}
	if gain := s.Gain[len(s.Gain)-1]; gain > 0 {
		for j, weight := range scaled.Weights {
			raw.Weights[j] = weight * s.Gain[j] / gain
			raw.Intercept -= raw.Weights[j] * s.Mean[j]
		}
	}
	return raw
}

func newMatrix(rows, columns int) [][]float64 {
	cells, m := make([]float64, rows*columns), make([][]float64, rows)
	for i := range m {
		m[i] = cells[i*columns : (i+1)*columns : (i+1)*columns]
	}
	return m
}

// moments are the sums from which any least-squares fit to a set of rows follows. The last
// column is the target.
type moments struct {
	n        float64
	sums     []float64
	products []float64 // lower triangle, by rows
}

func newMoments(columns int) *moments {
	cells := make([]float64, columns+columns*(columns+1)/2)
	return &moments{sums: cells[:columns], products: cells[columns:]}
}

func computeMoments(rows [][]float64) *moments {
	m := newMoments(len(rows[0]))
	for _, row := range rows {
		m.add(row, 1)
	}
	return m
}

func (m *moments) add(row []float64, weight float64) {
	m.n += weight
	products := m.products
	for i, value := range row {
		m.sums[i] += weight * value
		floats.AddScaled(products[:i+1], weight*value, row[:i+1])
		products = products[i+1:]
	}
}

func (m *moments) merge(other *moments) {
	m.n += other.n
	floats.Add(m.sums, other.sums)
	floats.Add(m.products, other.products)
}

func (m *moments) targetIndex() int { return len(m.sums) - 1 }

// scatter is the sum of the products of two columns' deviations from their means.
func (m *moments) scatter(i, j int) float64 {
	if j > i {
		i, j = j, i
	}
	return m.products[i*(i+1)/2+j] - m.sums[i]*m.sums[j]/m.n
}

func listIndexes(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}
