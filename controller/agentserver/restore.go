package agentserver

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"panacea/internal/agentclient"
	"panacea/internal/fleet"
	"panacea/internal/pki"
)

// revocationWindow is how long agents wait at the first start after a restore, so that all of them
// report their revocation lists before any is admitted. It covers an agent's longest retry interval
// (2 s) plus a dial timeout (3 s), and is below agentclient.HandshakeTimeout.
const revocationWindow = 5 * time.Second

// openAdmission closes s.admissionOpen after revocationWindow, if the authority needs revocations.
func (s *Server) openAdmission() {
	if !s.options.Authority.NeedsRevocations() {
		return
	}
	if s.options.Ready != nil {
		select {
		case <-s.options.Ready:
		case <-s.closed:
		}
	}
	select {
	case <-time.After(revocationWindow):
		if err := s.options.Authority.FinishCollectingRevocations(); err != nil {
			s.log.Warn("cannot store the restore state", "error", err)
		}
		close(s.admissionOpen)
	case <-s.closed:
	}
}

// waitForAdmission first collects the agent's revocations. It fails if the server closes meanwhile.
func (s *Server) waitForAdmission(conn *tls.Conn, limiter *handshakeLimiter, hello agentclient.Hello) error {
	if err := s.collectRevocations(conn, hello); err != nil {
		return err
	}
	if s.options.Authority.NeedsRevocations() {
		limiter.releaseSlot()
		select {
		case <-s.admissionOpen:
		case <-s.closed:
			return net.ErrClosed
		}
	}
	return nil
}

// collectRevocations asks an agent for its revocation list if that differs from the authority's.
// It runs before the agent is sent a new list, which replaces its own.
func (s *Server) collectRevocations(conn *tls.Conn, hello agentclient.Hello) error {
	if len(hello.RevokedMAC) == 0 || bytes.Equal(hello.RevokedMAC, s.identity.Grant().Trust.RevokedMAC) {
		return nil
	}
	// An unauthenticated client may not send a frame of agentclient.MaxMessage bytes.
	chain := conn.ConnectionState().PeerCertificates
	if _, err := s.identity.Verify(chain); err != nil && s.options.Authority.Enrolled(chain[0]) != nil {
		return nil
	}
	if err := agentclient.WriteFrame(conn, agentclient.Welcome{SendRevocations: true}); err != nil {
		return err
	}
	list, err := agentclient.ReadFrame[pki.Trust](conn, agentclient.MaxMessage)
	if err != nil {
		return err
	}
	reporter := chain[0].Subject.CommonName
	revoked, err := s.options.Authority.MergeRevocations(list)
	if err != nil {
		s.log.Debug("cannot merge a revocation list", "agent", reporter, "error", err)
	}
	for _, agent := range revoked {
		s.dropUnlessEnrolled(agent)
		s.emitEvent(true, "agent %s was revoked after the backup, as agent %s reports: it is revoked again",
			agent, reporter)
	}
	return nil
}

func (s *Server) emitEvent(warning bool, format string, args ...any) {
	if s.options.OnEvent != nil {
		s.options.OnEvent(fleet.Event{Kind: fleet.EventAgent, Warning: warning, Message: fmt.Sprintf(format, args...)})
	}
}
