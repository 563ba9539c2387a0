package haproxy

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/lb"
)

// dynamicServerPrefix starts the names of the servers that Panacea has added, and may therefore delete.
const dynamicServerPrefix = "panacea."

// desiredServer is a snapshot of a target, with the state that its HAProxy server should have.
type desiredServer struct {
	lb.Target
	addresses []netip.AddrPort
	health    fleet.Health
	// state is empty if the server's state is to be left unchanged.
	state adminState
	// weight is zero if the configured weights are kept.
	weight int
	// modeGeneration changes whenever the target's mode changes.
	modeGeneration uint64
	sticky         bool
}

func (w desiredServer) matches(server statsRow) bool {
	return slices.Contains(w.addresses, server.address)
}

func (w desiredServer) dynamicServerName() string {
	return dynamicServerPrefix + strings.ReplaceAll(w.ID, "/", ".")
}

// ownsServer matches by name while the host is unresolved, as it is after each start of the controller.
func (w desiredServer) ownsServer(server statsRow) bool {
	return w.matches(server) || len(w.addresses) == 0 && server.name == w.dynamicServerName()
}

func (w desiredServer) isPastDeadline(now time.Time) bool {
	return w.Mode == lb.Drain && !w.Deadline.IsZero() && !now.Before(w.Deadline)
}

func (w desiredServer) tier() lb.Tier { return lb.TargetState{Mode: w.Mode, Health: w.health}.Tier() }

// assignStates enables the best tier that has a target. If there is none, the servers in service are
// left unchanged, so that failing health checks never empty the backend.
func assignStates(desired []desiredServer) {
	bestTier, hasUnchecked := lb.TierNone, false
	for _, w := range desired {
		bestTier = min(bestTier, w.tier())
		hasUnchecked = hasUnchecked || w.Mode == lb.Serve && w.health == fleet.Unchecked
	}
	// An unchecked target may be serving in HAProxy already, so failover waits for its first check.
	enablesBestTier := bestTier == lb.TierServing || bestTier != lb.TierNone && !hasUnchecked
	for i := range desired {
		w := &desired[i]
		switch {
		case w.Mode == lb.Drain:
			w.state = stateDrain
		case w.tier() == bestTier && enablesBestTier:
			w.state = stateReady
		case w.Mode == lb.Serve && (w.health == fleet.Unchecked || bestTier == lb.TierNone):
			w.state = ""
		default:
			// Unlike drain, maint closes idle connections, and is followed by a slow start.
			w.state = stateMaint
		}
	}
}

// assignWeights scales the targets' weights to HAProxy's 1 to 256.
func assignWeights(desired []desiredServer) {
	maxWeight := 0.0
	for _, w := range desired {
		maxWeight = max(maxWeight, w.Weight)
	}
	for i, w := range desired {
		desired[i].weight = max(1, int(math.Round(256*w.Weight/maxWeight)))
	}
}

// A plan holds the commands that move one HAProxy's current worker towards the desired servers.
type plan struct {
	config.HAProxy
	now time.Time
	// Servers are enabled before others are disabled, so that the backend is never empty in between.
	enableCommands, disableCommands []string
	// weightCommands are sent last, since a backend may reject them all.
	weightCommands []string
	problems       []string
	// drained has the IDs of the targets whose drain is over here.
	drained []string
}

func (p *plan) build(desired []desiredServer, workers []*worker) {
	servers := workers[0].servers
	needsReadyServer := slices.ContainsFunc(desired, func(w desiredServer) bool { return w.state == stateReady })
	hasReadyServer := slices.ContainsFunc(desired, func(w desiredServer) bool {
		return w.state == stateReady && slices.ContainsFunc(servers, func(s statsRow) bool { return s.up && w.matches(s) })
	})
	for _, w := range desired {
		matched, closed := false, true
		for _, server := range servers {
			if !w.matches(server) {
				continue
			}
			matched, closed = true, closed && server.state == stateMaint
			if w.state != stateReady && server.up && w.health == fleet.Healthy && needsReadyServer && !hasReadyServer {
				p.problems = append(p.problems, "no other server up: "+w.ID+" stays in service")
				continue
			}
			p.updateServer(w, server)
		}
		if !matched {
			closed = p.addServer(w, servers)
		}
		if w.Mode == lb.Drain && closed && (w.isPastDeadline(p.now) || countInFlight(w, workers) == 0) {
			p.drained = append(p.drained, w.ID)
		}
	}
	for _, server := range servers {
		if strings.HasPrefix(server.name, dynamicServerPrefix) &&
			!slices.ContainsFunc(desired, func(w desiredServer) bool { return w.ownsServer(server) }) {
			p.removeServer(server)
		}
	}
}

func countInFlight(w desiredServer, workers []*worker) int {
	total := 0
	for _, worker := range workers {
		for _, server := range worker.servers {
			if w.matches(server) {
				total += server.inFlight + server.queued
			}
		}
	}
	return total
}

func (p *plan) updateServer(w desiredServer, server statsRow) {
	name, next := p.Backend+"/"+server.name, w.state
	if w.weight > 0 && w.weight != server.weight {
		p.weightCommands = append(p.weightCommands, fmt.Sprintf("set server %s weight %d", name, w.weight))
	}
	busy := server.inFlight+server.queued > 0
	// A server that HAProxy finds down shows no other state, and is sent nothing.
	finished := !server.up && !busy && !w.sticky && !server.cookie
	if w.Mode == lb.Drain && (finished || w.isPastDeadline(p.now) || server.state == stateMaint) {
		next = stateMaint
	}
	switch next {
	case "", server.state:
	case stateReady:
		p.enableCommands = append(p.enableCommands, "set server "+name+" state ready")
	default:
		p.disableCommands = append(p.disableCommands, "set server "+name+" state "+string(next))
	}
	if busy && w.isPastDeadline(p.now) {
		p.disableCommands = append(p.disableCommands, "shutdown sessions server "+name)
	}
}

// addServer plans a server for w, which has none. It reports whether HAProxy certainly sends w no requests.
func (p *plan) addServer(w desiredServer, servers []statsRow) bool {
	switch {
	case len(w.addresses) == 0:
		p.problems = append(p.problems, fmt.Sprintf("cannot resolve %s, the address of %s", w.Address, w.ID))
		return false
	case !p.AddServers:
		// A server may reach the instance by another address, so its drain cannot be confirmed.
		p.problems = append(p.problems, fmt.Sprintf("backend %s has no server at %s for %s: add one, or set add_servers",
			p.Backend, w.Address, w.ID))
		return false
	}
	name, weight := w.dynamicServerName(), 1
	if slices.ContainsFunc(servers, func(s statsRow) bool { return s.name == name }) {
		return true // the address changed, and the old server is not deleted yet
	}
	for _, server := range servers {
		weight = max(weight, server.weight)
	}
	name = p.Backend + "/" + name
	p.enableCommands = append(p.enableCommands,
		fmt.Sprintf("add server %s %s weight %d %s", name, w.addresses[0], weight, p.ServerOptions))
	if slices.Contains(strings.Fields(p.ServerOptions), "check") {
		p.enableCommands = append(p.enableCommands, "enable health "+name)
	}
	if w.state == stateReady {
		p.enableCommands = append(p.enableCommands, "set server "+name+" state ready")
	}
	return true
}

func (p *plan) removeServer(server statsRow) {
	switch name := p.Backend + "/" + server.name; {
	case server.state != stateMaint:
		p.disableCommands = append(p.disableCommands, "set server "+name+" state maint")
	case server.inFlight+server.queued == 0:
		p.disableCommands = append(p.disableCommands, "del server "+name)
	}
}
