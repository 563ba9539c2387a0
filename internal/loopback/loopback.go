// Package loopback connects to a local service at either loopback address. Which one a service binds by
// listening on "localhost" depends on its runtime and on /etc/hosts.
package loopback

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
)

// Host resolves to both loopback addresses, regardless of /etc/hosts.
const Host = "localhost"

// Is reports whether traffic to host stays on this machine.
func Is(host string) bool { return host == Host || net.ParseIP(host).IsLoopback() }

// Lookup returns a host's addresses.
func Lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	if host == Host {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

// Try calls dial with address. If its host is Host, it dials 127.0.0.1 and, if that is refused, ::1.
func Try[Conn any](address string, dial func(address string) (Conn, error)) (Conn, error) {
	port, local := strings.CutPrefix(address, Host+":")
	if !local {
		return dial(address)
	}
	conn, err := dial("127.0.0.1:" + port)
	if errors.Is(err, syscall.ECONNREFUSED) {
		// Any other failure may only mean that the machine has no IPv6.
		ipv6Conn, ipv6Err := dial("[::1]:" + port)
		if ipv6Err == nil || errors.Is(ipv6Err, os.ErrDeadlineExceeded) || errors.Is(ipv6Err, context.DeadlineExceeded) {
			return ipv6Conn, ipv6Err
		}
	}
	return conn, err
}

// Dial calls net.Dialer.DialContext through Try, with TCP keep-alive disabled.
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return Try(address, func(address string) (net.Conn, error) {
		return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address)
	})
}
