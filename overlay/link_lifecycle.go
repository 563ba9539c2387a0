package overlay

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"panacea/internal/sleep"
)

const (
	dialTimeout = 3 * time.Second
	// maxLinks limits the inbound links that this member does not need, so that a seed which all members dial
	// at once serves them in batches.
	maxLinks = 96
	// maxHandshakes bounds the memory that unauthenticated clients can hold.
	maxHandshakes = 128
)

var errSelf = errors.New("the address is this member's own, or another member has its name")

func (n *Node) acceptConns() {
	handshakes := make(chan struct{}, maxHandshakes)
	for {
		conn, err := n.listener.Accept()
		if n.ctx.Err() != nil && err != nil {
			return
		}
		if err != nil {
			n.log.Warn("cannot accept overlay links", "error", err)
			sleep.For(n.ctx, time.Second)
			continue
		}
		handshakes <- struct{}{}
		n.tasks.Go(func() {
			defer func() { <-handshakes }()
			if err := n.handleConn(conn); err != nil {
				n.log.Debug("refused a connection", "from", conn.RemoteAddr(), "error", err)
				conn.Close()
			}
		})
	}
}

// handleConn completes the TLS handshake and dispatches the connection by its negotiated protocol.
func (n *Node) handleConn(raw net.Conn) error {
	var peer string
	conn := tls.Server(raw, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		for _, protocol := range []string{linkProtocol, gossipProtocol} {
			if slices.Contains(hello.SupportedProtos, protocol) {
				return n.newTLSConfig(protocol, "", &peer), nil
			}
		}
		if n.config.Guest == nil {
			return nil, fmt.Errorf("client does not offer protocol %s", linkProtocol)
		}
		return n.config.Guest, nil
	}})
	ctx, cancel := context.WithTimeout(n.ctx, dialTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		return err
	}
	switch conn.ConnectionState().NegotiatedProtocol {
	case linkProtocol:
		return n.addLink(newLink(conn, peer, peer))
	case gossipProtocol:
		return n.gossip.streams.enqueue(ctx, conn)
	default:
		return n.guests.enqueue(ctx, conn)
	}
}

// connect opens an authenticated connection to address. The peer must be member, unless that is empty.
func (n *Node) connect(ctx context.Context, protocol, member, address string) (conn *tls.Conn, peer string, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	raw, err := n.config.Network.Dial(ctx, address)
	if err != nil {
		return nil, "", err
	}
	conn = tls.Client(raw, n.newTLSConfig(protocol, member, &peer))
	if err := conn.HandshakeContext(ctx); err != nil {
		raw.Close()
		return nil, "", err
	}
	return conn, peer, nil
}

// A dialAttempt is the state of the latest attempt to link to an address.
type dialAttempt struct {
	startedAt time.Time
	running   bool
	// failureCount counts the consecutive attempts that produced no working link.
	failureCount int
	// peerName is the member that last answered at the address.
	peerName string
}

