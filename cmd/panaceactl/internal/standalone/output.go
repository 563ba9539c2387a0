package standalone

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// stallTimeout is how long the exit waits for output that makes no progress.
	stallTimeout = 5 * time.Second
	// noticeQueueLength is the number of writes that a queuedWriter holds.
	noticeQueueLength = 4096
	// atomicWriteSize is PIPE_BUF: a write up to this size is not interleaved with another.
	atomicWriteSize = 4096
)

// A console is stdout or stderr, with a counter of completed writes.
type console struct {
	writer   io.Writer
	progress *atomic.Int64
}

// Write splits data at line ends, so that a slow reader shows as progress, and lines from stdout
// and stderr do not mix in a shared pipe.
func (c console) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		chunk := data[written:min(written+atomicWriteSize, len(data))]
		if end := bytes.LastIndexByte(chunk, '\n'); end >= 0 {
			chunk = chunk[:end+1]
		}
		var count int
		count, err = c.writer.Write(chunk)
		written += count
		c.progress.Add(1)
	}
	return written, err
}

// A queuedWriter never blocks: it drops and counts the writes that exceed its queue.
type queuedWriter struct {
	mu           sync.Mutex
	queue        chan []byte
	closed       bool
	droppedCount int
}

func newQueuedWriter() *queuedWriter {
	return &queuedWriter{queue: make(chan []byte, noticeQueueLength)}
}

func (w *queuedWriter) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed || len(w.queue) == cap(w.queue) {
		w.droppedCount++
		return len(data), nil
	}
	var message []byte
	if w.droppedCount > 0 {
		message = fmt.Appendf(nil, "panaceactl: dropped %d messages while stderr was blocked: see `panaceactl events`\n", w.droppedCount)
		w.droppedCount = 0
	}
	w.queue <- append(message, data...)
	return len(data), nil
}

// copyTo writes the queue to target until w is closed.
func (w *queuedWriter) copyTo(target io.Writer) {
	for message := range w.queue {
		_, _ = target.Write(message) // a closed pipe must not stop the service
	}
}

func (w *queuedWriter) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	close(w.queue)
}

// waitWhileProgressing calls wait, and abandons it once progress is unchanged for stallTimeout.
func waitWhileProgressing(wait func(), progress *atomic.Int64) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		wait()
	}()
	for {
		before := progress.Load()
		select {
		case <-done:
			return
		case <-time.After(stallTimeout):
			if progress.Load() == before {
				return
			}
		}
	}
}
