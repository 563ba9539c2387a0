// Package routing computes least-delay paths from link-state advertisements. It does no IO.
//
// Packets are source-routed, so members with inconsistent maps can drop a packet but cannot make it loop.
package routing

import (
	"container/heap"
	"slices"
	"time"
)

const (
	// hopCost prevents measurement noise from favoring a relayed path.
	hopCost = 2 * time.Millisecond
	// lastResortPenalty exceeds any real delay.
	lastResortPenalty = time.Minute
)

// An Advertisement is the link state that one member floods to all others.
type Advertisement struct {
	// Address is the host:port at which the member accepts links.
	Address string `json:"address"`
	// Avoid asks others to relay through this member only when there is no other path.
	Avoid bool `json:"avoid,omitempty"`
	// Left is set in the last advertisement of a member that shut down gracefully.
	Left bool `json:"left,omitempty"`
	// Key is the generation of the member's gossip key.
	Key   uint64 `json:"key,omitempty"`
	Edges []Edge `json:"edges,omitempty"`
}

// SameConnectivity reports whether a and b have the same Address, Left and edge targets.
func (a Advertisement) SameConnectivity(b Advertisement) bool {
	return a.Address == b.Address && a.Left == b.Left &&
		slices.EqualFunc(a.Edges, b.Edges, func(a, b Edge) bool { return a.To == b.To })
}

// An Edge is one end's view of a working link.
type Edge struct {
	To string `json:"to"`
	// Delay is the round-trip time.
	Delay time.Duration `json:"delay"`
	// Suspect marks a link that failed recently.
	Suspect bool `json:"shaky,omitempty"`
}

// A Map holds the latest advertisement of each member.
type Map map[string]Advertisement

// Link returns the link between two members, with the worse of their advertised values. It exists only if both
// advertise it, so a one-way failure disables both directions.
func (m Map) Link(from, to string) (Edge, bool) {
	forward, ok := m[from].findEdge(to)
	reverse, hasReverse := m[to].findEdge(from)
	delay := min(max(forward.Delay, reverse.Delay, 0), lastResortPenalty)
	return Edge{To: to, Delay: delay, Suspect: forward.Suspect || reverse.Suspect}, ok && hasReverse
}

func (a Advertisement) findEdge(to string) (Edge, bool) {
	for _, edge := range a.Edges {
		if edge.To == to {
			return edge, true
		}
	}
	return Edge{}, false
}

// A Route leads to a member.
type Route struct {
	// Path lists every member on the way, both ends included. It must not be changed.
	Path []string `json:"path"`
	// Delay is the round-trip time.
	Delay time.Duration `json:"delay"`
}

// A Router chooses one member's routes. It is not safe for concurrent use.
type Router struct {
	self          string
	linkState     Map
	best          map[string]hop
	currentRoutes map[string]Route
}

// A hop is the last hop of the cheapest path to a member.
type hop struct {
	to, from string
	cost     time.Duration
}

// NewRouter returns a router that reaches only self.
func NewRouter(self string) *Router {
	r := &Router{self: self, currentRoutes: map[string]Route{}}
	r.Update(nil)
	return r
}

// Update replaces the map, which must not be changed afterwards.
func (r *Router) Update(linkState Map) {
	r.linkState = linkState
	r.best = make(map[string]hop, len(linkState))
	for frontier := (&hopHeap{{to: r.self}}); frontier.Len() > 0; {
		at := heap.Pop(frontier).(hop)
		if r.Reaches(at.to) {
			continue
		}
		r.best[at.to] = at
		for _, edge := range linkState[at.to].Edges {
			if r.Reaches(edge.To) {
				continue
			}
			if link, ok := linkState.Link(at.to, edge.To); ok {
				heap.Push(frontier, hop{to: edge.To, from: at.to, cost: at.cost + r.linkCost(at.to, link)})
			}
		}
	}
	for member := range r.currentRoutes {
		if !r.Reaches(member) {
			delete(r.currentRoutes, member)
		}
	}
}

// Reaches reports whether there is a route to member.
func (r *Router) Reaches(member string) bool {
	_, ok := r.best[member]
	return ok
}

// Route returns the route to member. It keeps the previous path while that is up and its cost is within 10% of
// the best.
func (r *Router) Route(member string) (Route, bool) {
	best, ok := r.best[member]
	if !ok {
		return Route{}, false
	}
	route, cost, isUp := r.evaluatePath(r.currentRoutes[member].Path)
	if !isUp || cost-best.cost > best.cost%lastResortPenalty/10 {
		path := []string{member}
		for at := best; at.to != r.self; at = r.best[at.from] {
			path = append(path, at.from)
		}
		slices.Reverse(path)
		route, _, _ = r.evaluatePath(path)
	}
	r.currentRoutes[member] = route
	return route, true
}

func (r *Router) evaluatePath(path []string) (route Route, cost time.Duration, isUp bool) {
	route.Path = path
	for i := 1; i < len(path); i++ {
		link, ok := r.linkState.Link(path[i-1], path[i])
		if !ok {
			return Route{}, 0, false
		}
		route.Delay += link.Delay
		cost += r.linkCost(path[i-1], link)
	}
	return route, cost, len(path) > 0
}

func (r *Router) linkCost(from string, link Edge) time.Duration {
	cost := link.Delay + hopCost
	if link.Suspect {
		cost += lastResortPenalty
	}
	if from != r.self && r.linkState[from].Avoid {
		cost += lastResortPenalty
	}
	return cost
}

// hopHeap is a min-heap by cost.
type hopHeap []hop

func (s hopHeap) Len() int           { return len(s) }
func (s hopHeap) Less(i, j int) bool { return s[i].cost < s[j].cost }
func (s hopHeap) Swap(i, j int)      { s[i], s[j] = s[j], s[i] }
func (s *hopHeap) Push(x any)        { *s = append(*s, x.(hop)) }

func (s *hopHeap) Pop() any {
	last := (*s)[len(*s)-1]
	*s = (*s)[:len(*s)-1]
	return last
}
