package netns

import (
	"io"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Expose forwards a TCP port on the host's loopback to the machine's loopback. Cuts do not affect it.
func (m *Machine) Expose(port int) error {
	address := net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(port)))
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return err
	}
	m.network.mu.Lock()
	defer m.network.mu.Unlock()
	m.exposed = append(m.exposed, listener)
	m.network.tasks.Go(func() {
		for {
			outer, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			go m.proxyConn(outer, address)
		}
	})
	return nil
}

func (m *Machine) proxyConn(outer *net.TCPConn, address *net.TCPAddr) {
	defer outer.Close()
	var inner *net.TCPConn
	err := runOnDedicatedThread(func() (err error) {
		if err = unix.Setns(int(m.namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			inner, err = net.DialTCP("tcp", nil, address)
		}
		return err
	})
	if err != nil {
		return
	}
	defer inner.Close()
	go func() {
		_, _ = io.Copy(inner, outer) // EOF or an error closes both directions
		_ = inner.CloseWrite()
	}()
	_, _ = io.Copy(outer, inner)
}
