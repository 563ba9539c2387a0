package haproxy

import (
	"time"

	"panacea/lb"
)

// minAbandonedWait is the wait after which a client's abort counts as lb.Traffic.Abandoned.
const minAbandonedWait = time.Second

// An outcomeTracker infers what became of one HTTP server's requests. HAProxy counts a response
// (hrsp_*) when its header arrives, but a request as finished only when its stream ends.
type outcomeTracker struct {
	// unansweredCount is the number of requests since the last response that have not failed.
	unansweredCount uint64
	unansweredSince time.Time
	// pendingServerErrors are 5xx responses whose streams have not ended yet.
	pendingServerErrors uint64
}

// update takes the counters' increase since the last reading, and completes traffic from it.
func (o *outcomeTracker) update(now time.Time, delta counters, traffic lb.Traffic) lb.Traffic {
	if delta.responses > 0 {
		o.unansweredCount, o.unansweredSince = 0, time.Time{}
	}
	// cli_abrt also counts aborted downloads, so it is attributed only while no response arrives.
	if !o.unansweredSince.IsZero() && now.Sub(o.unansweredSince) >= minAbandonedWait && traffic.Requests > 0 {
		traffic.Abandoned = min(delta.clientAborts, o.unansweredCount, traffic.Requests)
		traffic.Latency -= traffic.Latency / time.Duration(traffic.Requests) * time.Duration(traffic.Abandoned)
		traffic.Requests -= traffic.Abandoned
	}
	o.unansweredCount += delta.started
	o.unansweredCount -= min(o.unansweredCount, delta.responses+delta.retries+traffic.Failed)
	if o.unansweredCount == 0 {
		o.unansweredSince = time.Time{}
	} else if o.unansweredSince.IsZero() {
		o.unansweredSince = now
	}
	o.pendingServerErrors += delta.serverErrors
	traffic.ServerErrors = min(o.pendingServerErrors, traffic.Requests)
	o.pendingServerErrors -= traffic.ServerErrors
	return traffic
}

// computeUnansweredFor returns how long the target has had requests waiting at the HAProxy of l,
// as of its last reading. A response seen at any HAProxy restarts the interval.
func (t *target) computeUnansweredFor(l *replica) time.Duration {
	since := l.unansweredSince[t.runGeneration]
	if since.IsZero() {
		return 0
	}
	return max(0, min(l.readAt.Sub(since), l.readAt.Sub(t.respondedAt)))
}
