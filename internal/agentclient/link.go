package agentclient

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	mathrand "math/rand/v2"
	"net"
	"sync"
	"time"

	"panacea/internal/agentclient/tunnel"
	"panacea/internal/backoff"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/pki"
	"panacea/internal/sleep"
	"panacea/internal/wire"
)

const (
	initialRetryDelay = 50 * time.Millisecond
	maxRetryDelay     = 2 * time.Second
	// A persistent error is logged again after logRepeatInterval.
	logRepeatInterval = 5 * time.Minute
	outboxSize        = 16
)

// DialFunc opens an unencrypted stream to the controller's agent server. The link adds TLS.
type DialFunc func(context.Context) (net.Conn, error)

// Options configure a link. The callbacks run one at a time for each kind, and should not block.
type Options struct {
	Config config.Link
	// Name is the agent's name.
	Name string
	// Dir stores the agent's key and certificate.
	Dir       string
	Logger    *slog.Logger
	OnCommand func(wire.Command)
	// OnConnect, if set, is called whenever reports can be delivered again.
	OnConnect func()
	// OnOverlaySeed, if set, is called at each connection with the controller's overlay address.
	OnOverlaySeed func(string)
	// Dial, if set, overrides the transport that Config specifies.
	Dial DialFunc
}

// Status is the state of a link.
type Status struct {
	Connected bool
	// Problem is the last connection error.
	Problem string
}

// Link joins the site, keeps the agent's certificate valid, and reconnects indefinitely.
// It is safe for concurrent use.
type Link struct {
	options      Options
	log          *slog.Logger
	processNonce string
	credentials  *pki.CredentialStore // used by run, or by maintainCredentials while run is in serve
	tunnel       *tunnel.Dialer
	stop         context.CancelFunc
	done         chan struct{}
	joined       chan struct{}

	mu       sync.Mutex
	dial     DialFunc
	identity *pki.Identity
	outbox   chan []byte // nil unless connected
	problem  string
}

// Open starts a link. It does not wait for the network.
func Open(options Options) (*Link, error) {
	if err := fleet.CheckName(options.Name); err != nil {
		return nil, err
	}
	credentials, err := pki.OpenCredentialStore(options.Dir)
	if err != nil {
		return nil, err
	}
	l := &Link{
		options:      options,
		log:          cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		processNonce: rand.Text(),
		credentials:  credentials,
		done:         make(chan struct{}),
		joined:       make(chan struct{}),
		dial:         options.Dial,
		problem:      "not connected yet",
	}
	if options.Config.NATS != nil {
		l.tunnel = tunnel.NewDialer(*options.Config.NATS, l.log)
	}
	l.publishIdentity()
	ctx, stop := context.WithCancel(context.Background())
	l.stop = stop
	go l.run(ctx)
	return l, nil
}

// Publish sends a report if the link is up, and drops it otherwise. It never blocks.
func (l *Link) Publish(report wire.Report) {
	l.mu.Lock()
	outbox := l.outbox
	l.mu.Unlock()
	if outbox == nil {
		return
	}
	data, err := json.Marshal(report)
	if err != nil {
		l.log.Error("cannot encode a report", "error", err)
		return
	}
	select {
	case outbox <- data:
	default:
	}
}

// Status returns the state of the link.
func (l *Link) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Status{Connected: l.outbox != nil, Problem: l.problem}
}

// SetDial overrides the transport from the next connection on. A nil dial restores that of the config.
func (l *Link) SetDial(dial DialFunc) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dial = dial
}

// Identity waits until the agent has joined, in this process or an earlier one, and returns its
// identity.
func (l *Link) Identity(ctx context.Context) (*pki.Identity, error) {
	select {
	case <-l.joined:
		return l.identity, nil
	case <-l.done:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Close flushes published reports for at most closeTimeout, and closes the link.
func (l *Link) Close() error {
	l.stop()
	<-l.done
	if l.tunnel != nil {
		l.tunnel.Close()
	}
	return nil
}

func (l *Link) publishIdentity() {
	if id := l.credentials.Identity(); l.identity == nil && id != nil && id.Peer().Name == l.options.Name {
		l.identity = id
		close(l.joined)
	}
}

func (l *Link) setState(outbox chan []byte, problem string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outbox, l.problem = outbox, problem
}

func (l *Link) run(ctx context.Context) {
	defer close(l.done)
	var logged string
	var loggedAt time.Time
	for delay := initialRetryDelay; ; delay = backoff.Next(delay, initialRetryDelay, maxRetryDelay) {
		session, err := l.connect(ctx)
		if err == nil {
			connectedAt := time.Now()
			err = l.serve(ctx, session)
			logged = ""
			if time.Since(connectedAt) > maxRetryDelay {
				delay = initialRetryDelay
			}
		}
		if ctx.Err() != nil {
			l.setState(nil, "closed")
			return
		}
		l.setState(nil, err.Error())
		if summary := summarizeError(err); summary != logged || time.Since(loggedAt) > logRepeatInterval {
			l.log.Warn("not connected to the controller; retrying", "error", err)
			logged, loggedAt = summary, time.Now()
		}
		sleep.For(ctx, delay/2+mathrand.N(delay/2))
	}
}

// summarizeError returns err's text without the port numbers, which differ between attempts.
func summarizeError(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err.Error()
	}
	return err.Error()
}
