// Package agentserver is the controller's end of the connection to its agents: joining, certificate
// renewal, reports and commands, all on one port. It terminates TLS, and pipes each agent into an embedded
// NATS server that has no port of its own, with permissions for the subjects of the name in the agent's
// certificate.
//
// The hub ends TLS itself and pipes each agent into an embedded NATS server that has no port of
// its own, with permissions for the subjects of the name in its certificate.
package agentserver

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"panacea/internal/agentclient"
	"panacea/internal/agentclient/tunnel"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/pki"
	"panacea/internal/wire"
)

// ErrNotConnected is the result of sending to an agent that has no connection.
var ErrNotConnected = errors.New("the agent is not connected")

// Options configure a Server.
type Options struct {
	Config    config.Agents
	Authority *pki.Authority
	Logger    *slog.Logger
	// OverlaySeed is passed on to each agent that connects.
	OverlaySeed string
	// Ready, if set, delays accepting agents until it is closed, so that handshakes do not slow start-up.
	Ready <-chan struct{}
	// OnReport is called with each valid report, serially and in order. It may retain r, and should not
	// block.
	OnReport func(agent string, r wire.Report)
	// OnEvent, if set, gets the readmissions and revocations that follow a restore. It should not block.
	OnEvent func(...fleet.Event)
}

// Server serves a site's agents. It is safe for concurrent use.
type Server struct {
	options  Options
	log      *slog.Logger
	identity *pki.Identity
	tls      *tls.Config
	addr     net.Addr
	broker   *broker
	// logLimiter limits the log lines that an unauthenticated client or a faulty agent can cause.
	logLimiter        *rate.Limiter
	pendingHandshakes chan struct{}
	handshakeSlots    chan struct{}
	enrollmentSlot    chan struct{}
	closed            chan struct{}
	running           sync.WaitGroup
	// admissionOpen is closed when the revocationWindow after a restore ends.
	admissionOpen chan struct{}

	// trustMu serializes sendTrust, so that an older trust bundle is never published after a newer one.
	trustMu sync.Mutex

	mu       sync.Mutex
	agents   map[string]*agentConn
	closers  map[closer]struct{}
	stopping bool
}

type closer interface{ Close() error }

// Start listens for agents.
func Start(options Options) (*Server, error) {
	identity, err := options.Authority.Identity()
	if err != nil {
		return nil, err
	}
	s := &Server{
		options:           options,
		log:               cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		identity:          identity,
		tls:               identity.UnverifiedServerTLS(),
		logLimiter:        rate.NewLimiter(rate.Every(10*time.Second), 10),
		pendingHandshakes: make(chan struct{}, maxPendingHandshakes),
		handshakeSlots:    make(chan struct{}, runtime.GOMAXPROCS(0)),
		enrollmentSlot:    make(chan struct{}, 1),
		closed:            make(chan struct{}),
		admissionOpen:     make(chan struct{}),
		agents:            map[string]*agentConn{},
		closers:           map[closer]struct{}{},
	}
	if s.broker, err = startBroker(s.isValidTicket, s.handleMessage, s.log); err != nil {
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	s.running.Go(s.openAdmission)
	if err := s.listen(); err != nil {
		s.Close()
		return nil, fmt.Errorf("listen for agents: %w", err)
	}
	changed := identity.Changed()
	s.running.Go(func() { s.broadcastTrustChanges(changed) })
	return s, nil
}

func (s *Server) listen() error {
	serve := func(listener net.Listener) {
		s.addr = listener.Addr()
		s.running.Go(func() { s.Serve(listener) })
	}
	if cluster := s.options.Config.NATS; cluster != nil {
		listener, err := tunnel.Listen(*cluster, s.options.Authority.Site(), s.log)
		if err != nil {
			return err
		}
		serve(listener)
	}
	if address := s.options.Config.Listen; address != "" {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		serve(listener)
	}
	return nil
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.addr }

// Send publishes command to agent. It does not block, and does not guarantee delivery.
func (s *Server) Send(agent string, command wire.Command) error {
	if !s.Connected(agent) {
		return ErrNotConnected
	}
	data, err := json.Marshal(command)
	if err != nil {
		return err
	}
	return s.broker.client.Publish(agentclient.CommandSubject+agent, data)
}

// Connected reports whether an agent has a connection now.
func (s *Server) Connected(agent string) bool { return s.findConn(agent) != nil }

func (s *Server) findConn(agent string) *agentConn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.agents[agent]
}

// Revoke ends an agent's membership and its connection. Its services keep running.
func (s *Server) Revoke(agent string) error {
	if err := s.options.Authority.Revoke(agent); err != nil {
		return err
	}
	s.dropUnlessEnrolled(agent)
	return nil
}

func (s *Server) dropUnlessEnrolled(agent string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.agents[agent]; a != nil && s.options.Authority.Enrolled(a.cert) != nil {
		a.abort()
		delete(s.agents, agent)
	}
}

// Close ends every connection and listener. OnReport is not called after it returns.
func (s *Server) Close() error {
	s.mu.Lock()
	alreadyStopping, closers := s.stopping, s.closers
	s.stopping, s.closers = true, nil
	s.mu.Unlock()
	if alreadyStopping {
		return nil
	}
	close(s.closed)
	for c := range closers {
		c.Close()
	}
	s.running.Wait()
	s.broker.close()
	return nil
}

// trackCloser registers c, so that Close closes it and waits for release. If the server is already closed,
// it closes c and returns false.
func (s *Server) trackCloser(c closer) (release func(), ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping {
		c.Close()
		return nil, false
	}
	s.closers[c] = struct{}{}
	s.running.Add(1)
	return func() {
		c.Close()
		s.mu.Lock()
		delete(s.closers, c)
		s.mu.Unlock()
		s.running.Done()
	}, true
}

func (s *Server) handleMessage(m *nats.Msg) {
	_, agent, _ := strings.CutLast(m.Subject, ".")
	if strings.HasPrefix(m.Subject, agentclient.TrustRequestSubject) {
		s.sendTrust(agent)
		return
	}
	report, err := decodeReport(m.Data)
	if err != nil {
		s.logRateLimited("rejected a report", "agent", agent, "error", err)
		return
	}
	s.options.OnReport(agent, report)
}

func (s *Server) logRateLimited(message string, args ...any) {
	if s.logLimiter.Allow() {
		s.log.Warn(message, args...)
	}
}

func (s *Server) broadcastTrustChanges(changed <-chan struct{}) {
	for {
		select {
		case <-s.closed:
			return
		case <-changed:
		}
		changed = s.identity.Changed()
		s.mu.Lock()
		agents := slices.Collect(maps.Keys(s.agents))
		s.mu.Unlock()
		s.sendTrust(agents...)
	}
}

func (s *Server) sendTrust(agents ...string) {
	s.trustMu.Lock()
	defer s.trustMu.Unlock()
	data, err := json.Marshal(s.identity.Grant().Trust)
	for i := 0; i < len(agents) && err == nil; i++ {
		err = s.broker.client.Publish(agentclient.TrustSubject+agents[i], data)
	}
	if err != nil {
		s.logRateLimited("cannot send the trust bundle to agents", "error", err)
	}
}
