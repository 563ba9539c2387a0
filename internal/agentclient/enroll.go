package agentclient

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"panacea/internal/pki"
)

const dialTimeout = 3 * time.Second

// authError is a failure that a new certificate or a new token may resolve.
type authError struct{ error }

func isAuthError(err error) bool { return errors.As(err, new(authError)) }

// connect tries the certificate that the agent has, then a renewal, then its token.
func (l *Link) connect(ctx context.Context) (*session, error) {
	var err error
	switch id := l.credentials.Identity(); {
	case id == nil:
	case id.Peer().Name != l.options.Name:
		err = fmt.Errorf("the identity in %s is that of %s, not %s", l.options.Dir, id.Peer().Name, l.options.Name)
	default:
		s, attachErr := l.attach(ctx)
		if !isAuthError(attachErr) {
			return s, attachErr
		}
		err = l.renew(ctx)
		if err == nil {
			return l.attach(ctx)
		}
		if !isAuthError(err) {
			return nil, err
		}
	}
	if joinErr := l.join(ctx); joinErr != nil {
		if err != nil {
			return nil, fmt.Errorf("%w; join again: %w", err, joinErr)
		}
		return nil, fmt.Errorf("join: %w", joinErr)
	}
	return l.attach(ctx)
}

func (l *Link) join(ctx context.Context) error {
	text := l.options.Config.Token
	if path := l.options.Config.TokenFile; path != "" {
		contents, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("read token: %w", err)
		}
		text = string(contents)
	}
	if text == "" {
		return errors.New("there is no token: run `panaceactl token` on the controller, and set token or token_file")
	}
	token, err := pki.ParseToken(text)
	if err != nil {
		return err
	}
	key, err := l.credentials.JoinKey()
	if err != nil {
		return err
	}
	config, err := token.ClientTLS(key)
	if err != nil {
		return err
	}
	grant, err := l.requestGrant(ctx, token.Site, config, Hello{Purpose: Join, Name: l.options.Name, Token: text})
	if err != nil {
		return err
	}
	if err := l.credentials.CompleteJoin(grant); err != nil {
		return err
	}
	l.publishIdentity()
	l.log.Info("joined the site", "site", token.Site, "agent", l.options.Name)
	return nil
}

func (l *Link) renew(ctx context.Context) error {
	site, config := l.newClientTLS()
	grant, err := l.requestGrant(ctx, site, config, Hello{Purpose: Renew})
	if err != nil {
		return fmt.Errorf("renew certificate: %w", err)
	}
	if err := l.credentials.Update(grant); err != nil {
		return err
	}
	l.log.Info("renewed the certificate", "expires", l.credentials.Identity().Expires())
	return nil
}

func (l *Link) newClientTLS() (site string, config *tls.Config) {
	id := l.credentials.Identity()
	site = id.Peer().Site
	return site, id.ClientTLS(pki.ControllerOf(site).Only)
}

func (l *Link) requestGrant(ctx context.Context, site string, config *tls.Config, hello Hello) (pki.Grant, error) {
	conn, welcome, err := l.handshake(ctx, site, config, hello)
	if err != nil {
		return pki.Grant{}, err
	}
	conn.Close()
	if welcome.Grant == nil {
		return pki.Grant{}, errors.New("the controller sent no certificate")
	}
	return *welcome.Grant, nil
}

// handshake opens a connection and exchanges hello for a Welcome.
func (l *Link) handshake(ctx context.Context, site string, config *tls.Config, hello Hello) (*tls.Conn, Welcome, error) {
	raw, err := l.dialController(ctx, site)
	if err != nil {
		return nil, Welcome{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, HandshakeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { Abort(raw) })()

	verify := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := verify(state); err != nil {
			return authError{err}
		}
		return nil
	}
	conn := tls.Client(raw, config)
	hello.Version, hello.Process = Version, l.processNonce
	var revocations pki.Trust
	if hello.Purpose != Join {
		revocations = l.credentials.Identity().Grant().Trust
		hello.RevokedMAC = revocations.RevokedMAC
	}
	welcome, err := exchangeFrames(conn, hello)
	if err == nil && welcome.SendRevocations {
		welcome, err = exchangeFrames(conn, revocations)
	}
	switch {
	case err == nil && welcome.Problem == "":
		return conn, welcome, nil
	case err == nil && welcome.Unrecognized:
		err = authError{errors.New(welcome.Problem)}
	case err == nil:
		err = errors.New(welcome.Problem)
	case ctx.Err() != nil:
		err = fmt.Errorf("the controller did not respond within %s", HandshakeTimeout)
	case errors.As(err, new(tls.RecordHeaderError)):
		err = errors.New("the peer is not a controller's port for agents: compare the address with its agents.listen")
	}
	Abort(raw)
	return nil, Welcome{}, err
}

func exchangeFrames[T Hello | pki.Trust](conn *tls.Conn, message T) (Welcome, error) {
	if err := WriteFrame(conn, message); err != nil {
		return Welcome{}, err
	}
	return ReadFrame[Welcome](conn, MaxMessage)
}

func (l *Link) dialController(ctx context.Context, site string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	l.mu.Lock()
	dial := l.dial
	l.mu.Unlock()
	switch {
	case dial != nil:
		return dial(ctx)
	case l.tunnel != nil:
		return l.tunnel.Dial(site, l.options.Name)
	default:
		return new(net.Dialer).DialContext(ctx, "tcp", l.options.Config.Controller)
	}
}
