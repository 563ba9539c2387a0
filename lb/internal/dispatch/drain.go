package dispatch

import (
	"math/rand/v2"
	"time"

	"panacea/lb"
)

const (
	// abortWindow is the period after a drain's deadline over which the remaining calls are aborted, one batch per
	// abortInterval, so that the clients do not all reconnect at once.
	abortWindow   = time.Second
	abortInterval = 20 * time.Millisecond
	// Sticky sessions end up to sessionMargin before the deadline, so that their last requests finish. They are moved
	// gradually over an equal period before that.
	sessionMargin = 5 * time.Second
	// A drain looks for idle TCP connections every idleScanInterval. It closes those idle for
	// drainIdleTime, or for outageIdleTime while new connections wait for it.
	idleScanInterval = 50 * time.Millisecond
	drainIdleTime    = 2 * time.Second
	outageIdleTime   = 100 * time.Millisecond
	// minStreamAge is the age from which a KindUnknown call is considered to prolong a drain.
	minStreamAge = time.Second
)

// CallKind classifies a call by its expected duration.
type CallKind uint8

// The call kinds.
const (
	// KindRequest calls are requests, which a drain waits for.
	KindRequest CallKind = iota
	// KindUnknown calls may be either of the others, as a TCP connection, a gRPC call or an event stream may.
	KindUnknown
	// KindStream calls are streams, whose clients expect to reconnect.
	KindStream
)

func (t *Target[P]) setMode(mode lb.Mode, deadline time.Time, sticky bool, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if mode == t.mode && deadline.Equal(t.deadline) {
		return
	}
	// A target first seen draining may have sessions from before this process started.
	hasSessions := t.traffic.Requests > 0 || t.oldest != nil || t.health == "" || now.Before(t.sessionsUntil)
	if mode != t.mode {
		t.modeSince, t.isBlockingDrain = now, false
	}
	t.mode, t.deadline, t.sessionsUntil, t.admitsInDrain = mode, deadline, time.Time{}, false
	if t.drainTimer != nil {
		t.drainTimer.Stop()
	}
	if mode == lb.Drain && !deadline.IsZero() {
		if sticky && hasSessions && !t.isBlockingDrain {
			t.sessionSpread = max(0, min(sessionMargin, deadline.Sub(now)/4))
			t.sessionsUntil = deadline.Add(-t.sessionSpread)
		}
		t.drainTimer = time.AfterFunc(0, t.advanceDrain)
	}
}

// setBlockingDrain records whether new calls are queued until this drain ends. If so, the drain waits for neither
// sessions nor streams, which would prolong the outage.
func (t *Target[P]) setBlockingDrain(isBlocking bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.admitsInDrain = t.admitsInDrain && isBlocking
	t.isBlockingDrain = isBlocking
	if isBlocking && !t.deadline.IsZero() {
		t.sessionsUntil = time.Time{}
		t.drainTimer.Reset(0)
	}
}

// Classify sets the kind of a call in flight, which is initially KindRequest.
func (t *Target[P]) Classify(c *Call, kind CallKind) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.kind, c.attemptStartedAt = kind, c.StartedAt
	t.setStreamLocked(c, kind != KindRequest)
	t.wakeQueue()
}

// An IdleCloser is a TCP connection that a drain may close between two requests.
type IdleCloser interface {
	// CloseIfIdle closes the connection if it has been idle for minIdle. It must not block.
	CloseIfIdle(minIdle time.Duration)
}

// SetIdleCloser has a drain close c by closer once it is idle.
func (t *Target[P]) SetIdleCloser(c *Call, closer IdleCloser) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.idleCloser = closer
}

// stopAdmitting rejects new calls. Those in flight continue, until the deadline if there is one.
func (t *Target[P]) stopAdmitting() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.admitsInDrain, t.isBlockingDrain = false, false
	t.sessionsUntil = (time.Time{})
	if t.mode != lb.Drain {
		t.mode = lb.Idle
	}
	if t.drainTimer != nil && t.oldest == nil {
		t.drainTimer.Stop()
	}
}

// advanceDrain aborts the calls that the drain no longer waits for, and reschedules itself while any remain.
func (t *Target[P]) advanceDrain() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.admitsInDrain = false
	remaining := time.Until(t.deadline)
	if t.mode != lb.Drain || t.deadline.IsZero() {
		return
	}
	if t.oldest == nil {
		if !t.sessionsUntil.IsZero() && remaining > 0 { // a sticky session may still send a call
			t.drainTimer.Reset(remaining)
		}
		return
	}
	switch {
	case remaining <= 0:
		t.abortBatch(max(1, int((abortWindow+remaining)/abortInterval)))
		t.drainTimer.Reset(abortInterval)
	case t.isBlockingDrain:
		t.closeIdleConnections(min(outageIdleTime, remaining/4))
		// New calls need not wait for streams, provided that they can finish before the deadline.
		if t.abortStreams() && remaining > max(minStreamAge, 2*t.longestServed) {
			t.admitsInDrain = true
			t.wakeQueue()
		}
		t.drainTimer.Reset(abortInterval)
	default:
		// The threshold shrinks, so that a busy connection is closed between requests and not at the deadline.
		t.closeIdleConnections(min(drainIdleTime, remaining/4))
		t.drainTimer.Reset(min(idleScanInterval, remaining))
	}
}

func (t *Target[P]) closeIdleConnections(minIdle time.Duration) {
	for c := t.oldest; c != nil; c = c.newer {
		if c.idleCloser != nil {
			c.idleCloser.CloseIfIdle(minIdle)
		}
	}
}

// abortBatch aborts 1/steps of the calls in flight, oldest first.
func (t *Target[P]) abortBatch(steps int) {
	quota := (t.traffic.InFlight + steps - 1) / steps
	for c := t.oldest; c != nil && quota > 0; c = c.newer {
		if c.Abort(ErrDrained) {
			quota--
		}
	}
}

// abortStreams aborts KindStream calls, and KindUnknown calls older than the drain timeout. It reports whether a
// KindUnknown call older than minStreamAge remains.
func (t *Target[P]) abortStreams() (streamRemains bool) {
	now := time.Now()
	streamCutoff := now.Add(-t.deadline.Sub(t.modeSince))
	for c := t.oldest; c != nil; c = c.newer {
		if c.kind == KindStream || c.kind == KindUnknown && c.attemptStartedAt.Before(streamCutoff) {
			c.Abort(ErrDrained)
		} else if c.kind == KindUnknown && now.Sub(c.attemptStartedAt) >= minStreamAge {
			streamRemains = true
		}
	}
	return streamRemains
}

// keepsSession returns false with rising probability as sessionsUntil nears, so that sessions move gradually.
func (t *Target[P]) keepsSession(now time.Time) bool {
	return now.Add(rand.N(t.sessionSpread + 1)).Before(t.sessionsUntil)
}
