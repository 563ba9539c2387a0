package socket

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

// Listener accepts connections onto a poller.
type Listener struct{ conn *Conn }

// Listen binds a TCP address.
// It may overlap the addresses of the listening sockets in replaced, which the caller is about to close.
func (p *Poller) Listen(address string, replaced ...syscall.Conn) (*Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	bound, err := config.Listen(context.Background(), "tcp", address)
	if errors.Is(err, unix.EADDRINUSE) && len(replaced) > 0 {
		// SO_REUSEPORT is set only for this bind, so that no other process can share the port later.
		for _, old := range replaced {
			setReusePort(old, 1)
			defer setReusePort(old, 0)
		}
		config.Control = func(_, _ string, raw syscall.RawConn) error { return setRawReusePort(raw, 1) }
		if bound, err = config.Listen(context.Background(), "tcp", address); err == nil {
			setReusePort(bound.(*net.TCPListener), 0)
		}
	}
	if err != nil {
		return nil, err
	}
	defer bound.Close()
	return p.Inherit(bound.(*net.TCPListener))
}

// setReusePort ignores errors, which show in the bind that depends on it.
func setReusePort(conn syscall.Conn, value int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = setRawReusePort(raw, value)
	}
}

func setRawReusePort(raw syscall.RawConn, value int) error {
	return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, value) })
}

// Dup copies a socket's descriptor.
func Dup(bound syscall.Conn) (fd int, err error) {
	raw, err := bound.SyscallConn()
	if err != nil {
		return 0, err
	}
	var dupErr error
	err = raw.Control(func(original uintptr) { fd, dupErr = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, dupErr); err != nil {
		return 0, fmt.Errorf("copy listener: %w", err)
	}
	return fd, nil
}

// Inherit listens on a copy of a listening socket.
func (p *Poller) Inherit(bound syscall.Conn) (*Listener, error) {
	fd, err := Dup(bound)
	if err != nil {
		return nil, err
	}
	// Accepted sockets inherit these, which saves system calls on each.
	if err := errors.Join(
		unix.SetNonblock(fd, true),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 60),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 15),
	); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("set up listener: %w", err)
	}
	conn, err := p.register(fd)
	if err != nil {
		return nil, err
	}
	conn.shared = true
	return &Listener{conn}, nil
}

// Accept waits for a connection. After Close it returns net.ErrClosed.
func (l *Listener) Accept() (*Conn, error) {
	for {
		_ = l.conn.reads.wait() // there is no deadline
		l.conn.reads.ready.Store(false)
		if !l.conn.acquireFD() {
			return nil, net.ErrClosed
		}
		fd, peer, err := accept(l.conn.fd)
		l.conn.releaseFD()
		if isWouldBlock(err) {
			continue
		}
		l.conn.reads.ready.Store(true)
		if err != nil {
			return nil, os.NewSyscallError("accept", err)
		}
		conn, err := l.conn.poller.register(fd)
		if err == nil {
			conn.peer = peer
		}
		return conn, err
	}
}

// accept is unix.Accept4 without its further system call, and without waking the scheduler's
// monitor. The two made up an eighth of the cost of a short connection.
func accept(listener int) (int, netip.AddrPort, error) {
	var peer unix.RawSockaddrInet6
	size := uint32(unsafe.Sizeof(peer))
	fd, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(&peer)),
		uintptr(unsafe.Pointer(&size)), socketFlags, 0, 0)
	if errno != 0 {
		return 0, netip.AddrPort{}, errno
	}
	ip := netip.AddrFrom16(peer.Addr).Unmap()
	if peer.Family == unix.AF_INET {
		ip = netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&peer)).Addr)
	}
	return int(fd), netip.AddrPortFrom(ip, binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&peer.Port))[:])), nil
}

// AcceptQueued returns the connections in the accept queue, which closing the socket would reset.
func (l *Listener) AcceptQueued() (conns []*Conn) {
	if !l.conn.acquireFD() {
		return nil
	}
	defer l.conn.releaseFD()
	for range unix.SOMAXCONN {
		fd, peer, err := accept(l.conn.fd)
		if err != nil {
			break
		}
		if conn, err := l.conn.poller.register(fd); err == nil {
			conn.peer, conns = peer, append(conns, conn)
		}
	}
	return conns
}

// IsClosed reports whether Close has been called.
func (l *Listener) IsClosed() bool { return l.conn.refCount.Load()&closedBit != 0 }

// File returns a copy of the socket for another process.
func (l *Listener) File() (*os.File, error) {
	if !l.conn.acquireFD() {
		return nil, net.ErrClosed
	}
	defer l.conn.releaseFD()
	fd, err := unix.FcntlInt(uintptr(l.conn.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("copy listener: %w", err)
	}
	return os.NewFile(uintptr(fd), "listener"), nil
}

// Addr is the bound address.
func (l *Listener) Addr() net.Addr { return l.conn.LocalAddr() }

// Close stops accepting in this process.
func (l *Listener) Close() error { return l.conn.Close() }

func toAddrPort(address unix.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port))
	}
	return netip.AddrPort{}
}
