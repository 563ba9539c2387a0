package jvm

import "math"

const (
	// minDirectLimit is the lowest limit that is forecast against. Native memory varies by more than a lower one.
	minDirectLimit = 16 << 20
	// minUncountedDirectLimit is the same where the buffers cannot be counted.
	minUncountedDirectLimit = 128 << 20
	minDirectStep           = 4 << 20
)

// A directEstimator infers the size of direct buffers, for which a JVM has no counter. It attributes
// native memory to them once both have grown in proportion over two successive histograms.
type directEstimator struct {
	isMeasured bool
	// nativeBytes and bufferCount are from the latest histogram that followed a change in native memory.
	nativeBytes, bufferCount float64
	bytesPerBuffer           float64
	// directBytes is the estimate at that histogram, or zero if the growth is not attributed.
	directBytes float64
}

func getDirectStep(limit float64) float64 { return max(stepShare*limit, minDirectStep) }

// begin sets the native memory from which growth is measured, if there is none yet.
func (e *directEstimator) begin(nativeBytes float64) {
	if e.nativeBytes == 0 {
		e.nativeBytes = nativeBytes
	}
}

func (e *directEstimator) needsMeasurement(nativeBytes, limit float64) bool {
	return limit >= minDirectLimit && nativeBytes-e.nativeBytes >= getDirectStep(limit)
}

func (e *directEstimator) record(nativeBytes, bufferCount, limit float64) {
	growth, newBufferCount := nativeBytes-e.nativeBytes, bufferCount-e.bufferCount
	if e.isMeasured && math.Abs(growth) < getDirectStep(limit)/2 {
		return
	}
	previous := *e
	*e = directEstimator{isMeasured: true, nativeBytes: nativeBytes, bufferCount: bufferCount}
	if growth <= 0 || newBufferCount < 1 {
		return
	}
	e.bytesPerBuffer = growth / newBufferCount
	switch ratio := e.bytesPerBuffer / previous.bytesPerBuffer; {
	case previous.directBytes > 0 && ratio < 4:
		e.directBytes = previous.directBytes + growth
	case ratio > 0.5 && ratio < 2:
		e.directBytes = min(bufferCount*e.bytesPerBuffer, nativeBytes)
	}
	if e.directBytes > 1.1*limit { // the JVM would have failed, so the memory is something else
		e.directBytes = 0
	}
}

func (e *directEstimator) estimate(nativeBytes float64) (directBytes float64, isKnown bool) {
	return max(e.directBytes+nativeBytes-e.nativeBytes, 0), e.directBytes > 0
}
