package regress

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
)

// Kernel is a support-vector machine whose kernel is the sum of a linear and a Gaussian one.
// The Gaussian part is spanned by a fixed number of training rows (Nyström's method), so that
// fitting takes time linear in the rows and the model stays small.
type Kernel struct {
	Scale   scale       `json:"scale"`
	Centers [][]float64 `json:"centres"`
	// Sum weights the scaled columns, and then the kernel similarity to each center.
	Sum Linear `json:"sum"`
}

const (
	maxCenters = 64
	// cost is C, the weight of the error relative to the regularization, on a standardized target.
	cost = 1.0
)

// Predict implements Model.
func (k *Kernel) Predict(x []float64) float64 {
	var buffer [128]float64
	expanded := append(buffer[:0], x...)
	k.Scale.apply(expanded, x)
	return k.Scale.unscaleTarget(k.Sum.Predict(k.appendSimilarities(expanded, expanded)))
}

func (k *Kernel) appendSimilarities(to, scaled []float64) []float64 {
	gamma := 0.5 / float64(max(len(scaled), 1))
	for _, center := range k.Centers {
		distance := 0.0
		for j, value := range scaled {
			distance += (value - center[j]) * (value - center[j])
		}
		to = append(to, math.Exp(-gamma*distance))
	}
	return to
}

// Check implements Model.
func (k *Kernel) Check(width int) error {
	if len(k.Scale.Mean) != width+1 || len(k.Scale.Gain) != width+1 || len(k.Centers) > maxCenters ||
		slices.ContainsFunc(k.Centers, func(center []float64) bool { return len(center) != width }) {
		return errors.New("the support vectors do not match the features")
	}
	return k.Sum.Check(width + len(k.Centers))
}

// FitSVR fits support-vector regression, with the ε-insensitive loss, by coordinate descent on the dual.
func FitSVR(d Data) *Kernel {
	return fitKernel(d, func(rows [][]float64) Linear {
		const epsilon, tolerance, maxPasses, maxVisits = 0.01, 0.01, 200, 600_000
		p, random := len(rows[0])-1, rand.New(rand.NewPCG(1, 2))
		model, dual, order := Linear{Weights: make([]float64, p)}, make([]float64, len(rows)), listIndexes(len(rows))
		// The iterate jitters when it is stopped early; the mean of its later values does not.
		mean, averaged := Linear{Weights: make([]float64, p)}, 0.0
		passes := max(min(maxPasses, maxVisits/len(rows)), 10)
		for pass := range passes {
			random.Shuffle(len(order), func(a, b int) { order[a], order[b] = order[b], order[a] })
			worst := 0.0
			for _, i := range order {
				x := rows[i][:p]
				curvature := floats.Dot(x, x) + 1
				free := dual[i] + (rows[i][p]-model.Predict(x))/curvature
				if change := math.Copysign(min(max(math.Abs(free)-epsilon/curvature, 0), cost),
					free) - dual[i]; change != 0 {
					dual[i] += change
					model.Intercept += change
					floats.AddScaled(model.Weights, change, x)
					worst = max(worst, math.Abs(change)*curvature)
				}
			}
			if worst < tolerance {
				return model
			}
			if pass >= passes/2 {
				averaged++
				mean.Intercept += model.Intercept
				floats.Add(mean.Weights, model.Weights)
			}
		}
		mean.Intercept /= averaged
		floats.Scale(1/averaged, mean.Weights)
		return mean
	})
}

// FitLSSVM fits a fixed-size least-squares support-vector machine.
func FitLSSVM(d Data) *Kernel {
	return fitKernel(d, func(rows [][]float64) Linear {
		return computeMoments(rows).solve(listIndexes(len(rows[0])-1), 1/cost).linear()
	})
}

// fitKernel maps rows to a space where the kernel is a dot product, and has solve fit a plane
// there. Each row's last cell is its target.
func fitKernel(d Data, solve func(rows [][]float64) Linear) *Kernel {
	scaled, s := standardize(d)
	k, p, m := &Kernel{Scale: s}, d.width(), min(maxCenters, len(scaled))
	for _, i := range rand.New(rand.NewPCG(1, 3)).Perm(len(scaled))[:m] {
		k.Centers = append(k.Centers, slices.Clone(scaled[i][:p]))
	}
	whiten := k.computeWhitening()
	rows, similarities := newMatrix(len(scaled), p+m+1), make([]float64, 0, m)
	for i, row := range rows {
		copy(row, scaled[i][:p])
		similarities = k.appendSimilarities(similarities[:0], row[:p])
		for c := range m {
			row[p+c] = floats.Dot(whiten[c], similarities[:c+1])
		}
		row[p+m] = scaled[i][p]
	}
	k.Sum = solve(rows)
	weights := slices.Clone(k.Sum.Weights[p:])
	clear(k.Sum.Weights[p:])
	for c, weight := range weights {
		floats.AddScaled(k.Sum.Weights[p:p+c+1], weight, whiten[c])
	}
	return k
}

// computeWhitening returns the rows of the inverse Cholesky factor of the centers' kernel matrix.
func (k *Kernel) computeWhitening() [][]float64 {
	m := len(k.Centers)
	var cells []float64
	for c, center := range k.Centers {
		cells = k.appendSimilarities(cells, center)
		cells[c*m+c] += 1e-4 // keeps the matrix positive definite where centers coincide
	}
	var cholesky mat.Cholesky
	var factor, inverse mat.TriDense
	rows := newMatrix(m, m)
	ok := cholesky.Factorize(mat.NewSymDense(m, cells))
	if ok {
		cholesky.LTo(&factor)
		ok = inverse.InverseTri(&factor) == nil
	}
	for c := range rows {
		if ok {
			mat.Row(rows[c], c, &inverse)
		}
		rows[c] = rows[c][:c+1]
	}
	return rows
}
