package haproxy

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"panacea/lb"
)

const (
	// A reload resets every server state, so HAProxy is polled faster while a target is draining or idle.
	fastPollInterval = 50 * time.Millisecond
	slowPollInterval = 250 * time.Millisecond
	// problemGracePeriod keeps a reload, or a server that is starting, from being reported as a problem.
	problemGracePeriod = 3 * time.Second
)

// A replica is the state of one HAProxy that the balancer controls.
type replica struct {
	socket
	wake chan struct{}
	// meters is keyed by worker and server, and is nil until the first reading.
	meters map[[2]string]*trafficMeter
	// preloaded says, by PID, whether a worker's counters include its predecessors' traffic.
	preloaded map[string]bool
	// fixedWeightsPID is the worker whose backend has refused weights.
	fixedWeightsPID string

	// The rest is guarded by Balancer.mu. drained is keyed by modeGeneration, and inFlight by runGeneration.
	drained      map[uint64]bool
	inFlight     map[uint64]int
	queued       int
	problem      string
	problemSince time.Time
	// unansweredSince is keyed by runGeneration, and is as of readAt.
	unansweredSince map[uint64]time.Time
	readAt          time.Time
}

func (b *Balancer) runReconcileLoop(ctx context.Context, l *replica) {
	defer l.close()
	immediateStepCount := 0
	for {
		desired, routed := b.computeDesiredServers()
		delay := slowPollInterval
		if slices.ContainsFunc(desired, func(w desiredServer) bool { return w.Mode == lb.Drain || w.Mode == lb.Idle }) {
			delay = fastPollInterval
		}
		if routed && b.reconcile(ctx, l, desired) && immediateStepCount < 3 {
			immediateStepCount, delay = immediateStepCount+1, 0
		} else {
			immediateStepCount = 0
		}
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
		case <-time.After(delay):
		}
	}
}

// reconcile reads HAProxy and corrects it. It reports whether another step should follow at once.
func (b *Balancer) reconcile(ctx context.Context, l *replica, desired []desiredServer) bool {
	defer l.closeMasterSession()
	p := plan{HAProxy: b.options.HAProxy, now: time.Now()}
	workers, err := l.readWorkers(ctx)
	if err == nil {
		err = l.detectPreloadedCounters(workers)
	}
	changed := false
	if err == nil {
		p.build(desired, workers)
		b.updateTraffic(l, desired, workers)
		changed, err = b.applyPlan(l, workers[0], &p)
	}
	if err != nil {
		p.problems, p.drained = append(p.problems, strings.ReplaceAll(err.Error(), "\n", "; ")), nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	l.drained = map[uint64]bool{}
	for _, w := range desired {
		l.drained[w.modeGeneration] = slices.Contains(p.drained, w.ID)
	}
	if l.problem == "" {
		l.problemSince = p.now
	}
	l.problem = strings.Join(p.problems[:min(len(p.problems), 3)], "; ")
	return errors.Is(err, errReloaded) || err == nil && changed
}

// detectPreloadedCounters examines each worker once. With stats-file or shm-stats-file (HAProxy 3.0
// and 3.3), a backend starts with more requests than its process has handled, which CumReq counts.
func (l *replica) detectPreloadedCounters(workers []*worker) error {
	preloaded := map[string]bool{}
	for _, w := range workers {
		isPreloaded, known := l.preloaded[w.pid]
		// Counters that decrease were cleared, or belong to a new process with the same PID.
		if m := l.meters[[2]string{w.pid, w.backend.name}]; m != nil && w.backend.started < m.last.started {
			known = false
		}
		if !known {
			info, err := w.execute("show info")
			if err != nil {
				return err
			}
			requestCount, _ := strconv.ParseUint(parseInfoField(info, "CumReq"), 10, 64) // zero if absent
			isPreloaded = w.backend.started > requestCount
			w.needsBaseline = isPreloaded
		}
		preloaded[w.pid] = isPreloaded
	}
	l.preloaded = preloaded
	return nil
}

// updateTraffic adds what the workers have counted since the last reading to the pool's figures.
func (b *Balancer) updateTraffic(l *replica, desired []desiredServer, workers []*worker) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := l.meters
	l.meters, l.inFlight, l.queued = map[[2]string]*trafficMeter{}, map[uint64]int{}, 0
	l.unansweredSince, l.readAt = map[uint64]time.Time{}, time.Now()
	read := func(w *worker, r statsRow, run uint64) (counters, lb.Traffic) {
		key := [2]string{w.pid, r.name}
		m := before[key]
		// An old worker may share the current one's counters, which must not be counted twice.
		isBaseline := before == nil || w.needsBaseline || w.old && l.preloaded[workers[0].pid]
		if m == nil || isBaseline {
			m = new(trafficMeter)
		}
		if isBaseline {
			m.read(r, 0)
		}
		l.meters[key] = m
		delta, traffic := m.read(r, run)
		if r.isHTTP {
			traffic = m.outcomes.update(l.readAt, delta, traffic)
		}
		if since := m.outcomes.unansweredSince; !since.IsZero() &&
			(l.unansweredSince[run].IsZero() || since.Before(l.unansweredSince[run])) {
			l.unansweredSince[run] = since
		}
		return delta, traffic
	}
	for _, w := range workers {
		backendIncrease, _ := read(w, w.backend, 0)
		b.totals.Arrived += backendIncrease.started
		b.totals.Retried += backendIncrease.retries
		l.queued += w.backend.queued
		// The backend's connection errors are its servers', and the requests that found no server.
		refused := backendIncrease.connectErrors
		for _, server := range w.servers {
			i := slices.IndexFunc(desired, func(w desiredServer) bool { return w.matches(server) })
			var t *target
			if i >= 0 {
				t = b.targets[desired[i].ID]
			}
			if t == nil || t.Run != desired[i].Run {
				t = new(target)
			}
			increase, traffic := read(w, server, t.runGeneration)
			if increase.responses > 0 {
				t.respondedAt = l.readAt
			}
			refused -= min(refused, increase.connectErrors)
			t.traffic, b.totals.Served = t.traffic.Plus(traffic), b.totals.Served.Plus(traffic)
			l.inFlight[t.runGeneration] += server.inFlight + server.queued
		}
		b.totals.Refused += refused
		w.needsBaseline = false
	}
	for _, w := range desired {
		if t := b.targets[w.ID]; t != nil && t.modeGeneration == w.modeGeneration && w.isPastDeadline(time.Now()) &&
			t.cutGenerations[l] != w.modeGeneration {
			cut := lb.Traffic{Cut: uint64(l.inFlight[t.runGeneration])}
			t.traffic, b.totals.Served = t.traffic.Plus(cut), b.totals.Served.Plus(cut)
			t.cutGenerations[l] = w.modeGeneration
		}
	}
}
