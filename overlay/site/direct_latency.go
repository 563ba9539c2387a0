package site

import (
	"cmp"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

const (
	rttCheckInterval = 5 * time.Second
	// slowMargin prevents relaying through neighbors for a latency gain too small to matter to reports.
	slowMargin = 100 * time.Millisecond
)

// maxDirectRTT returns the highest round-trip time at which the direct path is kept, given that of the relayed
// path.
func maxDirectRTT(relayed time.Duration) time.Duration { return 2*relayed + slowMargin }

// fallbackDelay is how long the direct path may take to connect before the overlay is dialed.
func (a *Agent) fallbackDelay() time.Duration {
	return cmp.Or(time.Duration(a.slowDialTimeout.Load()), defaultFallbackDelay)
}

// closeWhenSlow closes a direct conn once a relayed path is much faster, so that the client reconnects.
func (a *Agent) closeWhenSlow(conn *net.TCPConn) {
	time.AfterFunc(rttCheckInterval, func() {
		direct, err := readSmoothedRTT(conn)
		if err != nil {
			return // conn is closed
		}
		if m := a.member.Load(); m != nil && direct > slowMargin {
			if route, ok := m.Route(ControllerName); ok && len(route.Path) > 2 && direct > maxDirectRTT(route.Delay) {
				// Hysteresis: switching back requires half the round-trip time, so that a borderline path does
				// not flap.
				a.slowDialTimeout.Store(int64(min(maxDirectRTT(route.Delay)/2, defaultFallbackDelay)))
				conn.Close()
				return
			}
		}
		a.closeWhenSlow(conn)
	})
}

// readSmoothedRTT returns the kernel's smoothed round-trip time of conn.
func readSmoothedRTT(conn *net.TCPConn) (time.Duration, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var info *unix.TCPInfo
	closed := raw.Control(func(fd uintptr) {
		info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	})
	if err := cmp.Or(closed, err); err != nil {
		return 0, err
	}
	return time.Duration(info.Rtt) * time.Microsecond, nil
}
