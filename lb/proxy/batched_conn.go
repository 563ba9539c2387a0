package proxy

import (
	"bytes"
	"net"
	"runtime"
	"sync"

	"panacea/lb/internal/socket"
)

var batchBufferPool = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// batchedConn coalesces the writes of one scheduler round. net/http flushes after nearly every HTTP/2 frame, and those
// system calls would be a third of a request's cost.
type batchedConn struct {
	net.Conn
	mu       sync.Mutex
	hasSpace sync.Cond
	// pending is nil when nothing waits to be sent.
	pending *bytes.Buffer
	sending bool
	// err refuses further writes. Once it is set, the last to use the connection closes it.
	err error
}

func newBatchedConn(conn net.Conn) *batchedConn {
	b := &batchedConn{Conn: conn}
	b.hasSpace.L = &b.mu
	return b
}

func (b *batchedConn) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.err == nil && b.pending != nil && b.pending.Len() >= socket.BufferSize {
		b.hasSpace.Wait()
	}
	if b.err != nil {
		return 0, b.err
	}
	if b.pending == nil {
		b.pending = batchBufferPool.Get().(*bytes.Buffer)
	}
	b.startFlush()
	return b.pending.Write(p)
}

// Close does not wait: the connection ends once what was written has been sent.
func (b *batchedConn) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil {
		b.err = net.ErrClosed
		b.startFlush()
		b.hasSpace.Broadcast()
	}
	return nil
}

func (b *batchedConn) startFlush() {
	if !b.sending {
		b.sending = true
		go b.flush()
	}
}

func (b *batchedConn) flush() {
	runtime.Gosched()
	b.mu.Lock()
	for b.pending != nil {
		out := b.pending
		b.pending = nil
		b.hasSpace.Broadcast()
		b.mu.Unlock()
		_, err := out.WriteTo(b.Conn)
		out.Reset()
		batchBufferPool.Put(out)
		b.mu.Lock()
		if err != nil {
			b.pending, b.err = nil, err
			b.hasSpace.Broadcast()
		}
	}
	ended := b.err != nil
	b.sending = false
	b.mu.Unlock()
	if ended {
		b.Conn.Close()
	}
}
