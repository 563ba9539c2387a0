package regress

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

// Tree is a regression tree whose leaves are linear models. The root is the first node.
type Tree struct {
	Nodes []Node `json:"nodes"`
}

// Node is a leaf, or sends rows whose Column is at most Split to the next node and the rest to Right.
type Node struct {
	Leaf   *Linear `json:"leaf,omitempty"`
	Column int     `json:"column,omitempty"`
	Split  float64 `json:"split,omitempty"`
	Right  int     `json:"right,omitempty"`
}

// Predict implements Model.
func (t *Tree) Predict(x []float64) float64 {
	for at := 0; ; {
		switch node := &t.Nodes[at]; {
		case node.Leaf != nil:
			return node.Leaf.Predict(x)
		case x[node.Column] <= node.Split:
			at++
		default:
			at = node.Right
		}
	}
}

// Check implements Model.
func (t *Tree) Check(width int) error {
	if len(t.Nodes) == 0 {
		return errors.New("the tree is empty")
	}
	for at, node := range t.Nodes {
		if node.Leaf != nil {
			if err := node.Leaf.Check(width); err != nil {
				return err
			}
		} else if node.Column < 0 || node.Column >= width || node.Right <= at || node.Right >= len(t.Nodes) {
			return fmt.Errorf("node %d of the tree has a column or child index out of range", at)
		}
	}
	return nil
}

// buildNode is a node of a tree that is being built.
type buildNode struct {
	column      int
	split       float64
	left, right *buildNode // nil in a leaf
	rows        []entry
	model       Linear
}

func (t *Tree) appendBranch(b *buildNode, leaf func(*buildNode) Linear) {
	at := len(t.Nodes)
	if b.left == nil {
		t.Nodes = append(t.Nodes, Node{Leaf: new(leaf(b))})
		return
	}
	t.Nodes = append(t.Nodes, Node{Column: b.column, Split: b.split})
	t.appendBranch(b.left, leaf)
	t.Nodes[at].Right = len(t.Nodes)
	t.appendBranch(b.right, leaf)
}

// entry is a row's value in one column.
type entry struct {
	x   float64
	row int32
}

// targetSums sums targets.
type targetSums struct{ n, sum, squares float64 }

func (t targetSums) add(y float64) targetSums { return targetSums{t.n + 1, t.sum + y, t.squares + y*y} }
func (t targetSums) subtract(o targetSums) targetSums {
	return targetSums{t.n - o.n, t.sum - o.sum, t.squares - o.squares}
}
func (t targetSums) scatter() float64 { return max(t.squares-t.sum*t.sum/t.n, 0) }

// treeBuilder splits rows greedily. Each column is sorted once, and stays sorted within every node.
type treeBuilder struct {
	y []float64
	// A node is split while its variance is above minVariance, leaving on each side at least
	// minRows rows and minShare of its rows.
	minVariance, minShare float64
	minRows               int
	// byDeviation weighs the two sides by standard deviation, as M5 does, and not by variance.
	byDeviation bool

	sorted   [][]entry
	goesLeft []bool
	scratch  []entry
}

// maxDepth bounds the time that unbalanced splits can take.
const maxDepth = 60

func (g *treeBuilder) grow(x [][]float64, rows []int) *buildNode {
	g.goesLeft, g.scratch = make([]bool, len(x)), make([]entry, len(rows))
	// A matrix with no columns gets one constant column, to hold its rows.
	for j := range max(len(x[0]), 1) {
		column := make([]entry, len(rows))
		for i, row := range rows {
			column[i].row = int32(row)
			if j < len(x[row]) {
				column[i].x = x[row][j]
			}
		}
		sortEntries(column, g.scratch)
		g.sorted = append(g.sorted, column)
	}
	return g.buildNode(0, len(rows), 0)
}

// sortEntries is a radix sort, since sorting would otherwise be most of a REPTree's time.
func sortEntries(entries, scratch []entry) {
	if len(entries) < 256 {
		slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.x, b.x) })
		return
	}
	key := func(e entry) uint64 {
		bits := math.Float64bits(e.x)
		return bits ^ (uint64(int64(bits)>>63) | 1<<63)
	}
	// Eight passes leave the result in entries.
	for shift := 0; shift < 64; shift += 8 {
		var starts [257]int
		for _, e := range entries {
			starts[key(e)>>shift&255+1]++
		}
		for digit := range 256 {
			starts[digit+1] += starts[digit]
		}
		for _, e := range entries {
			digit := key(e) >> shift & 255
			scratch[starts[digit]] = e
			starts[digit]++
		}
		entries, scratch = scratch, entries
	}
}

func (g *treeBuilder) buildNode(from, to, depth int) *buildNode {
	b := &buildNode{rows: g.sorted[0][from:to]}
	var all targetSums
	for _, e := range b.rows {
		all = all.add(g.y[e.row])
	}
	b.model.Intercept = all.sum / all.n
	if depth == maxDepth || all.scatter() <= g.minVariance*all.n {
		return b
	}
	best, cut := math.Inf(1), 0
	for j, column := range g.sorted {
		if cost, at := g.findBestSplit(column[from:to], all); cost < best {
			best, cut, b.column = cost, at, j
		}
	}
	if cut == 0 {
		return b
	}
	chosen := g.sorted[b.column][from:to]
	b.split = (chosen[cut-1].x + chosen[cut].x) / 2
	if b.split == chosen[cut].x {
		b.split = chosen[cut-1].x
	}
	for i, e := range chosen {
		g.goesLeft[e.row] = i < cut
	}
	for _, column := range g.sorted {
		g.partition(column[from:to])
	}
	b.left, b.right = g.buildNode(from, from+cut, depth+1), g.buildNode(from+cut, to, depth+1)
	return b
}

// findBestSplit returns how many of the entries should go left, or zero.
func (g *treeBuilder) findBestSplit(entries []entry, all targetSums) (best float64, cut int) {
	least := max(g.minRows, int(g.minShare*all.n))
	best = math.Inf(1)
	var left targetSums
	for i := range len(entries) - least {
		left = left.add(g.y[entries[i].row])
		if i+1 < least || entries[i].x == entries[i+1].x {
			continue
		}
		right := all.subtract(left)
		var cost float64
		if g.byDeviation {
			cost = math.Sqrt(math.Abs(left.n*left.squares-left.sum*left.sum)) +
				math.Sqrt(math.Abs(right.n*right.squares-right.sum*right.sum))
		} else {
			cost = -(left.sum*left.sum*right.n + right.sum*right.sum*left.n) / (left.n * right.n)
		}
		if cost < best {
			best, cut = cost, i+1
		}
	}
	return best, cut
}

// partition writes each entry to both sides and advances one, as a branch here is unpredictable.
func (g *treeBuilder) partition(entries []entry) {
	left, right := 0, 0
	for _, e := range entries {
		entries[left], g.scratch[right] = e, e
		step := 0
		if g.goesLeft[e.row] {
			step = 1
		}
		left, right = left+step, right+1-step
	}
	copy(entries[left:], g.scratch[:right])
}
