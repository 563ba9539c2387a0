package socket

import (
	"io"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrWouldBlock says that there is nothing to read yet. It is a temporary net.Error,
// which leaves a TLS connection usable.
var ErrWouldBlock error = unix.EAGAIN

const closedBit = 1 << 30

// Conn is a net.Conn for one reader and one writer at a time. A deadline ends only waiting.
// Close never blocks, and may be called from anywhere.
type Conn struct {
	fd         int
	generation int32
	poller     *Poller
	peer       netip.AddrPort
	shared     bool
	// refCount counts system calls in progress, so that fd is not closed and reused during one.
	refCount      atomic.Int32
	reads, writes waiter
	nonblocking   bool
	// writeTimeout limits each wait for send buffer space. With zero, only the deadline applies.
	writeTimeout time.Duration
	sendFlags    uintptr
	// mustReadUntilEAGAIN is set when a short read does not imply an empty receive buffer.
	mustReadUntilEAGAIN atomic.Bool
	hungUp              atomic.Bool
	disconnected        atomic.Bool
	onHangUp            atomic.Pointer[func()]
}

func (c *Conn) handleEvents(events uint32) {
	const ended = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR
	if events&(ended|unix.EPOLLPRI) != 0 {
		c.mustReadUntilEAGAIN.Store(true)
	}
	newlyDisconnected := events&(unix.EPOLLHUP|unix.EPOLLERR) != 0 && !c.disconnected.Swap(true)
	if events&ended != 0 && !c.hungUp.Swap(true) || newlyDisconnected {
		if callback := c.onHangUp.Load(); callback != nil {
			(*callback)()
		}
	}
	if events&(unix.EPOLLOUT|unix.EPOLLHUP|unix.EPOLLERR) != 0 && !c.writes.ready.Load() {
		c.writes.ready.Store(true)
		c.writes.notify()
	}
	if events&(unix.EPOLLIN|ended) != 0 {
		c.reads.ready.Store(true)
		c.reads.notify()
	}
}

// OnHangUp registers callback to run on the poller goroutine at the peer's FIN, and again at a reset. callback must
// not block.
func (c *Conn) OnHangUp(callback func()) { c.onHangUp.Store(&callback) }

// HungUp reports whether the peer has stopped sending. Its last bytes may still be unread.
func (c *Conn) HungUp() bool { return c.hungUp.Load() }

// Disconnected reports whether the peer can no longer receive either, as after a reset.
func (c *Conn) Disconnected() bool { return c.disconnected.Load() }

// Park registers resume to run once when c may be readable, and must follow a read that returned ErrWouldBlock. It
// returns false, with nothing registered, if c may be readable already. resume must not block.
func (c *Conn) Park(resume *func()) bool {
	s := &c.reads
	s.resumeFunc.Store(resume)
	return !s.ready.Load() && !s.needsTimer() || !s.unpark(resume)
}

// Wake resumes a parked connection.
func (c *Conn) Wake() {
	c.reads.ready.Store(true)
	c.reads.notify()
}

func (c *Conn) acquireFD() bool {
	for {
		users := c.refCount.Load()
		if users&closedBit != 0 {
			return false
		}
		if c.refCount.CompareAndSwap(users, users+1) {
			return true
		}
	}
}

func (c *Conn) releaseFD() {
	if c.refCount.Add(-1) == closedBit {
		c.poller.unregister(c)
		_, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(c.fd), 0, 0)
	}
}

// transfer makes one send or receive system call. Neither blocks, so it bypasses the scheduler.
func (c *Conn) transfer(trap uintptr, p []byte, flags uintptr) (int, error) {
	if !c.acquireFD() {
		return 0, net.ErrClosed
	}
	n, _, errno := unix.RawSyscall6(trap, uintptr(c.fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))),
		uintptr(len(p)), flags, 0, 0)
	c.releaseFD()
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// isWouldBlock reports whether a system call should be repeated once the socket is ready.
func isWouldBlock(err error) bool {
	errno, _ := err.(unix.Errno) //nolint:errorlint // straight from the kernel, and on the hot path
	return errno == unix.EAGAIN
}

func (c *Conn) Read(p []byte) (int, error) {
	for len(p) > 0 {
		if c.nonblocking && !c.reads.ready.Load() {
			return 0, c.reads.wouldBlockError()
		}
		if err := c.reads.wait(); err != nil {
			return 0, err
		}
		c.reads.ready.Store(false)
		n, err := c.transfer(unix.SYS_RECVFROM, p, 0)
		if isWouldBlock(err) {
			continue
		}
		if n == len(p) || n == 0 || c.mustReadUntilEAGAIN.Load() {
			c.reads.ready.Store(true)
		}
		if n == 0 && err == nil {
			err = io.EOF
		}
		return n, err
	}
	return 0, nil
}

