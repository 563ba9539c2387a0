package proxy

import (
	"context"
	"sync/atomic"
	"time"

	"panacea/lb/health"
)

// An instance with a fixed number of workers, each tied to a connection, leaves a new connection in its
// accept queue until an earlier one is closed. Keeping that one alive would starve the new one.

const (
	backlogCheckInterval = 25 * time.Millisecond
	// maxAcceptedCount is reset after backlogRecheckCount checks without progress.
	backlogRecheckCount = 40
)

type acceptState uint8

const (
	acceptUntracked acceptState = iota
	// acceptPending connections have had no response yet, and may be in the instance's accept queue.
	acceptPending
	// acceptConfirmed connections have had a response that keeps them alive.
	acceptConfirmed
)

type backlogState struct {
	// pendingCount includes health checks.
	pendingCount, acceptedCount atomic.Int64

	// The rest is guarded by connPool.mu.
	// maxAcceptedCount is the most connections that the instance has been seen to serve at once.
	maxAcceptedCount int64
	// stalledCheckCount counts the checks since a pending connection last had a response.
	stalledCheckCount int
	checking          bool
	// closeNext has the next connection that becomes idle closed.
	closeNext bool
}

func (l *upstreamConn) setState(next acceptState) {
	backlog := &l.owner.backlog
	switch l.state {
	case acceptPending:
		backlog.pendingCount.Add(-1)
	case acceptConfirmed:
		backlog.acceptedCount.Add(-1)
	case acceptUntracked:
	}
	l.state = next
	if next == acceptConfirmed {
		backlog.acceptedCount.Add(1)
	}
}

// markAccepted records a response on l, which keepAlive says will stay open.
func (l *upstreamConn) markAccepted(keepAlive bool) {
	wasPending := l.state == acceptPending
	if !keepAlive {
		l.setState(acceptUntracked)
	} else if wasPending {
		l.setState(acceptConfirmed)
	}
	if wasPending {
		l.owner.mu.Lock()
		defer l.owner.mu.Unlock()
		b := &l.owner.backlog
		b.maxAcceptedCount, b.stalledCheckCount, b.closeNext = max(b.maxAcceptedCount, b.acceptedCount.Load()), 0, false
	}
}

func (ls *connPool) dialTracked(cfg *poolSettings) (*upstreamConn, error) {
	if ls.target.Remote() != nil {
		return ls.dial(cfg, nil)
	}
	ls.addPending()
	l, err := ls.dial(cfg, nil)
	if err != nil {
		ls.backlog.pendingCount.Add(-1)
		return nil, err
	}
	l.state = acceptPending
	return l, nil
}

func (ls *connPool) addPending() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.backlog.pendingCount.Add(1) == 1 {
		ls.backlog.stalledCheckCount = 0
	}
	if !ls.backlog.checking && ls.backlog.acceptedCount.Load()+ls.backlog.pendingCount.Load() > 1 {
		ls.backlog.checking = true
		time.AfterFunc(backlogCheckInterval, ls.checkBacklog)
	}
}

// checkBacklog closes one kept connection, if a pending one makes no progress and the instance has
// never served more connections than it has now.
func (ls *connPool) checkBacklog() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	b := &ls.backlog
	if b.pendingCount.Load() == 0 {
		b.checking, b.closeNext = false, false
		return
	}
	time.AfterFunc(backlogCheckInterval, ls.checkBacklog)
	acceptedCount := b.acceptedCount.Load()
	b.stalledCheckCount++
	if b.stalledCheckCount%backlogRecheckCount == 0 {
		b.maxAcceptedCount = acceptedCount
	}
	switch {
	case b.stalledCheckCount < 2 || acceptedCount == 0 || acceptedCount < b.maxAcceptedCount:
	case len(ls.idle) > 0:
		ls.closeOldestLocked()
	default:
		b.closeNext = true
	}
}

// trackProbe counts each health check as a pending connection, since it waits in the same accept queue.
func (p *Pool) trackProbe(probe health.Probe) health.Probe {
	return func(ctx context.Context, address string) error {
		if found, ok := p.connPoolsByAddress.Load(address); ok {
			ls := found.(*connPool)
			ls.addPending()
			defer ls.backlog.pendingCount.Add(-1)
		}
		err := probe(ctx, address)
		if isExhaustion(err) {
			p.server.reclaimDescriptors(err)
		}
		return err
	}
}
