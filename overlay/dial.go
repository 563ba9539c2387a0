package overlay

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

const (
	// dialGracePeriod is how long after the route to a member is lost Dial still waits for a new one.
	dialGracePeriod = time.Second
	// acceptTimeout covers a connection's handshake and its wait for Accept.
	acceptTimeout = 10 * time.Second
)

// ErrUnreachable means that no path leads to a member.
var ErrUnreachable = errors.New("no route to the member")

// Addr is the address of either end of a connection: a member's name, proven by its certificate.
type Addr string

// Network implements net.Addr.
func (Addr) Network() string  { return "overlay" }
func (a Addr) String() string { return string(a) }

// serviceConn hides the *tls.Conn type, which net/http would otherwise handle as HTTPS.
type serviceConn struct {
	net.Conn
	local, remote Addr
}

func (c serviceConn) LocalAddr() net.Addr  { return c.local }
func (c serviceConn) RemoteAddr() net.Addr { return c.remote }

// CloseWrite ends this direction only, as on a TCP connection.
func (c serviceConn) CloseWrite() error {
	if conn, ok := c.Conn.(*tls.Conn); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Listen accepts members' connections to a service.
func (n *Node) Listen(service string) (net.Listener, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch old := n.services[service]; {
	case n.ctx.Err() != nil:
		return nil, net.ErrClosed
	case service == "" || len(service) > maxNameLength:
		return nil, fmt.Errorf("service name has %d bytes, expected 1 to %d", len(service), maxNameLength)
	case old != nil && old.isOpen():
		return nil, fmt.Errorf("service %s already has a listener", service)
	}
	n.services[service] = newConnQueue(Addr(n.config.Name))
	return n.services[service], nil
}

func (n *Node) findService(name string) (*connQueue, error) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	if service := n.services[name]; service != nil && service.isOpen() {
		return service, nil
	}
	return nil, fmt.Errorf("no listener for service %.80q", name)
}

// Dial connects to a member's service. The connection is encrypted end to end, uses the least-delay path, and
// is rerouted without data loss when that path fails. It fails with ErrUnreachable once the member has had no
// route for three seconds.
func (n *Node) Dial(ctx context.Context, member, service string) (net.Conn, error) {
	dial := n.dialRemote
	if member == n.config.Name {
		dial = n.dialSelf
	}
	conn, err := dial(ctx, member, service)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: service, Addr: Addr(member), Err: err}
	}
	return serviceConn{conn, Addr(n.config.Name), Addr(member)}, nil
}

func (n *Node) dialSelf(ctx context.Context, member, service string) (net.Conn, error) {
	listener, err := n.findService(service)
	if err != nil {
		return nil, err
	}
	client, server := net.Pipe()
	return client, listener.enqueue(ctx, serviceConn{server, Addr(member), Addr(member)})
}

func (n *Node) dialRemote(ctx context.Context, member, service string) (net.Conn, error) {
	s, err := n.openStream(member)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(s, n.newTLSConfig(service, member, new(string)))
	if err := conn.HandshakeContext(ctx); err != nil {
		s.Abort(err)
		return nil, err
	}
	return conn, nil
}

// serveStream passes a stream opened by member to the listener of the service named by ALPN.
func (n *Node) serveStream(s *routedStream, member string) {
	var listener *connQueue
	conn := tls.Server(s, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if len(hello.SupportedProtos) != 1 {
			return nil, errors.New("client must offer exactly one service name in ALPN")
		}
		var err error
		listener, err = n.findService(hello.SupportedProtos[0])
		if err != nil {
			// Offering a different protocol makes the client fail with "no application protocol".
			return n.newTLSConfig(linkProtocol, member, new(string)), nil
		}
		return n.newTLSConfig(hello.SupportedProtos[0], member, new(string)), nil
	}})
	ctx, cancel := context.WithTimeout(n.ctx, acceptTimeout)
	defer cancel()
	err := conn.HandshakeContext(ctx)
	if err == nil && listener != nil {
		err = listener.enqueue(ctx, serviceConn{conn, Addr(n.config.Name), Addr(member)})
		if err == nil {
			return
		}
	}
	n.log.Debug("refused a connection", "member", member, "error", err)
	s.Close()
}
