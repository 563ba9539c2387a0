package proxy

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"panacea/lb/internal/socket"
)

const (
	// clientMemory is the allowance for one client connection, out of half of the memory limit.
	clientMemory = 48 << 10
	// A client is not evicted within newClientGrace of connecting, or idleClientGrace of a response,
	// when its next request is likely to be in transit.
	newClientGrace  = time.Second
	idleClientGrace = 250 * time.Millisecond
	// idleTunnelGrace is longer, since a WebSocket or a TCP connection may carry a session.
	idleTunnelGrace = time.Minute
	// Clients that have been idle for longIdleTime are evicted first.
	longIdleTime = 10 * time.Second
	// reclaimInterval is the least time between two scans of all clients.
	reclaimInterval = 20 * time.Millisecond
	warningInterval = 10 * time.Minute
)

// capacity divides the process's descriptors and memory among connections.
type capacity struct {
	limits ResourceLimits
	// maxSockets, to clients and instances together, leaves a reserve for agents, the API, files and health checks.
	maxSockets                      int
	httpClientCount, tcpClientCount atomic.Int64

	reclaimMu   sync.Mutex
	reclaimedAt time.Time
	warning     rate.Sometimes
	warn        atomic.Pointer[func(string)]
}

func newCapacity(limits ResourceLimits) *capacity {
	reserve := min(max(64, limits.Descriptors/8), limits.Descriptors/2)
	return &capacity{limits: limits, maxSockets: limits.Descriptors - reserve,
		warning: rate.Sometimes{Interval: warningInterval}}
}

// pipeDescriptors is the part of the reserve that splicing may use.
func (c *capacity) pipeDescriptors() int { return (c.limits.Descriptors - c.maxSockets) / 4 }

func (c *capacity) addClient(tcp bool, delta int64) {
	if tcp {
		c.tcpClientCount.Add(delta)
	} else {
		c.httpClientCount.Add(delta)
	}
}

var (
	errDescriptorLimit = errors.New("the limit on file descriptors is reached")
	errMemoryLimit     = errors.New("the memory limit allows no more client connections")
)

// checkClientSlot returns the limit that another client would exceed, or nil. Every TCP client needs
// a connection to an instance; one is reserved for every third HTTP client.
func (c *capacity) checkClientSlot(socketCount int) error {
	httpCount, tcpCount := c.httpClientCount.Load(), c.tcpClientCount.Load()
	switch {
	case httpCount+tcpCount >= c.limits.MemoryBytes/2/clientMemory:
		return errMemoryLimit
	case httpCount*4/3+tcpCount*2 >= int64(c.maxSockets) || socketCount >= c.maxSockets-c.maxSockets/16:
		return errDescriptorLimit
	}
	return nil
}

// isExhaustion reports whether err is this process's or this machine's lack of a resource, and no fault of an instance.
func isExhaustion(err error) bool {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return slices.Contains([]syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS,
			syscall.ENOSPC, syscall.EADDRNOTAVAIL}, errno)
	}
	return errors.Is(err, errDescriptorLimit)
}

// OnExhaustion has warn called, at a bounded rate, when the balancer reaches a resource limit.
func (s *Server) OnExhaustion(warn func(message string)) { s.capacity.warn.Store(&warn) }

// waitForClientSlot delays the accept loop, so that further clients wait in the kernel's accept queue.
func (s *Server) waitForClientSlot(listener *socket.Listener) {
	for {
		err := s.capacity.checkClientSlot(s.poller.OpenCount())
		if err == nil || listener.IsClosed() {
			return
		}
		s.reclaimDescriptors(err)
		time.Sleep(reclaimInterval / 4)
	}
}

func (s *Server) hasSpareDescriptor() bool { return s.poller.OpenCount() < s.capacity.maxSockets }

// waitForDescriptor frees descriptors and pauses, or returns an error once deadline has passed.
func (s *Server) waitForDescriptor(deadline time.Time) error {
	if time.Now().After(deadline) {
		return errDescriptorLimit
	}
	s.reclaimDescriptors(errDescriptorLimit)
	time.Sleep(reclaimInterval)
	return nil
}

// reclaimDescriptors evicts some idle clients or, if none can be, closes the idle connections to instances.
func (s *Server) reclaimDescriptors(cause error) {
	c := s.capacity
	if !c.reclaimMu.TryLock() {
		return
	}
	defer c.reclaimMu.Unlock()
	now := time.Now()
	if now.Sub(c.reclaimedAt) < reclaimInterval {
		return
	}
	var candidates []evictionCandidate
	clientCount := s.forEachClient(func(client *client) {
		if at := client.evictableAt.Load(); at != 0 && client.listener != nil {
			candidates = append(candidates, evictionCandidate{client, client.acceptedAt, time.Unix(0, at)})
		}
	})
	victims := selectVictims(candidates, clientCount, now)
	for _, victim := range victims {
		victim.client.evict()
	}
	if len(victims) == 0 && (!errors.Is(cause, errMemoryLimit) &&
		s.poller.OpenCount() >= c.maxSockets-c.maxSockets/16 || errors.Is(cause, syscall.EMFILE)) {
		s.closeIdleUpstreamConns()
	}
	c.reclaimedAt = time.Now()
	c.warning.Do(func() { s.warnOfExhaustion(cause, clientCount) })
}

func (s *Server) closeIdleUpstreamConns() {
	if pools := s.poolSnapshot.Load(); pools != nil {
		for _, p := range *pools {
			p.dispatcher.CloseIdleConns()
		}
	}
}

func (s *Server) warnOfExhaustion(cause error, clientCount int) {
	limits := s.capacity.limits
	message := fmt.Sprintf("the balancer is out of resources at %d client connections: %v "+
		"(limits: %d file descriptors, %d MiB of memory); "+
		"idle connections are closed and new ones wait; raise the controller's LimitNOFILE or MemoryMax",
		clientCount, cause, limits.Descriptors, limits.MemoryBytes>>20)
	if warn := s.capacity.warn.Load(); warn != nil {
		(*warn)(message)
	} else {
		s.log.Warn(message)
	}
}

type evictionCandidate struct {
	client                  *client
	acceptedAt, evictableAt time.Time
}

// selectVictims picks up to a sixteenth of the clients: those idle for long, or else the newest idle ones.
// The oldest quarter is exempt from the latter, so that a flood of connections does not displace established clients.
func selectVictims(idle []evictionCandidate, clientCount int, now time.Time) (victims []evictionCandidate) {
	slices.SortFunc(idle, func(a, b evictionCandidate) int { return b.acceptedAt.Compare(a.acceptedAt) })
	for _, candidate := range idle {
		if now.Sub(candidate.evictableAt) >= longIdleTime {
			victims = append(victims, candidate)
		}
	}
	if len(victims) == 0 {
		victims = slices.DeleteFunc(idle[:len(idle)*3/4], func(c evictionCandidate) bool { return now.Before(c.evictableAt) })
	}
	return victims[:min(len(victims), clientCount/16+1)]
}

// evict closes an idle client. An HTTP request that has just arrived is still served.
func (c *client) evict() {
	if c.evictableAt.Swap(0) == 0 {
		return
	}
	if l := c.tunnelConn.Load(); l != nil {
		c.stream.Raw.Close()
		l.Raw.Close()
		return
	}
	if conn := c.http2.Load(); conn != nil {
		conn.beginShutdown(idleClientGrace)
		return
	}
	c.retire(0)
	_ = c.stream.Raw.SetReadDeadline(time.Now()) // ends the wait for a handshake or for the rest of a head
}
