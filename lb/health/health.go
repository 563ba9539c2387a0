// Package health checks whether an instance is ready for traffic.
package health

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"panacea/internal/config"
	"panacea/internal/fleet"
)

// Probe checks the instance at an address once.
type Probe func(ctx context.Context, address string) error

// Checker holds one pool's health check settings, which are immutable once in use.
type Checker struct {
	config.HealthCheck
	Probe      Probe
	watchCount atomic.Int64
}

// By default a large pool is checked less often, since each instance has a smaller share of its traffic.
const (
	defaultInterval, maxInterval = 2 * time.Second, 10 * time.Second
	intervalPerInstance          = 5 * time.Millisecond
)

func (c *Checker) computeInterval(hasFailures bool) time.Duration {
	interval := defaultInterval
	if !hasFailures {
		interval = min(max(interval, time.Duration(c.watchCount.Load())*intervalPerInstance), maxInterval)
	}
	return cmp.Or(c.Interval.Std(), interval)
}

// The bounds of the delay between checks of an instance that is not healthy.
const (
	minRetryDelay = 50 * time.Millisecond
	maxRetryDelay = time.Second
)

// Watch checks one run of an instance until it is stopped. Between checks it costs one timer.
type Watch struct {
	address  string
	onChange func()
	checker  atomic.Pointer[Checker]
	ctx      context.Context
	cancel   context.CancelFunc

	mu           sync.Mutex
	timer        *time.Timer
	health       fleet.Health
	since        time.Time
	failureCount int
	lastErr      error
}

var errFailedEarlier = errors.New("it failed its last check before the upgrade")

// Watch starts checking address, with initial as its health if that is not empty. It calls onChange, if not nil, with
// no lock held after each change of Health and, for a run that is not healthy, of IsFailing.
func (c *Checker) Watch(address string, initial fleet.Health, onChange func()) *Watch {
	w := &Watch{address: address, onChange: onChange, health: cmp.Or(initial, fleet.Unchecked), since: time.Now()}
	if initial == fleet.Unhealthy {
		w.lastErr = errFailedEarlier
	}
	w.checker.Store(c)
	c.watchCount.Add(1)
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(0, w.check)
	return w
}

// Health returns the current health. A run stays unchecked until it first passes.
func (w *Watch) Health() fleet.Health {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.health
}

// Problem is why the last check failed, or nil.
func (w *Watch) Problem() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lastErr
}

// IsFailing reports whether the last check failed with an error other than ECONNREFUSED.
func (w *Watch) IsFailing() bool { return isCheckFailure(w.Problem()) }

func isCheckFailure(problem error) bool {
	return problem != nil && !errors.Is(problem, syscall.ECONNREFUSED)
}

// SetChecker switches to c, and keeps the current health.
func (w *Watch) SetChecker(c *Checker) {
	c.watchCount.Add(1)
	w.checker.Swap(c).watchCount.Add(-1)
}

// CheckNow brings the next check of a healthy instance forward to now.
func (w *Watch) CheckNow() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.health == fleet.Healthy && w.failureCount == 0 && w.timer.Stop() {
		w.timer.Reset(0)
	}
}

// Stop ends the checks, and must be called once. A last call of onChange may still be in progress.
func (w *Watch) Stop() {
	w.cancel()
	w.checker.Load().watchCount.Add(-1)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
}

func (w *Watch) check() {
	c := w.checker.Load()
	ctx, cancel := context.WithTimeout(w.ctx, c.Timeout.Std())
	err := c.Probe(ctx, w.address)
	cancel()
	if w.recordResult(c, err) && w.onChange != nil {
		w.onChange()
	}
}

func (w *Watch) recordResult(c *Checker, err error) (changed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		return false
	}
	before, wasFailing := w.health, isCheckFailure(w.lastErr)
	isLocal := isLocalExhaustion(err)
	if !isLocal {
		w.lastErr = err
	}
	switch {
	case err == nil:
		w.health, w.failureCount = fleet.Healthy, 0
	case isLocal:
	case before == fleet.Healthy:
		w.failureCount++
		if w.failureCount >= c.Failures || errors.Is(err, syscall.ECONNREFUSED) {
			w.health, w.since = fleet.Unhealthy, time.Now()
		}
	}
	w.timer.Reset(alignDelay(time.Now(), computeDelay(c.computeInterval(w.failureCount > 0), w.health, w.failureCount,
		time.Since(w.since))))
	return w.health != before || w.health != fleet.Healthy && isCheckFailure(w.lastErr) != wasFailing
}

// isLocalExhaustion reports whether this process ran out of a resource, which says nothing about the instance.
func isLocalExhaustion(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS,
		syscall.EADDRNOTAVAIL}, errno)
}

// computeDelay returns the delay before the next check. For an instance that is not healthy it is 1% of waited, within
// bounds, so that detection adds little to the startup time.
func computeDelay(interval time.Duration, health fleet.Health, failures int, waited time.Duration) time.Duration {
	switch {
	case health != fleet.Healthy:
		return min(max(minRetryDelay, waited/100), maxRetryDelay, interval)
	case failures > 0:
		return interval / 2
	default:
		return interval - rand.N(interval/5) // spreads out instances that came up together
	}
}

// alignDelay makes a delay over 1 s end on a multiple of 100 ms, so that a large pool's checks share timer wake-ups.
func alignDelay(now time.Time, delay time.Duration) time.Duration {
	const granularity = 100 * time.Millisecond
	if delay <= time.Second {
		return delay
	}
	return now.Add(delay).Truncate(granularity).Sub(now)
}
