package jvm

// An allocation is unusual if it is at least minJumpLimitShare of the heap's limit, and unusualJumpRatio
// times the usual rise between samples.
const minJumpLimitShare, unusualJumpRatio = 0.08, 5

// A jumpDetector follows the rises of the heap's use between samples. A large array is allocated in
// eden, where it can stay for long without showing in the old generation.
type jumpDetector struct {
	previous       counters
	usualRiseBytes float64
	// largestBytes is the largest rise since the latest histogram, and unusualBytes the largest unusual one.
	largestBytes, unusualBytes float64
	// explainedBytes is the largest unusual rise that a histogram has followed. A growing array exceeds it.
	explainedBytes float64
}

func (d *jumpDetector) observe(current counters) {
	rise := max(current.occupancy()-d.previous.occupancy(), current.totalUsed()-d.previous.totalUsed(), 0)
	limit, _ := current.liveLimit()
	if current.hasFixedGenerations() && d.previous.oldMax > 0 && rise >= max(minJumpLimitShare*limit, unusualJumpRatio*d.usualRiseBytes) {
		d.unusualBytes = max(d.unusualBytes, rise)
	}
	d.previous, d.largestBytes = current, max(d.largestBytes, rise)
	d.usualRiseBytes += (rise - d.usualRiseBytes) / 16
}

// needsHistogram also bounds the pause, since all of the rise may be live.
func (d *jumpDetector) needsHistogram() bool {
	return d.unusualBytes > 1.25*d.explainedBytes && d.previous.occupancy()+d.unusualBytes <= maxServingCollectionBytes
}

// reset follows a histogram.
func (d *jumpDetector) reset() {
	d.explainedBytes, d.largestBytes, d.unusualBytes = max(d.explainedBytes, d.unusualBytes), 0, 0
}