// dialLink dials address in the background, unless it was dialed within retryInterval. The caller holds mu.
func (n *Node) dialLink(member, address string, retryInterval time.Duration) {
	a := n.attempts[address]
	if a == nil {
		a = &dialAttempt{}
		n.attempts[address] = a
	}
	if address == "" || a.running || time.Since(a.startedAt) < retryInterval || n.ctx.Err() != nil {
		return
	}
	a.startedAt, a.running = time.Now(), true
	n.tasks.Go(func() {
		conn, peer, err := n.connect(n.ctx, linkProtocol, member, address)
		if err == nil {
			err = n.addLink(newLink(conn, peer, n.config.Name))
			if err != nil {
				conn.NetConn().Close()
			}
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		a.running = false
		if peer != "" {
			a.peerName = peer
		}
		// The peer may still reject the link, so every attempt counts as a failure until ensureLink resets the
		// count.
		a.failureCount++
		if a.failureCount == 1 && err != nil && !errors.Is(err, errReplaced) && n.ctx.Err() == nil {
			n.log.Info("cannot link to a member; retrying", "member", member, "address", address, "error", err)
		}
	})
}

// addLink registers and starts l, and sends the gossip key and all records to the peer.
func (n *Node) addLink(l *link) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	old := n.links[l.peer]
	switch {
	case n.ctx.Err() != nil:
		return net.ErrClosed
	case l.peer == n.config.Name:
		return errSelf
	case old != nil && !old.shouldBeReplacedBy(l):
		return errReplaced
	case old != nil:
		_ = old.closeWithError(errReplaced)
	case len(n.links) >= maxLinks && l.dialer == l.peer && !n.neededPeers[l.peer]:
		return errors.New("too many links")
	}
	if time.Since(n.timedOutAt[l.peer]) < failureRetention {
		l.monitor.MarkSuspect()
	}
	n.links[l.peer], l.slowWhenIdle = l, n.config.SlowIdleHeartbeats
	n.detectAddress(l.conn.LocalAddr())
	l.tick(n.neededPeers[l.peer], n.linkTimeoutTicks)
	l.sendFrame(keyFrame, n.gossip.currentKey().append)
	for key, r := range n.records {
		l.sendFrame(recordFrame, r.appender(key))
	}
	n.tasks.Go(l.runWriter)
	n.tasks.Go(func() {
		reason := l.closeWithError(n.readFrames(l))
		n.removeLink(l, reason)
	})
	return nil
}

// detectAddress derives this member's address from a link's local address. Only a loopback address is
// replaced.
func (n *Node) detectAddress(local net.Addr) {
	ip := local.(*net.TCPAddr).IP
	if n.detectingAddress && (n.address == "" || !ip.IsLoopback()) {
		n.address = (&net.TCPAddr{IP: ip, Port: n.listener.Addr().(*net.TCPAddr).Port}).String()
		n.detectingAddress = ip.IsLoopback()
	}
}

func (n *Node) removeLink(l *link, reason error) {
	n.log.Debug("link closed", "member", l.peer, "reason", reason)
	n.mu.Lock()
	defer n.mu.Unlock()
	if errors.Is(reason, errHeartbeatTimeout) {
		n.timedOutAt[l.peer] = time.Now()
	}
	if n.links[l.peer] == l {
		delete(n.links, l.peer)
		n.requestRefresh()
	}
}

func (n *Node) readFrames(l *link) error {
	var buffer []byte
	for {
		kind, body, err := readFrame(activityReader{l}, buffer)
		if err != nil {
			return err
		}
		if err := n.handleFrame(l, kind, body); err != nil {
			return err
		}
		buffer = body
		if kind != packetFrame && cap(buffer) > maxIdleBufferSize {
			buffer = nil
		}
	}
}

// activityReader records a partial frame as link activity, since a large frame may take many heartbeat
// intervals.
type activityReader struct{ link *link }

func (r activityReader) Read(p []byte) (int, error) {
	size, err := r.link.conn.Read(p)
	if size > 0 {
		r.link.recordActivity()
	}
	return size, err
}

// handleFrame dispatches a frame. It ignores unknown kinds, for forward compatibility.
func (n *Node) handleFrame(from *link, kind frameKind, body []byte) error {
	switch kind {
	case heartbeatFrame:
		b, err := parseHeartbeat(body)
		if err == nil && from.handleHeartbeat(b) {
			n.requestRefresh()
		}
		return err
	case keyFrame:
		key, err := parseKey(body)
		if err == nil {
			n.propagateKey(key)
		}
		return err
	case recordFrame:
		return n.handleRecord(from, body)
	case packetFrame:
		return n.handlePacket(from, body)
	}
	return nil
}

// VerifyPeers closes the links of members whose certificates are no longer valid. The node calls it every
// minute; call it also after a revocation.
func (n *Node) VerifyPeers() {
	for _, l := range n.allLinks() {
		if _, err := n.config.Credentials.Verify(l.conn.ConnectionState().PeerCertificates); err != nil {
			n.log.Warn("closing the link to a member that is no longer trusted", "member", l.peer, "error", err)
			_ = l.closeWithError(err)
		}
	}
}
