package socket

import (
	"os"
	"sync"
	"sync/atomic"
	"time"
)

var epoch = time.Now()

// waiter holds the readiness and deadline of one direction of a connection. One goroutine waits at a time.
type waiter struct {
	// ready is set by each event, and cleared before each attempt.
	ready      atomic.Bool
	wake       chan struct{}
	resumeFunc atomic.Pointer[func()]

	// Every request extends the deadline, so timer is allowed to fire early and is rearmed only then. Both values are
	// nanoseconds since epoch; zero means none.
	deadline, timerDeadline atomic.Int64
	mu                      sync.Mutex
	timer                   *time.Timer
	stopped                 bool
}

// notify resumes or wakes the waiting goroutine. Spurious wake-ups are allowed.
func (s *waiter) notify() {
	if s.resumeFunc.Load() != nil {
		if resume := s.resumeFunc.Swap(nil); resume != nil {
			(*resume)()
			return
		}
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// unpark unregisters resume, unless it has already run. By then another owner may have parked the connection, as when
// a request has become a tunnel.
func (s *waiter) unpark(resume *func()) bool { return s.resumeFunc.CompareAndSwap(resume, nil) }

func (s *waiter) setDeadline(t time.Time) {
	var deadline int64
	if !t.IsZero() {
		deadline = max(1, int64(t.Sub(epoch)))
	}
	s.deadline.Store(deadline)
	if s.needsTimer() {
		s.notify()
	}
}

func (s *waiter) needsTimer() bool {
	deadline, alarm := s.deadline.Load(), s.timerDeadline.Load()
	return deadline != 0 && (alarm == 0 || deadline < alarm)
}

// armTimer schedules a notify no later than the deadline, or returns os.ErrDeadlineExceeded.
func (s *waiter) armTimer() error {
	if !s.needsTimer() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	deadline := s.deadline.Load()
	remaining := time.Duration(deadline) - time.Since(epoch)
	switch {
	case deadline == 0 || s.stopped:
		return nil
	case remaining <= 0:
		return os.ErrDeadlineExceeded
	}
	s.timerDeadline.Store(deadline)
	if s.timer == nil {
		s.timer = time.AfterFunc(remaining, s.handleTimer)
	} else {
		s.timer.Reset(remaining)
	}
	return nil
}

// wouldBlockError returns the error for a nonblocking read with no data.
func (s *waiter) wouldBlockError() error {
	if err := s.armTimer(); err != nil {
		return err
	}
	return ErrWouldBlock
}

func (s *waiter) handleTimer() {
	s.timerDeadline.Store(0)
	s.notify()
}

func (s *waiter) stop() {
	s.mu.Lock()
	s.stopped = true
	if s.timer != nil {
		s.timer.Stop()
	}
	s.mu.Unlock()
	s.ready.Store(true)
	s.notify()
}

func (s *waiter) wait() error {
	for !s.ready.Load() {
		if err := s.armTimer(); err != nil {
			return err
		}
		<-s.wake
	}
	return nil
}
