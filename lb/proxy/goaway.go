package proxy

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// The RFC 9113 constants needed to find frame boundaries.
const (
	frameHeaderSize   = 9
	frameHeaders      = 0x1
	frameGoAway       = 0x7
	frameContinuation = 0x9
	flagEndHeaders    = 0x4
	// goAwayNotice is a GOAWAY with no error and the highest stream id, which refuses no stream.
	goAwayNotice = "\x00\x00\x08\x07\x00\x00\x00\x00\x00" + "\x7f\xff\xff\xff" + "\x00\x00\x00\x00"
)

// gracefulHTTP2Conn is an HTTP/2 connection that shuts down with the two GOAWAY frames of RFC 9113, section 6.8.
// net/http sends only the second, which refuses requests in transit, and not every client can retry those.
type gracefulHTTP2Conn struct {
	net.Conn
	server *http.Server
	// finalGoAwayAt is when net/http is to send its GOAWAY. Once it is set, goAwayNotice must be sent.
	finalGoAwayAt atomic.Pointer[time.Time]

	mu      sync.Mutex
	written frameTracker

	client *client
	closed atomic.Bool

	streamsMu   sync.Mutex
	streamCount int
	// idleSince is when the last stream ended, and lastStreamAt when the last began.
	idleSince, lastStreamAt time.Time
	// handlesGoAway is set if the client is known to finish its open streams after a GOAWAY.
	handlesGoAway bool
	// forceGoAwayAfter, once set, is when a new stream causes a GOAWAY even if that is unsafe.
	forceGoAwayAfter time.Time
	noticePeriod     time.Duration
}

const (
	// minIdleForGoAway is how long a connection must have had no stream, for none to be likely in transit.
	minIdleForGoAway   = time.Second
	goAwayPollInterval = 50 * time.Millisecond
)

// goAwayAgents are prefixes of the User-Agent of clients that follow RFC 9113, section 6.8. Others
// may not: Java 17's HttpClient fails every open stream on any GOAWAY.
var goAwayAgents = []string{"Mozilla/", "Go-http-client/", "curl/", "okhttp/", "grpc-"}

func handlesGoAway(r *http.Request) bool {
	return strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") ||
		slices.ContainsFunc(goAwayAgents, func(prefix string) bool { return strings.HasPrefix(r.UserAgent(), prefix) })
}

// ServeHTTP counts the stream while the client serves it.
func (d *gracefulHTTP2Conn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	d.streamsMu.Lock()
	d.handlesGoAway = (d.handlesGoAway || d.lastStreamAt.IsZero()) && handlesGoAway(r) // a proxy relays many agents
	d.streamCount, d.lastStreamAt = d.streamCount+1, time.Now()
	d.client.evictableAt.Store(0)
	d.streamsMu.Unlock()
	defer func() {
		d.streamsMu.Lock()
		defer d.streamsMu.Unlock()
		d.streamCount--
		if d.streamCount == 0 {
			d.idleSince = time.Now()
			d.client.evictableAt.Store(d.idleSince.Add(idleClientGrace).UnixNano())
		}
	}()
	d.client.ServeHTTP(w, r)
}

func (d *gracefulHTTP2Conn) Close() error {
	d.closed.Store(true)
	return d.Conn.Close()
}

// shutdownWhenSafe calls beginShutdown once that can fail no request, or if a stream begins after maxWait.
func (d *gracefulHTTP2Conn) shutdownWhenSafe(period, maxWait time.Duration) {
	d.streamsMu.Lock()
	first, deadline := d.forceGoAwayAfter.IsZero(), time.Now().Add(maxWait)
	if first || deadline.Before(d.forceGoAwayAfter) {
		d.forceGoAwayAfter, d.noticePeriod = deadline, period
	}
	d.streamsMu.Unlock()
	if first {
		d.pollShutdown()
	}
}

func (d *gracefulHTTP2Conn) pollShutdown() {
	d.streamsMu.Lock()
	period := d.noticePeriod
	ready := d.handlesGoAway || d.lastStreamAt.After(d.forceGoAwayAfter) ||
		d.streamCount == 0 && time.Since(d.idleSince) >= min(minIdleForGoAway, period)
	d.streamsMu.Unlock()
	if d.closed.Load() {
		return
	}
	if ready || d.finalGoAwayAt.Load() != nil {
		d.beginShutdown(period)
	}
	time.AfterFunc(goAwayPollInterval, d.pollShutdown)
}

// beginShutdown sends goAwayNotice, and schedules the final GOAWAY after period.
func (d *gracefulHTTP2Conn) beginShutdown(period time.Duration) {
	now := time.Now()
	switch due, earlier := now.Add(period), d.finalGoAwayAt.Load(); {
	case earlier == nil || due.Before(*earlier):
		d.finalGoAwayAt.Store(&due)
		go d.Write(nil) //nolint:errcheck // net/http's next write fails too
		time.AfterFunc(period, d.sendFinalGoAway)
	case now.After(*earlier):
		d.sendFinalGoAway() // the first misses a connection that is still starting
	}
}

func (d *gracefulHTTP2Conn) sendFinalGoAway() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = d.server.Shutdown(ctx)
}

func (d *gracefulHTTP2Conn) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n, err := d.Conn.Write(p)
	d.written.add(p[:n])
	if err == nil && d.finalGoAwayAt.Load() != nil && d.written.canInsertGoAway() {
		d.written.sentGoAway = true
		_, err = d.Conn.Write([]byte(goAwayNotice))
	}
	return n, err
}

// frameTracker follows the frames that a server writes.
type frameTracker struct {
	header [frameHeaderSize]byte
	// headerSize bytes of the current frame's header are written, and payloadRemaining bytes are still to come.
	headerSize, payloadRemaining int
	// hasStarted is set once the header of SETTINGS, which must be the first frame, is written.
	hasStarted, inFieldBlock, sentGoAway bool
}

func (f *frameTracker) add(p []byte) {
	for len(p) > 0 {
		if f.payloadRemaining > 0 {
			n := min(f.payloadRemaining, len(p))
			f.payloadRemaining, p = f.payloadRemaining-n, p[n:]
			continue
		}
		n := copy(f.header[f.headerSize:], p)
		f.headerSize, p = f.headerSize+n, p[n:]
		if f.headerSize == frameHeaderSize {
			kind, flags := f.header[3], f.header[4]
			f.headerSize, f.payloadRemaining = 0, int(f.header[0])<<16|int(f.header[1])<<8|int(f.header[2])
			f.hasStarted, f.sentGoAway = true, f.sentGoAway || kind == frameGoAway
			f.inFieldBlock = (kind == frameHeaders || kind == frameContinuation) && flags&flagEndHeaders == 0
		}
	}
}

// canInsertGoAway is false after any GOAWAY, since a later one may not name a higher stream.
func (f *frameTracker) canInsertGoAway() bool {
	return f.hasStarted && f.headerSize == 0 && f.payloadRemaining == 0 && !f.inFieldBlock && !f.sentGoAway
}
