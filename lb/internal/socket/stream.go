package socket

import (
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"time"
)

// BufferSize is the most that one read takes. A buffer has room for that much and some framing.
const BufferSize = 32 << 10

type buffer [BufferSize + 8<<10]byte

var bufferPool = sync.Pool{New: func() any { return new(buffer) }}

// Stream buffers a connection, which may be encrypted. It holds a buffer only while that has
// bytes in it, and never while it waits with none.
type Stream struct {
	Raw *Conn
	// TLS, if set, runs over Raw.
	TLS *tls.Conn
	// ReadTimeout limits each wait for bytes. With zero, only Raw's deadline applies.
	ReadTimeout time.Duration
	// Observer, if set, is told of each wait that ReadTimeout bounds.
	Observer WaitObserver

	in, out *buffer
	unread  []byte

	sendMu sync.Mutex
	probe  probeState
}

// WaitObserver is told when a Stream starts to wait for bytes, and is given the zero time when they arrive.
type WaitObserver interface{ RecordWait(since time.Time) }

// beginRead applies ReadTimeout to the Fill or Splice that is starting.
func (s *Stream) beginRead() {
	if s.ReadTimeout <= 0 {
		return
	}
	now := time.Now()
	s.Raw.reads.setDeadline(now.Add(s.ReadTimeout))
	if s.Observer != nil {
		s.Observer.RecordWait(now)
	}
}

func (s *Stream) endRead(hasBytes bool) {
	if hasBytes && s.Observer != nil {
		s.Observer.RecordWait(time.Time{})
	}
}

// Conn is the connection beneath the buffers.
func (s *Stream) Conn() net.Conn {
	if s.TLS != nil {
		return s.TLS
	}
	return s.Raw
}

// Bytes are those read and not yet skipped. They are valid until the next Fill, Poll or Release.
func (s *Stream) Bytes() []byte { return s.unread }

// Skip consumes n of Bytes.
func (s *Stream) Skip(n int) { s.unread = s.unread[n:] }

// Release returns the read buffer to the pool, if it is empty.
func (s *Stream) Release() {
	if len(s.unread) == 0 {
		if s.in != nil {
			bufferPool.Put(s.in)
		}
		s.in, s.unread = nil, nil
	}
}

// Fill waits for more bytes and adds them to Bytes, whose length the caller must bound.
func (s *Stream) Fill() error {
	s.beginRead()
	for {
		if err := s.Poll(); !isWouldBlock(err) {
			s.endRead(err == nil)
			return err
		}
		if err := s.Raw.reads.wait(); err != nil {
			return err
		}
	}
}

// Poll is Fill, but returns ErrWouldBlock in place of waiting.
func (s *Stream) Poll() error {
	if s.TLS == nil && !s.Raw.reads.ready.Load() {
		s.Release()
		return s.Raw.reads.wouldBlockError()
	}
	s.growBuffer()
	unreadSize := len(s.unread)
	s.Raw.nonblocking = true
	n, err := s.Conn().Read(s.unread[unreadSize:min(unreadSize+BufferSize, cap(s.unread))])
	s.Raw.nonblocking = false
	s.unread = s.unread[:unreadSize+n]
	if n > 0 {
		return nil // the next read returns any error again
	}
	s.Release()
	return err
}

// IsIdle reports whether the connection is open with nothing to read. With forceRead it makes a system call, since the
// poller's state may lag.
func (s *Stream) IsIdle(forceRead bool) bool {
	if forceRead {
		s.Raw.reads.ready.Store(true)
	}
	return len(s.unread) == 0 && isWouldBlock(s.Poll())
}

func (s *Stream) growBuffer() {
	const minFreeSize = 4 << 10
	switch unreadSize := len(s.unread); {
	case unreadSize > 0 && cap(s.unread)-unreadSize >= minFreeSize:
	case unreadSize > BufferSize:
		s.unread = append(make([]byte, 0, 2*unreadSize), s.unread...)
	default:
		if s.in == nil {
			s.in = bufferPool.Get().(*buffer)
		}
		s.unread = append(s.in[:0], s.unread...)
	}
}

// Read drains Bytes, and then reads from the connection.
func (s *Stream) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		return s.Conn().Read(p)
	}
	n := copy(p, s.unread)
	s.Skip(n)
	s.Release()
	return n, nil
}

// Unread puts back a copy of bytes that Read gave out.
func (s *Stream) Unread(p []byte) { s.unread = slices.Concat(p, s.unread) }

// Detach returns the connection with Bytes still to be read from it, and empties the stream.
func (s *Stream) Detach() net.Conn {
	rest := &Stream{Raw: s.Raw, TLS: s.TLS, unread: slices.Clone(s.unread)}
	s.Discard()
	return detachedConn{s.Conn(), rest}
}

type detachedConn struct {
	net.Conn
	rest *Stream
}

func (d detachedConn) Read(p []byte) (int, error) { return d.rest.Read(p) }

// Discard drops Bytes and returns their buffer to the pool.
func (s *Stream) Discard() {
	s.unread = nil
	s.Release()
}

// Interrupt resets the connection. Like Probe, and unlike the other methods, it may be called from anywhere.
func (s *Stream) Interrupt() { s.Raw.Reset() }

// WriteBuffer returns an empty buffer to append to and then Send.
func (s *Stream) WriteBuffer() []byte {
	if s.out == nil {
		s.out = bufferPool.Get().(*buffer)
	}
	return s.out[:0]
}

// Send writes p, and returns the buffer from WriteBuffer to the pool.
func (s *Stream) Send(p []byte) (n int, err error) {
	if len(p) > 0 {
		n, err = s.Conn().Write(p[s.endProbes():])
	}
	if s.out != nil {
		bufferPool.Put(s.out)
		s.out = nil
	}
	return n, err
}

// CloseWrite tells the peer that nothing more will be sent.
func (s *Stream) CloseWrite() error {
	if s.TLS != nil {
		if err := s.TLS.CloseWrite(); err != nil {
			return err
		}
	}
	return s.Raw.CloseWrite()
}
