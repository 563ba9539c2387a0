package proxy

import (
	"net"
	"time"

	"github.com/pires/go-proxyproto"

	"panacea/lb/internal/dispatch"
)

// tcpCall is a connection to a tcp pool. It reuses exchange for counters and the access log.
type tcpCall struct{ *exchange }

func (c *client) serveTCP(p *Pool) connState {
	x := newExchange(c)
	x.pool, x.settings, x.call.FromRemote = p, p.settings.Load(), c.listener == nil && !c.fromPredecessor
	x.call.Uploading = true
	c.evictableAt.Store(0)
	c.setActiveExchange(x)
	err := p.dispatcher.Do(&x.call, tcpCall{x})
	c.setActiveExchange(nil)
	if err == nil {
		x.startTunnel()
		return connTransferred
	}
	c.stream.Interrupt()
	x.finish()
	return connClosed
}

// Attempt implements dispatch.Attempter.
func (x tcpCall) Attempt(t *target) dispatch.Outcome {
	x.target = t
	var preamble []byte
	if x.settings.SendProxyProtocol || t.Remote() != nil {
		preamble = x.client.buildProxyHeader()
	}
	l, err := t.Conns.dialWithinLimit(x.settings, preamble)
	if err != nil {
		return x.recordFailure(dispatch.Unsent, err)
	}
	now := time.Now()
	x.pool.dispatcher.RecordResponseHead(t, &x.call, "", 0, now.Sub(x.call.StartedAt), now)
	t.Classify(&x.call, dispatch.KindUnknown)
	x.call.AddInterrupter(l)
	x.call.AddInterrupter(&x.client.stream)
	x.tunnelConn = l
	return dispatch.Open
}

func (c *client) buildProxyHeader() []byte {
	to := c.destination
	if !to.IsValid() {
		to = c.stream.Raw.LocalAddrPort()
	}
	header, err := proxyproto.HeaderProxyFromAddrs(2, net.TCPAddrFromAddrPort(c.address),
		net.TCPAddrFromAddrPort(to)).Format()
	if err != nil { // the addresses are unknown, which a LOCAL header says
		header, _ = proxyproto.HeaderProxyFromAddrs(2, nil, nil).Format()
	}
	return header
}
