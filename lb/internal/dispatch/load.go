package dispatch

import "time"

// minIdleBody is how long a response body must be idle for its call to stop counting as load.
const minIdleBody = 5 * time.Second

// epoch is the origin of the monotonic times that are stored in atomics.
var epoch = time.Now()

// SetBodyIdle records that the call has begun, or ceased, to wait for more of its response body.
func (c *Call) SetBodyIdle(idle bool) {
	var since time.Duration
	if idle {
		since = time.Since(epoch)
	}
	c.bodyIdleSince.Store(int64(since))
}

// setStreamLocked moves a call into or out of traffic.Streams.
func (t *Target[P]) setStreamLocked(c *Call, isStream bool) {
	switch {
	case isStream && !c.isStream:
		t.traffic.Streams++
	case !isStream && c.isStream:
		t.traffic.Streams--
	}
	c.isStream = isStream
	t.publishLoadLocked()
}

func (t *Target[P]) publishLoadLocked() {
	t.load.Store(int64(t.traffic.InFlight - t.traffic.Streams))
	t.inFlight.Store(int64(t.traffic.InFlight))
}

// reclassifyIdleBodies counts KindRequest calls as streams for as long as their response bodies are idle.
func (t *Target[P]) reclassifyIdleBodies(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.reclassifiedAt) < time.Second {
		return
	}
	t.reclassifiedAt = now
	for c := t.oldest; c != nil; c = c.newer {
		t.detectAbandonedLocked(c)
		if c.kind == KindRequest {
			since := c.bodyIdleSince.Load()
			t.setStreamLocked(c, since != 0 && now.Sub(epoch)-time.Duration(since) >= minIdleBody)
		}
	}
}

// isFull reports whether t has reached MaxPerTarget.
func (table *routingTable[P]) isFull(t *Target[P]) bool {
	if table.LimitStreams {
		return t.inFlight.Load() >= int64(table.MaxPerTarget)
	}
	return t.load.Load() >= int64(table.MaxPerTarget)
}

// readLoad returns the value that the least-requests algorithm compares.
func (table *routingTable[P]) readLoad(t *Target[P]) float64 {
	if table.BalanceStreams {
		return float64(t.inFlight.Load())
	}
	return float64(t.load.Load())
}
