// Package overlaytest is an in-memory network with injectable partitions and delays, for testing overlay nodes
// and their users. It works inside a testing/synctest bubble.
package overlaytest

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const port = 7000

// A Network joins hosts, each of which can run one node.
type Network struct {
	mu     sync.Mutex
	hosts  map[string]*Host
	byAddr map[string]*Host
	cuts   map[[2]string]bool
	delays map[[2]string]time.Duration
	healed chan struct{}
}

// NewNetwork returns a network with no cuts and no delay.
func NewNetwork() *Network {
	return &Network{
		hosts: map[string]*Host{}, byAddr: map[string]*Host{},
		cuts: map[[2]string]bool{}, delays: map[[2]string]time.Duration{}, healed: make(chan struct{}),
	}
}

// Host returns the host called name, adding it if it is new.
func (n *Network) Host(name string) *Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.hosts[name] == nil {
		number := len(n.hosts) + 1
		h := &Host{network: n, name: name, addr: &net.TCPAddr{IP: net.IPv4(127, 1, byte(number>>8), byte(number)), Port: port}}
		n.hosts[name], n.byAddr[h.Address()] = h, h
	}
	return n.hosts[name]
}

// Cut silently stops all traffic between a and b.
func (n *Network) Cut(a, b string) {
	n.CutOneWay(a, b)
	n.CutOneWay(b, a)
}

// CutOneWay silently stops traffic in one direction.
func (n *Network) CutOneWay(from, to string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cuts[[2]string{from, to}] = true
}

// Heal removes every cut. Connections that are still open deliver their buffered data, as TCP would.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cuts)
	close(n.healed)
	n.healed = make(chan struct{})
}

// SetDelay sets the one-way delay between a and b, in both directions.
func (n *Network) SetDelay(a, b string, delay time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.delays[[2]string{a, b}], n.delays[[2]string{b, a}] = delay, delay
}

func (n *Network) pathState(from, to *Host) (delay time.Duration, cut bool, healed <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	pair := [2]string{from.name, to.name}
	return n.delays[pair], n.cuts[pair], n.healed
}

func (n *Network) findHost(address string) *Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.byAddr[address]
}

// A Host implements overlay.Network.
type Host struct {
	network   *Network
	name      string
	addr      *net.TCPAddr
	socket    atomic.Pointer[socket]
	bytesSent atomic.Int64
}

// Address is where the host's node listens, regardless of the address passed to Listen.
func (h *Host) Address() string { return h.addr.String() }

// BytesSent returns the number of bytes that the host has sent.
func (h *Host) BytesSent() int64 { return h.bytesSent.Load() }

// Listen implements overlay.Network.
func (h *Host) Listen(string) (net.Listener, net.PacketConn, error) {
	s := &socket{host: h, conns: make(chan net.Conn), packets: make(chan datagram, 256), closed: make(chan struct{})}
	h.socket.Store(s)
	return s, s, nil
}

// Dial implements overlay.Network.
func (h *Host) Dial(ctx context.Context, address string) (net.Conn, error) {
	to := h.network.findHost(address)
	if to == nil {
		return nil, syscall.EHOSTUNREACH
	}
	for {
		delay, cut, _ := h.network.pathState(h, to)
		_, cutBack, _ := h.network.pathState(to, h)
		wait := 2 * delay
		if cut || cutBack {
			wait = time.Second
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if !cut && !cutBack {
			break
		}
	}
	if s := to.socket.Load(); s != nil {
		local, remote := newPipe(h, to)
		select {
		case s.conns <- remote:
			return local, nil
		case <-s.closed:
		}
	}
	return nil, syscall.ECONNREFUSED
}

type datagram struct {
	data []byte
	from net.Addr
}

// A socket is both the listener and the packet connection of a host.
type socket struct {
	net.PacketConn // nil: nodes set no deadlines on it
	host           *Host
	conns          chan net.Conn
	packets        chan datagram
	closed         chan struct{}
	closeOnce      sync.Once
}

func (s *socket) Addr() net.Addr      { return s.host.addr }
func (s *socket) LocalAddr() net.Addr { return s.host.addr }

func (s *socket) Close() error {
	s.closeOnce.Do(func() { close(s.closed) })
	return nil
}

func (s *socket) Accept() (net.Conn, error) {
	select {
	case conn := <-s.conns:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *socket) ReadFrom(p []byte) (int, net.Addr, error) {
	select {
	case d := <-s.packets:
		return copy(p, d.data), d.from, nil
	case <-s.closed:
		return 0, nil, net.ErrClosed
	}
}

func (s *socket) WriteTo(p []byte, addr net.Addr) (int, error) {
	s.host.bytesSent.Add(int64(len(p)))
	to := s.host.network.findHost(addr.String())
	if to == nil {
		return 0, syscall.EHOSTUNREACH
	}
	if delay, cut, _ := s.host.network.pathState(s.host, to); !cut && to.socket.Load() != nil {
		d := datagram{bytes.Clone(p), s.host.addr}
		time.AfterFunc(delay, func() {
			select {
			case to.socket.Load().packets <- d:
			default:
			}
		})
	}
	return len(p), nil
}
