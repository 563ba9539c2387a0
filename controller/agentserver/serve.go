package agentserver

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/time/rate"

	"panacea/internal/agentclient"
	"panacea/internal/pki"
)

const (
	// maxPendingHandshakes bounds the connections that are not yet authenticated.
	maxPendingHandshakes = 2048
	// maxBytesPerSecond rate-limits each agent, so that it cannot starve the others.
	maxBytesPerSecond = 2 * agentclient.MaxMessage
	pipeBufferSize    = 4 << 10
)

// agentConn is an agent's current connection.
type agentConn struct {
	conn            *tls.Conn
	raw             net.Conn
	cert            *x509.Certificate
	process, ticket string
}

func (a *agentConn) abort() { agentclient.Abort(a.raw) }

// Serve accepts agents from listener until it or the server is closed. It adds TLS.
func (s *Server) Serve(listener net.Listener) {
	release, ok := s.trackCloser(listener)
	if !ok {
		return
	}
	defer release()
	if s.options.Ready != nil {
		select {
		case <-s.options.Ready:
		case <-s.closed:
		}
	}
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			go s.ServeConn(conn)
			continue
		}
		s.logRateLimited("cannot accept an agent", "error", err)
		select {
		case <-s.closed:
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// ServeConn serves one agent's connection until it ends. It adds TLS.
func (s *Server) ServeConn(raw net.Conn) {
	release, ok := s.trackCloser(raw)
	if !ok {
		return
	}
	defer release()
	select {
	case s.pendingHandshakes <- struct{}{}:
	default:
		s.logRateLimited("too many unauthenticated connections", "limit", maxPendingHandshakes)
		return
	}
	attached, err := s.handleHello(raw)
	<-s.pendingHandshakes
	if attached != nil {
		defer s.unregisterConn(attached)
	}
	switch {
	case err == nil && attached != nil:
		s.pipeToBroker(attached)
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed):
		s.logRateLimited("rejected an agent", "from", raw.RemoteAddr().String(), "error", err)
	}
}

// handleHello reads a Hello and writes the Welcome. If it registered an agentConn, it returns that even
// with an error.
func (s *Server) handleHello(raw net.Conn) (*agentConn, error) {
	limiter := &handshakeLimiter{Conn: raw, slots: s.handshakeSlots}
	defer limiter.finish()
	conn := tls.Server(limiter, s.tls)
	if err := conn.SetDeadline(time.Now().Add(agentclient.HandshakeTimeout)); err != nil {
		return nil, err
	}
	hello, err := agentclient.ReadFrame[agentclient.Hello](conn, agentclient.MaxHello)
	if err != nil {
		return nil, err
	}
	if err := s.waitForAdmission(conn, limiter, hello); err != nil {
		return nil, err
	}
	var welcome agentclient.Welcome
	var attached *agentConn
	switch {
	case hello.Version != agentclient.Version:
		err = fmt.Errorf("the agent uses protocol version %d and the controller %d: upgrade the older one",
			hello.Version, agentclient.Version)
	case hello.Purpose == agentclient.Attach:
		if attached, err = s.registerConn(conn, raw, hello.Process); err == nil {
			welcome.Ticket, welcome.OverlaySeed = attached.ticket, s.options.OverlaySeed
		}
	default:
		limiter.releaseSlot()
		welcome.Grant, err = s.enrollAgent(conn, hello)
	}
	if err != nil {
		_, rejected := errors.AsType[pki.RejectionError](err)
		welcome = agentclient.Welcome{Problem: err.Error(), Unrecognized: rejected}
		_ = agentclient.WriteFrame(conn, welcome) // err takes precedence over a write error
		return nil, err
	}
	if err := agentclient.WriteFrame(conn, welcome); err != nil || attached == nil {
		return attached, err
	}
	return attached, conn.SetDeadline(time.Time{})
}

func (s *Server) enrollAgent(conn *tls.Conn, hello agentclient.Hello) (*pki.Grant, error) {
	// Enrollments are serialized on disk writes. Without a timeout on the queue, every response could
	// arrive after its agent had timed out.
	select {
	case s.enrollmentSlot <- struct{}{}:
		defer func() { <-s.enrollmentSlot }()
	case <-time.After(agentclient.HandshakeTimeout / 2):
		return nil, errors.New("the controller is busy with other agents' certificates")
	}
	cert := conn.ConnectionState().PeerCertificates[0]
	switch hello.Purpose {
	case agentclient.Renew:
		grant, err := s.options.Authority.Renew(cert)
		return &grant, err
	case agentclient.Join:
		grant, err := s.options.Authority.Join(hello.Token, hello.Name, cert)
		if err == nil {
			s.dropUnlessEnrolled(hello.Name)
			s.log.Info("agent joined", "agent", hello.Name, "from", conn.RemoteAddr().String())
		}
		return &grant, err
	default:
		return nil, fmt.Errorf("unknown purpose %.40q", hello.Purpose)
	}
}

func (s *Server) registerConn(conn *tls.Conn, raw net.Conn, process string) (*agentConn, error) {
	state := conn.ConnectionState()
	peer, err := s.identity.Verify(state.PeerCertificates)
	if err != nil {
		return nil, pki.RejectionError(err.Error())
	}
	a := &agentConn{conn: conn, raw: raw, cert: state.PeerCertificates[0], process: process, ticket: rand.Text()}
	if readmitted, err := s.options.Authority.Readmit(a.cert); err != nil {
		return nil, err
	} else if readmitted {
		s.emitEvent(true, "agent %s joined after the backup, and is readmitted: "+
			"its certificate is valid, and no agent reports it revoked", peer.Name)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Checking under the lock means that a revocation either refuses or finds this connection.
	if err := s.options.Authority.Enrolled(a.cert); err != nil {
		return nil, err
	}
	if old := s.agents[peer.Name]; old != nil {
		if old.process != process {
			return nil, fmt.Errorf("another agent is connected as %s: if this machine is a clone, give it its own name and token",
				peer.Name)
		}
		old.abort()
	}
	s.agents[peer.Name] = a
	return a, nil
}

func (s *Server) unregisterConn(a *agentConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if name := a.cert.Subject.CommonName; s.agents[name] == a {
		delete(s.agents, name)
	}
}

func (s *Server) isValidTicket(agent, ticket string) bool {
	a := s.findConn(agent)
	return a != nil && equalSecrets(a.ticket, ticket)
}

// pipeToBroker copies between a and the broker until either closes or the agent's silence timeout expires.
func (s *Server) pipeToBroker(a *agentConn) {
	defer a.abort()
	inner, err := s.broker.server.InProcessConn()
	if err != nil {
		return
	}
	defer inner.Close()
	s.running.Go(func() {
		defer a.abort()
		defer inner.Close()
		_, _ = io.CopyBuffer(a.conn, inner, make([]byte, pipeBufferSize/4)) // an error or EOF closes both directions
	})
	from := &rateLimitedReader{agentclient.WithSilenceTimeout(a.conn), rate.NewLimiter(maxBytesPerSecond, maxBytesPerSecond)}
	_, err = io.CopyBuffer(inner, from, make([]byte, pipeBufferSize))
	s.log.Debug("agent disconnected", "agent", a.cert.Subject.CommonName, "error", err)
}

type rateLimitedReader struct {
	reader  io.Reader
	limiter *rate.Limiter
}

func (t *rateLimitedReader) Read(p []byte) (int, error) {
	n, err := t.reader.Read(p)
	time.Sleep(t.limiter.ReserveN(time.Now(), n).Delay())
	return n, err
}
