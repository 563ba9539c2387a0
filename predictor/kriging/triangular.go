package kriging

import (
	"math"

	"gonum.org/v1/gonum/floats"
)

// A lowerTriangular is a lower triangular matrix by rows. Its size is a multiple of four, so that all
// its work can go through dot4; the rows that pad it are those of the identity.
type lowerTriangular [][]float64

func padSize(n int) int { return (n + 3) &^ 3 }

func newLowerTriangular(n int) lowerTriangular {
	t := make(lowerTriangular, padSize(n))
	cells := make([]float64, len(t)*(len(t)+1)/2)
	for i := range t {
		t[i], cells = cells[:i+1:i+1], cells[i+1:]
	}
	return t
}

// factorize overwrites a symmetric matrix with its Cholesky factor, and reports whether it has one.
func (t lowerTriangular) factorize() bool {
	for i := 0; i < len(t); i += 4 {
		t[:i].solve4(0, t[i], t[i+1], t[i+2], t[i+3])
		for r := i; r < i+4; r++ {
			row := t[r]
			for j := i; j < r; j++ {
				row[j] = (row[j] - floats.Dot(row[:j], t[j][:j])) / t[j][j]
			}
			rest := row[r] - floats.Dot(row[:r], row[:r])
			if !(rest > 0) {
				return false
			}
			row[r] = math.Sqrt(rest)
		}
	}
	return true
}

// solve4 is solve for four vectors that are zero before from, and are given from there on.
func (t lowerTriangular) solve4(from int, a, b, c, d []float64) {
	for j, row := range t[from:] {
		sums, scale := dot4(row[from:from+j], a, b, c, d), 1/row[from+j]
		a[j], b[j], c[j], d[j] = (a[j]-sums[0])*scale, (b[j]-sums[1])*scale, (c[j]-sums[2])*scale, (d[j]-sums[3])*scale
	}
}

// solve overwrites v with t⁻¹v.
func (t lowerTriangular) solve(v []float64) {
	for i := 0; i < len(t); i += 4 {
		for k, sum := range dot4(v[:i], t[i], t[i+1], t[i+2], t[i+3]) {
			row := t[i+k]
			for j := i; j < i+k; j++ {
				sum += row[j] * v[j]
			}
			v[i+k] = (v[i+k] - sum) / row[i+k]
		}
	}
}

// solveTransposed overwrites v with t⁻ᵀv.
func (t lowerTriangular) solveTransposed(v []float64) {
	for i := len(t) - 1; i >= 0; i-- {
		v[i] /= t[i][i]
		floats.AddScaled(v[:i], -v[i], t[i][:i])
	}
}

// invert overwrites a Cholesky factor with the inverse of the matrix that it is the factor of.
func (t lowerTriangular) invert() {
	n := len(t)
	// Column i of t⁻¹ is zero above row i, and is kept from the first row of its block of four.
	columns := make([][]float64, n)
	cells := make([]float64, n*(n+4)/2)
	for i := range columns {
		size := n - i&^3
		columns[i], cells = cells[:size], cells[size:]
		columns[i][i&3] = 1
	}
	for i := 0; i < n; i += 4 {
		t.solve4(i, columns[i], columns[i+1], columns[i+2], columns[i+3])
	}
	for i := 0; i < n; i += 4 {
		for j := range i + 4 {
			for k, sum := range dot4(columns[j][i-j&^3:], columns[i], columns[i+1], columns[i+2], columns[i+3]) {
				if j <= i+k {
					t[i+k][j] = sum
				}
			}
		}
	}
}
