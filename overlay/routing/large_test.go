//go:build bench

package routing

import "testing"

func TestLongRouter_NoLoops(t *testing.T) {
	runSchedules(t, scheduleBatch{8, 10_000}, scheduleBatch{64, 3000}, scheduleBatch{1000, 200})
}
