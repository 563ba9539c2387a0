// Package testutil holds the helpers that tests of several packages share.
package testutil

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	// stallThreshold is the scheduling delay at which the overlay between sites marks every link as down.
	stallThreshold  = 350 * time.Millisecond
	stallPollPeriod = 50 * time.Millisecond
	maxAttempts     = 3
)

// RetryOnStall runs a test whose timeouts cannot use a fake clock. An attempt that fails while the
// process was descheduled for over stallThreshold is run again. Any other failure fails t, as does
// a failure of the last attempt.
func RetryOnStall(t *testing.T, test func(testing.TB)) {
	retryOnStall(func(name string, body func(testing.TB)) { t.Run(name, func(t *testing.T) { body(t) }) }, watchStalls, test)
}

func retryOnStall(runSubtest func(string, func(testing.TB)), watch func(testing.TB) (hasStalled func() bool), test func(testing.TB)) {
	for number, retry := 1, true; retry; number++ {
		var current *attempt
		runSubtest(fmt.Sprint("attempt ", number), func(t testing.TB) {
			hasStalled := watch(t)
			current = &attempt{TB: t, canRetry: func() bool { return number < maxAttempts && hasStalled() }}
			// FailNow ends this goroutine, so a discarded attempt leaves the subtest running.
			var done sync.WaitGroup
			done.Go(func() { test(current) })
			done.Wait()
		})
		retry = current != nil && current.discarded.Load()
	}
}

// An attempt logs the failures that a retry will supersede, and reports all others to TB.
type attempt struct {
	testing.TB
	canRetry  func() bool
	discarded atomic.Bool
}

func (a *attempt) Errorf(format string, args ...any) {
	a.Helper()
	if !a.canRetry() {
		a.TB.Errorf(format, args...)
		return
	}
	a.discarded.Store(true)
	a.Logf("will retry, as the process stalled for over %v: %s", stallThreshold, fmt.Sprintf(format, args...))
}

func (a *attempt) Error(args ...any) {
	a.Helper()
	a.Errorf("%s", fmt.Sprint(args...))
}

func (a *attempt) Fatalf(format string, args ...any) {
	a.Helper()
	a.Errorf(format, args...)
	runtime.Goexit()
}

func (a *attempt) Fatal(args ...any) {
	a.Helper()
	a.Fatalf("%s", fmt.Sprint(args...))
}

// watchStalls measures scheduling delay until t ends.
func watchStalls(t testing.TB) (hasStalled func() bool) {
	var mu sync.Mutex
	lastPoll, stalled := time.Now(), false
	hasStalled = func() bool {
		mu.Lock()
		defer mu.Unlock()
		stalled, lastPoll = stalled || time.Since(lastPoll) > stallPollPeriod+stallThreshold, time.Now()
		return stalled
	}
	go func() {
		for ctx := t.Context(); ctx.Err() == nil && !hasStalled(); {
			time.Sleep(stallPollPeriod)
			runtime.Gosched() // a goroutine woken by a timer bypasses the run queue that the test waits in
		}
	}()
	return hasStalled
}
