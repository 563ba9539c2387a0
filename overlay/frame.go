package overlay

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
)

// The version in a protocol name applies to every message of that protocol.
const (
	linkProtocol   = "panacea-link/1"
	gossipProtocol = "panacea-gossip/1"
)

// On a link, a frame is its body's length in four bytes, its kind in one, and its body.
type frameKind byte

const (
	heartbeatFrame frameKind = iota + 1
	keyFrame
	recordFrame
	packetFrame
)

const (
	frameHeaderSize = 5
	maxFrameSize    = MaxRecord + 1024
	maxPathLength   = 255
)

var errMalformed = errors.New("malformed frame")

func appendFrame(b []byte, kind frameKind, appendBody func([]byte) []byte) []byte {
	start := len(b)
	b = appendBody(append(b, 0, 0, 0, 0, byte(kind)))
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start-frameHeaderSize))
	return b
}

// readFrame reuses buffer for the body if it fits.
func readFrame(r io.Reader, buffer []byte) (frameKind, []byte, error) {
	buffer = slices.Grow(buffer[:0], frameHeaderSize)[:frameHeaderSize]
	if _, err := io.ReadFull(r, buffer); err != nil {
		return 0, nil, err
	}
	size, kind := binary.BigEndian.Uint32(buffer), frameKind(buffer[4])
	if size > maxFrameSize {
		return 0, nil, fmt.Errorf("%w: %d bytes long", errMalformed, size)
	}
	buffer = slices.Grow(buffer[:0], int(size))[:size]
	_, err := io.ReadFull(r, buffer)
	return kind, buffer, err
}

func appendName(b []byte, name string) []byte { return append(append(b, byte(len(name))), name...) }

// frameDecoder reads the fields of a frame body. Reading past the end returns zeros and sets err.
type frameDecoder struct {
	rest []byte
	err  error
}

func (f *frameDecoder) readBytes(size int) []byte {
	if size > len(f.rest) {
		f.err = errMalformed
		return make([]byte, size)
	}
	taken := f.rest[:size]
	f.rest = f.rest[size:]
	return taken
}

func (f *frameDecoder) readUint8() int     { return int(f.readBytes(1)[0]) }
func (f *frameDecoder) readUint64() uint64 { return binary.BigEndian.Uint64(f.readBytes(8)) }
func (f *frameDecoder) readName() []byte   { return f.readBytes(f.readUint8()) }

// A heartbeat proves that a link is up, and measures its round-trip time without a dedicated reply.
type heartbeat struct {
	// sent is the time on the sender's clock, and is never zero.
	sent time.Duration
	// echo is the last sent value that the sender received, plus the time since it arrived; or zero.
	echo time.Duration
	// needed is set if the sender needs the link.
	needed bool
	// idle is set if the sender accepts the slow heartbeat rate.
	idle bool
}

const neededFlag, idleFlag = 1, 2

func (b heartbeat) append(to []byte) []byte {
	to = binary.BigEndian.AppendUint64(to, uint64(b.sent))
	to = binary.BigEndian.AppendUint64(to, uint64(b.echo))
	var flags byte
	if b.needed {
		flags |= neededFlag
	}
	if b.idle {
		flags |= idleFlag
	}
	return append(to, flags)
}

func parseHeartbeat(body []byte) (heartbeat, error) {
	f := frameDecoder{rest: body}
	b := heartbeat{sent: time.Duration(f.readUint64()), echo: time.Duration(f.readUint64())}
	flags := f.readUint8()
	b.needed, b.idle = flags&neededFlag != 0, flags&idleFlag != 0
	return b, f.err
}

// A packet holds a hop index, a source route and a segment. The index identifies the receiving member in the
// route and only increases, so a packet cannot loop.
type packet struct {
	source, previous, current []byte
	// next is nil at the end of the path.
	next    []byte
	segment []byte
}

func appendPath(b []byte, path []string) []byte {
	b = append(b, 1, byte(len(path)))
	for _, member := range path {
		b = appendName(b, member)
	}
	return b
}

func parsePacket(body []byte) (packet, error) {
	f := frameDecoder{rest: body}
	hop, length := f.readUint8(), f.readUint8()
	if hop < 1 || hop >= length {
		return packet{}, errMalformed
	}
	var p packet
	for i := range length {
		member := f.readName()
		if i == 0 {
			p.source = member
		}
		switch i - hop {
		case -1:
			p.previous = member
		case 0:
			p.current = member
		case 1:
			p.next = member
		}
	}
	p.segment = f.rest
	return p, f.err
}

// appendRelayed appends a packet body with its hop index incremented.
func appendRelayed(b, body []byte) []byte { return append(append(b, body[0]+1), body[1:]...) }
