package jvm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"panacea/agent/proc"
)

// perfDataFile locates hsperfdata, as the JVM has mapped it. The zero value is none.
type perfDataFile struct {
	// path is relative to the root directory of the JVM's mount namespace. It is empty for counters in anonymous memory.
	path          string
	address, size uint64
}

// inspectMappings reports whether the process has loaded a JVM, and finds its hsperfdata.
func inspectMappings(pid int) (isJVM bool, file perfDataFile, err error) {
	err = proc.VisitMappings(pid, "maps", func(m *proc.Mapping) {
		isJVM = isJVM || bytes.Contains(m.Path, []byte("/libjvm.so"))
		// A monitoring tool maps the files of other JVMs too, but read-only.
		if bytes.Contains(m.Path, []byte("/hsperfdata_")) && string(m.Permissions) == "rw-s" {
			file = perfDataFile{strings.TrimPrefix(string(m.Path), "/"), m.Start, min(m.End-m.Start, maxPerfDataSize)}
		}
	})
	return isJVM, file, err
}

// read returns the file's content, in buffer if that is large enough. If there is no file, or a
// cleaner of /tmp has deleted it, it reads the JVM's memory.
func (f perfDataFile) read(pid int, buffer []byte) ([]byte, error) {
	buffer = slices.Grow(buffer[:0], int(f.size))[:f.size]
	var source *os.File
	offset, err := int64(0), os.ErrNotExist
	if f.path != "" {
		source, err = openInRoot(pid, f.path)
	}
	if errors.Is(err, os.ErrNotExist) {
		source, err = os.Open(proc.Path(pid, "mem"))
		offset = int64(f.address)
	}
	if err != nil {
		return nil, err
	}
	defer source.Close()
	count, err := source.ReadAt(buffer, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return buffer[:count], nil
}

// openInRoot opens a regular file of the process. No link leads out of its root, and a FIFO cannot block.
func openInRoot(pid int, path string) (*os.File, error) {
	root, err := os.OpenRoot(proc.Path(pid, "root"))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	info, err := root.Lstat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("/%s is not a regular file", path)
	}
	return root.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// residency divides a JVM's memory by the kind of mapping.
type residency struct {
	heapBytes float64
	// nativeBytes are the other anonymous pages, without compiled code. Direct buffers are among them.
	nativeBytes float64
}

// compressedHeapEnd is the address below which HotSpot places a heap with compressed pointers.
// The kernel's own placement of mappings is far above it.
const compressedHeapEnd = 32 << 30

func readResidency(pid int, heapMax float64) (r residency, err error) {
	err = proc.VisitMappings(pid, "smaps", func(m *proc.Mapping) {
		switch {
		case bytes.HasPrefix(m.Path, []byte("/memfd:java_heap")): // ZGC, which may map a page three times
			r.heapBytes += m.ProportionalBytes
		case !m.IsAnonymous() || bytes.Contains(m.Permissions, []byte("x")):
		case m.Start < compressedHeapEnd || heapMax >= compressedHeapEnd && float64(m.End-m.Start) >= heapMax/128:
			r.heapBytes += m.PrivateBytes
		default:
			r.nativeBytes += m.PrivateBytes
		}
	})
	return r, err
}
