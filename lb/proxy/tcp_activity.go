package proxy

import (
	"sync"
	"sync/atomic"
	"time"
)

// tcpProfile is what a target's TCP connections have shown of its protocol.
type tcpProfile struct {
	// responds is set once the target has sent data. A log sink never does, and is not hung.
	responds atomic.Bool
	// longestPause is the longest silence, in nanoseconds, after which the target sent more unprompted.
	longestPause atomic.Int64
}

// tcpActivity infers requests and responses from the direction of a TCP connection's data.
type tcpActivity struct {
	// responseCount counts the reads from the instance.
	responseCount atomic.Int64
	// responseCountAtRequest is responseCount before the client's last data was passed on, or -1.
	responseCountAtRequest atomic.Int64
	// transferringCount counts the directions that are passing data on.
	transferringCount atomic.Int32
	// mu orders the first request and the first response.
	mu sync.Mutex
}

func (a *tcpActivity) awaitsResponse() bool {
	return a.responseCountAtRequest.Load() == a.responseCount.Load()
}

// transferTCP is transfer, and also updates tcpActivity.
func (f *tunnelDirection) transferTCP() error {
	activity := &f.activity
	activity.transferringCount.Add(1)
	defer activity.transferringCount.Add(-1)
	size, responseCount, movedBefore := f.size, activity.responseCount.Load(), f.lastTransferOffset.Load()
	err := f.transfer()
	switch {
	case f.size == size:
	case f == &f.down:
		f.recordResponse(f.lastTransferOffset.Load() - movedBefore)
	default:
		f.recordRequest(responseCount)
	}
	return err
}

// recordRequest has only a connection's first request awaited, since later data may be an
// acknowledgement that needs no response.
func (t *tunnel) recordRequest(responseCount int64) {
	if t.activity.responseCount.Load() == responseCount {
		t.x.client.evictableAt.Store(0)
	}
	if t.activity.responseCountAtRequest.Swap(responseCount) >= 0 {
		return
	}
	t.activity.mu.Lock()
	defer t.activity.mu.Unlock()
	if t.activity.responseCount.Load() == 0 && t.upstream.owner.tcpProfile.responds.Load() {
		t.x.target.StartWaiting(&t.x.call, time.Now())
	}
}

func (t *tunnel) recordResponse(pause int64) {
	activity, profile := &t.activity, &t.upstream.owner.tcpProfile
	if pause > profile.longestPause.Load() && activity.responseCount.Load() > 0 && !activity.awaitsResponse() &&
		activity.transferringCount.Load() == 1 {
		profile.longestPause.Store(pause)
	}
	activity.mu.Lock()
	defer activity.mu.Unlock()
	activity.responseCount.Add(1)
	profile.responds.Store(true)
	t.x.target.RecordResponse(&t.x.call, t.x.arrivedAt.Add(time.Duration(t.lastTransferOffset.Load())))
}

// CloseIfIdle implements dispatch.IdleCloser. A connection is idle if the instance sent last, and has
// been silent for much longer than it has ever been within a response.
func (t *tunnel) CloseIfIdle(minIdle time.Duration) {
	minIdle = max(minIdle, 2*time.Duration(t.upstream.owner.tcpProfile.longestPause.Load()))
	if t.activity.transferringCount.Load() == 0 && !t.activity.awaitsResponse() &&
		time.Since(t.x.arrivedAt)-time.Duration(t.lastTransferOffset.Load()) >= minIdle {
		t.up.src.Raw.Close()
		t.upstream.Raw.Close()
	}
}
