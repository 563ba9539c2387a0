// Package runtime defines what is read from a language runtime, with no change to the service.
// Its subpackages read one runtime each.
package runtime

import (
	"math"
	"time"

	"panacea/internal/fleet"
)

// A Monitor follows one process. It is not safe for concurrent use, and never waits for the process.
type Monitor interface {
	Read(Input) Reading
}

// Input is what the caller knows of the process at one sample.
type Input struct {
	Now time.Time
	// PrivateBytes are its anonymous, shared-memory and swapped pages, by the kernel's counters.
	PrivateBytes float64
	// CollectionRequested means that it is drained, and that a pending heap check may pause it.
	CollectionRequested bool
}

// Reading is one sample of a runtime. What it does not have, or cannot measure, is unknown.
type Reading struct {
	Heap, Metaspace, DirectBuffers fleet.Use
	// HeapRetained, HeapResidentBytes, HeapMaxBytes and ResizeSeconds are the values of
	// fleet.FeatureHeapRetained, FeatureHeapResident, FeatureHeapMax and FeatureHeapResize.
	HeapRetained                    bool
	HeapResidentBytes, HeapMaxBytes float64
	ResizeSeconds                   fleet.Reading
	HeapCheck                       fleet.HeapCheck
	// Problem says what is not measured, why, and how to fix that.
	Problem string
}

// NewUse returns a use of usedBytes under limitBytes, whose origin is source.
func NewUse(usedBytes, limitBytes float64, source string) fleet.Use {
	return fleet.Use{Used: fleet.Known(math.Round(usedBytes)), Limit: fleet.Known(math.Round(limitBytes)), Source: source}
}

// scanBytesPerSecond bounds the resident bytes whose page tables are walked, which costs about a
// quarter of a percent of a core while the process grows.
const scanBytesPerSecond = 128 << 20

// ScanSchedule decides when smaps is read again. The zero value is due.
type ScanSchedule struct {
	// MinChangeBytes raises the change in memory at which a scan is due.
	MinChangeBytes float64
	scannedAt      time.Time
	privateBytes   float64
}

// Begin reports whether a scan is due, and if so records it as done.
func (s *ScanSchedule) Begin(in Input) bool {
	elapsed := in.Now.Sub(s.scannedAt)
	hasChanged := math.Abs(in.PrivateBytes-s.privateBytes) > max(3<<20, s.privateBytes/50, s.MinChangeBytes) || elapsed > time.Minute
	if !hasChanged || elapsed.Seconds()*scanBytesPerSecond < in.PrivateBytes {
		return false
	}
	s.scannedAt, s.privateBytes = in.Now, in.PrivateBytes
	return true
}
