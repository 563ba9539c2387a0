// Package dispatch picks, retries, counts and drains, in the same way for every protocol.
package dispatch

import (
	"cmp"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"panacea/internal/backoff"
	"panacea/internal/fleet"
	"panacea/lb"
	"panacea/lb/health"
)

// Policy holds the pool settings that affect dispatching.
type Policy struct {
	LeastRequests, Sticky bool
	SlowStart             time.Duration
	// MaxPerTarget limits the calls in flight at a target. Up to MaxQueued more wait, for at most QueueTimeout.
	MaxPerTarget, MaxQueued int
	QueueTimeout            time.Duration
	// BalanceStreams has LeastRequests count streams, and LimitStreams has MaxPerTarget count them.
	BalanceStreams, LimitStreams bool
	Checker                      *health.Checker
}

// ConnPool holds the open connections to a target.
type ConnPool interface {
	// CloseIdle closes those not in use, and Close also has the rest closed after their use.
	CloseIdle()
	Close()
}

const (
	// initialHoldTimeout is how long requests wait for a pool's first routing.
	initialHoldTimeout = 5 * time.Second
	// publishIntervalPer100Targets batches health changes into one new table, as when a large pool starts.
	publishIntervalPer100Targets = 500 * time.Microsecond
)

// Dispatcher assigns the calls of one pool to its targets.
type Dispatcher[P ConnPool] struct {
	log         *slog.Logger
	newConnPool func(*Target[P]) P
	// table is the immutable snapshot that pickTarget reads without a lock.
	table       atomic.Pointer[routingTable[P]]
	cursor      atomic.Uint64
	queue       queue
	retryBudget retryBudget

	arrived, fromRemotes, refused, retried atomic.Uint64
	latency                                histogram
	responses                              [len(lb.Observation{}.Responses)]atomic.Uint64

	mu          sync.Mutex
	policy      Policy
	holdTimeout time.Duration
	holdUntil   time.Time
	targets     []*Target[P]
	remotes     []*Target[P]
	sessions    map[string]*Target[P]
	classes     []requestClass
	// removedTargets are no longer routed but have calls in flight. removedTraffic totals those that have none.
	removedTargets []*Target[P]
	removedTraffic lb.Traffic
	closed         bool
	// publishedAt is when table was built. isPublishScheduled is set while a timer is due to build the next.
	publishedAt        time.Time
	isPublishScheduled bool
}

// New returns a dispatcher with no targets.
func New[P ConnPool](policy Policy, newConnPool func(*Target[P]) P, log *slog.Logger) *Dispatcher[P] {
	d := &Dispatcher[P]{log: log, newConnPool: newConnPool, policy: policy, holdTimeout: initialHoldTimeout}
	d.publishTable()
	return d
}

// SetPolicy changes the policy, and keeps counts and health.
func (d *Dispatcher[P]) SetPolicy(policy Policy) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.policy = policy
	for _, t := range d.targets {
		t.watch.SetChecker(policy.Checker)
	}
	d.publishTable()
}

// HoldUntil has calls that find no target wait at least until deadline, whatever the routing's Hold.
func (d *Dispatcher[P]) HoldUntil(deadline time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holdUntil = deadline
	d.publishTable()
}

// CloseIdleConns closes the idle connections to every target.
func (d *Dispatcher[P]) CloseIdleConns() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, t := range slices.Concat(d.targets, d.remotes) {
		t.Conns.CloseIdle()
	}
}

// Route implements lb.Balancer.
func (d *Dispatcher[P]) Route(routing lb.Routing) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return
	}
	d.holdTimeout = routing.NoTargetTimeout
	if !slices.EqualFunc(d.classes, routing.Classes, func(c requestClass, prefix string) bool { return c.prefix == prefix }) {
		d.classes = nil
		for _, prefix := range routing.Classes {
			d.classes = append(d.classes, requestClass{prefix, new(atomic.Uint64), new(atomic.Int64)})
		}
	}
	d.routeTargets(routing.Targets)
	d.routeRemotes(routing.Remotes)
	d.publishTable()
}

