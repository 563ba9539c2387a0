package site

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"panacea/internal/backoff"
	"panacea/internal/sleep"
	"panacea/overlay"
)

const (
	// defaultFallbackDelay is how long the direct path is dialed before the overlay is dialed too.
	defaultFallbackDelay = 300 * time.Millisecond
	// tcpUserTimeout closes a failed direct connection early enough for the next report to be relayed before
	// the controller marks the agent silent.
	tcpUserTimeout          = time.Second
	initialDirectRetryDelay = 2 * time.Second
	maxDirectRetryDelay     = 15 * time.Second
)

var errNoAddress = errors.New("the controller's address is not known yet")

// Dialer returns the function that dials the controller's agent server, or nil to use the client's default.
func (a *Agent) Dialer() func(context.Context) (net.Conn, error) {
	if a.config.Overlay.Off || a.config.NATS != nil {
		return nil
	}
	return a.dialWithFallback
}

// agentServerAddress returns the configured address, or else the one published in the overlay, or else "".
func (a *Agent) agentServerAddress() string {
	if a.hasDirectPath() {
		return a.config.Controller
	}
	m := a.member.Load()
	if m == nil {
		return ""
	}
	controller, _ := m.Member(ControllerName)
	host, _, err := net.SplitHostPort(controller.Address)
	if port := m.overview().AgentServerPort; err == nil && port != "" {
		return net.JoinHostPort(host, port)
	}
	return ""
}

func (a *Agent) hasDirectPath() bool {
	return a.config.Controller != "" && !isSeed(a.config.Overlay, a.config.Controller)
}

// memberWithRoute returns nil unless the overlay reaches the controller.
func (a *Agent) memberWithRoute() *member {
	if m := a.member.Load(); m != nil {
		if _, ok := m.Route(ControllerName); ok {
			return m
		}
	}
	return nil
}

func (a *Agent) dialBySeeds(ctx context.Context) (net.Conn, error) {
	seeds := a.config.Overlay.Seeds
	return dialThroughSeed(ctx, seeds[int(a.seedIndex.Add(1)-1)%len(seeds)])
}

func (a *Agent) dialDirect(ctx context.Context) (*net.TCPConn, error) {
	address := a.agentServerAddress()
	if address == "" {
		return nil, errNoAddress
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	// If setting the option fails, a link failure is only detected later.
	if raw, err := conn.(*net.TCPConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(tcpUserTimeout.Milliseconds()))
		})
	}
	return conn.(*net.TCPConn), nil
}

type dialResult struct {
	conn net.Conn
	err  error
}

// dialWithFallback dials the direct path and, after fallbackDelay, the overlay concurrently. It prefers the
// direct path.
func (a *Agent) dialWithFallback(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	fallbackTimer, startFallback := context.WithTimeout(ctx, a.fallbackDelay())
	defer startFallback()
	relayed := make(chan dialResult, 1)
	go func() {
		<-fallbackTimer.Done()
		conn, err := a.dialRelayed(ctx)
		relayed <- dialResult{conn, err}
		if err == nil {
			cancel()
		}
	}()
	conn, err := a.dialDirect(ctx)
	startFallback()
	if err == nil {
		go func() {
			if other := <-relayed; other.err == nil {
				other.conn.Close()
			}
		}()
		a.slowDialTimeout.Store(0)
		a.closeWhenSlow(conn)
		return conn, nil
	}
	other := <-relayed
	switch unknown := errors.Is(err, errNoAddress); {
	case other.err != nil && unknown:
		return nil, other.err
	case other.err != nil:
		return nil, err
	case !unknown:
		a.log.Warn("the direct path to the controller is down or slow; relaying through the overlay",
			"controller", a.agentServerAddress())
	}
	return a.closeWhenDirectRecovers(other.conn), nil
}

func (a *Agent) dialRelayed(ctx context.Context) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if m := a.memberWithRoute(); m != nil {
		return m.Dial(ctx, ControllerName, agentServerService)
	}
	// A tunnel through a seed also works with an expired certificate, which a link would reject.
	if len(a.config.Overlay.Seeds) > 0 {
		return a.dialBySeeds(ctx)
	}
	return nil, overlay.ErrUnreachable
}

// closeWhenDirectRecovers closes a relayed conn once the direct path works, so that the client reconnects.
func (a *Agent) closeWhenDirectRecovers(conn net.Conn) net.Conn {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for delay := initialDirectRetryDelay; sleep.For(ctx, delay); delay = backoff.Compute(delay, maxDirectRetryDelay, 1) {
			if _, isTunnel := conn.(*tls.Conn); isTunnel && a.memberWithRoute() != nil {
				conn.Close() // a tunnel through a seed is only for bootstrapping
				return
			}
			dialCtx, stop := context.WithTimeout(ctx, a.fallbackDelay())
			direct, err := a.dialDirect(dialCtx)
			stop()
			if err == nil {
				a.log.Info("switching to the direct path to the controller")
				direct.Close()
				conn.Close()
				return
			}
		}
	}()
	return watchedConn{conn, cancel}
}

type watchedConn struct {
	net.Conn
	stopWatching context.CancelFunc
}

func (c watchedConn) Close() error {
	c.stopWatching()
	return c.Conn.Close()
}
