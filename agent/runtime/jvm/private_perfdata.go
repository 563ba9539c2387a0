package jvm

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"

	"panacea/agent/proc"
)

const (
	// The search for private counters reads at most maxSearchPages, in mappings of at most maxSearchMappingBytes.
	maxSearchPages        = 16 << 10
	maxSearchMappingBytes = 16 << 20
)

// findPrivatePerfData locates the counters of a JVM that keeps them in anonymous memory. It does so
// with -XX:+PerfDisableSharedMem, and where /tmp is read-only or its user has no name, as in many containers.
func findPrivatePerfData(pid int) (perfDataFile, error) {
	var candidates []perfDataFile
	err := proc.VisitMappings(pid, "maps", func(m *proc.Mapping) {
		if size := m.End - m.Start; m.IsAnonymous() && string(m.Permissions) == "rw-p" && size <= maxSearchMappingBytes {
			candidates = append(candidates, perfDataFile{address: m.Start, size: size})
		}
	})
	if err != nil {
		return perfDataFile{}, err
	}
	memory, err := os.Open(proc.Path(pid, "mem"))
	if err != nil {
		return perfDataFile{}, err
	}
	defer memory.Close()
	// The counters are among the JVM's first allocations, which get the highest addresses.
	slices.Reverse(candidates)
	prologue, pageCount := make([]byte, prologueSize), 0
	for _, mapping := range candidates {
		for offset := uint64(0); offset < mapping.size && pageCount < maxSearchPages; offset += uint64(os.Getpagesize()) {
			pageCount++
			if _, err := memory.ReadAt(prologue, int64(mapping.address+offset)); err == nil && bytes.HasPrefix(prologue, perfDataMagic) {
				// Counters are added for as long as the JVM runs, so leave room past the bytes in use.
				usedBytes := uint64(binary.NativeEndian.Uint32(prologue[8:]))
				return perfDataFile{address: mapping.address + offset, size: min(2*usedBytes+(32<<10), mapping.size-offset, maxPerfDataSize)}, nil
			}
		}
	}
	return perfDataFile{}, errNoPerfData
}