func (c *Conn) Write(p []byte) (int, error) {
	sent := 0
	err := c.retryWrite(func() (bool, error) {
		n, err := c.transfer(unix.SYS_SENDTO, p[sent:], unix.MSG_NOSIGNAL|c.sendFlags)
		sent += n
		return sent == len(p), err
	})
	return sent, err
}

// retryWrite repeats step until it has finished. c.writes stays ready unless the send buffer fills, so that the poller
// usually has no writer to wake.
func (c *Conn) retryWrite(step func() (finished bool, err error)) error {
	var blockedSince time.Time
	for {
		finished, err := step()
		switch {
		case !isWouldBlock(err):
			blockedSince = (time.Time{})
			if finished || err != nil {
				return err
			}
		case !c.writes.ready.Swap(false):
			if blockedSince.IsZero() {
				blockedSince = time.Now()
			}
			if err := c.waitWritable(blockedSince); err != nil {
				return err
			}
		}
	}
}

// waitWritable returns nil when a write should be tried again. The kernel reports EPOLLOUT only once a
// third of the send buffer is free, which takes a slow reader minutes, so it also returns periodically.
func (c *Conn) waitWritable(blockedSince time.Time) error {
	if c.writeTimeout <= 0 {
		return c.writes.wait()
	}
	if time.Since(blockedSince) >= c.writeTimeout {
		if elapsed, known := c.SinceLastTransmit(); !known || elapsed >= c.writeTimeout {
			return os.ErrDeadlineExceeded
		}
	}
	c.writes.setDeadline(time.Now().Add(min(c.writeTimeout/4, time.Second)))
	_ = c.writes.wait() // its only error is the deadline above
	return nil
}

// SinceLastTransmit is the time since the kernel last sent data, which it does as the peer reads.
// It is not known for a bridge, or while data is being retransmitted.
func (c *Conn) SinceLastTransmit() (elapsed time.Duration, known bool) {
	if !c.acquireFD() {
		return 0, false
	}
	defer c.releaseFD()
	info, err := unix.GetsockoptTCPInfo(c.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.Retransmits > 0 {
		return 0, false
	}
	return time.Duration(info.Last_data_sent) * time.Millisecond, true
}

// LimitUnsent bounds the bytes that wait in the kernel for the peer's window, and so the delay of a later write.
func (c *Conn) LimitUnsent(size int) {
	if c.acquireFD() {
		_ = unix.SetsockoptInt(c.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, size) // a bridge has no such option
		c.releaseFD()
	}
}

// SetWriteTimeout makes a write fail if the peer reads nothing for limit. Only the writer may call it.
func (c *Conn) SetWriteTimeout(limit time.Duration) { c.writeTimeout = limit }

func (c *Conn) cork() { c.sendFlags = unix.MSG_MORE }

// CloseWrite tells the peer that nothing more will be sent.
func (c *Conn) CloseWrite() error {
	if !c.acquireFD() {
		return net.ErrClosed
	}
	defer c.releaseFD()
	return os.NewSyscallError("shutdown", unix.Shutdown(c.fd, unix.SHUT_WR))
}

// Close closes the connection gracefully, and wakes any blocked reader or writer.
func (c *Conn) Close() error {
	if c.acquireFD() {
		c.refCount.Or(closedBit)
		c.releaseFD()
		c.reads.stop()
		c.writes.stop()
	}
	return nil
}

// Reset closes the connection with a TCP RST, so that the peer cannot mistake truncated data for complete data.
func (c *Conn) Reset() {
	if c.acquireFD() {
		_ = unix.SetsockoptLinger(c.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
		c.releaseFD()
	}
	c.Close()
}

// RemoteAddrPort is the other end's address. It is not valid for a bridge.
func (c *Conn) RemoteAddrPort() netip.AddrPort { return c.peer }

// LocalAddrPort is this end's address.
func (c *Conn) LocalAddrPort() netip.AddrPort {
	if !c.acquireFD() {
		return netip.AddrPort{}
	}
	defer c.releaseFD()
	address, _ := unix.Getsockname(c.fd)
	return toAddrPort(address)
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.LocalAddrPort()) }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.peer) }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	c.reads.setDeadline(t)
	c.writes.setDeadline(t)
	return nil
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.reads.setDeadline(t)
	return nil
}

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	c.writes.setDeadline(t)
	return nil
}