func (d *Dispatcher[P]) routeTargets(desiredTargets []lb.Target) {
	now, before, first := time.Now(), d.sessions, d.sessions == nil
	d.sessions = make(map[string]*Target[P], len(desiredTargets))
	previous := d.targets
	d.targets = make([]*Target[P], 0, len(desiredTargets))
	for _, desired := range desiredTargets {
		session := computeSessionID(desired.ID)
		t := before[session]
		if d.sessions[session] != nil {
			continue
		}
		if t == nil || t.run != desired.Run || t.Address != desired.Address {
			t = &Target[P]{ID: desired.ID, Address: desired.Address, Session: session, run: desired.Run,
				wakeQueue: d.queue.wakeFirst}
			t.Conns = d.newConnPool(t)
			t.watch = d.policy.Checker.Watch(desired.Address, desired.InitialHealth, func() { d.handleHealthChange(t) })
			// A target that served before this process started skips slow start.
			t.isWarm = first && desired.Mode == lb.Serve
		}
		t.weight, t.closeIdle = 1, desired.CloseIdle
		if desired.Weight > 0 {
			t.weight = desired.Weight
		}
		t.setMode(desired.Mode, desired.Deadline, d.policy.Sticky, now)
		d.sessions[session] = t
		d.targets = append(d.targets, t)
	}
	for _, t := range previous {
		if d.sessions[t.Session] != t {
			d.removeTarget(t)
		}
	}
}

// routeRemotes keeps a site whose share is removed, so that its counters stay monotonic.
func (d *Dispatcher[P]) routeRemotes(desiredTargets []lb.Remote) {
	for _, t := range d.remotes {
		t.weight = 0
	}
	for _, desired := range desiredTargets {
		i := slices.IndexFunc(d.remotes, func(t *Target[P]) bool { return t.ID == desired.Site })
		if i < 0 {
			t := &Target[P]{ID: desired.Site, Session: computeSessionID(desired.Site), mode: lb.Serve,
				wakeQueue: d.queue.wakeFirst}
			t.remote.Store(&desired)
			t.Conns = d.newConnPool(t)
			i, d.remotes = len(d.remotes), append(d.remotes, t)
		}
		d.remotes[i].weight = desired.Share
		d.remotes[i].remote.Store(&desired)
	}
	for _, t := range d.remotes {
		if t.weight <= 0 {
			t.Conns.CloseIdle()
		}
	}
}

func (d *Dispatcher[P]) removeTarget(t *Target[P]) {
	if t.watch != nil {
		t.watch.Stop()
		d.removedTargets = append(d.removedTargets, t)
	}
	t.stopAdmitting()
	t.Conns.Close()
}

// Close stops checks and closes idle connections. Calls in flight finish; waiting ones are refused.
func (d *Dispatcher[P]) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, t := range slices.Concat(d.targets, d.remotes) {
		d.removeTarget(t)
	}
	d.targets, d.remotes, d.sessions, d.holdTimeout, d.closed = nil, nil, nil, 0, true
	d.holdUntil = time.Time{}
	d.publishTable()
}

func (d *Dispatcher[P]) handleHealthChange(t *Target[P]) {
	d.mu.Lock() // the first check may end before the target has been given its watch
	defer d.mu.Unlock()
	if problem := t.watch.Problem(); problem != nil && t.health == fleet.Healthy && t.acceptsNewCalls() {
		d.log.Warn("instance failed its health check", "instance", t.ID, "error", problem)
	}
	switch delay := time.Duration(len(d.targets)/100)*publishIntervalPer100Targets - time.Since(d.publishedAt); {
	case delay <= 0:
		d.publishTable()
	case !d.isPublishScheduled:
		d.isPublishScheduled = true
		time.AfterFunc(delay, d.refreshTable)
	}
}

func (d *Dispatcher[P]) refreshTable() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.publishTable()
}

