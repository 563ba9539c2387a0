package daemon

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"panacea/internal/sleep"
)

// The GC percent lets the heap grow by heapHeadroom bytes, within minGCPercent and maxGCPercent: a small
// heap may double, while a large one, which is mostly long-lived, grows by less.
const (
	heapHeadroom               = 32 << 20
	minGCPercent, maxGCPercent = 30, 100 // percent
)

// ConfigureGC adjusts the GC percent to the live heap size each second until ctx ends, unless GOGC is
// set.
func ConfigureGC(ctx context.Context) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for percent := maxGCPercent; os.Getenv("GOGC") == "" && sleep.For(ctx, time.Second); {
		metrics.Read(live)
		// SetGCPercent stops the world, so round to a multiple of 10 to skip small changes.
		next := min(max(int(100*heapHeadroom/(live[0].Value.Uint64()+1))/10*10, minGCPercent), maxGCPercent)
		if next != percent {
			percent = next
			debug.SetGCPercent(percent)
		}
	}
}
