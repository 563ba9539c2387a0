package agentclient

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"reflect"
	"time"

	"github.com/nats-io/nats.go"

	"panacea/internal/pki"
	"panacea/internal/wire"
)

const closeTimeout = time.Second

// A session is one connection. NATS never reconnects it, so nothing is buffered for later.
type session struct {
	conn   *tls.Conn
	nats   *nats.Conn
	closed chan struct{}
	// trust buffers only the latest pki.Trust from the controller.
	trust chan pki.Trust
}

// connDialer is a NATS dialer that returns an established connection.
type connDialer struct{ conn net.Conn }

func (e connDialer) Dial(string, string) (net.Conn, error) { return e.conn, nil }

func (l *Link) attach(ctx context.Context) (*session, error) {
	site, config := l.newClientTLS()
	conn, welcome, err := l.handshake(ctx, site, config, Hello{Purpose: Attach})
	if err != nil {
		return nil, err
	}
	if l.options.OnOverlaySeed != nil {
		l.options.OnOverlaySeed(welcome.OverlaySeed)
	}
	s := &session{conn: conn, closed: make(chan struct{}), trust: make(chan pki.Trust, 1)}
	name := l.options.Name
	s.nats, err = nats.Connect("nats://controller",
		nats.SetCustomDialer(connDialer{WithSilenceTimeout(conn)}), nats.SkipHostLookup(), nats.NoReconnect(),
		nats.UserInfo(name, welcome.Ticket),
		nats.Timeout(HandshakeTimeout), nats.FlusherTimeout(SilenceTimeout),
		nats.PingInterval(PingInterval), nats.MaxPingsOutstanding(int(SilenceTimeout/PingInterval)+1),
		nats.ClosedHandler(func(*nats.Conn) { close(s.closed) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { l.log.Warn("NATS error", "error", err) }))
	if err == nil {
		_, err = s.nats.Subscribe("down.*."+name, func(m *nats.Msg) { l.handleMessage(s, m) })
	}
	if err == nil {
		err = s.nats.Publish(TrustRequestSubject+name, nil)
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	return s, nil
}

func (s *session) close() {
	Abort(s.conn.NetConn())
	s.nats.Close()
}

func (l *Link) handleMessage(s *session, m *nats.Msg) {
	var err error
	switch m.Subject {
	case CommandSubject + l.options.Name:
		var command wire.Command
		if err = json.Unmarshal(m.Data, &command); err == nil && l.options.OnCommand != nil {
			l.options.OnCommand(command)
		}
	case TrustSubject + l.options.Name:
		var trust pki.Trust
		if err = json.Unmarshal(m.Data, &trust); err == nil {
			select {
			case <-s.trust:
			default:
			}
			s.trust <- trust
		}
	}
	if err != nil {
		l.log.Warn("cannot read a message from the controller", "subject", m.Subject, "error", err)
	}
}

// serve publishes reports until the session fails or ctx ends.
func (l *Link) serve(ctx context.Context, s *session) error {
	maintenanceCtx, stopMaintenance := context.WithCancel(ctx)
	maintenanceDone := make(chan struct{})
	go func() {
		defer close(maintenanceDone)
		l.maintainCredentials(maintenanceCtx, s)
	}()
	defer func() {
		s.close()
		stopMaintenance()
		<-maintenanceDone
	}()
	outbox := make(chan []byte, outboxSize)
	l.setState(outbox, "")
	l.log.Info("connected to the controller")
	if l.options.OnConnect != nil {
		l.options.OnConnect()
	}
	publish := func(data []byte) {
		if err := s.nats.Publish(ReportSubject+l.options.Name, data); errors.Is(err, nats.ErrMaxPayload) {
			l.log.Error("a report is too large to send", "bytes", len(data), "limit", MaxMessage)
		}
	}
	for {
		select {
		case data := <-outbox:
			publish(data)
		case <-s.closed:
			return fmt.Errorf("connection lost: %w", cmp.Or(s.nats.LastError(), nats.ErrConnectionClosed))
		case <-ctx.Done():
			defer time.AfterFunc(closeTimeout, func() { Abort(s.conn.NetConn()) }).Stop()
			for len(outbox) > 0 {
				publish(<-outbox)
			}
			return errors.Join(ctx.Err(), s.nats.FlushTimeout(closeTimeout))
		}
	}
}

// maintainCredentials applies trust updates and renews the certificate, concurrently with serve.
func (l *Link) maintainCredentials(ctx context.Context, s *session) {
	id := l.credentials.Identity()
	for {
		// The floor keeps an agent whose clock is far ahead from renewing in a loop.
		checkInterval := time.Minute
		if remaining := time.Until(id.Expires()); remaining > 0 {
			checkInterval = min(max(remaining/8, 100*time.Millisecond), checkInterval)
		}
		var err error
		select {
		case <-ctx.Done():
			return
		case <-time.After(checkInterval):
		case trust := <-s.trust:
			if grant := id.Grant(); !reflect.DeepEqual(trust, grant.Trust) {
				err = l.credentials.Update(pki.Grant{Chain: grant.Chain, Trust: trust})
			}
		}
		if id.RenewalDue(time.Now()) {
			err = errors.Join(err, l.renew(ctx))
		}
		if err != nil && ctx.Err() == nil {
			l.log.Warn("cannot update the certificate; will try again", "error", err, "expires", id.Expires())
		}
	}
}