// publishTable groups the targets by lb.Tier, stores the new table and wakes the queued calls.
func (d *Dispatcher[P]) publishTable() {
	now := time.Now()
	d.publishedAt, d.isPublishScheduled = now, false
	next := &routingTable[P]{Policy: d.policy, holdTimeout: d.holdTimeout, holdUntil: d.holdUntil,
		sessions: d.sessions, classes: d.classes}
	for _, t := range d.targets {
		health, ejected := t.watch.Health(), now.Before(t.ejectedUntil)
		t.health = health
		t.isAvailable.Store(health == fleet.Healthy && !ejected)
		isFailing := (health == fleet.Unhealthy || t.isWarm) && t.watch.IsFailing()
		tier := lb.TargetState{Mode: t.mode, Health: health, IsEjected: ejected, IsFailing: isFailing}.Tier()
		if tier != lb.TierServing {
			t.servingSince = time.Time{}
		} else if t.servingSince.IsZero() {
			t.servingSince = now
			if t.isWarm {
				t.servingSince, t.isWarm = now.Add(-d.policy.SlowStart), false
			}
		}
		if tier != lb.TierNone {
			next.tiers[tier] = append(next.tiers[tier], candidate[P]{t, t.weight, t.servingSince})
		}
	}
	for _, tier := range next.tiers {
		normalizeWeights(tier)
	}
	for _, t := range d.remotes {
		switch site := (candidate[P]{target: t, weight: t.weight}); {
		case t.weight <= 0:
		case now.Before(t.ejectedUntil):
			next.ejectedRemotes = append(next.ejectedRemotes, site)
		default:
			next.remotes = append(next.remotes, site)
		}
	}
	outage := d.isOutage(next)
	for _, t := range d.targets {
		if t.mode == lb.Drain {
			t.setBlockingDrain(outage)
			if outage {
				next.blockingDrains = append(next.blockingDrains, t)
			}
		}
	}
	d.table.Store(next)
	d.queue.wakeAll()
}

// isOutage reports whether no target accepts new calls, and none is awaiting its first health check.
func (d *Dispatcher[P]) isOutage(table *routingTable[P]) bool {
	return len(table.remotes)+len(table.ejectedRemotes) == 0 &&
		!slices.ContainsFunc(table.tiers[:], func(tier []candidate[P]) bool { return len(tier) > 0 }) &&
		!slices.ContainsFunc(d.targets, func(t *Target[P]) bool { return t.acceptsNewCalls() && t.health == fleet.Unchecked })
}

func normalizeWeights[P ConnPool](tier []candidate[P]) {
	if len(tier) > 0 {
		maximum := slices.MaxFunc(tier, func(a, b candidate[P]) int { return cmp.Compare(a.weight, b.weight) }).weight
		for i := range tier {
			tier[i].weight /= maximum
		}
	}
}

// A target is ejected after failuresToEject consecutive failures. The ejection time doubles on each repeat.
const (
	failuresToEject = 5
	minEjectionTime = 2 * time.Second
	maxEjectionTime = 32 * time.Second
)

// ejectTarget moves t to lb.TierEjected for a time, unless fewer than half of the targets would remain.
func (d *Dispatcher[P]) ejectTarget(t *Target[P]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now, tiers := time.Now(), d.table.Load().tiers
	remainingCount := len(tiers[lb.TierServing]) + len(tiers[lb.TierReserve]) - 1
	if d.closed || now.Before(t.ejectedUntil) || t.Remote() == nil && remainingCount <= len(tiers[lb.TierEjected]) {
		return
	}
	if now.Sub(t.ejectedUntil) > maxEjectionTime {
		t.ejectionTime = 0
	}
	t.ejectionTime = backoff.Next(t.ejectionTime, minEjectionTime, maxEjectionTime)
	t.ejectedUntil = now.Add(t.ejectionTime)
	time.AfterFunc(t.ejectionTime, d.refreshTable)
	d.log.Warn("target ejected after consecutive failures", "target", t.ID, "failures", failuresToEject, "for",
		t.ejectionTime)
	d.publishTable()
}
