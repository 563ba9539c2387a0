package jvm

import (
	"io"
	"time"
)

// maxServingCollectionBytes is the largest heap that a forced collection may stop while it serves.
// The pause is about 1 ms per live MiB.
const maxServingCollectionBytes = 256 << 20

// collection is the result of a forced collection.
type collection struct {
	duration time.Duration
	// liveBytes is set under a concurrent collector, whose counters do not show what it freed.
	liveBytes float64
	// histogram is zero if taking one would have paused the service for too long.
	histogram histogram
	// directBufferCountBefore includes unreachable buffers. It is set only for a drained JVM.
	directBufferCountBefore float64
	err                     error
}

// forceCollection blocks until the JVM has collected its whole heap.
func forceCollection(client attachClient, collector collectorKind, isDrained bool) (c collection) {
	started := time.Now()
	defer func() { c.duration = time.Since(started) }()
	takeHistogram := func(command string) (h histogram) {
		c.err = client.run(command, func(output io.Reader) (err error) {
			h, err = parseHistogram(output)
			return err
		})
		return h
	}
	if isDrained {
		if c.directBufferCountBefore = takeHistogram("GC.class_histogram -all").directBufferCount; c.err != nil {
			return c
		}
	}
	if collector == concurrentCollector {
		c.liveBytes, c.err = collectConcurrently(client)
		if c.err != nil || c.liveBytes > maxServingCollectionBytes && !isDrained {
			return c
		}
	}
	// Under the other collectors this runs a full collection, whatever the flags about explicit ones.
	c.histogram = takeHistogram("GC.class_histogram")
	return c
}

func collectConcurrently(client attachClient) (liveBytes float64, err error) {
	err = client.run("GC.run", func(output io.Reader) error {
		_, err := io.Copy(io.Discard, output)
		return err
	})
	if err != nil {
		return 0, err
	}
	err = client.run("GC.heap_info", func(output io.Reader) (err error) {
		liveBytes, err = parseHeapUsed(output)
		return err
	})
	return liveBytes, err
}
