package nodejs

import (
	"bytes"
	"encoding/binary"
	"os"

	"panacea/agent/proc"
)

const (
	// v8PageSize is the alignment of every V8 heap page, and mallocArenaSize that of glibc's arenas.
	v8PageSize      = 256 << 10
	mallocArenaSize = 64 << 20
	// youngPageFlags are FROM_PAGE and TO_PAGE in V8's MemoryChunk.
	youngPageFlags = 1<<3 | 1<<4
	// maxInspectedBytes is the largest heap whose page headers are read. Beside a larger one, the young generation is small.
	maxInspectedBytes = 512 << 20
	// minLargeObjectBytes is the smallest object whose growth is followed.
	minLargeObjectBytes = 1 << 20
)

// heapPages are V8's pages, which leave out Buffers.
type heapPages struct {
	// committedBytes count whole pages, as V8 does against its cap.
	committedBytes float64
	// youngBytes is zero if it is unknown.
	youngBytes float64
	// largeObjects are the sizes of the objects that have a mapping of their own.
	largeObjects []float64
}

type addressRange struct{ start, end uint64 }

// readHeapPages finds V8's pages in smaps. Recent versions mark them MADV_DONTFORK; in older ones only
// their alignment tells them from malloc's mappings.
func readHeapPages(pid int) (pages heapPages, err error) {
	var alignedBytes float64
	var ranges []addressRange
	err = proc.VisitMappings(pid, "smaps", func(m *proc.Mapping) {
		switch size := m.End - m.Start; {
		case !m.IsAnonymous() || m.Start%v8PageSize != 0 || !bytes.HasPrefix(m.Permissions, []byte("rw-")):
		case !m.DontFork && m.Start%mallocArenaSize != 0:
			alignedBytes += m.PrivateBytes
		case m.DontFork:
			pages.committedBytes += float64(size)
			if size%v8PageSize != 0 && size >= minLargeObjectBytes {
				pages.largeObjects = append(pages.largeObjects, float64(size))
			}
			if pages.committedBytes <= maxInspectedBytes {
				ranges = append(ranges, addressRange{m.Start, m.End})
			}
		}
	})
	switch {
	case pages.committedBytes == 0:
		pages.committedBytes = alignedBytes
	case pages.committedBytes <= maxInspectedBytes:
		pages.youngBytes = readYoungBytes(pid, ranges)
	}
	return pages, err
}

// readYoungBytes sums the semi-space pages in ranges, by their headers. Up to V8 11, a header begins
// with the page's size and flags. It returns 0 for any other layout.
func readYoungBytes(pid int, ranges []addressRange) (youngBytes float64) {
	memory, err := os.Open(proc.Path(pid, "mem"))
	if err != nil {
		return 0
	}
	defer memory.Close()
	var header [16]byte
	for _, r := range ranges {
		for address := r.start; address < r.end; address += v8PageSize {
			if _, err := memory.ReadAt(header[:], int64(address)); err != nil || binary.NativeEndian.Uint64(header[:]) > v8PageSize {
				break // a large object takes the rest of the range
			}
			if size, flags := binary.NativeEndian.Uint64(header[:]), binary.NativeEndian.Uint64(header[8:]); size == v8PageSize && flags&youngPageFlags != 0 {
				youngBytes += v8PageSize
			}
		}
	}
	return youngBytes
}
