// Package stream provides a reliable byte stream that survives changes of the underlying path.
//
// A multiplexer's streams fail with their connection. Here each end buffers unacknowledged data and
// retransmits it on the next path, so relays are stateless. Paths are chains of TCP links, which preserve
// order, control congestion, and lose data only on failure or queue overflow. Go-back-N retransmission is
// therefore sufficient.
package stream

import (
	"bytes"
	"errors"
	"net"
	"sync"
)

const (
	// windowSize bounds what each end buffers in each direction.
	windowSize     = 1 << 20
	maxSegmentSize = 32 << 10
	ackThreshold   = windowSize / 8

	// These count calls of Tick with no progress.
	probeTicks     = 3
	keepAliveTicks = 64
	lingerTicks    = 256
)

// ErrReset is returned when the peer has closed the stream or has no state for it. A stream has no graceful
// EOF: the TLS layer above provides one that a relay cannot forge.
var ErrReset = errors.New("connection reset by peer")

// Options describe one end of a stream.
type Options struct {
	ID uint64
	// Initiator is true at the end that opens the stream.
	Initiator     bool
	Local, Remote net.Addr
	// Send passes a segment towards the other end, or drops it. It must not block, keep the
	// segment's data, or call the Conn.
	Send func(Segment)
}

// A Conn is one end of a stream.
type Conn struct {
	options Options
	writeMu sync.Mutex // serializes calls of Write

	mu           sync.Mutex
	changed      sync.Cond
	opening      bool
	closed       bool
	err          error
	stalledTicks int

	sendBuffer             bytes.Buffer // the bytes from offset acked onward
	acked, sent, sendLimit uint64
	round                  uint32

	receiveBuffer              bytes.Buffer
	received                   uint64
	lastSentAck, lastSentLimit uint64

	readDeadline, writeDeadline deadline
}

// New returns one end of a stream. The caller must call Receive for each segment, and Tick periodically.
func New(options Options) *Conn {
	c := &Conn{options: options, opening: options.Initiator, sendLimit: windowSize, lastSentLimit: windowSize}
	c.changed.L = &c.mu
	return c
}

// Receive processes a segment from the peer.
func (c *Conn) Receive(s Segment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return
	}
	defer c.changed.Broadcast()
	if s.Flags&Reset != 0 {
		c.err = ErrReset
		return
	}
	c.opening = false
	c.receiveData(s)
	if s.Ack > c.acked && s.Ack <= c.writeOffset() {
		c.sendBuffer.Next(int(s.Ack - c.acked))
		c.acked, c.sent, c.stalledTicks = s.Ack, max(c.sent, s.Ack), 0
	}
	c.sendLimit = max(c.sendLimit, s.Limit)
	if s.Flags&Gap != 0 && s.GapRound == c.round {
		c.rewindToAcked()
	}
	c.flush()
}

func (c *Conn) receiveData(s Segment) {
	if s.Offset > c.received {
		c.sendSegment(Segment{Flags: Gap, GapRound: s.Round})
		return
	}
	if end := s.Offset + uint64(len(s.Data)); end > c.received && end <= c.receiveLimit() {
		if !c.closed {
			c.receiveBuffer.Write(s.Data[c.received-s.Offset:])
		}
		c.received = end
	}
	if s.Flags&Probe != 0 || c.received-c.lastSentAck >= ackThreshold {
		c.sendSegment(Segment{})
	}
}

// HandleReroute retransmits unacknowledged data after a path change, since segments in flight may be lost.
func (c *Conn) HandleReroute() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.rewindToAcked()
		c.sendSegment(Segment{Flags: Probe})
		c.flush()
	}
}

// Tick sends delayed acknowledgments, and probes when an acknowledgment is overdue. Call it a few times a
// second until it returns false, which means that the stream has ended.
func (c *Conn) Tick() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stalledTicks++
	switch {
	case c.err != nil:
	case c.closed && c.stalledTicks > lingerTicks:
		c.abortLocked(net.ErrClosed)
	case c.stalledTicks%keepAliveTicks == 0, c.sendBuffer.Len() > 0 && c.stalledTicks%probeTicks == 0:
		c.sendSegment(Segment{Flags: Probe})
	case c.received > c.lastSentAck:
		c.sendSegment(Segment{})
	}
	for _, buffer := range []*bytes.Buffer{&c.receiveBuffer, &c.sendBuffer} {
		if buffer.Len() == 0 && buffer.Cap() > maxSegmentSize && c.stalledTicks > probeTicks {
			*buffer = bytes.Buffer{}
		}
	}
	return c.err == nil
}

// Abort ends the stream at once. Reads return err after what has already arrived.
func (c *Conn) Abort(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.abortLocked(err)
}

func (c *Conn) abortLocked(err error) {
	if c.err == nil {
		c.err = err
		c.sendSegment(Segment{Flags: Reset})
		c.changed.Broadcast()
	}
}

func (c *Conn) writeOffset() uint64  { return c.acked + uint64(c.sendBuffer.Len()) }
func (c *Conn) receiveLimit() uint64 { return c.received - uint64(c.receiveBuffer.Len()) + windowSize }

func (c *Conn) rewindToAcked() {
	c.round++
	c.sent = c.acked
}

func (c *Conn) flush() {
	for end := min(c.writeOffset(), c.sendLimit); c.sent < end; {
		size := min(end-c.sent, maxSegmentSize)
		c.sendSegment(Segment{Data: c.sendBuffer.Bytes()[c.sent-c.acked:][:size]})
		c.sent += size
	}
	if c.closed && c.sendBuffer.Len() == 0 {
		c.abortLocked(net.ErrClosed)
	}
}

func (c *Conn) sendSegment(s Segment) {
	if c.opening {
		s.Flags |= Open
	}
	c.lastSentAck, c.lastSentLimit = c.received, c.receiveLimit()
	s.ID, s.Round, s.Offset, s.Ack, s.Limit = c.options.ID, c.round, c.sent, c.lastSentAck, c.lastSentLimit
	c.options.Send(s)
}
