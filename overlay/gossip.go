package overlay

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"panacea/internal/sleep"

	"github.com/hashicorp/memberlist"
)

// gossip runs memberlist on the node's port. UDP packets are encrypted with the gossip key; streams are too,
// inside the members' mutual TLS.
type gossip struct {
	node     *Node
	packets  net.PacketConn
	incoming chan *memberlist.Packet
	streams  *connQueue
	keyring  *memberlist.Keyring
	changed  atomic.Bool

	// The goroutine that sets busy owns list and address.
	busy    atomic.Bool
	list    *memberlist.Memberlist
	address string

	mu            sync.Mutex
	key           gossipKey
	keyReceivedAt time.Time
	// members is keyed by memberlist node name, member@address, because memberlist ignores a known name at a
	// new address.
	members map[string]bool
	byName  map[string]string // nil when members has changed
	// probeRTTs holds the last two probe round-trip times, by memberlist node name.
	probeRTTs map[string][2]time.Duration
}

func newGossip(node *Node, packets net.PacketConn) *gossip {
	key := newKey(0)
	keyring, _ := memberlist.NewKeyring(nil, key.secret[:]) // the key size is valid
	return &gossip{
		node: node, packets: packets, incoming: make(chan *memberlist.Packet, 64), streams: newConnQueue(packets.LocalAddr()),
		keyring: keyring, key: key, members: map[string]bool{}, probeRTTs: map[string][2]time.Duration{},
	}
}

// aliveMembers maps each member that memberlist considers alive to its address. The result is read-only.
func (g *gossip) aliveMembers() map[string]string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byName == nil {
		g.byName = make(map[string]string, len(g.members))
		for name := range g.members {
			if member, address, found := strings.CutLast(name, "@"); found && member != "" {
				g.byName[member] = address
			}
		}
	}
	return g.byName
}

// syncMembership joins memberlist to one of linked: a member that memberlist does not know, or any member if
// isBehind is set.
func (g *gossip) syncMembership(address string, linked map[string]string, isBehind bool) {
	g.advanceKeyRotation()
	alive := g.aliveMembers()
	for member, peerAddress := range linked {
		// A member on loopback cannot be probed from other machines, so only its links show that it is alive.
		if peerAddress == "" || alive[member] != "" && !isBehind || isLoopback(address) != isLoopback(peerAddress) {
			continue
		}
		if !g.busy.CompareAndSwap(false, true) {
			continue
		}
		g.node.tasks.Go(func() {
			defer g.busy.Store(false)
			if err := g.join(address, peerAddress); err != nil {
				g.node.log.Debug("cannot join memberlist", "member", member, "error", err)
			}
		})
		return
	}
}

func isLoopback(address string) bool {
	parsed, _ := netip.ParseAddrPort(address)
	return parsed.Addr().IsLoopback()
}

func (g *gossip) join(own, other string) error {
	if err := g.start(own); err != nil {
		return err
	}
	// Given a host name, memberlist would make DNS queries of its own.
	resolved, err := net.ResolveUDPAddr("udp", other)
	if err == nil {
		_, err = g.list.Join([]string{resolved.String()})
	}
	return err
}

// start runs memberlist at address, unless it already runs there. A node with no peers never starts it.
func (g *gossip) start(address string) error {
	if g.list != nil && g.address == address {
		return nil
	}
	resolved, err := net.ResolveUDPAddr("udp", address)
	if err != nil {
		return fmt.Errorf("resolve own address: %w", err)
	}
	g.stop()
	config := memberlist.DefaultLANConfig()
	config.Name = g.node.config.Name + "@" + address
	config.AdvertiseAddr, config.AdvertisePort = resolved.IP.String(), resolved.Port
	config.Transport, config.Events, config.Ping, config.Keyring = gossipTransport{g}, g, g, g.keyring
	config.Logger = slog.NewLogLogger(g.node.log.Handler(), slog.LevelDebug)
	config.EnableCompression = false
	// Links detect a failure first and route around it, so memberlist can use long intervals.
	config.ProbeInterval, config.ProbeTimeout = 3*time.Second, time.Second
	config.GossipInterval, config.PushPullInterval = time.Second, 2*time.Minute
	config.SuspicionMult, config.SuspicionMaxTimeoutMult = 3, 2
	// Each node retransmits every update that it receives, which for a new node is the whole member list.
	config.RetransmitMult = 3
	config.TCPTimeout = dialTimeout
	g.address = address
	g.list, err = memberlist.Create(config)
	return err
}

func (g *gossip) stop() {
	if g.list != nil {
		_ = g.list.Shutdown() // always nil
		g.list = nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	clear(g.members)
	clear(g.probeRTTs)
	g.byName = nil
}

func (g *gossip) NotifyJoin(node *memberlist.Node)  { g.setAlive(node.Name, true) }
func (g *gossip) NotifyLeave(node *memberlist.Node) { g.setAlive(node.Name, false) }
func (g *gossip) NotifyUpdate(*memberlist.Node)     {}

func (g *gossip) AckPayload() []byte { return nil }

func (g *gossip) NotifyPingComplete(node *memberlist.Node, rtt time.Duration, _ []byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.probeRTTs[node.Name] = [2]time.Duration{rtt, cmp.Or(g.probeRTTs[node.Name][0], rtt)}
}

// probeRTT returns the round-trip time of the direct path to member, or zero if it is unknown.
func (g *gossip) probeRTT(member, address string) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	rtts := g.probeRTTs[member+"@"+address]
	return min(rtts[0], rtts[1])
}

func (g *gossip) setAlive(name string, alive bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if alive {
		g.members[name] = true
	} else {
		delete(g.members, name)
		delete(g.probeRTTs, name)
	}
	g.byName = nil
	g.changed.Store(true)
}

func (g *gossip) receivePackets() {
	buffer := make([]byte, 4096)
	for g.node.ctx.Err() == nil {
		size, from, err := g.packets.ReadFrom(buffer)
		if err != nil {
			sleep.For(g.node.ctx, time.Second)
			continue
		}
		if size == 0 {
			continue
		}
		select {
		case g.incoming <- &memberlist.Packet{Buf: bytes.Clone(buffer[:size]), From: from, Timestamp: time.Now()}:
		default:
		}
	}
}

// gossipTransport implements memberlist.Transport on the node's sockets.
type gossipTransport struct{ *gossip }

func (t gossipTransport) PacketCh() <-chan *memberlist.Packet { return t.incoming }
func (t gossipTransport) StreamCh() <-chan net.Conn           { return t.streams.conns }
func (t gossipTransport) Shutdown() error                     { return nil }

func (t gossipTransport) FinalAdvertiseAddr(ip string, port int) (net.IP, int, error) {
	addr, err := netip.ParseAddr(ip)
	return addr.AsSlice(), port, err
}

func (t gossipTransport) WriteTo(b []byte, address string) (time.Time, error) {
	to, err := netip.ParseAddrPort(address)
	if err == nil {
		_, err = t.packets.WriteTo(b, net.UDPAddrFromAddrPort(to))
	}
	return time.Now(), err
}

func (t gossipTransport) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(t.node.ctx, timeout)
	defer cancel()
	conn, _, err := t.node.connect(ctx, gossipProtocol, "", address)
	if err != nil {
		return nil, err
	}
	return conn, nil
}
