package socket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"panacea/internal/loopback"
)

// Dial connects to host:port, trying each of the host's addresses in turn.
func (p *Poller) Dial(address string, deadline time.Time) (*Conn, error) {
	return loopback.Try(address, func(address string) (*Conn, error) { return p.dial(address, deadline) })
}

func (p *Poller) dial(address string, deadline time.Time) (*Conn, error) {
	if literal, err := netip.ParseAddrPort(address); err == nil {
		return p.connect(literal, deadline)
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(service, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("port of %s: %w", address, err)
	}
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i, ip := range found {
		var conn *Conn
		share := time.Until(deadline) / time.Duration(len(found)-i)
		if conn, err = p.connect(netip.AddrPortFrom(ip, uint16(port)), time.Now().Add(share)); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

func (p *Poller) connect(to netip.AddrPort, deadline time.Time) (*Conn, error) {
	family, address := toSockaddr(to)
	fd, err := unix.Socket(family, unix.SOCK_STREAM|socketFlags, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // only speed depends on it
	if err := unix.Connect(fd, address); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		unix.Close(fd)
		return nil, fmt.Errorf("connect to %s: %w", to, err)
	}
	c, err := p.register(fd)
	if err != nil {
		return nil, err
	}
	c.peer = to
	c.writes.setDeadline(deadline)
	if err = c.writes.wait(); err == nil && c.HungUp() && c.acquireFD() {
		if errno, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR); errno != 0 {
			err = unix.Errno(errno)
		}
		c.releaseFD()
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("connect to %s: %w", to, err)
	}
	c.writes.setDeadline(time.Time{})
	return c, nil
}

func toSockaddr(address netip.AddrPort) (family int, _ unix.Sockaddr) {
	ip := address.Addr().Unmap()
	if ip.Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Port: int(address.Port()), Addr: ip.As4()}
	}
	ipv6 := &unix.SockaddrInet6{Port: int(address.Port()), Addr: ip.As16()}
	if ip.Zone() != "" {
		if device, err := net.InterfaceByName(ip.Zone()); err == nil {
			ipv6.ZoneId = uint32(device.Index)
		}
	}
	return unix.AF_INET6, ipv6
}
