package federation

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"panacea/overlay"
)

const maxPendingDials = 4

// streamLayer implements raft.StreamLayer over the overlay.
type streamLayer struct {
	net.Listener
	overlay *overlay.Node
	ctx     context.Context
	stop    context.CancelFunc

	mu           sync.Mutex
	pendingDials map[string][]*pendingDial
}

type pendingDial struct{ cancel context.CancelFunc }

func (s *streamLayer) Close() error {
	s.stop()
	return s.Listener.Close()
}

// Dial blocks until the site is reachable. If it returned an error instead, raft would back off for up to ten
// seconds, delaying recovery from a partition by that long.
func (s *streamLayer) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	site := string(address)
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	unregister := s.addPendingDial(site, &pendingDial{cancel})
	defer unregister()
	for {
		changed := s.overlay.Changed()
		if _, ok := s.overlay.Route(site); ok || site == s.Addr().String() {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, overlay.ErrUnreachable
		}
	}
	ctx, cancel = context.WithTimeout(s.ctx, timeout)
	defer cancel()
	return s.overlay.Dial(ctx, site, "raft")
}

// addPendingDial registers w, and cancels the oldest dial above maxPendingDials, since every election adds
// one.
func (s *streamLayer) addPendingDial(site string, w *pendingDial) (unregister func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pendingDials[site] = append(s.pendingDials[site], w)
	if len(s.pendingDials[site]) > maxPendingDials {
		s.pendingDials[site][0].cancel()
		s.pendingDials[site] = s.pendingDials[site][1:]
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pendingDials[site] = slices.DeleteFunc(s.pendingDials[site], func(other *pendingDial) bool { return other == w })
	}
}
