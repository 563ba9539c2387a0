package pool

import (
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/lb"
)

const (
	// simBatch is how many requests arrive, and finish, together.
	simBatch = 10
	// simMaxLatency is within the shortest drain deadline.
	simMaxLatency = 3 * time.Second
	// simCheckLag is how long health checks take to notice a change.
	simCheckLag = 600 * time.Millisecond
)

// A simBalancer implements the contract of lb.Balancer, and serves the simulated load.
type simBalancer struct {
	simulation *simulation
	routing    lb.Routing
	targets    map[string]*simTarget
	// held has the arrival times of the batches that wait for a target.
	held []time.Duration
	turn int
}

type simTarget struct {
	lb.Target
	lb.TargetObservation
	service  *service
	agreedAt time.Duration
	batches  []batch
}

type batch struct {
	doneAt time.Duration
	// lastResort batches would have been refused, had they not been sent to a standby.
	lastResort bool
}

func (b *simBalancer) Route(routing lb.Routing) {
	b.simulation.checkRouting(b.routing, routing)
	b.routing = routing
	next := map[string]*simTarget{}
	for _, target := range routing.Targets {
		t := b.targets[target.ID]
		if t == nil || t.Target.Run != target.Run {
			t = &simTarget{service: b.simulation.services[target.ID], agreedAt: b.simulation.now}
			t.TargetObservation.Run, t.Health = target.Run, fleet.Unchecked
		}
		t.Target, next[target.ID] = target, t
	}
	b.targets = next
}

func (b *simBalancer) Observe() lb.Observation {
	seen := lb.Observation{Targets: make(map[string]lb.TargetObservation, len(b.targets)), Queued: len(b.held) * simBatch}
	for id, t := range b.targets {
		t.InFlight, t.Drained = len(t.batches)*simBatch, t.Mode == lb.Drain && len(t.batches) == 0
		seen.Targets[id], seen.Served = t.TargetObservation, seen.Served.Plus(t.Traffic)
	}
	return seen
}

func (b *simBalancer) Close() error { return nil }

func (b *simBalancer) serveLoad() {
	w := b.simulation
	for _, target := range b.routing.Targets {
		t := b.targets[target.ID]
		t.check(w.now)
		t.batches = slices.DeleteFunc(t.batches, func(r batch) bool {
			if r.doneAt > w.now {
				return false
			}
			t.Requests += simBatch
			t.Latency += simBatch * 20 * time.Millisecond
			return true
		})
		if t.Mode == lb.Drain && len(t.batches) > 0 && !time.Now().Before(t.Deadline) {
			w.checkCut(t)
			t.batches = nil
		}
	}
	b.held = slices.DeleteFunc(append(b.held, w.now), func(arrived time.Duration) bool {
		if b.send(lb.Serve) || b.send(lb.Reserve) {
			return true
		}
		if w.now-arrived < b.routing.NoTargetTimeout {
			return false
		}
		w.checkRefusal()
		return true
	})
	w.checkStall(len(b.held) > 0)
}

func (t *simTarget) check(now time.Duration) {
	truth := fleet.Healthy
	if !t.service.isResponding(now) || now < t.service.unhealthyUntil {
		truth = fleet.Unhealthy
	}
	switch {
	case truth == t.Health || truth == fleet.Unhealthy && t.Health == fleet.Unchecked:
		t.agreedAt = now
	case t.Health == fleet.Unchecked || now-t.agreedAt >= simCheckLag:
		t.Health = truth
	}
}

// send passes over a service that refuses the connection, as a safe retry does.
func (b *simBalancer) send(mode lb.Mode) bool {
	w := b.simulation
	for range b.routing.Targets {
		b.turn++
		t := b.targets[b.routing.Targets[b.turn%len(b.routing.Targets)].ID]
		if t.Mode != mode || t.Health != fleet.Healthy || !t.service.isResponding(w.now) {
			continue
		}
		takes := time.Duration(0)
		if w.random.IntN(10) == 0 {
			takes = w.randomDuration(0, simMaxLatency)
		}
		t.batches = append(t.batches, batch{w.now + takes, mode == lb.Reserve})
		w.count["requests"] += simBatch
		t.service.memory += t.service.leak * simBatch
		if t.service.memory >= simMemoryLimit {
			w.checkExhaustion(t.service)
			w.killService(t.service)
		}
		return true
	}
	return false
}

func (b *simBalancer) dropRequests(s *service) {
	if t := b.targets[s.id]; t != nil {
		t.batches = nil
	}
}
