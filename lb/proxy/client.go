package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pires/go-proxyproto"

	"panacea/internal/config"
	"panacea/lb/internal/socket"
)

const (
	// lingerTime is how long input is discarded before a close, so that a reset does not destroy the last response.
	lingerTime = 2 * time.Second
)

var errClientClosed = errors.New("the client closed the connection")

// connState says whether a connection is closed, kept alive or transferred when its worker returns.
type connState uint8

const (
	connClosed connState = iota
	// connKeepAlive connections may bring another request.
	connKeepAlive
	// connTransferred connections are parked, or owned by a tunnel or net/http. The worker must not access them.
	connTransferred
)

// client is an accepted connection. Until it becomes a tunnel or HTTP/2, it is either parked or on one worker.
type client struct {
	stream socket.Stream
	server *Server
	// A client has either a listener or, if it is another balancer, siteRoutes.
	listener       *listener
	siteRoutes     *routeTable
	wake           func()
	opened, tcp    bool
	isFirstRequest bool
	// fromPredecessor marks a connection without a listener whose requests may be forwarded to another site.
	fromPredecessor bool
	acceptedAt      time.Time
	// evictableAt is when, in Unix nanoseconds, the client has been idle long enough to be evicted. It is zero during
	// a request.
	evictableAt atomic.Int64
	idleUntil   time.Time
	// address is the peer's, or what its PROXY header said; destination is valid only in the latter case.
	address, destination netip.AddrPort
	addressText          string
	// closeDeadline, once set, closes the connection after its next response or, if it is idle, at that time.
	closeDeadline atomic.Pointer[time.Time]
	http2         atomic.Pointer[gracefulHTTP2Conn]
	tunnelConn    atomic.Pointer[upstreamConn]

	mu              sync.Mutex
	exchange        *exchange
	disconnectTimer *time.Timer
	// pinnedConn is the connection on which the client authenticated. Only the client's worker uses it.
	pinnedConn *upstreamConn
}

func (s *Server) addClient(conn *socket.Conn, g *listener, fromSite *Pool, fromPredecessor bool) {
	c := &client{server: s, listener: g, stream: socket.Stream{Raw: conn}, address: conn.RemoteAddrPort(),
		isFirstRequest: true}
	c.fromPredecessor, c.acceptedAt = fromPredecessor, time.Now()
	c.evictableAt.Store(c.acceptedAt.Add(newClientGrace).UnixNano())
	if fromSite != nil {
		cfg := fromSite.settings.Load()
		c.siteRoutes = &routeTable{defaultPool: fromSite, fallback: fromSite, limits: cfg.Limits}
		c.siteRoutes.limits.HeaderSize += 1 << 10 // for what the first balancer added
		// The first balancer times the client, whose progress shows here only in bursts.
		c.siteRoutes.limits.ClientTimeout = max(cfg.Limits.ClientTimeout, cfg.Limits.StreamTimeout)
		c.siteRoutes.limits.IdleTimeout = max(cfg.Limits.IdleTimeout, config.Duration(2*idleConnTimeout))
	}
	c.wake = func() { s.workers.submit(c) }
	c.tcp = c.routes().defaultPool.settings.Load().Protocol == config.TCP
	s.clientsMu.Lock()
	s.clients[c] = struct{}{}
	s.capacity.addClient(c.tcp, 1)
	s.clientsMu.Unlock()
	c.wake()
}

func (c *client) routes() *routeTable {
	if c.listener == nil {
		return c.siteRoutes
	}
	return c.listener.routes.Load()
}

// resume serves the client until it is transferred or closed.
func (c *client) resume() {
	end := connClosed
	defer func() {
		if panicValue := recover(); panicValue != nil {
			c.server.log.Error("panic while serving a connection", slog.Any("panic", panicValue),
				slog.String("stack", string(debug.Stack())))
			c.stream.Interrupt()
		}
		if end == connClosed {
			c.close()
		}
	}()
	if !c.opened {
		c.opened = true
		r := c.routes()
		if c.readPreamble(r) != nil {
			return
		}
		if c.tcp {
			end = c.serveTCP(r.defaultPool)
			return
		}
		c.stream.Raw.OnHangUp(c.handleHangUp)
	}
	end = c.serveRequests()
}

