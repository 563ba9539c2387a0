package dispatch

import (
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// Outcome is how one attempt at a target ended.
type Outcome uint8

// The outcomes. Only those from Unsent on can lead to another attempt.
const (
	// Served and ServerError calls received a complete response.
	Served Outcome = iota
	ServerError
	// Open calls, such as tunnels, outlive the attempt. They stay in flight and interruptible until EndCall.
	Open
	// Failed calls failed because of the target, and cannot be retried.
	Failed
	// Abandoned calls failed because of the client.
	Abandoned
	drainAborted
	// Exhausted calls were not sent, because this process lacked descriptors, ports or memory.
	Exhausted
	// Unsent calls certainly did not reach the target.
	Unsent
	// NoResponse calls may have reached the target, and no response byte was forwarded.
	NoResponse
	// StaleConn is NoResponse on a reused connection, which the target may have been closing.
	StaleConn
)

// IsServerError reports whether status shows a fault of the target. 501 and 505 describe the request.
func IsServerError(status int) bool {
	return status >= http.StatusInternalServerError &&
		status != http.StatusNotImplemented && status != http.StatusHTTPVersionNotSupported
}

// The errors of Dispatcher.Do.
var (
	ErrNoTarget   = errors.New("no instance is ready")
	ErrOverloaded = errors.New("every instance is busy")
	ErrFailed     = errors.New("the instance did not respond")
	ErrTimeout    = errors.New("timed out waiting for the instance")
	ErrExhausted  = errors.New("the balancer is out of file descriptors, ports or memory")
	ErrDrained    = errors.New("the instance was drained")
)

const (
	// maxSends limits how many instances a request that crashes them can reach.
	maxSends = 3
	// After maxTried targets, a call waits for retryDelay before it tries any again.
	maxTried   = 4
	retryDelay = 50 * time.Millisecond
)

// Interrupter is something that a call may be blocked on. Interrupt must not block.
type Interrupter interface{ Interrupt() }

// Call is a request or a TCP connection being dispatched. It can be reused after Reset.
type Call struct {
	// Retryable calls are safe to send twice.
	Retryable  bool
	FromRemote bool
	// Uploading calls are not waiting for a response until Target.StartWaiting.
	Uploading bool
	// BodyMayStall has RecordResponseHead defer counting the response until its body ends or stalls.
	BodyMayStall bool
	// Session is the client's sticky cookie.
	Session string
	// SendCount counts the attempts so far that may have reached a target.
	SendCount int
	// StartedAt is when the call arrived and, during an attempt, when that began.
	StartedAt time.Time

	tried         []string
	holdStartedAt time.Time

	// Guarded by Target.mu.
	older, newer     *Call
	kind             CallKind
	attemptStartedAt time.Time
	// waitingSince is zero unless the call is waiting for the target's response.
	waitingSince  time.Time
	isStream      bool
	idleCloser    IdleCloser
	responseState responseState
	// latency is the time to the head of a pending response.
	latency time.Duration

	// bodyIdleSince counts from epoch, and is zero unless the call waits for more of its response body.
	bodyIdleSince atomic.Int64
	// bodyWaitSince is the same for RecordWait, which also covers bodies of known length.
	bodyWaitSince atomic.Int64

	mu             sync.Mutex
	cause          error
	interrupters   []Interrupter
	wake           chan struct{}
	clientClosedAt time.Time
}

// Reset initializes c for a request that arrived at now. No concurrent Abort may be pending.
func (c *Call) Reset(now time.Time) {
	c.Retryable, c.FromRemote, c.Session, c.SendCount, c.StartedAt = false, false, "", 0, now
	c.tried, c.holdStartedAt, c.cause = c.tried[:0], time.Time{}, nil
	c.Uploading, c.BodyMayStall, c.clientClosedAt = false, false, time.Time{}
	c.bodyIdleSince.Store(0)
}

// Abort cancels the call with cause, and reports whether it was not yet canceled.
func (c *Call) Abort(cause error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cause != nil {
		return false
	}
	c.cause = cause
	for _, interrupter := range c.interrupters {
		interrupter.Interrupt()
	}
	notify(c.wake)
	return true
}

// AddInterrupter registers i for Abort until ClearInterrupters. If c is already aborted, it interrupts i now.
func (c *Call) AddInterrupter(i Interrupter) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interrupters = append(c.interrupters, i)
	if c.cause != nil {
		i.Interrupt()
	}
}

