package regress

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// FitM5P fits a model tree by Wang and Witten's M5': it grows a tree, fits each node a linear
// model of the columns tested below it, prunes, and smooths each leaf with its ancestors.
func FitM5P(d Data) *Tree {
	rows, s := standardize(d)
	g := treeBuilder{y: make([]float64, len(rows)), minVariance: 0.05 * 0.05, minRows: 2, minShare: 0.2, byDeviation: true}
	for i, row := range rows {
		g.y[i] = row[d.width()]
	}
	root := g.grow(d.X, listIndexes(len(rows)))
	pruneM5(root, rows)
	smoothLeaves(root, Linear{Weights: make([]float64, d.width())}, 1)
	tree := &Tree{}
	tree.appendBranch(root, func(b *buildNode) Linear { return s.unscaleModel(b.model) })
	return tree
}

// subtree holds the pruning statistics of the rows below a node.
type subtree struct {
	*moments
	tested       []int
	squaredError float64
	parameters   int
}

// expectedError inflates the training error for the parameters that were fitted.
func (s subtree) expectedError() float64 {
	factor, v := 10.0, float64(s.parameters)
	if s.n > v {
		factor = (s.n + 2*v) / (s.n - v)
	}
	return factor * math.Sqrt(s.squaredError/s.n)
}

func pruneM5(b *buildNode, rows [][]float64) subtree {
	if b.left == nil {
		m := newMoments(len(rows[0]))
		for _, e := range b.rows {
			m.add(rows[e.row], 1)
		}
		return subtree{moments: m, squaredError: max(m.scatter(m.targetIndex(), m.targetIndex()), 0), parameters: 1}
	}
	kept, right := pruneM5(b.left, rows), pruneM5(b.right, rows)
	kept.merge(right.moments)
	kept.tested = append(append(kept.tested, right.tested...), b.column)
	slices.Sort(kept.tested)
	kept.tested = slices.Compact(kept.tested)
	kept.squaredError += right.squaredError
	kept.parameters += right.parameters + 1

	// The ridge keeps a column that hardly varies in this node from getting a huge weight.
	fit := kept.solve(kept.tested, 1e-3)
	fit.dropWeakColumns()
	b.model = fit.linear()
	pruned := subtree{moments: kept.moments, tested: kept.tested, squaredError: fit.squaredError(), parameters: fit.size}
	if pruned.expectedError() > kept.expectedError() {
		return kept
	}
	b.left, b.right = nil, nil
	return pruned
}

// smoothLeaves folds the models above each leaf into it. A node's prediction reaches the root
// multiplied by share, with above added.
func smoothLeaves(b *buildNode, above Linear, share float64) {
	const parentRows = 15
	plus := func(factor float64) Linear {
		sum := Linear{Intercept: above.Intercept + factor*b.model.Intercept, Weights: slices.Clone(above.Weights)}
		floats.AddScaled(sum.Weights[:len(b.model.Weights)], factor, b.model.Weights)
		return sum
	}
	if b.left == nil {
		b.model = plus(share)
		return
	}
	for _, child := range []*buildNode{b.left, b.right} {
		own := float64(len(child.rows)) / float64(len(child.rows)+parentRows)
		smoothLeaves(child, plus(share*(1-own)), share*own)
	}
}
