package agent

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"panacea/agent/probe"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/loopback"
	"panacea/internal/sleep"
	"panacea/internal/wire"
)

// How long scrapes may fail before a problem is reported. The timeout for ECONNREFUSED is longer, since
// a service may be slow to open its port.
const (
	heapErrorTimeout   = 3 * time.Second
	heapRefusedTimeout = 2 * time.Minute
)

// A heapMonitor scrapes a run's heap_metrics on its own goroutine, so that a hung service cannot block
// sampling.
type heapMonitor struct {
	mu      sync.Mutex
	use     fleet.Use
	readAt  time.Time
	problem string
}

func (h *heapMonitor) run(ctx context.Context, instance config.Instance, port int) {
	instance.Port = port
	url := config.Expand(instance.HeapMetrics, instance.Variables())
	if strings.HasPrefix(url, "/") {
		url = "http://" + net.JoinHostPort(cmp.Or(instance.Host, loopback.Host), strconv.Itoa(port)) + url
	}
	heap := probe.NewHeapScraper(url)
	defer heap.Close()
	for lastSuccess := time.Now(); sleep.For(ctx, time.Until(nextScrapeTime(time.Now()))); {
		use, err := heap.Read(ctx, float64(instance.HeapLimit))
		timeout := heapErrorTimeout
		if errors.Is(err, syscall.ECONNREFUSED) {
			timeout = heapRefusedTimeout
		}
		h.mu.Lock()
		if err == nil {
			lastSuccess = time.Now()
			h.use, h.readAt, h.problem = use, lastSuccess, ""
		} else if time.Since(lastSuccess) > timeout {
			h.problem = "read heap_metrics: " + err.Error()
		}
		h.mu.Unlock()
	}
}

// nextScrapeTime aligns scrapes to wire.ReportInterval, so that there is one per sample regardless of
// their duration.
func nextScrapeTime(now time.Time) time.Time {
	return now.Truncate(wire.ReportInterval).Add(wire.ReportInterval)
}

// applyToSample replaces the heap in sample with the one from heap_metrics, if that is configured and fresh.
func (h *heapMonitor) applyToSample(sample *fleet.Sample, now time.Time) {
	use, _ := h.latestUse(now)
	if !use.Used.Known {
		return
	}
	if detected := sample.Use[fleet.Heap]; !use.Limit.Known {
		use.Limit, use.Source = detected.Limit, detected.Source
	}
	sample.Use[fleet.Heap] = use
}

// latestUse returns the last reading unless it is stale at now, and the error if scrapes keep failing.
func (h *heapMonitor) latestUse(now time.Time) (use fleet.Use, problem string) {
	if h == nil {
		return fleet.Use{}, ""
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if now.Sub(h.readAt) < 2*wire.ReportInterval {
		use = h.use
	}
	return use, h.problem
}
