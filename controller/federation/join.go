package federation

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"panacea/controller/api"
	"panacea/internal/backoff"
	"panacea/internal/fleet"
	"panacea/internal/pki"
	"panacea/internal/sleep"
)

const (
	joinRetryDelay = 500 * time.Millisecond
	maxSites       = 256
	maxRoots       = 4
	maxRootDER     = 4 << 10
)

// A joinRequest asks a member to admit a site.
type joinRequest struct {
	Token  string `json:"token"`
	Member member `json:"member"`
}

// validate checks the member's name, address and CAs, and returns the key ID of its newest CA.
func (m member) validate() (pki.KeyID, error) {
	if err := fleet.CheckName(m.Name); err != nil {
		return "", err
	}
	if _, _, err := net.SplitHostPort(m.Address); m.Address != "" && (err != nil || len(m.Address) > 300) {
		return "", fmt.Errorf("invalid site address %.80q: expected host:port", m.Address)
	}
	if len(m.Roots) == 0 || len(m.Roots) > maxRoots || len(slices.Concat(m.Roots...)) > maxRoots*maxRootDER {
		return "", fmt.Errorf("a site needs 1 to %d CAs of at most %d bytes in total", maxRoots, maxRoots*maxRootDER)
	}
	var key pki.KeyID
	for _, der := range m.Roots {
		root, err := x509.ParseCertificate(der)
		if err != nil {
			return "", fmt.Errorf("read the site's CA: %w", err)
		}
		key = pki.KeyOf(root)
	}
	return key, nil
}

func (m member) sharesCA(other member) bool {
	return slices.ContainsFunc(m.Roots, func(root []byte) bool {
		return slices.ContainsFunc(other.Roots, func(known []byte) bool { return slices.Equal(root, known) })
	})
}

// buildLocalMember returns this site's current member entry.
func (f *Federation) buildLocalMember() member {
	m := member{Name: f.site, Roots: f.identity.Grant().Trust.Roots, Witness: f.config.Witness}
	for _, known := range f.overlay.Members() {
		if known.Name == f.site {
			m.Address = known.Address
		}
	}
	if m.Address == "" {
		m.Address = f.replica.currentState().Sites[f.site].Address
	}
	return m
}

func (f *Federation) newGuestHandler() http.Handler {
	mux := http.NewServeMux()
	registerHandler(mux, joinRPC, f.handleJoin)
	return http.MaxBytesHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		mux.ServeHTTP(w, r)
	}), maxGuestRequestSize)
}

func (f *Federation) handleJoin(ctx context.Context, _ string, a joinRequest) (state, error) {
	key, err := a.Member.validate()
	if err != nil {
		return state{}, err
	}
	// Check the name before consuming the token, so that the token can be retried with another name.
	if err := f.authority.VerifyToken(a.Token); err != nil {
		return state{}, err
	}
	if err := f.replica.currentState().checkName(a.Member); err != nil {
		return state{}, err
	}
	if err := f.authority.AdmitSite(a.Token, a.Member.Name, key); err != nil {
		return state{}, err
	}
	token, _ := pki.ParseToken(a.Token) // VerifyToken has accepted it
	s, err := f.submit(ctx, command{Verb: verbAdmit, Site: a.Member.Name, Member: a.Member, Token: token.ID()})
	if err == nil {
		f.reconcileState(f.replica.currentState())
	}
	return s, err
}

func (s state) checkName(applicant member) error {
	if known, taken := s.Sites[applicant.Name]; taken && !known.sharesCA(applicant) {
		return api.Conflict(fmt.Errorf(
			"site name %s is already in use: choose another name, or first run `panaceactl sites remove %[1]s`",
			applicant.Name))
	}
	return nil
}

// joinUntilAdmitted returns false if the controller stops first.
func (f *Federation) joinUntilAdmitted() bool {
	for attempt := 0; ; attempt++ {
		err := f.join()
		if err == nil {
			f.setProblem("join", nil)
			return true
		}
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err // omit the port numbers, which would defeat the deduplication in setProblem
		}
		if f.ctx.Err() == nil {
			f.setProblem("join", fmt.Errorf("cannot join the federation at %s (retrying): %w", f.config.Join, err))
		}
		if !sleep.For(f.ctx, backoff.Compute(joinRetryDelay, 8*joinRetryDelay, attempt)) {
			return false
		}
	}
}

func (f *Federation) join() error {
	text := f.config.Token
	if f.config.TokenFile != "" {
		contents, err := os.ReadFile(f.config.TokenFile)
		if err != nil {
			return err
		}
		text = string(contents)
	}
	token, err := pki.ParseToken(text)
	if strings.TrimSpace(text) == "" || err == nil && token.Role != pki.RoleController {
		err = errors.New("no site token: run `panaceactl sites token` on a member site, " +
			"and set federation.token or token_file")
	}
	if err != nil {
		return err
	}
	key, err := pki.NewKey()
	if err != nil {
		return err
	}
	pinned, err := token.ClientTLS(key)
	if err != nil {
		return err
	}
	client := newClient(func(ctx context.Context, _ string) (net.Conn, error) {
		raw, err := f.dialAddress(ctx, f.config.Join)
		if err != nil {
			return nil, err
		}
		conn := tls.Client(raw, pinned)
		if err := conn.HandshakeContext(ctx); err != nil {
			raw.Close()
			return nil, err
		}
		return conn, nil
	})
	defer client.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(f.ctx, 2*callTimeout)
	defer cancel()
	s, err := callProcedure(ctx, client, token.Site, joinRPC, joinRequest{Token: text, Member: f.buildLocalMember()})
	if err != nil {
		return err
	}
	if s.Version > stateVersion {
		return fmt.Errorf("the federation's state: %w", newVersionError(s.Version))
	}
	// Discard the raft log of any single-site federation that this site had bootstrapped.
	if err := errors.Join(os.RemoveAll(raftDir(f.dir)), s.write(stateFile(f.dir))); err != nil {
		return err
	}
	f.replica.replaceIfNewer(s)
	return nil
}

func (f *Federation) dialAddress(ctx context.Context, address string) (net.Conn, error) {
	if f.network != nil {
		return f.network.Dial(ctx, address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}
