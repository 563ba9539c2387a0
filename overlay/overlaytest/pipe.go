package overlaytest

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// A flow is one direction of a connection. It buffers without limit.
type flow struct {
	from, to *Host
	updated  chan struct{}

	mu           sync.Mutex
	chunks       []chunk
	readDeadline time.Time
	closed       bool // by the reader
}

// A chunk with no data ends the flow.
type chunk struct {
	data      []byte
	deliverAt time.Time
}

func (f *flow) updateAndNotify(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	select {
	case f.updated <- struct{}{}:
	default:
	}
}

func (f *flow) push(data []byte) {
	delay, _, _ := f.from.network.pathState(f.from, f.to)
	f.from.bytesSent.Add(int64(len(data)))
	f.updateAndNotify(func() { f.chunks = append(f.chunks, chunk{data, time.Now().Add(delay)}) })
}

// tryRead reads without blocking. If no data is ready, it returns when to retry, or the zero time.
func (f *flow) tryRead(p []byte, cut bool) (size int, retry time.Time, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.closed:
		return 0, retry, net.ErrClosed
	case !f.readDeadline.IsZero() && time.Until(f.readDeadline) <= 0:
		return 0, retry, os.ErrDeadlineExceeded
	case cut || len(f.chunks) == 0:
		return 0, f.readDeadline, nil
	}
	next := &f.chunks[0]
	switch {
	case time.Until(next.deliverAt) > 0:
		return 0, next.deliverAt, nil
	case next.data == nil:
		return 0, retry, io.EOF
	}
	size = copy(p, next.data)
	next.data = next.data[size:]
	if len(next.data) == 0 {
		f.chunks = f.chunks[1:]
	}
	return size, retry, nil
}

type pipe struct{ in, out *flow }

func newPipe(a, b *Host) (local, remote pipe) {
	forward := &flow{from: a, to: b, updated: make(chan struct{}, 1)}
	reverse := &flow{from: b, to: a, updated: make(chan struct{}, 1)}
	return pipe{in: reverse, out: forward}, pipe{in: forward, out: reverse}
}

func (c pipe) Read(p []byte) (int, error) {
	for {
		_, cut, healed := c.in.from.network.pathState(c.in.from, c.in.to)
		size, retry, err := c.in.tryRead(p, cut)
		if size > 0 || err != nil || len(p) == 0 {
			return size, err
		}
		var due <-chan time.Time
		if !retry.IsZero() {
			due = time.After(time.Until(retry))
		}
		select {
		case <-due:
		case <-healed:
		case <-c.in.updated:
		}
	}
}

func (c pipe) Write(p []byte) (int, error) {
	if len(p) > 0 {
		c.out.push(bytes.Clone(p))
	}
	return len(p), nil
}

func (c pipe) Close() error {
	c.out.push(nil)
	c.in.updateAndNotify(func() { c.in.closed = true })
	return nil
}

func (c pipe) SetReadDeadline(t time.Time) error {
	c.in.updateAndNotify(func() { c.in.readDeadline = t })
	return nil
}

func (c pipe) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c pipe) SetWriteDeadline(time.Time) error { return nil }
func (c pipe) LocalAddr() net.Addr              { return c.out.from.addr }
func (c pipe) RemoteAddr() net.Addr             { return c.out.to.addr }
