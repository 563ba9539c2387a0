package proxy

import (
	"cmp"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"panacea/internal/config"
	"panacea/lb/internal/socket"
)

// listener is a listening socket with the routes to its pools.
type listener struct {
	server *Server
	socket *socket.Listener
	routes atomic.Pointer[routeTable]
}

func (g *listener) acceptLoop() {
	for {
		conn, err := g.socket.Accept()
		switch {
		case err == nil:
			g.server.waitForClientSlot(g.socket)
			g.server.addClient(conn, g, nil, false)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			g.server.logRateLimited("cannot accept a connection", slog.Any("error", err))
			if isExhaustion(err) {
				g.server.reclaimDescriptors(err)
			}
			time.Sleep(10 * time.Millisecond) // for descriptors to come free
		}
	}
}

// routeTable holds a listener's settings that apply before a pool is selected. It is replaced at a reload.
type routeTable struct {
	// defaultPool is fallback, the pool without hosts, if there is one, and otherwise the first pool by name.
	defaultPool, fallback *Pool
	// byHost has a wildcard without its star.
	byHost       map[string]*Pool
	poolSettings []*poolSettings
	tls          *tls.Config
	// limits are the maximums of the pools' limits on heads and idle connections.
	limits config.ForwardingLimits
}

func newRouteTable(pools []*Pool) *routeTable {
	slices.SortFunc(pools, func(a, b *Pool) int { return cmp.Compare(a.name, b.name) })
	r := &routeTable{byHost: map[string]*Pool{}}
	for _, p := range pools {
		cfg := p.settings.Load()
		r.poolSettings = append(r.poolSettings, cfg)
		for _, host := range cfg.Hosts {
			r.byHost[strings.TrimPrefix(host, "*")] = p
		}
		if len(cfg.Hosts) == 0 {
			r.fallback = p
		}
		r.limits.HeaderSize = max(r.limits.HeaderSize, cfg.Limits.HeaderSize)
		r.limits.HeaderTimeout = max(r.limits.HeaderTimeout, cfg.Limits.HeaderTimeout)
		r.limits.IdleTimeout = max(r.limits.IdleTimeout, cfg.Limits.IdleTimeout)
		r.limits.StreamTimeout = max(r.limits.StreamTimeout, cfg.Limits.StreamTimeout)
		r.limits.ClientTimeout = max(r.limits.ClientTimeout, cfg.Limits.ClientTimeout)
	}
	r.defaultPool = cmp.Or(r.fallback, pools[0])
	if r.poolSettings[0].TLS != nil {
		r.tls = r.buildTLSConfig()
	}
	return r
}

func (r *routeTable) buildTLSConfig() *tls.Config {
	certificates := map[*Pool]*certificate{}
	for _, p := range append(slices.Collect(maps.Values(r.byHost)), r.defaultPool) {
		certificates[p] = p.settings.Load().certificate
	}
	secure := &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return certificates[cmp.Or(r.findPool(hello.ServerName), r.defaultPool)].get(), nil
		},
	}
	if r.poolSettings[0].Protocol != config.TCP {
		secure.NextProtos = []string{"h2", "http/1.1"}
	}
	return secure
}

// findPool returns the pool for an authority: by its name, else by the longest wildcard, else the fallback or nil.
func (r *routeTable) findPool(authority string) *Pool {
	if len(r.byHost) == 0 {
		return r.fallback
	}
	host, _, _ := strings.Cut(authority, ":")
	const maxHostLength = 255
	for host = strings.ToLower(strings.TrimSuffix(host, ".")); host != "" && len(host) <= maxHostLength; {
		if p := r.byHost[host]; p != nil {
			return p
		}
		dot := strings.IndexByte(host[1:], '.')
		if dot < 0 {
			break
		}
		host = host[1+dot:]
	}
	return r.fallback
}

func (r *routeTable) expectsProxyHeader(from netip.Addr) bool {
	return slices.ContainsFunc(r.poolSettings, func(s *poolSettings) bool {
		return s.AcceptProxyProtocol &&
			s.isTrustedProxy(from)
	})
}
