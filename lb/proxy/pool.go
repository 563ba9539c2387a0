package proxy

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"panacea/internal/config"
	"panacea/lb"
	"panacea/lb/health"
	"panacea/lb/internal/dispatch"
)

type target = dispatch.Target[*connPool]

// Pool is one pool's balancer. It holds requests until its first Route.
type Pool struct {
	name       string
	server     *Server
	settings   atomic.Pointer[poolSettings]
	dispatcher *dispatch.Dispatcher[*connPool]
	// connPoolsByAddress maps a target's address to its *connPool.
	connPoolsByAddress sync.Map
}

var _ lb.Balancer = (*Pool)(nil)

func newPool(s *Server, name string, cfg *poolSettings) *Pool {
	p := &Pool{name: name, server: s}
	p.settings.Store(cfg)
	p.dispatcher = dispatch.New(p.buildPolicy(cfg), p.newConnPool, s.log.With("pool", name))
	return p
}

func (p *Pool) configure(cfg *poolSettings) {
	p.settings.Store(cfg)
	p.dispatcher.SetPolicy(p.buildPolicy(cfg))
}

// Route implements lb.Balancer.
func (p *Pool) Route(routing lb.Routing) { p.dispatcher.Route(routing) }

// Observe implements lb.Balancer.
func (p *Pool) Observe() lb.Observation { return p.dispatcher.Observe() }

// Close does nothing: a pool ends when Configure leaves it out, or with its server.
func (p *Pool) Close() error { return nil }

// Addr is the address that the pool listens on, or nil.
func (p *Pool) Addr() net.Addr {
	if g := p.settings.Load().listener; g != nil {
		return g.socket.Addr()
	}
	return nil
}

// ServeRemote serves a connection that another site's balancer opened with lb.Remote.Dial, and returns when it is
// closed. The caller has authenticated conn: its forwarding headers are trusted, and its requests are never forwarded
// to a third site.
func (p *Pool) ServeRemote(conn net.Conn) { p.serveBalancer(conn, false) }

// ServePredecessor is ServeRemote for the process that this one replaces. Its requests may go on to other sites.
func (p *Pool) ServePredecessor(conn net.Conn) { p.serveBalancer(conn, true) }

// HoldUntil has requests that find no target wait at least until deadline, whatever the routing's Hold.
func (p *Pool) HoldUntil(deadline time.Time) { p.dispatcher.HoldUntil(deadline) }

func (p *Pool) serveBalancer(conn net.Conn, fromPredecessor bool) {
	localSide, finished, err := p.server.poller.Bridge(conn)
	if err != nil {
		p.server.logRateLimited("cannot serve another site", slog.String("pool", p.name), slog.Any("error", err))
		return
	}
	p.server.addClient(localSide, nil, p, fromPredecessor)
	<-finished
}

// poolSettings is a pool's config with its files loaded. It is immutable, and replaced at a reload.
type poolSettings struct {
	config.Forwarding
	trusted     []netip.Prefix
	certificate *certificate
	instanceTLS *tls.Config
	log         *accessLog
	listener    *listener
}

func newPoolSettings(f config.Forwarding, log *slog.Logger) (cfg *poolSettings, err error) {
	cfg = &poolSettings{Forwarding: f}
	for _, text := range f.TrustedProxies {
		prefix, err := config.ParseRange(text)
		if err != nil {
			return nil, fmt.Errorf("trusted_proxies: %w", err)
		}
		cfg.trusted = append(cfg.trusted, prefix)
	}
	if f.TLS != nil {
		if cfg.certificate, err = loadCertificate(f.TLS.Cert, f.TLS.Key, log); err != nil {
			return nil, fmt.Errorf("tls: %w", err)
		}
	}
	if f.InstanceTLS != nil {
		if cfg.instanceTLS, err = ClientTLS(*f.InstanceTLS, f.Protocol, log); err != nil {
			return nil, fmt.Errorf("instance_tls: %w", err)
		}
	}
	return cfg, nil
}

func (p *Pool) buildPolicy(s *poolSettings) dispatch.Policy {
	checker := health.NewChecker(s.Forwarding, s.instanceTLS)
	checker.Probe = p.trackProbe(checker.Probe)
	return dispatch.Policy{
		LeastRequests:  s.Algorithm == config.LeastRequests,
		Sticky:         s.Sticky != "",
		SlowStart:      s.Ramp(),
		MaxPerTarget:   s.Limits.InstanceRequests,
		MaxQueued:      s.Limits.Queue,
		QueueTimeout:   s.Limits.QueueTimeout.Std(),
		Checker:        checker,
		BalanceStreams: s.Protocol == config.TCP,
		// In a tcp pool the limit can only be meant for connections, but the default must not cap idle ones.
		LimitStreams: s.Protocol == config.TCP &&
			s.Limits.InstanceRequests != (config.Forwarding{}).WithDefaults().Limits.InstanceRequests,
	}
}

func (s *poolSettings) isTrustedProxy(address netip.Addr) bool {
	return slices.ContainsFunc(s.trusted, func(p netip.Prefix) bool { return p.Contains(address) })
}
