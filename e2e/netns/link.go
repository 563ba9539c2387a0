package netns

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"time"
)

// linkQueueSize is the maximum number of packets in transit on a link. Further packets are dropped.
const linkQueueSize = 4096

// A link is one direction between two machines. Network.mu guards its settings.
type link struct {
	delay time.Duration
	cut   bool
	// exemptPorts are the ports whose packets are forwarded while the link is cut.
	exemptPorts []int
	packets     chan packet
}

type packet struct {
	data []byte
	due  time.Time
}

// SetDelay sets how long packets take between a and b, each way.
func (n *Network) SetDelay(a, b *Machine, delay time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ensureLink(a, b).delay, n.ensureLink(b, a).delay = delay, delay
}

// Cut silently drops the packets between a and b, except those to or from exemptPorts.
func (n *Network) Cut(a, b *Machine, exemptPorts ...int) {
	n.CutOneWay(a, b, exemptPorts...)
	n.CutOneWay(b, a, exemptPorts...)
}

// CutOneWay is Cut for one direction.
func (n *Network) CutOneWay(from, to *Machine, exemptPorts ...int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	w := n.ensureLink(from, to)
	w.cut, w.exemptPorts = true, exemptPorts
}

// Heal restores every link that was cut.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, w := range n.links {
		w.cut = false
	}
}

func (n *Network) ensureLink(from, to *Machine) *link {
	w := n.links[[2]*Machine{from, to}]
	if w == nil {
		w = &link{packets: make(chan packet, linkQueueSize)}
		n.links[[2]*Machine{from, to}] = w
		n.tasks.Go(func() { n.deliverPackets(w, to) })
	}
	return w
}

// forwardPackets forwards what a machine sends, until its device is closed.
func (n *Network) forwardPackets(from *Machine) {
	buffer := make([]byte, 2048)
	for {
		size, err := from.tun.Read(buffer)
		if err != nil {
			return
		}
		const minIPv4HeaderSize = 20
		if data := buffer[:size]; size >= minIPv4HeaderSize && data[0]>>4 == 4 {
			n.forwardPacket(from, data)
		}
	}
}

func (n *Network) forwardPacket(from *Machine, ipv4 []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	to := n.machines[netip.AddrFrom4([4]byte(ipv4[16:20]))]
	if to == nil {
		return
	}
	switch w := n.ensureLink(from, to); {
	case w.cut && !usesPort(ipv4, w.exemptPorts):
	case w.delay == 0:
		_, _ = to.tun.Write(ipv4) // a network may lose packets
	default:
		select {
		case w.packets <- packet{bytes.Clone(ipv4), time.Now().Add(w.delay)}:
		default:
		}
	}
}

// usesPort reads the two ports with which both TCP and UDP begin.
func usesPort(ipv4 []byte, ports []int) bool {
	payload := ipv4[min(int(ipv4[0]&0xf)*4, len(ipv4)):]
	return len(payload) >= 4 && (slices.Contains(ports, int(binary.BigEndian.Uint16(payload))) ||
		slices.Contains(ports, int(binary.BigEndian.Uint16(payload[2:]))))
}

func (n *Network) deliverPackets(w *link, to *Machine) {
	for {
		select {
		case <-n.closed:
			return
		case p := <-w.packets:
			time.Sleep(time.Until(p.due))
			_, _ = to.tun.Write(p.data) // a network may lose packets
		}
	}
}
