// Package backoff computes exponential retry delays.
package backoff

import "time"

// Compute returns initial, doubled doublingCount times, and at most limit.
func Compute(initial, limit time.Duration, doublingCount int) time.Duration {
	if doublingCount = max(doublingCount, 0); initial > limit>>doublingCount {
		return limit
	}
	return initial << doublingCount
}

// Next returns the delay after previous, which is zero before the first retry.
func Next(previous, initial, limit time.Duration) time.Duration {
	return max(Compute(previous, limit, 1), min(initial, limit))
}
