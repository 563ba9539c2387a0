package proxy

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"

	"panacea/internal/config"
	"panacea/lb/internal/socket"
)

// Configure starts or reloads the server. On an error nothing has changed. Requests in flight finish
// under the settings they began with, and pools keep their routing, counts and health.
func (s *Server) Configure(pools map[string]config.Forwarding) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopping {
		return errors.New("the balancer is shutting down")
	}
	if s.poller == nil {
		if s.poller, err = socket.NewPoller(s.capacity.pipeDescriptors()); err != nil {
			return err
		}
	}
	next := reloadPlan{settings: map[string]*poolSettings{}, listeners: map[string]*listener{},
		logs: map[string]*os.File{}, addresses: map[string]bool{}}
	for _, f := range pools {
		next.addresses[f.Listen] = true
	}
	for _, name := range slices.Sorted(maps.Keys(pools)) {
		if err := s.preparePool(&next, name, pools[name].WithDefaults()); err != nil {
			s.discardPlan(next)
			return fmt.Errorf("pool %s: %w", name, err)
		}
	}
	s.applyPlan(next)
	return nil
}

// reloadPlan holds the resources of a reload whose acquisition can fail.
type reloadPlan struct {
	settings  map[string]*poolSettings
	listeners map[string]*listener
	logs      map[string]*os.File
	// addresses has every address in the new config.
	addresses map[string]bool
}

func (s *Server) preparePool(next *reloadPlan, name string, f config.Forwarding) (err error) {
	for other, taken := range next.settings {
		if err := f.FindConflict(taken.Forwarding); err != nil {
			return fmt.Errorf("and pool %s: %w", other, err)
		}
	}
	if next.settings[name], err = newPoolSettings(f, s.log); err != nil {
		return err
	}
	if f.AccessLog != "" && next.logs[f.AccessLog] == nil {
		file, err := openAccessLog(f.AccessLog)
		if err != nil {
			return err
		}
		next.logs[f.AccessLog] = file
	}
	if f.Listen == "" || next.listeners[f.Listen] != nil {
		return nil
	}
	g := s.listeners[f.Listen]
	if g == nil {
		g = &listener{server: s}
		if file := s.inherited[f.Listen]; file != nil {
			g.socket, err = s.poller.Inherit(file)
		} else {
			g.socket, err = s.listenReplacing(next, f.Listen)
		}
		if err != nil {
			return err
		}
	}
	next.listeners[f.Listen] = g
	return nil
}

// listenReplacing binds an address, which may overlap one that next no longer has, as :80 does 127.0.0.1:80.
func (s *Server) listenReplacing(next *reloadPlan, address string) (*socket.Listener, error) {
	var replaced []syscall.Conn
	for old, file := range s.inherited {
		if !next.addresses[old] {
			replaced = append(replaced, file)
		}
	}
	for old, g := range s.listeners {
		if next.addresses[old] {
			continue
		}
		file, err := g.socket.File()
		if err != nil {
			return nil, err
		}
		defer file.Close()
		replaced = append(replaced, file)
	}
	return s.poller.Listen(address, replaced...)
}

func (s *Server) discardPlan(next reloadPlan) {
	for address, g := range next.listeners {
		if s.listeners[address] == nil {
			g.socket.Close()
		}
	}
	for _, file := range next.logs {
		closeAccessLog(file)
	}
}

func (s *Server) applyPlan(next reloadPlan) {
	s.reopenLogs(next.logs)
	pools, sharing := map[string]*Pool{}, map[string][]*Pool{}
	for name, cfg := range next.settings {
		cfg.log, cfg.listener = s.logs[cfg.AccessLog], next.listeners[cfg.Listen]
		pools[name] = s.pools[name]
		if pools[name] == nil {
			pools[name] = newPool(s, name, cfg)
		} else {
			pools[name].configure(cfg)
		}
		sharing[cfg.Listen] = append(sharing[cfg.Listen], pools[name])
	}
	for address, g := range next.listeners {
		if g.routes.Swap(newRouteTable(sharing[address])) == nil && !s.isStandby {
			s.accepting.Go(g.acceptLoop)
		}
	}
	for address, g := range s.listeners {
		if next.listeners[address] == nil {
			queued := g.socket.AcceptQueued()
			g.socket.Close()
			for _, conn := range queued {
				s.addClient(conn, g, nil, false)
			}
			s.forEachClient(func(c *client) {
				if c.listener == g {
					c.retire(g.routes.Load().limits.IdleTimeout.Std())
				}
			})
		}
	}
	for name, p := range s.pools {
		if pools[name] == nil {
			p.dispatcher.Close()
			// Otherwise another site would keep using these connections after the pool is added again.
			s.forEachClient(func(c *client) {
				if c.listener == nil && c.siteRoutes.defaultPool == p {
					c.retire(shutdownGrace)
				}
			})
		}
	}
	for _, file := range s.inherited {
		file.Close()
	}
	s.pools, s.listeners, s.inherited = pools, next.listeners, nil
	s.poolSnapshot.Store(&pools)
}
