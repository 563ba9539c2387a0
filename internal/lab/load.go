package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"panacea/internal/sleep"
)

// Kind is a kind of request.
type Kind struct {
	// Post sends a body and expects it back. Stream reads server-sent events to their end.
	Post, Stream bool
	// Socket exchanges messages over a WebSocket, for as long as a stream lasts.
	Socket bool
	// HTTP2 is cleartext for an http URL.
	HTTP2 bool
}

// Mixes of requests.
var (
	GetAndPost = []Kind{{}, {Post: true}}
	// FullMix is GET and POST over both protocols, with two streams and a WebSocket in every 51 requests.
	FullMix = buildFullMix()
)

func buildFullMix() []Kind {
	var mix []Kind
	for _, http2 := range []bool{false, true} {
		for range 6 {
			mix = append(mix, Kind{}, Kind{Post: true}, Kind{HTTP2: true}, Kind{Post: true, HTTP2: true})
		}
		mix = append(mix, Kind{Stream: true, HTTP2: http2})
	}
	return append(mix, Kind{Socket: true})
}

// Steady is a rate that does not change.
func Steady(perSecond float64) func(time.Duration) float64 {
	return func(time.Duration) float64 { return perSecond }
}

// Load sends requests with unique ids to a service that responds as Service does. A request fails
// unless it gets status 200 and the right body at the first attempt.
type Load struct {
	URL string
	// Duration and Requests bound the load. The first is required; the second defaults to 10 million.
	Duration time.Duration
	Requests int
	// Rate gives the requests per second at each moment. Latency counts from when a request was
	// due, so a stall is not hidden. If nil, each connection sends as soon as it has a response.
	Rate func(elapsed time.Duration) float64
	// Concurrency is the maximum number of requests in flight. Default: 64.
	Concurrency int
	// Mix is used round-robin. Default: GetAndPost.
	Mix []Kind
	// BodySize is the size of a POST. Default: 1 KiB.
	BodySize int
	// Timeout bounds each request. Default: 30 s.
	Timeout time.Duration
	// AnyService also accepts responses without NameHeader, if they are complete and their status is below 400.
	AnyService bool
	// Observe, if set, is called with each request's outcome, one call at a time.
	Observe func(Outcome)
}

// Traffic is a load that has been started.
type Traffic struct {
	load         Load
	prefix       string
	http1, http2 *http.Transport
	stop         context.CancelFunc
	done         chan struct{}

	mu    sync.Mutex
	stats resultAccumulator
}

type scheduledRequest struct {
	number int
	due    time.Time
}

// Start begins to send. When ctx ends no more is sent, but requests in flight may finish.
func (l Load) Start(ctx context.Context) (*Traffic, error) {
	target, err := url.Parse(l.URL)
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return nil, fmt.Errorf("%q is not a URL: write it like http://127.0.0.1:8080/", l.URL)
	}
	if l.Duration <= 0 {
		return nil, errors.New("a load needs a positive duration")
	}
	if min(l.Requests, l.Concurrency, l.BodySize) < 0 || l.Timeout < 0 {
		return nil, errors.New("a load's requests, concurrency, body size and timeout cannot be negative")
	}
	l.Requests = cmp.Or(l.Requests, 10_000_000)
	l.Concurrency = cmp.Or(l.Concurrency, 64)
	l.BodySize = cmp.Or(l.BodySize, 1<<10)
	l.Timeout = cmp.Or(l.Timeout, 30*time.Second)
	if len(l.Mix) == 0 {
		l.Mix = GetAndPost
	}
	t := &Traffic{load: l, prefix: rand.Text()[:8] + "-", done: make(chan struct{})}
	t.http1, t.http2 = newTransports(l.Concurrency)
	ctx, t.stop = context.WithTimeout(ctx, l.Duration)
	go t.run(ctx)
	return t, nil
}

func (t *Traffic) run(ctx context.Context) {
	defer close(t.done)
	defer t.stop()
	schedule := make(chan scheduledRequest)
	var senders sync.WaitGroup
	for range t.load.Concurrency {
		senders.Go(func() {
			for ticket := range schedule {
				t.send(ticket)
			}
		})
	}
	t.load.scheduleRequests(ctx, schedule)
	close(schedule)
	senders.Wait()
	t.http1.CloseIdleConnections()
	t.http2.CloseIdleConnections()
}

// scheduleRequests integrates the rate in short steps, so that a rate near zero does not sleep through a rise.
func (l Load) scheduleRequests(ctx context.Context, schedule chan<- scheduledRequest) {
	const maxStep = 10 * time.Millisecond
	start := time.Now()
	var elapsed time.Duration
	for number := range l.Requests {
		next := scheduledRequest{number: number}
		for remaining := 1.0; l.Rate != nil && remaining > 0; {
			rate, step := max(l.Rate(elapsed), 0), maxStep
			if rate*step.Seconds() >= remaining {
				step, remaining = time.Duration(remaining/rate*float64(time.Second)), 0
			} else {
				remaining -= rate * step.Seconds()
			}
			elapsed += step
			next.due = start.Add(elapsed)
			if !sleep.For(ctx, time.Until(next.due)) {
				return
			}
		}
		select {
		case schedule <- next:
		case <-ctx.Done():
			return
		}
	}
}

func (t *Traffic) send(ticket scheduledRequest) {
	outcome := Outcome{Due: ticket.due, Kind: t.selectKind(ticket.number)}
	if outcome.Due.IsZero() {
		outcome.Due = time.Now()
	}
	outcome.Instance, outcome.Err = t.sendRequest(t.prefix+strconv.Itoa(ticket.number), outcome.Kind)
	outcome.Latency = time.Since(outcome.Due)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stats.add(ticket.number, outcome)
	if t.load.Observe != nil {
		t.load.Observe(outcome)
	}
}

func (t *Traffic) selectKind(number int) Kind { return t.load.Mix[number%len(t.load.Mix)] }

// Result returns the statistics so far.
func (t *Traffic) Result() Result {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stats.result()
}

// Wait returns when the load has reached its bounds and every request has ended.
func (t *Traffic) Wait() Result {
	<-t.done
	return t.Result()
}

// Stop sends no more, and waits for the requests in flight.
func (t *Traffic) Stop() Result {
	t.stop()
	return t.Wait()
}
