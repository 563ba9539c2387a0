package topology

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func generateNames(seed, size int) []string {
	members := make([]string, size)
	for i := range members {
		members[i] = fmt.Sprintf("host-%d-%d", seed, i)
	}
	return members
}

// isVertexCut reports, by depth-first search, whether removing the given nodes disconnects the graph.
func isVertexCut(adjacent [][]int, removed ...int) bool {
	seen := make([]bool, len(adjacent))
	for _, n := range removed {
		seen[n] = true
	}
	var visit func(int)
	visit = func(n int) {
		if !seen[n] {
			seen[n] = true
			for _, next := range adjacent[n] {
				visit(next)
			}
		}
	}
	visit(slices.Index(seen, false))
	return slices.Contains(seen, false)
}

func hasThreeVertexCut(adjacent [][]int) bool {
	for a := range adjacent {
		for b := range a {
			for c := range b {
				if isVertexCut(adjacent, a, b, c) {
					return true
				}
			}
		}
	}
	return false
}

func TestLinks_CompleteGraphUpToFiveMembers(t *testing.T) {
	for size := range 6 {
		if got := len(Links(generateNames(0, size))); got != size*(size-1)/2 {
			t.Errorf("%d members have %d links", size, got)
		}
	}
}

// By Menger's theorem, if no three nodes disconnect the graph, no combination of three nodes and links does.
func TestBuildGraph_FourRegularAndFourConnected(t *testing.T) {
	for size := 6; size <= 32; size++ {
		for seed := range 60_000 / (size * size * size) {
			g := buildGraph(generateNames(seed, size))
			for n, neighbors := range g.adjacent {
				distinct := slices.Compact(slices.Sorted(slices.Values(neighbors)))
				if len(neighbors) != Degree || len(distinct) != Degree || g.isLinked(n, n) {
					t.Fatalf("size %d, seed %d: %d has neighbors %v", size, seed, n, neighbors)
				}
			}
			if hasThreeVertexCut(g.adjacent) {
				t.Fatalf("size %d, seed %d: three failures split %v", size, seed, g.adjacent)
			}
		}
	}
}

func TestFindCut_MatchesBruteForce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	found := map[bool]int{}
	for range 1000 {
		// Two cliques of five, then random swaps of ends, which join them little by little.
		g, at := graph{adjacent: make([][]int, 10)}, random.Perm(10)
		for a := range 10 {
			for b := a / 5 * 5; b < a; b++ {
				g.addLink(at[a], at[b])
			}
		}
		for range random.IntN(30) {
			a, x := random.IntN(10), random.IntN(10)
			b, y := g.adjacent[a][random.IntN(Degree)], g.adjacent[x][random.IntN(Degree)]
			if a != x && b != y && !g.isLinked(a, x) && !g.isLinked(b, y) {
				g.removeLink(a, b)
				g.removeLink(x, y)
				g.addLink(a, x)
				g.addLink(b, y)
			}
		}
		expected := hasThreeVertexCut(g.adjacent)
		if got := findCut(g.adjacent) != nil; got != expected {
			t.Fatalf("findCut found one: %v, in %v", got, g.adjacent)
		}
		found[expected]++
	}
	if found[true] < 100 || found[false] < 100 {
		t.Errorf("the graphs do not cover both outcomes: %v", found)
	}
}

func TestLinks_LowDiameterAndChurn(t *testing.T) {
	for _, c := range []struct{ size, seeds, hops int }{{8, 500, 2}, {64, 100, 8}, {1000, 5, 16}} {
		var longest, dropped, mostDropped int
		for seed := range c.seeds {
			members := generateNames(seed, c.size+1)
			before, after := Links(members[1:]), Links(members)
			hops, _ := Hops(before)
			gone := len(slices.DeleteFunc(before, func(link Link) bool { return slices.Contains(after, link) }))
			longest, dropped, mostDropped = max(longest, hops), dropped+gone, max(mostDropped, gone)
		}
		mean := float64(dropped) / float64(c.seeds)
		t.Logf("%d members: at most %d hops; a join drops %.1f links, at most %d", c.size, longest, mean, mostDropped)
		if longest > c.hops || mean > 5 {
			t.Errorf("%d members: paths are too long or links move too much", c.size)
		}
	}
}

func TestCandidates_IndependentOfMemberOrder(t *testing.T) {
	members := generateNames(7, 40)
	links := Links(members)
	for _, self := range slices.Clone(members) {
		rand.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
		neighbors, spares := Candidates(members, self)
		if len(neighbors) != Degree || len(spares) != len(members)-1-Degree {
			t.Fatalf("%s has %d neighbors and %d spares", self, len(neighbors), len(spares))
		}
		for _, other := range neighbors {
			if !slices.Contains(links, Link{min(self, other), max(self, other)}) {
				t.Errorf("only %s wants a link to %s", self, other)
			}
		}
	}
}

func BenchmarkLinksOf1000(b *testing.B) {
	members := generateNames(0, 1000)
	for b.Loop() {
		Links(members)
	}
}
