package testutil

import (
	"testing"
	"time"
)

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WaitUntil polls isDone, and ends the test if it is still false after timeout. The poll interval
// grows from 1 ms to 250 ms. description completes "waiting for".
func WaitUntil(t testing.TB, timeout time.Duration, description string, isDone func() bool) {
	t.Helper()
	for start := time.Now(); !isDone(); time.Sleep(min(time.Millisecond+time.Since(start)/10, 250*time.Millisecond)) {
		if time.Since(start) > timeout {
			t.Fatalf("timed out after %v waiting for %s", timeout, description)
		}
	}
}
