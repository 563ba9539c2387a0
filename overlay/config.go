// Package overlay connects the members of a site, or the sites of a federation, in a network that tolerates
// any three node or link failures, and provides connections between them.
//
// Each member keeps TLS links to four neighbors, and to the members that it has connections with. It floods a
// link-state advertisement, so that every member can compute least-delay routes. A connection is end-to-end
// TLS over a stream that survives path changes. memberlist probes members directly, and decides whether a
// member with no route has failed.
package overlay

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"
)

// Heartbeat intervals. A link failure is detected within four intervals.
const (
	// WithinSite keeps the overhead of an idle agent low.
	WithinSite = 450 * time.Millisecond
	// BetweenSites reroutes a connection before raft's heartbeat timeout expires.
	BetweenSites = 125 * time.Millisecond
)

// Config describes a member.
type Config struct {
	// Name is the name that Credentials proves to the others.
	Name string
	// Listen is the host:port for both TCP and UDP. Port 0 takes a free one.
	Listen string
	// Advertise is the host:port at which others reach Listen. If it is empty, the node uses the
	// address at its own end of its links.
	Advertise string
	// Seeds are the addresses of some other members. One reachable seed is enough.
	Seeds       []string
	Credentials Credentials
	// Heartbeat must be the same for all members. Zero means WithinSite.
	Heartbeat time.Duration
	// SlowIdleHeartbeats sends heartbeats six times less often on a link that carries no connection, if both
	// ends set it. A failure is then detected within ten intervals, or five after the link is first used.
	SlowIdleHeartbeats bool
	// Guest, if set, is the TLS config for clients that offer none of the overlay's protocols. See
	// Node.Guests.
	Guest *tls.Config
	// Logger may be nil.
	Logger *slog.Logger
	// Network is nil for the operating system's network.
	Network Network
}

// Credentials authenticate members. The methods are called concurrently at every handshake, so certificates
// and CAs may change while the node runs.
type Credentials interface {
	Certificate() (*tls.Certificate, error)
	// Verify returns the member that a chain, leaf first and never empty, belongs to.
	Verify(chain []*x509.Certificate) (member string, err error)
}

// Network is what a node needs of TCP and UDP.
type Network interface {
	// Listen binds the same port for both.
	Listen(address string) (net.Listener, net.PacketConn, error)
	Dial(ctx context.Context, address string) (net.Conn, error)
}

type systemNetwork struct{}

func (systemNetwork) Listen(address string) (net.Listener, net.PacketConn, error) {
	// The ephemeral TCP port may be in use for UDP. The next attempt gets another port.
	for attemptCount := 1; ; attemptCount++ {
		streams, err := net.Listen("tcp", address)
		if err != nil {
			return nil, nil, err
		}
		packets, err := net.ListenPacket("udp", streams.Addr().String())
		if err == nil {
			return streams, packets, nil
		}
		streams.Close()
		if attemptCount == 10 {
			return nil, nil, err
		}
	}
}

func (systemNetwork) Dial(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

const maxNameLength = 255

func (c *Config) validateAndSetDefaults() error {
	if c.Name == "" || len(c.Name) > maxNameLength {
		return fmt.Errorf("member name has %d bytes, expected 1 to %d", len(c.Name), maxNameLength)
	}
	if c.Credentials == nil {
		return errors.New("member credentials are required")
	}
	if c.Heartbeat <= 0 {
		c.Heartbeat = WithinSite
	}
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	if c.Network == nil {
		c.Network = systemNetwork{}
	}
	return nil
}

// newTLSConfig returns a client or server config that accepts only member, or any member if it is empty. The
// authenticated name is stored in peerName.
func (n *Node) newTLSConfig(protocol, member string, peerName *string) *tls.Config {
	credentials := n.config.Credentials
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{protocol},
		SessionTicketsDisabled: true,
		ClientAuth:             tls.RequireAnyClientCert,
		// Members have names, not host names. VerifyConnection does the checking.
		InsecureSkipVerify:   true,
		GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return credentials.Certificate() },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return credentials.Certificate() },
		VerifyConnection: func(state tls.ConnectionState) error {
			name, err := credentials.Verify(state.PeerCertificates)
			switch {
			case err != nil:
				return err
			case name == "" || len(name) > maxNameLength:
				return fmt.Errorf("invalid member name %.80q", name)
			case member != "" && name != member:
				return fmt.Errorf("expected member %s, got %s", member, name)
			case state.NegotiatedProtocol != protocol:
				return fmt.Errorf("member %s did not negotiate protocol %s", name, protocol)
			}
			*peerName = name
			return nil
		},
	}
}
