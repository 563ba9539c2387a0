package socket

import (
	"errors"
	"io"
	"net"
	"sync"

	"golang.org/x/sys/unix"
)

// ErrNoSplice says that the bytes must be copied instead. Nothing has been moved.
var ErrNoSplice = errors.New("cannot splice")

// WriteError is a failure of the side that bytes are relayed to.
type WriteError struct{ Err error }

func (e WriteError) Error() string { return "write: " + e.Err.Error() }
func (e WriteError) Unwrap() error { return e.Err }

// The kernel allows 64 MiB of pipe buffers per user, and only minimal pipes beyond that. So at most maxPipes are
// created; when slow clients hold them all, other transfers copy.
const (
	pipeSize = 512 << 10
	maxPipes = 32
)

type pipe [2]int

func (p pipe) close() {
	unix.Close(p[0])
	unix.Close(p[1])
}

// pipePool holds the idle pipes, and counts all open ones.
type pipePool struct {
	mu              sync.Mutex
	idle            []pipe
	count, maxCount int
}

func (ps *pipePool) get() (p pipe, ok bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if last := len(ps.idle) - 1; last >= 0 {
		p, ps.idle = ps.idle[last], ps.idle[:last]
		return p, true
	}
	if ps.count >= ps.maxCount || unix.Pipe2(p[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		return p, false
	}
	_, _ = unix.FcntlInt(uintptr(p[0]), unix.F_SETPIPE_SZ, pipeSize) // a small pipe works too
	ps.count++
	return p, true
}

func (ps *pipePool) put(p pipe, empty bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if empty {
		ps.idle = append(ps.idle, p)
	} else {
		p.close()
		ps.count--
	}
}

func (ps *pipePool) closeIdle() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.idle {
		p.close()
	}
	ps.idle = nil
}

// Splice waits for bytes, and moves up to limit of them to dst within the kernel.
func (s *Stream) Splice(dst *Stream, limit int64) (int, error) {
	s.beginRead()
	for {
		if n, err := s.PollSplice(dst, limit); !isWouldBlock(err) {
			return n, err
		}
		if err := s.Raw.reads.wait(); err != nil {
			return 0, err
		}
	}
}

// PollSplice is Splice, but returns ErrWouldBlock in place of waiting for bytes.
func (s *Stream) PollSplice(dst *Stream, limit int64) (int, error) {
	if s.TLS != nil || dst.TLS != nil || len(s.unread) > 0 {
		return 0, ErrNoSplice
	}
	s.Release()
	if !s.Raw.reads.ready.Load() {
		return 0, s.Raw.reads.wouldBlockError()
	}
	return s.spliceOnce(dst.Raw, int(min(limit, pipeSize)))
}

func (s *Stream) spliceOnce(dst *Conn, limit int) (int, error) {
	c := s.Raw
	p, ok := c.poller.pipes.get()
	if !ok {
		return 0, ErrNoSplice
	}
	c.reads.ready.Store(false)
	n, err := c.splice(c.fd, p[1], limit)
	remaining := n
	defer func() { c.poller.pipes.put(p, remaining == 0) }()
	if !isWouldBlock(err) {
		c.reads.ready.Store(true)
	}
	if n == 0 {
		switch {
		case err == nil:
			err = io.EOF
		case errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) || isWouldBlock(err) && c.mustReadUntilEAGAIN.Load():
			// Splicing stops at urgent data, which a plain read steps over.
			c.reads.ready.Store(true)
			err = ErrNoSplice
		}
		return 0, err
	}
	s.endRead(true)
	if err := dst.retryWrite(func() (bool, error) {
		moved, err := dst.splice(p[0], dst.fd, remaining)
		remaining -= moved
		return remaining == 0, err
	}); err != nil {
		return n - remaining, WriteError{err}
	}
	return n, nil
}

func (c *Conn) splice(from, to, limit int) (int, error) {
	if !c.acquireFD() {
		return 0, net.ErrClosed
	}
	defer c.releaseFD()
	n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(limit),
		unix.SPLICE_F_MOVE|unix.SPLICE_F_NONBLOCK)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
