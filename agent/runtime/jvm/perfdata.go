package jvm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// The layout of hsperfdata, from HotSpot's perfMemory.hpp.
const (
	prologueSize    = 32
	entryHeaderSize = 20
	// maxPerfDataSize is the upper bound of -XX:PerfDataMemorySize.
	maxPerfDataSize = 2 << 20
)

var (
	perfDataMagic = []byte{0xca, 0xfe, 0xc0, 0xc0}
	errStarting   = errors.New("the JVM has not finished starting")
)

// counter is one entry of hsperfdata: a number, or else a text. Its slices alias the input.
type counter struct {
	name, text []byte
	number     int64
}

// visitCounters calls visit for each entry of data. The service can write that file, so every
// offset is checked.
func visitCounters(data []byte, visit func(counter)) error {
	if len(data) < prologueSize || !bytes.HasPrefix(data, perfDataMagic) {
		return errors.New("hsperfdata has no valid prologue")
	}
	if major := data[5]; major != 2 {
		return fmt.Errorf("hsperfdata has version %d, expected 2", major)
	}
	if isAccessible := data[7] != 0; !isAccessible {
		return errStarting
	}
	var order binary.ByteOrder = binary.BigEndian
	if data[4] == 1 {
		order = binary.LittleEndian
	}
	offset := uint64(order.Uint32(data[24:]))
	for index := range order.Uint32(data[28:]) {
		c, length, ok := parseEntry(data[min(offset, uint64(len(data))):], order)
		if !ok {
			return fmt.Errorf("hsperfdata entry %d at offset %d is malformed", index, offset)
		}
		visit(c)
		offset += length
	}
	return nil
}

func parseEntry(data []byte, order binary.ByteOrder) (c counter, length uint64, ok bool) {
	if len(data) < entryHeaderSize {
		return c, 0, false
	}
	field := func(offset int) uint64 { return uint64(order.Uint32(data[offset:])) }
	length, nameOffset, vectorLength, dataOffset := field(0), field(4), field(8), field(16)
	if length > uint64(len(data)) || nameOffset < entryHeaderSize || nameOffset > dataOffset || dataOffset > length {
		return c, 0, false
	}
	value := data[dataOffset:length]
	c.name, _, _ = bytes.Cut(data[nameOffset:dataOffset], []byte{0})
	switch dataType := data[12]; {
	case dataType == 'J' && vectorLength == 0 && len(value) >= 8:
		c.number = int64(order.Uint64(value))
	case dataType == 'B' && vectorLength <= uint64(len(value)):
		c.text, _, _ = bytes.Cut(value[:vectorLength], []byte{0})
	}
	return c, length, true
}
