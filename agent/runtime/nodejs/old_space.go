package nodejs

import (
	"math"
	"slices"
	"time"

	"panacea/agent/runtime"
	"panacea/internal/fleet"
)

const (
	// semiSpaceBytes is the default size of one half of the young generation. Where that cannot be
	// measured, none of it is counted on once the pages reach youngReleasedShare of the cap.
	semiSpaceBytes, youngReleasedShare = 16 * mebibyte, 0.94
	// resizeTolerance allows for the ordinary pages that the kernel merges into a large object's mapping.
	resizeTolerance = 0.12
)

// oldSpace estimates the old generation from successive scans, and follows its largest object. It does no IO.
type oldSpace struct {
	bytes float64
	// isExact means that the young generation was measured, not assumed.
	isExact bool
	largest runtime.GrowingArray
	// supersededSizes are those of the largest object's earlier copies, which are garbage.
	supersededSizes []float64
}

func (s *oldSpace) record(now time.Time, pages heapPages, limitBytes float64) {
	s.followLargest(now, slices.Max(append(pages.largeObjects, 0)))
	s.bytes = pages.committedBytes
	for _, size := range s.supersededSizes {
		if slices.ContainsFunc(pages.largeObjects, func(other float64) bool { return isNear(other, size) }) {
			s.bytes -= size
		}
	}
	youngBytes := pages.youngBytes
	if s.isExact = youngBytes > 0; !s.isExact {
		youngBytes = min(semiSpaceBytes, s.bytes/3, max(youngReleasedShare*limitBytes-s.bytes, 0))
	}
	s.bytes = max(s.bytes-youngBytes, 0)
}

func (s *oldSpace) followLargest(now time.Time, size float64) {
	if isNear(size, s.largest.Bytes) {
		return
	}
	for _, factor := range runtime.GrowthFactors {
		if isNear(size, factor*s.largest.Bytes) {
			s.supersededSizes = append(s.supersededSizes, s.largest.Bytes)
			s.largest = s.largest.Resize(now, size, factor)
			return
		}
	}
	s.largest, s.supersededSizes = runtime.GrowingArray{Bytes: size, ResizedAt: now}, nil
}

// predictFatalResize returns the seconds until the largest object needs a copy that does not fit.
func (s *oldSpace) predictFatalResize(now time.Time, limitBytes float64) fleet.Reading {
	return s.largest.PredictFatalResize(now, limitBytes-s.bytes)
}

// getDemand returns the old space with the room that V8 needs to promote a semi-space into it.
// Without that room every collection is a full one, and V8 soon aborts.
func (s *oldSpace) getDemand(limitBytes float64) float64 {
	if !s.isExact {
		return s.bytes // it has part of the young generation already
	}
	return s.bytes + min(semiSpaceBytes, limitBytes/6, s.bytes)
}

func isNear(size, expected float64) bool { return math.Abs(size-expected) <= resizeTolerance*expected }
