package overlay

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"panacea/overlay/topology"
)

const (
	rejoinInterval = 2 * time.Second
	redialInterval = time.Second
	// shortcutRedialInterval is longer, since a link that only shortens a path is not urgent.
	shortcutRedialInterval = 10 * time.Second
	maxUndebouncedMembers  = 16
	debounceDelay          = time.Second
	maxDebounceDelay       = 10 * time.Second
	minSyncInterval        = 6 * time.Second
	// maxUnreachable is how many unreachable members are retained, in addition to the member count.
	maxUnreachable = 256
	// seedDialerCount is about how many members dial an unreachable seed per round, so that it is not
	// overloaded when it returns.
	seedDialerCount = 16
	// recentlyUnreachableCount is how many of the most recently seen unreachable members get half of the
	// rejoin attempts.
	recentlyUnreachableCount = 8
)

// updateMembers sets members to those that have a route or are alive in memberlist. Either test alone would
// drop a live member: the first when its links fail, the second when only its links work.
func (n *Node) updateMembers() {
	alive := n.gossip.aliveMembers()
	var members []string
	for member, advertisement := range n.advertisements {
		reachable := n.router.Reaches(member)
		if _, known := n.unreachableSince[member]; reachable {
			delete(n.unreachableSince, member)
		} else if !known {
			n.unreachableSince[member] = time.Now()
		}
		if reachable || alive[member] != "" && !advertisement.Left {
			members = append(members, member)
		}
	}
	for member := range alive {
		if _, known := n.advertisements[member]; !known {
			members = append(members, member)
		}
	}
	slices.Sort(members)
	if !slices.Equal(members, n.members) {
		n.log.Debug("members changed", "members", len(members))
		n.members, n.lastChange = members, time.Now()
		if n.firstChange.IsZero() {
			n.firstChange = n.lastChange
		}
	}
}

// selectNeighbors recomputes the neighbors, debounced in a large overlay. When a whole site boots, recomputing
// at each join would open and close many times more links, and each change is flooded to all members.
// Meanwhile spares replace failed neighbors.
func (n *Node) selectNeighbors() {
	isStable := len(n.members) <= maxUndebouncedMembers ||
		time.Since(n.lastChange) >= debounceDelay || time.Since(n.firstChange) >= maxDebounceDelay
	if !n.firstChange.IsZero() && isStable {
		n.firstChange = time.Time{}
		n.neighbors, n.spares = topology.Candidates(n.members, n.config.Name)
	}
}

// reconcileLinks computes neededPeers and dials the missing links: the neighbors, a spare for each failed
// neighbor, and the members that this one has opened streams to.
func (n *Node) reconcileLinks() {
	n.selectNeighbors()
	n.neededPeers = make(map[string]bool, topology.Degree)
	if !n.firstChange.IsZero() && len(n.neighbors) < topology.Degree {
		// The link to a seed may be the only one until neighbors are chosen.
		for member := range n.links {
			n.neededPeers[member] = true
		}
	}
	missing := 0
	for _, member := range n.neighbors {
		n.ensureLink(member, redialInterval)
		if n.hasDialFailed(member) {
			missing++
		}
	}
	for _, member := range n.spares {
		if missing == 0 {
			break
		}
		if !n.hasDialFailed(member) {
			n.ensureLink(member, redialInterval)
			missing--
		}
	}
	for key, s := range n.streams {
		if s.initiator && !n.neededPeers[key.member] {
			n.ensureLink(key.member, shortcutRedialInterval)
		}
	}
}

func (n *Node) ensureLink(member string, retryInterval time.Duration) {
	n.neededPeers[member] = true
	if n.links[member] == nil {
		n.dialLink(member, n.addressOf(member), retryInterval)
	} else if _, isUp := n.advertisements.Link(n.config.Name, member); isUp {
		if a := n.attempts[n.addressOf(member)]; a != nil {
			a.failureCount = 0
		}
	}
}

// hasDialFailed reports whether the last attempt to link to member failed.
func (n *Node) hasDialFailed(member string) bool {
	a := n.attempts[n.addressOf(member)]
	return n.links[member] == nil && a != nil && a.failureCount > 0
}

func (n *Node) addressOf(member string) string {
	if advertisement, ok := n.advertisements[member]; ok {
		return advertisement.Address
	}
	return n.gossip.aliveMembers()[member]
}

// rejoin dials unreachable members to heal a partition, which memberlist never does. One link across the
// partition is enough, since its ends exchange all records.
func (n *Node) rejoin() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dialSeeds()
	n.pruneHistory()
	unreachable := slices.DeleteFunc(n.unreachableMembers(), func(member string) bool { return n.advertisements[member].Left })
	// In total, each unreachable member is dialed a few times per round, regardless of the member count.
	if rand.IntN(len(n.members)) < topology.Degree*len(unreachable) {
		for _, candidateCount := range []int{len(unreachable), min(len(unreachable), recentlyUnreachableCount)} {
			member := unreachable[rand.IntN(candidateCount)]
			n.dialLink(member, n.advertisements[member].Address, redialInterval)
		}
	}
	linked := map[string]string{}
	for _, edge := range n.advertisements[n.config.Name].Edges {
		linked[edge.To] = n.advertisements[edge.To].Address
	}
	// Gossip can miss a member. The sync interval grows, since memberlist may be unable to probe that member.
	stableFor := time.Since(n.lastChange)
	isBehind := len(n.gossip.aliveMembers()) < len(n.members) &&
		min(stableFor, time.Since(n.lastSyncAt)) >= max(minSyncInterval, stableFor/3)
	if isBehind {
		n.lastSyncAt = time.Now()
	}
	n.gossip.syncMembership(n.address, linked, isBehind)
}

func (n *Node) dialSeeds() {
	for _, seed := range n.seeds {
		a := n.attempts[seed]
		if a == nil || !n.router.Reaches(a.peerName) &&
			(a.peerName == "" || rand.IntN(max(len(n.members), 1)) < seedDialerCount) {
			n.dialLink("", seed, redialInterval)
		}
	}
	if len(n.advertisements) > 1 {
		n.bootstrapAddresses = nil
	}
	for _, address := range n.bootstrapAddresses {
		n.dialLink("", address, redialInterval)
	}
}

// unreachableMembers lists the members with no route, the most recent advertisement first.
func (n *Node) unreachableMembers() []string {
	version := func(member string) uint64 { return n.records[recordKey{member, advertisementTopic}].version }
	return slices.SortedFunc(maps.Keys(n.unreachableSince), func(a, b string) int {
		return cmp.Compare(version(b), version(a))
	})
}

// pruneHistory expires old failures and unreachable members. The latter are bounded by count and not by age,
// so that a partition of any duration heals.
func (n *Node) pruneHistory() {
	maps.DeleteFunc(n.timedOutAt, func(_ string, at time.Time) bool {
		return time.Since(at) > failureRetention
	})
	maps.DeleteFunc(n.attempts, func(address string, a *dialAttempt) bool {
		return time.Since(a.startedAt) > failureRetention && !slices.Contains(n.seeds, address)
	})
	keep := maxUnreachable + len(n.members)
	if len(n.unreachableSince) <= keep {
		return
	}
	for _, member := range n.unreachableMembers()[keep:] {
		if time.Since(n.unreachableSince[member]) > failureRetention {
			delete(n.unreachableSince, member)
			delete(n.advertisements, member)
		}
	}
	maps.DeleteFunc(n.records, func(key recordKey, _ record) bool {
		_, known := n.advertisements[key.member]
		return !known
	})
}
