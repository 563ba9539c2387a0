package site

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"panacea/internal/pki"
	"panacea/internal/sleep"
)

// The protocols that guests (clients that are not members) may use on a member's port.
const (
	// joinProtocol is a tunnel to the controller's agent server, inside which a new agent runs its own TLS
	// session.
	joinProtocol = "panacea-join/1"
	// stateProtocol reads a token proof and writes a stateResponse.
	stateProtocol = "panacea-state/1"
)

const (
	maxGuests       = 32
	guestTimeout    = 30 * time.Second
	requestStagger  = 50 * time.Millisecond
	maxResponseSize = 64 << 20
)

type stateResponse struct {
	State State  `json:"state"`
	Error string `json:"refusal,omitempty"`
}

func (m *member) serveGuests() {
	semaphore := make(chan struct{}, maxGuests)
	for {
		conn, err := m.Guests().Accept()
		if err != nil {
			return
		}
		semaphore <- struct{}{}
		m.tasks.Go(func() {
			defer func() { <-semaphore }()
			if err := m.serveGuest(conn.(*tls.Conn)); err != nil {
				m.log.Debug("cannot serve a guest", "from", conn.RemoteAddr(), "error", err)
			}
		})
	}
}

func (m *member) serveGuest(conn *tls.Conn) error {
	ctx, cancel := context.WithTimeout(m.ctx, guestTimeout)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	if conn.ConnectionState().NegotiatedProtocol == joinProtocol {
		return m.tunnelToAgentServer(ctx, conn)
	}
	proof := make([]byte, sha256.Size)
	if _, err := io.ReadFull(conn, proof); err != nil {
		return err
	}
	reply := stateResponse{
		Error: "unknown token: pass one of the controller's API tokens, or run this command on the agent's machine",
	}
	if m.isAuthorized(conn.ConnectionState().PeerCertificates, proof) {
		reply = stateResponse{State: m.buildState()}
	}
	return json.NewEncoder(conn).Encode(reply)
}

func (m *member) tunnelToAgentServer(ctx context.Context, guest net.Conn) error {
	server, err := m.Dial(ctx, ControllerName, agentServerService)
	if err != nil {
		return err
	}
	defer server.Close()
	m.tasks.Go(func() {
		defer server.Close()
		_, _ = io.Copy(server, guest) // closing either direction closes both
	})
	_, err = io.Copy(guest, server)
	return err
}

func (m *member) isAuthorized(chain []*x509.Certificate, proof []byte) bool {
	if len(chain) > 0 {
		_, err := credentials{m.identity}.Verify(chain)
		return err == nil
	}
	return slices.ContainsFunc(m.overview().TokenDigests, func(digest []byte) bool {
		return bytes.Equal(digest, hashProof(proof))
	})
}

// computeTokenProof derives the value sent in place of an API token, so that agents never receive the token.
func computeTokenProof(token string) []byte {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte(stateProtocol))
	return mac.Sum(nil)
}

func hashProof(proof []byte) []byte {
	digest := sha256.Sum256(proof)
	return digest[:]
}

// A Reader fetches the state from agents. It authenticates with a member's Identity, or else with an API Token
// and the site's CA in Roots.
type Reader struct {
	Identity *pki.Identity
	Token    string
	Roots    *x509.CertPool
}

func (r Reader) tlsConfig() *tls.Config {
	if r.Identity != nil {
		return r.Identity.ClientTLS(nil)
	}
	// An agent's certificate has no host name, so VerifyConnection does the checking.
	verify := func(state tls.ConnectionState) error {
		issuers := x509.NewCertPool()
		for _, issuer := range state.PeerCertificates[1:] {
			issuers.AddCert(issuer)
		}
		_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: r.Roots, Intermediates: issuers})
		return err
	}
	return &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true, VerifyConnection: verify}
}

// FetchState returns the state known to the member at address.
func (r Reader) FetchState(ctx context.Context, address string) (State, error) {
	dialer := tls.Dialer{Config: r.tlsConfig()}
	dialer.Config.NextProtos = []string{stateProtocol}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	var reply stateResponse
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		_, err = conn.Write(computeTokenProof(r.Token))
	}
	if err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxResponseSize)).Decode(&reply)
	}
	if err == nil && reply.Error != "" {
		err = errors.New(reply.Error)
	}
	if err != nil {
		return State{}, fmt.Errorf("query the agent at %s: %w", address, err)
	}
	return reply.State, nil
}

// FetchFromAny queries the addresses in contacts, and returns the first successful response.
func (r Reader) FetchFromAny(ctx context.Context, contacts Contacts) (State, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	addresses := slices.Concat([]string{contacts.Self}, contacts.Neighbors)
	type result struct {
		state State
		err   error
	}
	results := make(chan result, len(addresses))
	for i, address := range addresses {
		go func() {
			// Stagger the requests: the first usually succeeds, which cancels the others.
			sleep.For(ctx, time.Duration(i)*requestStagger)
			state, err := r.FetchState(ctx, address)
			results <- result{state, err}
		}()
	}
	var failures error
	for range addresses {
		got := <-results
		if got.err == nil {
			return got.state, nil
		}
		failures = errors.Join(failures, got.err)
	}
	return State{}, failures
}

// dialThroughSeed opens a tunnel to the agent server for an agent that is not a member yet. The seed cannot be
// verified and need not be: the inner TLS session verifies the controller.
func dialThroughSeed(ctx context.Context, seed string) (net.Conn, error) {
	dialer := tls.Dialer{Config: &tls.Config{
		MinVersion: tls.VersionTLS13, InsecureSkipVerify: true, NextProtos: []string{joinProtocol},
	}}
	conn, err := dialer.DialContext(ctx, "tcp", seed)
	if err != nil {
		return nil, fmt.Errorf("dial seed %s: %w", seed, err)
	}
	return conn, nil
}
