package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"panacea/lb/internal/socket"
)

const (
	// idleConnTimeout is how long an idle connection to a target is kept.
	idleConnTimeout = 30 * time.Second
	// maxSafeIdleTime is how long an instance is assumed to keep an idle connection open. A non-retryable request
	// never uses a connection idle for longer, where it could race with the instance's close.
	maxSafeIdleTime = 500 * time.Millisecond
	// remoteMaxSafeIdleTime is the same for another site's balancer, whose idle timeout is twice idleConnTimeout.
	remoteMaxSafeIdleTime = idleConnTimeout
)

// upstreamConn is a connection to a target.
type upstreamConn struct {
	socket.Stream
	// tlsConfig is the instance TLS config at the time of dialing.
	tlsConfig *tls.Config
	reused    bool
	idleSince time.Time
	owner     *connPool
	state     acceptState
	// private connections may be authenticated as one client, and are never used for another.
	private bool
}

func (l *upstreamConn) markIdle(since time.Time) {
	l.Release()
	l.reused, l.idleSince, l.ReadTimeout = true, since, 0
	_ = l.Raw.SetReadDeadline(time.Time{})
}

// close omits the TLS close_notify alert, whose write could block.
func (l *upstreamConn) close() {
	l.setState(acceptUntracked)
	l.Discard()
	l.Raw.Close()
}

// connPool holds a target's idle HTTP/1 connections and its HTTP/2 transport.
type connPool struct {
	pool       *Pool
	target     *target
	tcpProfile tcpProfile
	backlog    backlogState

	mu         sync.Mutex
	idle       []*upstreamConn // the most recently used last
	sweepTimer *time.Timer
	closed     bool
	http2      *http.Transport
}

func (p *Pool) newConnPool(t *target) *connPool {
	ls := &connPool{pool: p, target: t}
	p.connPoolsByAddress.Store(t.Address, ls)
	return ls
}

// get returns an idle or new connection. needsFreshConn, for a non-retryable or resent request, applies maxSafeIdleTime.
func (ls *connPool) get(cfg *poolSettings, now time.Time, needsFreshConn bool) (*upstreamConn, error) {
	maxIdle := idleConnTimeout
	if needsFreshConn {
		maxIdle = maxSafeIdleTime
		if ls.target.Remote() != nil {
			maxIdle = remoteMaxSafeIdleTime
		}
	}
	for {
		l := ls.pop(now.Add(-maxIdle))
		if l == nil {
			if ls.pool.server.hasSpareDescriptor() {
				return ls.dialTracked(cfg)
			}
			if err := ls.pool.server.waitForDescriptor(now.Add(cfg.Limits.QueueTimeout.Std())); err != nil {
				return nil, err
			}
			continue
		}
		if l.tlsConfig == cfg.instanceTLS && l.IsIdle(needsFreshConn) {
			return l, nil
		}
		l.close()
	}
}

// pop returns the most recently used connection. If that is too old it closes one instead, for the
// caller to replace, so that the number of connections does not exceed the peak concurrency.
func (ls *connPool) pop(usedAfter time.Time) *upstreamConn {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	last := len(ls.idle) - 1
	if last < 0 {
		return nil
	}
	if ls.idle[last].idleSince.Before(usedAfter) {
		ls.closeOldestLocked()
		return nil
	}
	l := ls.idle[last]
	ls.idle[last], ls.idle = nil, ls.idle[:last]
	return l
}

func (ls *connPool) closeOldestLocked() {
	ls.idle[0].close()
	ls.idle[0], ls.idle = nil, ls.idle[1:]
}

// put keeps a connection whose last response came at the given time.
func (ls *connPool) put(l *upstreamConn, since time.Time) {
	l.markIdle(since)
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.closed || ls.backlog.closeNext {
		ls.backlog.closeNext = false
		l.close()
		return
	}
	ls.idle = append(ls.idle, l)
	if ls.sweepTimer == nil {
		ls.sweepTimer = time.AfterFunc(time.Second, ls.closeExpired)
	}
}

func (ls *connPool) closeExpired() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	expired := time.Now().Add(-idleConnTimeout)
	ls.idle = slices.DeleteFunc(ls.idle, func(l *upstreamConn) bool {
		stale := l.Raw.HungUp() || l.idleSince.Before(expired)
		if stale {
			l.close()
		}
		return stale
	})
	if len(ls.idle) == 0 {
		ls.sweepTimer = nil
	} else {
		ls.sweepTimer.Reset(time.Second)
	}
}

// CloseIdle implements dispatch.Links.
func (ls *connPool) CloseIdle() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.idle {
		l.close()
	}
	ls.idle = nil
	if ls.http2 != nil {
		ls.http2.CloseIdleConnections()
	}
}

// Close implements dispatch.Links.
func (ls *connPool) Close() {
	ls.mu.Lock()
	ls.closed = true
	ls.pool.connPoolsByAddress.CompareAndDelete(ls.target.Address, ls)
	ls.mu.Unlock()
	ls.CloseIdle()
}

// dialWithinLimit is dial, after waiting up to queue_timeout for a descriptor.
func (ls *connPool) dialWithinLimit(cfg *poolSettings, preamble []byte) (*upstreamConn, error) {
	for deadline := time.Now().Add(cfg.Limits.QueueTimeout.Std()); !ls.pool.server.hasSpareDescriptor(); {
		if err := ls.pool.server.waitForDescriptor(deadline); err != nil {
			return nil, err
		}
	}
	return ls.dial(cfg, preamble)
}

// dial opens a connection, and sends it the preamble, if any, ahead of TLS.
func (ls *connPool) dial(cfg *poolSettings, preamble []byte) (*upstreamConn, error) {
	deadline := time.Now().Add(cfg.Limits.ConnectTimeout.Std())
	conn, err := ls.connect(deadline)
	if err != nil {
		return nil, err
	}
	l := &upstreamConn{Raw: conn, tlsConfig: cfg.instanceTLS, owner: ls}
	conn.SetWriteTimeout(cfg.Limits.ResponseTimeout.Std())
	_, err = l.Send(preamble)
	if secure := cfg.instanceTLS; err == nil && secure != nil && ls.target.Remote() == nil {
		if secure.ServerName == "" {
			secure = secure.Clone()
			secure.ServerName, _, _ = net.SplitHostPort(ls.target.Address)
		}
		l.TLS = tls.Client(conn, secure)
		_ = conn.SetReadDeadline(deadline)
		err = l.TLS.Handshake()
		_ = conn.SetReadDeadline(time.Time{})
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (ls *connPool) connect(deadline time.Time) (*socket.Conn, error) {
	poller, site := ls.pool.server.poller, ls.target.Remote()
	if site == nil {
		return poller.Dial(ls.target.Address, deadline)
	}
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	remoteSide, err := site.Dial(ctx)
	if err != nil {
		return nil, err
	}
	localSide, _, err := poller.Bridge(remoteSide)
	return localSide, err
}
