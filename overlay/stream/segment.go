package stream

import (
	"encoding/binary"
	"errors"
)

// Flags are a segment's control bits.
type Flags uint8

// The flags.
const (
	// Open is set by the initiator until it receives a segment from the peer.
	Open Flags = 1 << iota
	// Probe requests an acknowledgment.
	Probe
	// Gap reports that data of the round GapRound was lost.
	Gap
	// Reset means that the sender has no state for the stream.
	Reset
)

// A Segment is one message between the two ends of a stream.
type Segment struct {
	ID    uint64
	Flags Flags
	// Round counts the sender's go-back-N retransmissions. GapRound echoes the peer's Round, so that several
	// reports of one loss cause one retransmission.
	Round, GapRound uint32
	// Offset is the position of Data in the stream.
	Offset uint64
	// Ack is the number of bytes that the sender has received, and Limit the offset up to which it accepts
	// data.
	Ack, Limit uint64
	Data       []byte
}

const headerSize = 41

// Append appends the segment's encoding to b.
func (s Segment) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(b, s.ID)
	b = append(b, byte(s.Flags))
	b = binary.BigEndian.AppendUint32(b, s.Round)
	b = binary.BigEndian.AppendUint32(b, s.GapRound)
	b = binary.BigEndian.AppendUint64(b, s.Offset)
	b = binary.BigEndian.AppendUint64(b, s.Ack)
	b = binary.BigEndian.AppendUint64(b, s.Limit)
	return append(b, s.Data...)
}

// Parse decodes a segment, whose Data then shares b's memory.
func Parse(b []byte) (Segment, error) {
	if len(b) < headerSize {
		return Segment{}, errors.New("segment is too short")
	}
	return Segment{
		ID:       binary.BigEndian.Uint64(b),
		Flags:    Flags(b[8]),
		Round:    binary.BigEndian.Uint32(b[9:]),
		GapRound: binary.BigEndian.Uint32(b[13:]),
		Offset:   binary.BigEndian.Uint64(b[17:]),
		Ack:      binary.BigEndian.Uint64(b[25:]),
		Limit:    binary.BigEndian.Uint64(b[33:]),
		Data:     b[headerSize:],
	}, nil
}
