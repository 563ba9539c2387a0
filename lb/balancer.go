// Package lb defines the balancer interface and the failover tiers, for the built-in proxy and the HAProxy adapter.
package lb

import (
	"context"
	"net"
	"time"

	"panacea/internal/fleet"
)

// Balancer is one pool's balancer as the controller sees it. It is safe for concurrent use,
// and no method waits for the network: the controller calls them several times a second.
type Balancer interface {
	// Route replaces the whole routing. The balancer keeps the slices.
	Route(Routing)
	// Observe returns the current counters and health.
	Observe() Observation
	// Close stops health checks and background work.
	Close() error
}

// Routing is where a pool's requests should go.
type Routing struct {
	Targets []Target
	// NoTargetTimeout is how long a request may wait for a target to serve it, before a 503.
	NoTargetTimeout time.Duration
	// Remotes take shares of the requests that did not themselves come from another site.
	Remotes []Remote
	// Classes are path prefixes whose requests are also counted separately. The first match wins.
	Classes []string
}

// Mode is what a target may be sent. Every target has its health checked.
type Mode uint8

// The modes of a target.
const (
	// Idle targets get no new requests. A healthy Reserve target gets them only while no Serve
	// target can, so that failover does not depend on the controller.
	Idle Mode = iota
	Reserve
	// Serve targets share new requests, starting slowly for the pool's ramp time.
	Serve
	// Drain targets keep requests in flight, streams and sticky sessions until their deadline.
	Drain
)

// Target is one run of an instance. A new Run starts with no connections.
type Target struct {
	// ID is the instance's fleet.InstanceID.
	ID      string
	Address string
	Run     fleet.RunID
	Mode    Mode
	// Weight is the capacity relative to the other targets; zero counts as one.
	Weight float64
	// Deadline is when a drain closes whatever is left.
	Deadline time.Time
	// InitialHealth is the health that a previous balancer recorded for a Run new to this one. Empty is unchecked.
	InitialHealth fleet.Health
	// CloseIdle has each Observe close the idle connections to the target, in any mode.
	CloseIdle bool
}

// Remote is the same pool at another site.
type Remote struct {
	Site string
	// Share is the part of this site's requests to send there, from 0 to 1.
	Share float64
	// IsSuccessor marks the process that has replaced this one, which sets the sticky cookie itself.
	IsSuccessor bool
	// Dial opens an authenticated connection to that site's balancer for the pool.
	// Tunnels that close one half need it to have CloseWrite.
	Dial func(context.Context) (net.Conn, error)
}

// Observation is a snapshot of a balancer's state. Counters are monotonic.
type Observation struct {
	// Targets is keyed by Target.ID, and Remotes by site.
	Targets map[string]TargetObservation
	Remotes map[string]Traffic
	// Served totals the pool's own targets, past ones included.
	Served Traffic
	// Classes has the Requests and Latency of the pool's own targets, in the order of Routing.Classes.
	// They start again when the classes change, and are absent if a balancer cannot measure it.
	Classes []Traffic
	// Arrived counts every request as it arrives; FromRemotes, those sent by other sites.
	Arrived, FromRemotes uint64
	// Queued requests are waiting for a target now; Refused ones got the balancer's own 503.
	Queued  int
	Refused uint64
	Retried uint64
	// Responses counts the responses to HTTP clients, the balancer's own errors included, by the
	// status's first digit: Responses[5] is 5xx. Responses[0] is clients that disconnected first.
	// Like Latencies, it stays empty if a balancer cannot measure it.
	Responses [6]uint64
	// Latencies are the times that the pool's own targets took to send their response heads.
	Latencies Histogram
	// Problem says why the balancer cannot be driven or read; it is empty otherwise.
	Problem string
}

// LatencyBounds are the upper bounds of a Histogram's buckets.
var LatencyBounds = [...]time.Duration{
	500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond,
	25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
}

// Histogram is cumulative, as Prometheus's are.
type Histogram struct {
	Count uint64
	// Seconds is the sum of the times.
	Seconds float64
	// Within says how many times were no longer than each of LatencyBounds.
	Within [len(LatencyBounds)]uint64
}

// TargetObservation is about one run of an instance.
type TargetObservation struct {
	Run    fleet.RunID
	Health fleet.Health
	// Problem is why the last health check failed, or nil.
	Problem error
	// Drained means that the target is in Drain mode at every balancer, nothing is in flight
	// or can still be picked for it, and its idle connections are closed.
	Drained bool
	// UnansweredFor is how long the target has had requests waiting without beginning any response.
	// Requests whose clients gave up still count, until the target next answers. It is zero where a
	// balancer cannot tell.
	UnansweredFor time.Duration
	Traffic
}

// Traffic counts requests, or connections in a TCP pool.
type Traffic struct {
	InFlight int
	// Streams are the part of InFlight that is not load: WebSockets, event streams, streaming gRPC
	// calls, TCP connections, and responses whose bodies have been idle for several seconds.
	Streams int
	// Requests were answered, taking Latency in all to their first response byte.
	Requests uint64
	Latency  time.Duration
	Failed   uint64
	// Cut counts what a drain closed at its deadline.
	Cut uint64
	// ServerErrors are the Requests that were answered with a 5xx status other than 501 and 505.
	// HAProxy counts only by status class, so there it includes those two.
	ServerErrors uint64
	// Abandoned requests had waited at least a second for a response, or for more of its body, when
	// their client left or stream_timeout expired. They are in neither Requests nor Failed.
	Abandoned uint64
}

// Plus adds two counts.
func (t Traffic) Plus(more Traffic) Traffic {
	return Traffic{
		InFlight: t.InFlight + more.InFlight, Streams: t.Streams + more.Streams,
		Requests: t.Requests + more.Requests, Latency: t.Latency + more.Latency, Failed: t.Failed + more.Failed,
		Cut: t.Cut + more.Cut, ServerErrors: t.ServerErrors + more.ServerErrors, Abandoned: t.Abandoned + more.Abandoned,
	}
}
