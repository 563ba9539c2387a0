package topology

import "slices"

// side is where a node lies relative to a cut.
type side int

const (
	sinkSide side = iota
	onCut
	sourceSide
)

// findCut looks for fewer than Degree nodes whose loss splits a graph in which every node has
// Degree distinct neighbors. It returns each node's side, or nil if there is no such cut.
//
// This is Even's algorithm: the first Degree nodes must be Degree-connected to each other, and each later node
// to the set of those before it. Most searches therefore end within a few steps.
func findCut(adjacent [][]int) []side {
	f := fan{adjacent: adjacent, predecessor: make([]int, len(adjacent)), searchParent: make([]int, 2*len(adjacent))}
	for source := range adjacent {
		if source >= Degree {
			if !f.findDisjointPaths(source, func(n int) bool { return n < source }) {
				return f.classifySides()
			}
			continue
		}
		for other := range source {
			isAdjacentToOther := func(n int) bool { return slices.Contains(adjacent[other], n) }
			if !isAdjacentToOther(source) && !f.findDisjointPaths(source, isAdjacentToOther) {
				return f.classifySides()
			}
		}
	}
	return nil
}

// A fan is a set of paths from one source that share no other node. It is found as a flow in
// which node n is an entry, 2n, joined to an exit, 2n+1, that only one path may use.
//
// Both tables hold an index plus one, so that zero means none.
type fan struct {
	adjacent     [][]int
	predecessor  []int // for each node on a path, the node before it
	searchParent []int // for each entry and exit that the last search reached, the one before it
	queue        []int
}

func (f *fan) findDisjointPaths(source int, isTarget func(int) bool) bool {
	clear(f.predecessor)
	for range Degree {
		if !f.addPath(source, isTarget) {
			return false
		}
	}
	return true
}

func (f *fan) addPath(source int, isTarget func(int) bool) bool {
	for _, reached := range f.queue {
		f.searchParent[reached] = 0
	}
	start := 2*source + 1
	f.queue = f.queue[:0]
	f.visit(start, start)
	for i := 0; i < len(f.queue); i++ { //nolint:intrange // the queue grows
		at := f.queue[i]
		n, isExit := at/2, at%2 == 1
		switch {
		case isExit:
			for _, next := range f.adjacent[n] {
				if next != source {
					f.visit(2*next, at)
				}
			}
			if f.predecessor[n] != 0 {
				f.visit(2*n, at)
			}
		case f.predecessor[n] != 0:
			f.visit(2*(f.predecessor[n]-1)+1, at)
		case isTarget(n):
			f.augmentPath(start, at)
			return true
		default:
			f.visit(at+1, at)
		}
	}
	return false
}

func (f *fan) visit(next, from int) {
	if f.searchParent[next] == 0 {
		f.searchParent[next] = from + 1
		f.queue = append(f.queue, next)
	}
}

func (f *fan) augmentPath(start, end int) {
	for at := end; at != start; at = f.searchParent[at] - 1 {
		if at%2 == 1 {
			continue
		}
		if n, before := at/2, (f.searchParent[at]-1)/2; before == n {
			f.predecessor[n] = 0
		} else {
			f.predecessor[n] = before + 1
		}
	}
}

// classifySides derives the cut from the nodes that the last, failed search visited.
func (f *fan) classifySides() []side {
	sides := make([]side, len(f.adjacent))
	for n := range sides {
		if f.searchParent[2*n+1] != 0 {
			sides[n] = sourceSide
		} else if f.searchParent[2*n] != 0 {
			sides[n] = onCut
		}
	}
	return sides
}
