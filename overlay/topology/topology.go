// Package topology chooses each member's four neighbors.
//
// The choice depends only on the set of names, so members with the same member list compute the same links
// without negotiation. Members are placed on two rings, each ordered by a different hash: paths are as short
// as in a random graph, and a join changes one link on each ring. Where the rings share a link, or three
// members form a vertex cut, two links swap endpoints.
package topology

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// Degree is the number of neighbors of each member, given enough members.
const Degree = 4

// Two rings share about two links, however large they are.
const maxSwaps = 32

// A Link joins two members. From sorts before To.
type Link struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// Links returns the links among members, sorted. No three members or links split them.
func Links(members []string) []Link {
	g := buildGraph(members)
	var links []Link
	for a, neighbors := range g.adjacent {
		for _, b := range neighbors {
			if from, to := g.nodes[a].name, g.nodes[b].name; from < to {
				links = append(links, Link{from, to})
			}
		}
	}
	slices.SortFunc(links, func(a, b Link) int { return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To)) })
	return links
}

// Candidates returns the other members in the order in which self should link to them: its neighbors, and then
// the spares that replace unreachable neighbors.
func Candidates(members []string, self string) (neighbors, spares []string) {
	g := buildGraph(members)
	at := slices.IndexFunc(g.nodes, func(n node) bool { return n.name == self })
	if at < 0 {
		return nil, nil
	}
	for step := 1; step < len(g.nodes); step++ {
		if other := (at + step) % len(g.nodes); g.isLinked(at, other) {
			neighbors = append(neighbors, g.nodes[other].name)
		} else {
			spares = append(spares, g.nodes[other].name)
		}
	}
	return neighbors, spares
}

type node struct {
	name string
	id   uint64
}

// A graph's nodes are sorted by id. While it is being built, a link may be there twice.
type graph struct {
	nodes    []node
	adjacent [][]int
}

func buildGraph(members []string) graph {
	var g graph
	for _, name := range members {
		sum := sha256.Sum256([]byte(name))
		g.nodes = append(g.nodes, node{name: name, id: binary.BigEndian.Uint64(sum[:])})
	}
	slices.SortFunc(g.nodes, func(a, b node) int { return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.name, b.name)) })
	g.nodes = slices.Compact(g.nodes)
	g.adjacent = make([][]int, len(g.nodes))
	if len(g.nodes) <= Degree+1 {
		for a := range g.nodes {
			for b := range a {
				g.addLink(a, b)
			}
		}
		return g
	}
	// Swaps can cycle in a small graph, so after maxSwaps the rings are rebuilt with a new salt.
	for salt := uint64(0); ; salt++ {
		clear(g.adjacent)
		g.addRing(hashWords(salt, 0))
		g.addRing(hashWords(salt, 1))
		for range maxSwaps {
			repaired := g.repairOnce()
			if !repaired {
				return g
			}
		}
	}
}

func (g graph) addRing(salt uint64) {
	order := make([]int, len(g.nodes))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Compare(hashWords(salt, g.nodes[a].id), hashWords(salt, g.nodes[b].id))
	})
	for i, a := range order {
		g.addLink(a, order[(i+1)%len(order)])
	}
}

func (g graph) isLinked(a, b int) bool { return slices.Contains(g.adjacent[a], b) }

func (g graph) addLink(a, b int) {
	g.adjacent[a] = append(g.adjacent[a], b)
	g.adjacent[b] = append(g.adjacent[b], a)
}

func (g graph) removeLink(a, b int) {
	for _, end := range [][2]int{{a, b}, {b, a}} {
		i := slices.Index(g.adjacent[end[0]], end[1])
		g.adjacent[end[0]] = slices.Delete(g.adjacent[end[0]], i, i+1)
	}
}

// repairOnce swaps links to remove the first duplicate link or vertex cut, and reports whether it found one.
func (g graph) repairOnce() bool {
	for a, neighbors := range g.adjacent {
		for i, b := range neighbors {
			if slices.Contains(neighbors[:i], b) {
				g.swapEndpoints(a, b, func(x int) bool { return x != a && x != b })
				return true
			}
		}
	}
	sides := findCut(g.adjacent)
	if sides == nil {
		return false
	}
	a, b := g.selectLink(func(x, y int) (uint64, bool) {
		return hashWords(g.nodes[x].id, g.nodes[y].id), sides[x] == sourceSide && sides[y] == sourceSide
	})
	g.swapEndpoints(a, b, func(x int) bool { return sides[x] == sinkSide })
	return true
}

// swapEndpoints replaces a-b and some x-y, both ends of which are eligible, with a-x and b-y.
func (g graph) swapEndpoints(a, b int, eligible func(int) bool) {
	x, y := g.selectLink(func(x, y int) (uint64, bool) {
		rank := hashWords(g.nodes[a].id, g.nodes[b].id, g.nodes[x].id, g.nodes[y].id) >> 1
		if g.isLinked(a, x) || g.isLinked(b, y) {
			rank |= 1 << 63
		}
		return rank, eligible(x) && eligible(y)
	})
	g.removeLink(a, b)
	g.removeLink(x, y)
	g.addLink(a, x)
	g.addLink(b, y)
}

// selectLink returns the allowed link of lowest rank. Ranking by hash keeps the choice the same when
// unrelated members come and go.
func (g graph) selectLink(rank func(x, y int) (value uint64, allowed bool)) (a, b int) {
	lowest := ^uint64(0)
	for x, neighbors := range g.adjacent {
		for _, y := range neighbors {
			if value, allowed := rank(x, y); allowed && value <= lowest {
				lowest, a, b = value, x, y
			}
		}
	}
	return a, b
}

// hashWords hashes words with SplitMix64's finalizer.
func hashWords(words ...uint64) uint64 {
	var h uint64
	for _, word := range words {
		h += word + 0x9e3779b97f4a7c15
		h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
		h = (h ^ h>>27) * 0x94d049bb133111eb
		h ^= h >> 31
	}
	return h
}
