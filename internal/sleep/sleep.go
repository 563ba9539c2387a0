// Package sleep waits for a time, unless a context ends first.
package sleep

import (
	"context"
	"time"
)

// For reports whether all of d passed before ctx ended.
func For(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
