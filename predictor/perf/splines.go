package perf

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"panacea/predictor/training/regress"
)

const (
	maxTerms      = 21
	maxDegree     = 2
	knotsPerInput = 12
	// knotCost is Friedman's penalty for choosing a knot, in parameters.
	knotCost = 3
)

// splines are Friedman's multivariate adaptive regression splines (MARS).
type splines struct {
	terms   []term
	weights []float64
}

// A term is a product of hinges. With none it is the constant.
type term []hinge

type hinge struct {
	input      int
	knot, side float64
}

func (t term) evaluate(x []float64) float64 {
	product := 1.0
	for _, h := range t {
		product *= max(h.side*(x[h.input]-h.knot), 0)
	}
	return product
}

func (t term) buildColumn(rows [][]float64) []float64 {
	column := make([]float64, len(rows))
	for i, x := range rows {
		column[i] = t.evaluate(x)
	}
	return column
}

func (s splines) predict(x []float64) (sum float64) {
	for i, t := range s.terms {
		sum += s.weights[i] * t.evaluate(x)
	}
	return sum
}

// fitSplines runs a forward pass that adds terms and a backward pass that removes them one by one. It keeps the
// set with the best generalized cross-validation score.
func fitSplines(data regress.Data) splines {
	terms := growTerms(data)
	best, bestScore := fitWeights(terms, data)
	for len(terms) > 1 {
		next, nextScore := splines{terms: terms[:1]}, math.Inf(1)
		for drop := 1; drop < len(terms); drop++ {
			if s, score := fitWeights(slices.Delete(slices.Clone(terms), drop, drop+1), data); score < nextScore {
				next, nextScore = s, score
			}
		}
		terms = next.terms
		if nextScore < bestScore {
			best, bestScore = next, nextScore
		}
	}
	return best
}

// growTerms keeps an orthonormal basis of the terms so far, so that trying one is a projection.
func growTerms(data regress.Data) []term {
	var terms []term
	var basis [][]float64
	residual := slices.Clone(data.Y)
	for best := []term{nil}; best != nil; {
		for _, t := range best {
			if column, independent := orthonormalize(t.buildColumn(data.X), basis); independent {
				terms, basis = append(terms, t), append(basis, column)
				floats.AddScaled(residual, -floats.Dot(residual, column), column)
			}
		}
		best = nil
		if len(terms)+2 > min(maxTerms, len(data.Y)/5) {
			break
		}
		bestGain := 1e-3*floats.Dot(residual, residual) + 1e-12
		for _, pair := range listHingePairs(terms, data.X) {
			gain, extended := 0.0, slices.Clip(basis)
			for _, t := range pair {
				if column, independent := orthonormalize(t.buildColumn(data.X), extended); independent {
					gain, extended = gain+math.Pow(floats.Dot(residual, column), 2), append(extended, column)
				}
			}
			if gain > bestGain {
				best, bestGain = pair, gain
			}
		}
	}
	return terms
}

func listHingePairs(parents []term, rows [][]float64) (pairs [][]term) {
	for _, parent := range parents {
		for input := range rows[0] {
			if len(parent) == maxDegree || slices.ContainsFunc(parent, func(h hinge) bool { return h.input == input }) {
				continue
			}
			var values []float64
			for _, x := range rows {
				if parent.evaluate(x) > 0 {
					values = append(values, x[input])
				}
			}
			slices.Sort(values)
			// Knots stay clear of the ends, where a hinge would fit one or two rows.
			for i := 0; i < len(values)-8; i += max(len(values)/knotsPerInput, 4) {
				pairs = append(pairs, []term{
					append(slices.Clip(parent), hinge{input, values[i], 1}),
					append(slices.Clip(parent), hinge{input, values[i], -1}),
				})
			}
		}
	}
	return pairs
}

func orthonormalize(column []float64, basis [][]float64) (_ []float64, independent bool) {
	length := floats.Dot(column, column)
	for _, b := range basis {
		floats.AddScaled(column, -floats.Dot(column, b), b)
	}
	rest := floats.Dot(column, column)
	floats.Scale(1/math.Sqrt(rest), column)
	return column, rest > 1e-6*length
}

func fitWeights(terms []term, data regress.Data) (_ splines, score float64) {
	n := len(data.Y)
	design := mat.NewDense(n, len(terms), nil)
	for j, t := range terms {
		design.SetCol(j, t.buildColumn(data.X))
	}
	s := splines{terms, make([]float64, len(terms))}
	if mat.NewVecDense(len(terms), s.weights).SolveVec(design, mat.NewVecDense(n, data.Y)) != nil {
		return s, math.Inf(1)
	}
	for i, x := range data.X {
		score += math.Pow(data.Y[i]-s.predict(x), 2)
	}
	parameters := float64(len(terms)) + knotCost*float64(len(terms)-1)/2
	return s, score / math.Pow(1-parameters/float64(n), 2)
}
