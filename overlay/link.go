package overlay

import (
	"crypto/tls"
	"errors"
	"sync"
	"time"

	"panacea/overlay/routing"
)

const (
	// Packets are dropped above maxPacketBacklog bytes, since their streams retransmit them. Other frames must
	// not be lost, so the link is closed above maxBacklog.
	maxPacketBacklog = 8 << 20
	maxBacklog       = 64 << 20
	// maxIdleBufferSize is the largest buffer that an idle link retains.
	maxIdleBufferSize = 4 << 10
	flushTimeout      = 250 * time.Millisecond
	// With slowWhenIdle, a link that has sent no packet for idleAfterTicks sends one heartbeat every
	// slowHeartbeatTicks.
	idleAfterTicks, slowHeartbeatTicks = 16, 6
)

var (
	errQueueFull        = errors.New("send queue is full")
	errHeartbeatTimeout = errors.New("heartbeat timeout")
	errUnneeded         = errors.New("no longer needed")
	errReplaced         = errors.New("replaced by another link")
)

// A link is an authenticated connection to another member.
type link struct {
	peer, dialer string
	conn         *tls.Conn
	openedAt     time.Time
	slowWhenIdle bool

	mu       sync.Mutex
	pending  sync.Cond
	queue    []byte
	spare    []byte
	closeErr error
	monitor  routing.LinkMonitor
	// needed is whether this end needs the link; unneededTicks counts the ticks for which neither end did.
	needed          bool
	unneededTicks   int
	peerHeartbeat   heartbeat
	peerHeartbeatAt time.Time
	sentPacket      bool // whether a packet was sent since the last tick
	// These count the ticks since a packet was sent, a heartbeat was sent, and any data was received.
	ticksSincePacket, ticksSinceHeartbeat, ticksSinceReceive int
	// idle is whether this end accepts the slow heartbeat rate.
	isIdle bool
}

func newLink(conn *tls.Conn, peer, dialer string) *link {
	l := &link{peer: peer, dialer: dialer, conn: conn, openedAt: time.Now()}
	l.pending.L = &l.mu
	return l
}

// sendFrame queues a frame. It never blocks.
func (l *link) sendFrame(kind frameKind, appendBody func([]byte) []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sendFrameLocked(kind, appendBody)
}

func (l *link) sendFrameLocked(kind frameKind, appendBody func([]byte) []byte) {
	switch {
	case l.closeErr != nil, kind == packetFrame && len(l.queue) > maxPacketBacklog:
	case len(l.queue) > maxBacklog:
		l.closeLocked(errQueueFull)
	default:
		l.sentPacket = l.sentPacket || kind == packetFrame
		l.queue = appendFrame(l.queue, kind, appendBody)
		l.pending.Signal()
	}
}

// runWriter writes the queue until the link is closed, and then closes the connection.
func (l *link) runWriter() {
	defer l.conn.NetConn().Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.closeErr == nil || len(l.queue) > 0 {
		if len(l.queue) == 0 {
			l.pending.Wait()
			continue
		}
		batch := l.queue
		l.queue, l.spare = l.spare, nil
		l.mu.Unlock()
		_, err := l.conn.Write(batch)
		l.mu.Lock()
		if err != nil {
			l.closeLocked(err)
			return
		}
		l.spare = batch[:0]
	}
}

// closeWithError closes the link, allowing flushTimeout to send the queue. It returns the first reason given.
func (l *link) closeWithError(reason error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closeLocked(reason)
	return l.closeErr
}

func (l *link) closeLocked(reason error) {
	if l.closeErr == nil {
		l.closeErr = reason
		_ = l.conn.SetWriteDeadline(time.Now().Add(flushTimeout)) // fails only if already closed
		l.pending.Signal()
	}
}

// tick is called once per heartbeat interval. It closes a link that has received nothing, or that neither end
// has needed, for timeoutTicks.
func (l *link) tick(needed bool, timeoutTicks int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ticksSincePacket++
	l.ticksSinceHeartbeat++
	l.ticksSinceReceive++
	if l.sentPacket {
		l.ticksSincePacket = 0
	}
	isIdle := l.slowWhenIdle && l.ticksSincePacket > idleAfterTicks
	slow := isIdle && l.peerHeartbeat.idle
	flagsChanged := needed != l.needed || isIdle != l.isIdle
	l.needed, l.isIdle = needed, isIdle
	l.unneededTicks++
	if needed || l.peerHeartbeat.needed {
		l.unneededTicks = 0
	}
	if !l.sentPacket && len(l.queue) == 0 && cap(l.queue)+cap(l.spare) > maxIdleBufferSize {
		l.queue, l.spare = nil, nil
	}
	l.sentPacket = false
	missCount := l.monitor.Tick()
	if slow && l.ticksSinceReceive <= slowHeartbeatTicks {
		l.monitor.RecordHeartbeat() // no heartbeat is due yet
	}
	switch {
	case missCount > timeoutTicks:
		l.closeLocked(errHeartbeatTimeout)
	case l.unneededTicks > timeoutTicks:
		l.closeLocked(errUnneeded)
	case !slow || flagsChanged || l.ticksSinceHeartbeat >= slowHeartbeatTicks:
		l.sendHeartbeat()
	}
}

func (l *link) sendHeartbeat() {
	l.ticksSinceHeartbeat = 0
	b := heartbeat{sent: l.timestamp(), needed: l.needed, idle: l.isIdle}
	if l.peerHeartbeat.sent != 0 {
		b.echo = l.peerHeartbeat.sent + time.Since(l.peerHeartbeatAt)
	}
	l.sendFrameLocked(heartbeatFrame, b.append)
}

func (l *link) timestamp() time.Duration { return time.Since(l.openedAt) + 1 }

// handleHeartbeat records b, and reports whether the link changed from down to up.
func (l *link) handleHeartbeat(b heartbeat) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, wasUp := l.monitor.Edge(l.peer)
	l.peerHeartbeat, l.peerHeartbeatAt = b, time.Now()
	if b.echo == 0 {
		l.sendHeartbeat()
		return false
	}
	l.monitor.Observe(l.timestamp() - b.echo)
	return !wasUp
}

func (l *link) recordActivity() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ticksSinceReceive = 0
	l.monitor.RecordHeartbeat()
}

func (l *link) edge() (routing.Edge, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edge, isUp := l.monitor.Edge(l.peer)
	return edge, isUp && l.closeErr == nil
}

// shouldBeReplacedBy breaks the tie between two links to the same member. When both ends dial concurrently,
// both keep the link whose dialer has the lower name.
func (l *link) shouldBeReplacedBy(newer *link) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, isUp := l.monitor.Edge(l.peer)
	return newer.dialer <= l.dialer || l.closeErr != nil || !isUp && time.Since(l.openedAt) > dialTimeout
}