// ClearInterrupters unregisters all interrupters, and returns the cause if c was aborted.
func (c *Call) ClearInterrupters() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.interrupters)
	c.interrupters = c.interrupters[:0]
	return c.cause
}

// Cause is why the call was aborted, or nil.
func (c *Call) Cause() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cause
}

// Attempter sends a call to a target and relays the answer.
type Attempter[P ConnPool] interface {
	Attempt(*Target[P]) Outcome
}

// Do dispatches c, with retries. It returns nil if a complete response was forwarded or the outcome is Open.
func (d *Dispatcher[P]) Do(c *Call, attempter Attempter[P]) error {
	d.arrived.Add(1)
	if c.FromRemote {
		d.fromRemotes.Add(1)
	}
	for {
		t, err := d.acquireTarget(c)
		if err != nil {
			return err
		}
		outcome := attempter.Attempt(t)
		if outcome == Open {
			return nil
		}
		outcome, cause := d.finishAttempt(c, t, outcome)
		switch {
		case outcome <= ServerError:
			return nil
		case cause != nil:
			return cause
		case outcome == Exhausted:
			d.refused.Add(1)
			return ErrExhausted
		case !d.mayRetry(c, outcome):
			return ErrFailed
		}
		d.retried.Add(1)
		c.StartedAt = time.Now()
		if outcome != StaleConn {
			c.tried = append(c.tried, t.ID)
		}
	}
}

// EndCall ends an Open call.
func (d *Dispatcher[P]) EndCall(c *Call, t *Target[P], outcome Outcome) {
	_, _ = d.finishAttempt(c, t, outcome)
}

// finishAttempt releases c from t. It returns outcome, adjusted for the cause of any Abort, and that cause.
func (d *Dispatcher[P]) finishAttempt(c *Call, t *Target[P], outcome Outcome) (_ Outcome, cause error) {
	cause = c.ClearInterrupters()
	switch {
	case outcome <= ServerError:
	case errors.Is(cause, ErrDrained):
		outcome = drainAborted
	case errors.Is(cause, ErrTimeout):
		outcome = Failed
	case cause != nil:
		outcome = Abandoned
	case outcome == StaleConn && !c.Retryable:
		outcome = NoResponse
	}
	if t.releaseCall(c, outcome) {
		d.ejectTarget(t)
	}
	if (outcome == Unsent || outcome == NoResponse) && t.watch != nil {
		t.watch.CheckNow()
	}
	d.queue.wakeFirst()
	return outcome, cause
}

// mayRetry allows retrying a call that may have reached an instance only if it is Retryable.
func (d *Dispatcher[P]) mayRetry(c *Call, outcome Outcome) bool {
	if outcome <= Unsent {
		return outcome == Unsent
	}
	c.SendCount++
	return c.Retryable && c.SendCount < maxSends &&
		(outcome == StaleConn || d.retryBudget.tryConsume(d.arrived.Load(), time.Now()))
}

// retryBudget is a token bucket that limits retries to 20% of the requests plus 10 per second, so that they cannot
// overload a failing pool. Attempts that reached no instance use no token.
type retryBudget struct {
	mu        sync.Mutex
	tokens    float64
	arrived   uint64
	updatedAt time.Time
}

func (b *retryBudget) tryConsume(arrived uint64, now time.Time) bool {
	const share, perSecond, maximum = 0.2, 10, 200
	b.mu.Lock()
	defer b.mu.Unlock()
	arrived = max(arrived, b.arrived)
	if now.Before(b.updatedAt) {
		now = b.updatedAt
	}
	b.tokens = min(maximum, b.tokens+share*float64(arrived-b.arrived)+perSecond*now.Sub(b.updatedAt).Seconds())
	b.arrived, b.updatedAt = arrived, now
	if b.tokens < 1 {
		return false
	}
	b.tokens--
	return true
}

// IsComplete reports whether the target's whole response was forwarded.
func (o Outcome) IsComplete() bool { return o == Served || o == ServerError }
