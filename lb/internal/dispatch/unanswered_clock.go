package dispatch

import "time"

// minAbandonedWait is how long a call must have waited for its client's departure to count as Abandoned.
const minAbandonedWait = time.Second

// unansweredClock measures how long a target has had calls waiting since it last began a response.
// It is paused while none waits, so that a request cancelled early does not make an idle target look hung.
type unansweredClock struct {
	waitingCount int
	// latched keeps the clock running after a call was abandoned or timed out, until the next response.
	latched bool
	// elapsed is the time counted before resumedAt.
	elapsed   time.Duration
	resumedAt time.Time
}

func (u *unansweredClock) isRunning() bool { return u.waitingCount > 0 || u.latched }

func (u *unansweredClock) read(now time.Time) time.Duration {
	if !u.isRunning() {
		return u.elapsed
	}
	return u.elapsed + max(0, now.Sub(u.resumedAt))
}

func (u *unansweredClock) addWaiter(now time.Time) {
	if !u.isRunning() {
		u.resumedAt = now
	}
	u.waitingCount++
}

func (u *unansweredClock) removeWaiter(now time.Time, latch bool) {
	u.elapsed, u.resumedAt = u.read(now), now
	u.waitingCount--
	u.latched = u.latched || latch
}

func (u *unansweredClock) reset(now time.Time) { u.elapsed, u.resumedAt, u.latched = 0, now, false }

// StartWaiting records that an Uploading call is fully sent, and now waits for the response.
func (t *Target[P]) StartWaiting(c *Call, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.startWaitingLocked(c, now)
}

func (t *Target[P]) startWaitingLocked(c *Call, now time.Time) {
	if c.waitingSince.IsZero() {
		c.waitingSince = now
		t.unanswered.addWaiter(now)
	}
}

// RecordResponse records bytes from the target that RecordResponseHead does not count: a 1xx response, with
// a nil call, or data on the TCP connection c.
func (t *Target[P]) RecordResponse(c *Call, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recordResponseLocked(c, now)
}

func (t *Target[P]) recordResponseLocked(c *Call, now time.Time) {
	if c != nil && !c.waitingSince.IsZero() {
		c.waitingSince = time.Time{}
		t.unanswered.waitingCount--
	}
	t.unanswered.reset(now)
}

// stopWaitingLocked accounts for a call that ends with no response.
func (t *Target[P]) stopWaitingLocked(c *Call, outcome Outcome, now time.Time) {
	if outcome == Exhausted { // the wait was this process's fault
		t.recordResponseLocked(c, now)
		return
	}
	waitedLong := c.waitEnd(now).Sub(c.waitingSince) >= minAbandonedWait
	if outcome == Abandoned && waitedLong {
		t.traffic.Abandoned++
	}
	t.unanswered.removeWaiter(now, waitedLong && (outcome == Abandoned || outcome == Failed))
	c.waitingSince = time.Time{}
}

// RecordClientClose records when the client closed its side, which may be before its departure is confirmed.
func (c *Call) RecordClientClose(at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clientClosedAt = at
}

func (c *Call) waitEnd(now time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clientClosedAt.IsZero() {
		return now
	}
	return c.clientClosedAt
}

func (t *Target[P]) unansweredFor(now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.unanswered.isRunning() {
		return 0
	}
	return t.unanswered.read(now)
}
