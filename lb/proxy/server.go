// Package proxy is the built-in balancer: it accepts clients' connections and forwards their
// requests to the instances of a pool.
//
// Package proxy is the built-in balancer: it accepts client connections and forwards their requests to the instances
// of a pool.
//
// A request is read from a downstream (HTTP/1.1 or HTTP/2) into an exchange, and is sent to an upstream
// (either protocol). Package dispatch selects the target and decides on retries.
package proxy

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"panacea/lb/internal/socket"
)

// Options are a server's dependencies.
type Options struct {
	// Logger gets failures of instances and listeners, at a bounded rate. Nil discards them.
	Logger *slog.Logger
	// Inherited are listening sockets from Listeners of an earlier process, by configured address.
	// The first successful Configure uses those it needs, and closes the files. If there are any,
	// nothing is accepted before TakeOver.
	Inherited map[string]*os.File
	// Limits bound the number of connections. The zero value selects the process's own limits.
	Limits ResourceLimits
}

// Server owns the listeners of all of a site's pools. It is safe for concurrent use.
type Server struct {
	log        *slog.Logger
	logLimiter rate.Sometimes
	workers    *workerPool
	accepting  sync.WaitGroup
	capacity   *capacity
	// poolSnapshot is pools, for readers that must not wait for mu.
	poolSnapshot atomic.Pointer[map[string]*Pool]

	mu                    sync.Mutex
	inherited             map[string]*os.File
	poller                *socket.Poller
	pools                 map[string]*Pool
	listeners             map[string]*listener
	logs                  map[string]*accessLog
	isStandby, isStopping bool

	clientsMu sync.Mutex
	clients   map[*client]struct{}
}

// NewServer returns a server with no pools.
func NewServer(options Options) *Server {
	return &Server{
		log:        cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		logLimiter: rate.Sometimes{Interval: time.Second},
		capacity:   newCapacity(cmp.Or(options.Limits, readResourceLimits())),
		workers:    newWorkerPool(),
		inherited:  options.Inherited,
		isStandby:  len(options.Inherited) > 0,
		clients:    map[*client]struct{}{},
	}
}

// TakeOver starts accepting. Until then clients go to the earlier process, so that a start that
// fails drops none of them.
func (s *Server) TakeOver() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStandby {
		s.isStandby = false
		for _, g := range s.listeners {
			s.accepting.Go(g.acceptLoop)
		}
	}
}

// Pool returns a configured pool, or nil. It is the same object for as long as the name is configured.
func (s *Server) Pool(name string) *Pool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pools[name]
}

func (s *Server) forEachClient(do func(*client)) int {
	s.clientsMu.Lock()
	clients := slices.Collect(maps.Keys(s.clients))
	s.clientsMu.Unlock()
	for _, c := range clients {
		do(c)
	}
	return len(clients)
}

// logRateLimited logs at most once a second, since a failing instance fails every request.
func (s *Server) logRateLimited(message string, attrs ...slog.Attr) {
	s.logLimiter.Do(func() { s.log.LogAttrs(context.Background(), slog.LevelWarn, message, attrs...) })
}
