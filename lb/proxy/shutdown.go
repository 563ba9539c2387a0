package proxy

import (
	"context"
	"os"
	"time"

	"panacea/internal/backoff"
	"panacea/internal/sleep"
)

// shutdownGrace is how long Shutdown leaves an idle client to send one last request.
const shutdownGrace = 250 * time.Millisecond

// Listeners returns copies of the listening sockets, by configured address, for the Options of a
// successor. The caller closes them.
func (s *Server) Listeners() (map[string]*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	files := map[string]*os.File{}
	for address, g := range s.listeners {
		file, err := g.socket.File()
		if err != nil {
			for _, file := range files {
				file.Close()
			}
			return nil, err
		}
		files[address] = file
	}
	return files, nil
}

// Retire stops accepting, for a server whose listeners a successor has inherited, and waits until all clients have
// closed or ctx ends. It closes no idle connection before its timeout, since a request may be in transit; each client
// is told to reconnect with its next response. Call Shutdown next.
func (s *Server) Retire(ctx context.Context) { _ = s.retireClients(ctx, 365*24*time.Hour) }

// WaitForRemoteDrain waits, until ctx ends, for the requests from and to other sites to finish. Those sites
// must have been told to send no more, and no routing may have Remotes.
func (s *Server) WaitForRemoteDrain(ctx context.Context) error {
	return waitUntilZero(ctx, func() (left int) {
		s.forEachClient(func(c *client) {
			if c.listener == nil {
				c.retire(shutdownGrace)
				left++
			}
		})
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, p := range s.pools {
			for _, site := range p.Observe().Remotes {
				left += site.InFlight
			}
		}
		return left
	})
}

func (s *Server) retireClients(ctx context.Context, grace time.Duration) error {
	s.mu.Lock()
	s.isStopping = true
	for _, g := range s.listeners {
		g.socket.Close()
	}
	s.mu.Unlock()
	s.accepting.Wait()
	return s.waitUntilNoClients(ctx, func(c *client) { c.retire(grace) })
}

// Shutdown stops accepting, lets requests in flight finish, and releases everything.
// When ctx ends it resets the connections that are left. That is no error, since streams never finish.
func (s *Server) Shutdown(ctx context.Context) {
	if s.retireClients(ctx, shutdownGrace) != nil {
		s.log.Warn("shutdown timeout expired: closing the remaining connections", "connections",
			s.forEachClient((*client).forceClose))
		_ = s.waitUntilNoClients(context.Background(), (*client).forceClose)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pools {
		p.dispatcher.Close()
	}
	s.reopenLogs(nil)
	if s.poller != nil {
		s.poller.Close()
	}
	s.workers.stop()
}

// waitUntilNoClients repeatedly calls do for every client, until none remains or ctx ends.
func (s *Server) waitUntilNoClients(ctx context.Context, do func(*client)) error {
	return waitUntilZero(ctx, func() int { return s.forEachClient(do) })
}

func waitUntilZero(ctx context.Context, left func() int) error {
	for pause := time.Millisecond; left() > 0; pause = backoff.Compute(pause, 200*time.Millisecond, 1) {
		if !sleep.For(ctx, pause) {
			return ctx.Err()
		}
	}
	return nil
}
