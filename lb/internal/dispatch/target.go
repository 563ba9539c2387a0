package dispatch

import (
	"crypto/sha256"
	"encoding/hex"
	"sync"
	"sync/atomic"
	"time"

	"panacea/internal/fleet"
	"panacea/lb"
	"panacea/lb/health"
)

// Target is one run of an instance, or another site.
type Target[P ConnPool] struct {
	ID, Address string
	// Session is the cookie value that names the target.
	Session string
	Conns   P

	run       fleet.RunID
	remote    atomic.Pointer[lb.Remote]
	watch     *health.Watch
	wakeQueue func()
	// inFlight, load (which excludes streams) and isAvailable mirror traffic and health for lock-free picking.
	inFlight, load atomic.Int64
	isAvailable    atomic.Bool

	// Guarded by Dispatcher.mu.
	weight                     float64
	health                     fleet.Health
	closeIdle                  bool
	isWarm                     bool
	servingSince, ejectedUntil time.Time
	ejectionTime               time.Duration

	mu sync.Mutex
	// mode is written under both locks.
	mode                    lb.Mode
	modeSince               time.Time
	isBlockingDrain         bool
	deadline, sessionsUntil time.Time
	sessionSpread           time.Duration
	drainTimer              *time.Timer
	oldest, newest          *Call
	traffic                 lb.Traffic
	consecutiveFailures     int
	reclassifiedAt          time.Time
	// longestServed is the longest duration of a call that completed.
	longestServed time.Duration
	// admitsInDrain is set while streams prolong a drain that new calls would otherwise wait for.
	admitsInDrain bool
	unanswered    unansweredClock
}

// Remote is the site that the target stands for, or nil.
func (t *Target[P]) Remote() *lb.Remote { return t.remote.Load() }

func (t *Target[P]) acceptsNewCalls() bool { return t.mode == lb.Serve || t.mode == lb.Reserve }

// computeSessionID hashes id, so that the cookie is the same in every controller and hides the instance name.
func computeSessionID(id string) string {
	sum := sha256.Sum256([]byte(id))
	return hex.EncodeToString(sum[:8])
}

// admitCall adds c to the calls in flight, if t accepts it and is within the limit of table, which may be nil. It
// shares t.mu with readTraffic, so a target reported as drained has no call, even if table is stale.
func (t *Target[P]) admitCall(c *Call, table *routingTable[P], bySession bool, now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	isAccepted := t.acceptsNewCalls() || bySession && t.keepsSession(now) || t.admitsInDrain && t.oldest != nil
	if !isAccepted || table != nil && table.isFull(t) {
		return false
	}
	c.older, c.newer = t.newest, nil
	if t.newest == nil {
		t.oldest = c
	} else {
		t.newest.newer = c
	}
	t.newest, c.kind = c, KindRequest
	if !c.Uploading {
		t.startWaitingLocked(c, now)
	}
	t.traffic.InFlight++
	t.publishLoadLocked()
	return true
}

func (t *Target[P]) recordResponseHead(c *Call, status int, latency time.Duration, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.BodyMayStall {
		c.responseState, c.latency = responsePending, latency
		c.bodyWaitSince.Store(0)
	} else {
		t.traffic.Requests++
		t.traffic.Latency += latency
	}
	if IsServerError(status) {
		t.traffic.ServerErrors++
	}
	if status != 0 { // the kernel accepts connections for a hung process too
		t.recordResponseLocked(c, now)
	}
}

// releaseCall removes c from the calls in flight, and reports whether t has reached failuresToEject.
func (t *Target[P]) releaseCall(c *Call, outcome Outcome) (failing bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.older == nil {
		t.oldest = c.newer
	} else {
		c.older.newer = c.newer
	}
	if c.newer == nil {
		t.newest = c.older
	} else {
		c.newer.older = c.older
	}
	c.older, c.newer = nil, nil
	if !c.waitingSince.IsZero() {
		t.stopWaitingLocked(c, outcome, time.Now())
	}
	c.idleCloser = nil
	t.traffic.InFlight--
	t.setStreamLocked(c, false)
	isAbandoned := t.finishResponseLocked(c, outcome)
	switch outcome {
	case Served:
		t.consecutiveFailures, t.longestServed = 0, max(t.longestServed, time.Since(c.StartedAt))
	case drainAborted:
		t.traffic.Cut++
	case ServerError, Unsent, NoResponse, Failed:
		if !isAbandoned {
			t.traffic.Failed++
		}
		t.consecutiveFailures++
		if t.consecutiveFailures >= failuresToEject {
			t.consecutiveFailures = 0
			return true
		}
	}
	return false
}

func (t *Target[P]) readTraffic(now time.Time) (traffic lb.Traffic, drained bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.traffic, t.mode == lb.Drain && t.oldest == nil && !now.Before(t.sessionsUntil)
}
