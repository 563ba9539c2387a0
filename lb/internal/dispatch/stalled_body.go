package dispatch

import "time"

// responseState says how the response to a call has been counted.
type responseState uint8

const (
	responseNotPending responseState = iota
	// responsePending has its head received, and is counted when its body ends or stalls.
	responsePending
	responseAbandoned
)

// RecordWait records since when the call has waited for more of its response body. Zero ends the wait.
func (c *Call) RecordWait(since time.Time) {
	var offset time.Duration
	if !since.IsZero() {
		offset = since.Sub(epoch)
	}
	c.bodyWaitSince.Store(int64(offset))
}

// isBodyStalled reports whether the body had been awaited for minAbandonedWait when the client
// closed its connection or, if it has not, at now.
func (c *Call) isBodyStalled(now time.Time) bool {
	since := time.Duration(c.bodyWaitSince.Load())
	return since != 0 && c.waitEnd(now).Sub(epoch)-since >= minAbandonedWait
}

// detectAbandonedLocked counts a stalled response whose client has closed. The call itself may last
// until stream_timeout, since a body of known length has no bytes with which to probe the client.
func (t *Target[P]) detectAbandonedLocked(c *Call) {
	if c.responseState != responsePending {
		return
	}
	if closedAt := c.waitEnd(time.Time{}); !closedAt.IsZero() && c.isBodyStalled(closedAt) {
		c.responseState = responseAbandoned
		t.traffic.Abandoned++
	}
}

// finishResponseLocked counts a pending response in Requests or Abandoned, and reports whether it is in the latter.
func (t *Target[P]) finishResponseLocked(c *Call, outcome Outcome) (isAbandoned bool) {
	state := c.responseState
	c.responseState = responseNotPending
	switch {
	case state != responsePending:
		return state == responseAbandoned
	case (outcome == Abandoned || outcome == Failed) && c.isBodyStalled(time.Now()):
		t.traffic.Abandoned++
		return true
	}
	t.traffic.Requests++
	t.traffic.Latency += c.latency
	return false
}
