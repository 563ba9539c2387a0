// Package task runs background goroutines that are stopped together.
package task

import (
	"context"
	"sync"
)

// Start runs each of loops in a goroutine. stop cancels their context and waits for them to return.
func Start(loops ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, loop := range loops {
		running.Go(func() { loop(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}
