package overlay

import (
	"cmp"
	"slices"
	"time"

	"panacea/overlay/routing"
)

// A Route leads to a member.
type Route = routing.Route

// A Member is this node's view of another node, or of itself.
type Member struct {
	Name      string `json:"name"`
	Address   string `json:"address"`
	Reachable bool   `json:"reachable"`
	// Avoid is set while the member asks not to be used as a relay.
	Avoid bool `json:"avoid,omitempty"`
	// KeyGeneration is the gossip key generation that the member last advertised.
	KeyGeneration uint64 `json:"key_generation"`
}

// A Link is a working link between two reachable members. From sorts before To.
type Link struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Delay is the round-trip time.
	Delay time.Duration `json:"delay"`
}

// Route returns the route to member, and whether one exists.
func (n *Node) Route(member string) (Route, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.routeLocked(member)
}

// RoundTrip returns the round-trip time that a connection to member would have, and whether a route exists. It
// may be less than the route's delay, since opening a connection creates a direct link.
func (n *Node) RoundTrip(member string) (time.Duration, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	route, ok := n.routeLocked(member)
	direct := n.gossip.probeRTT(member, n.addressOf(member))
	if direct > 0 && n.links[member] == nil && !n.hasDialFailed(member) {
		return min(direct, route.Delay), ok
	}
	return route.Delay, ok
}

// Members lists the members not known to have left or failed, including this one, sorted by name.
func (n *Node) Members() []Member {
	n.mu.RLock()
	defer n.mu.RUnlock()
	members := make([]Member, len(n.members))
	for i, name := range n.members {
		members[i] = n.describeMember(name)
	}
	return members
}

// Neighbors lists, by name, the members that this one has working links to.
func (n *Node) Neighbors() []Member {
	n.mu.RLock()
	defer n.mu.RUnlock()
	var members []Member
	for _, edge := range n.advertisements[n.config.Name].Edges {
		if _, isUp := n.advertisements.Link(n.config.Name, edge.To); isUp {
			members = append(members, n.describeMember(edge.To))
		}
	}
	return members
}

func (n *Node) describeMember(name string) Member {
	advertisement := n.advertisements[name]
	return Member{
		Name: name, Address: n.addressOf(name), Reachable: n.router.Reaches(name),
		Avoid: advertisement.Avoid, KeyGeneration: advertisement.Key,
	}
}

// Member returns the named member, and whether its advertisement is known.
func (n *Node) Member(name string) (Member, bool) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	_, known := n.advertisements[name]
	return n.describeMember(name), known
}

// UnreachableSince returns the time at which member lost its route, or the zero time.
func (n *Node) UnreachableSince(member string) time.Time {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.unreachableSince[member]
}

// Callers returns the members that have opened connections to this one.
func (n *Node) Callers() map[string]bool {
	n.mu.RLock()
	defer n.mu.RUnlock()
	callers := map[string]bool{}
	for key, s := range n.streams {
		if !s.initiator {
			callers[key.member] = true
		}
	}
	return callers
}

// Links lists the links of the whole overlay, sorted.
func (n *Node) Links() []Link {
	n.mu.RLock()
	defer n.mu.RUnlock()
	var links []Link
	for from, advertisement := range n.advertisements {
		for _, edge := range advertisement.Edges {
			if link, ok := n.advertisements.Link(from, edge.To); ok && from < edge.To && n.router.Reaches(from) {
				links = append(links, Link{From: from, To: edge.To, Delay: link.Delay})
			}
		}
	}
	slices.SortFunc(links, func(a, b Link) int { return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To)) })
	return links
}

// Changed returns a channel that is closed when members, routes or records next change. Call it before reading
// them.
func (n *Node) Changed() <-chan struct{} {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.changed
}

func (n *Node) notifyChanged() {
	close(n.changed)
	n.changed = make(chan struct{})
}