// readPreamble reads what comes before the first request: a PROXY header and a TLS handshake.
func (c *client) readPreamble(r *routeTable) error {
	c.idleUntil = time.Now().Add(r.limits.HeaderTimeout.Std())
	_ = c.stream.Raw.SetDeadline(c.idleUntil)
	if c.listener == nil && c.tcp || r.expectsProxyHeader(c.address.Addr()) {
		if err := c.readProxyHeader(); err != nil {
			return err
		}
	}
	c.addressText = c.address.Addr().String()
	if r.tls != nil {
		if err := c.stream.AcceptTLS(r.tls); err != nil {
			return err
		}
	}
	c.stream.Raw.SetWriteTimeout(r.limits.ClientTimeout.Std())
	return nil
}

func (c *client) readProxyHeader() error {
	reader := bufio.NewReaderSize(&c.stream, 256)
	header, err := proxyproto.Read(reader)
	if err != nil {
		return err
	}
	extra, _ := reader.Peek(reader.Buffered())
	c.stream.Unread(extra)
	if from, to, ok := header.TCPAddrs(); ok && header.Command.IsProxy() {
		c.address, c.destination = toUnmappedAddrPort(from), toUnmappedAddrPort(to)
	}
	return nil
}

func toUnmappedAddrPort(address *net.TCPAddr) netip.AddrPort {
	return netip.AddrPortFrom(address.AddrPort().Addr().Unmap(), address.AddrPort().Port())
}

func (c *client) serveRequests() connState {
	for {
		if c.skipEmptyLines() != nil {
			return connClosed
		}
		if len(c.stream.Bytes()) > 0 {
			if end := c.serveHTTP1(); end != connKeepAlive {
				return end
			}
			continue
		}
		deadline := c.idleUntil
		if leaveBy := c.closeDeadline.Load(); leaveBy != nil && leaveBy.Before(deadline) {
			deadline = *leaveBy
		}
		_ = c.stream.Raw.SetReadDeadline(deadline)
		switch err := c.stream.Poll(); {
		case err == nil:
		case err != socket.ErrWouldBlock: //nolint:errorlint // never wrapped, and on the hot path
			return connClosed
		case c.stream.Raw.Park(&c.wake):
			return connTransferred
		}
	}
}

// skipEmptyLines discards the line ends that some clients send after a body. They do not begin a request.
func (c *client) skipEmptyLines() error {
	unread := c.stream.Bytes()
	if len(unread) == 0 || unread[0] != '\r' && unread[0] != '\n' {
		return nil
	}
	c.stream.Skip(len(unread) - len(bytes.TrimLeft(unread, "\r\n")))
	if len(c.stream.Bytes()) == 0 && time.Now().After(c.idleUntil) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

// retire closes the connection after its next response, or once grace has passed if it is idle.
func (c *client) retire(grace time.Duration) {
	leaveBy := time.Now().Add(grace)
	if earlier := c.closeDeadline.Load(); earlier == nil || leaveBy.Before(*earlier) {
		c.closeDeadline.Store(&leaveBy)
		c.stream.Raw.Wake()
	}
	if conn := c.http2.Load(); conn != nil {
		limits := c.routes().limits
		conn.shutdownWhenSafe(min(grace, limits.HeaderTimeout.Std()), min(grace, limits.StreamTimeout.Std()))
	}
}

// forceClose ends the client at once.
func (c *client) forceClose() {
	c.stream.Interrupt()
	if l := c.tunnelConn.Load(); l != nil {
		l.Interrupt()
	}
	c.abortExchange()
}

// lingeringClose ends a connection whose client may still be sending.
func (c *client) lingeringClose() {
	c.stream.ReadTimeout = 0
	end := time.Now().Add(lingerTime)
	_ = c.stream.Raw.SetReadDeadline(end)
	for err := c.stream.CloseWrite(); err == nil && time.Now().Before(end); err = c.stream.Fill() {
		c.stream.Discard()
	}
}

func (c *client) close() {
	c.stream.Discard()
	c.stream.Conn().Close()
	c.server.clientsMu.Lock()
	defer c.server.clientsMu.Unlock()
	if _, found := c.server.clients[c]; !found {
		return
	}
	delete(c.server.clients, c)
	c.server.capacity.addClient(c.tcp, -1)
	if c.pinnedConn != nil {
		c.pinnedConn.close()
	}
}

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }
