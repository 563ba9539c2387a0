package regress

import (
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/stat"
)

// FitREPTree grows a regression tree on two thirds of the rows, prunes it to reduce the error on
// the other third, and then sets its leaves from all the rows.
func FitREPTree(d Data) *Tree {
	mean, variance := stat.PopMeanVariance(d.Y, nil)
	g := treeBuilder{y: make([]float64, len(d.Y)), minVariance: 1e-3 * variance, minRows: 2}
	for i, y := range d.Y {
		g.y[i] = y - mean
	}
	order := rand.New(rand.NewPCG(1, 1)).Perm(len(d.Y))
	heldOut, grown := order[:len(order)/3], order[len(order)/3:]
	slices.Sort(grown)
	root := g.grow(d.X, grown)
	pruneREP(root, Data{X: d.X, Y: g.y}, heldOut)
	tree := &Tree{}
	tree.appendBranch(root, func(b *buildNode) Linear { return Linear{Intercept: mean + b.model.Intercept} })
	return tree
}

// pruneREP returns the squared error of what is left of b on the heldOut rows, which it reorders.
func pruneREP(b *buildNode, d Data, heldOut []int) float64 {
	var residuals targetSums
	for _, row := range heldOut {
		residuals = residuals.add(d.Y[row] - b.model.Intercept)
	}
	b.model.Intercept += residuals.sum / (residuals.n + float64(len(b.rows)))
	if b.left == nil {
		return residuals.squares
	}
	cut := 0
	for i, row := range heldOut {
		if d.X[row][b.column] <= b.split {
			heldOut[i], heldOut[cut] = heldOut[cut], row
			cut++
		}
	}
	if below := pruneREP(b.left, d, heldOut[:cut]) + pruneREP(b.right, d, heldOut[cut:]); below < residuals.squares {
		return below
	}
	b.left, b.right = nil, nil
	return residuals.squares
}
