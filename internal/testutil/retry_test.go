package testutil

import "testing"

type failureCounter struct {
	testing.TB
	count int
}

func (f *failureCounter) Errorf(string, ...any) { f.count++ }

func TestRetryOnStall(t *testing.T) {
	for _, c := range []struct {
		name                               string
		stalled                            bool
		failingAttempts                    int
		expectedAttempts, expectedFailures int
	}{
		{"pass", true, 0, 1, 0},
		{"failure without a stall", false, 1, 1, 1},
		{"one failure in a stall", true, 1, 2, 0},
		{"every attempt fails in a stall", true, 100, maxAttempts, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			failures, attemptCount := &failureCounter{TB: t}, 0
			retryOnStall(
				func(_ string, body func(testing.TB)) { body(failures) },
				func(testing.TB) func() bool { return func() bool { return c.stalled } },
				func(t testing.TB) {
					if attemptCount++; attemptCount <= c.failingAttempts {
						t.Fatal("planted failure")
					}
				})
			if attemptCount != c.expectedAttempts || failures.count != c.expectedFailures {
				t.Errorf("%d attempts and %d failures, expected %d and %d", attemptCount, failures.count, c.expectedAttempts, c.expectedFailures)
			}
		})
	}
}
