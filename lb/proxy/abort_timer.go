package proxy

import (
	"sync"
	"time"

	"panacea/internal/config"
	"panacea/lb/internal/dispatch"
	"panacea/lb/internal/socket"
)

// abortTimer aborts a call when a timeout expires. A stale firing of timer is ignored.
type abortTimer struct {
	call     *dispatch.Call
	mu       sync.Mutex
	timer    *time.Timer
	deadline time.Time
	cause    error
	timeout  time.Duration
	// sender, if set, is a connection whose buffered data still counts as progress while the peer reads it.
	sender *socket.Conn
}

func (w *abortTimer) start(limit config.Duration, cause error) { w.startAfterSend(limit, cause, nil) }

// startAfterSend is start, with limit counted from the last transmission on sender.
func (w *abortTimer) startAfterSend(limit config.Duration, cause error, sender *socket.Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timeout, w.sender = limit.Std(), sender
	w.deadline, w.cause = time.Now().Add(limit.Std()), cause
	if w.timer == nil {
		w.timer = time.AfterFunc(limit.Std(), w.handleExpiry)
	} else {
		w.timer.Reset(limit.Std())
	}
}

// restart restarts the timeout, if the timer is running.
func (w *abortTimer) restart() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cause != nil {
		w.resetLocked(w.timeout)
	}
}

func (w *abortTimer) resetLocked(delay time.Duration) {
	w.deadline = time.Now().Add(delay)
	w.timer.Reset(delay)
}

func (w *abortTimer) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cause != nil {
		w.timer.Stop()
		w.cause, w.sender = nil, nil
	}
}

func (w *abortTimer) handleExpiry() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cause == nil || time.Now().Before(w.deadline) {
		return
	}
	if w.sender != nil {
		if elapsed, known := w.sender.SinceLastTransmit(); known && elapsed < w.timeout {
			w.resetLocked(w.timeout - elapsed)
			return
		}
	}
	w.call.Abort(w.cause)
}
