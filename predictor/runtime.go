package predictor

import "panacea/internal/fleet"

// resizeMedianRatio is the median time to an array's next resize over the agent's lower bound on it.
const resizeMedianRatio = 1.25

// runtimeFeatures are the latest sample's features about a JVM or Node.js process; see fleet.FeatureHeapRetained.
type runtimeFeatures struct {
	heapRetained          bool
	heapResident, heapMax float64
	resizeSeconds         fleet.Reading
}

func readRuntimeFeatures(features map[string]float64) runtimeFeatures {
	f := runtimeFeatures{heapRetained: features[fleet.FeatureHeapRetained] == 1}
	f.resizeSeconds.Value, f.resizeSeconds.Known = features[fleet.FeatureHeapResize]
	if resident := fleet.Known(features[fleet.FeatureHeapResident]); usable(resident) {
		f.heapResident, f.heapMax = resident.Value, features[fleet.FeatureHeapMax]
	}
	return f
}

// isHeapBounded reports whether memory would stay under limit even if the whole Java heap were resident.
func (t *Tracker) isHeapBounded(limit float64) bool {
	return t.runtime.heapMax > 0 && t.gauges[fleet.Memory].level-t.runtime.heapResident+t.runtime.heapMax < limit
}

// projectNonHeapMemory extrapolates only what grows outside the Java heap. The heap's own share rises
// as its pages are first touched, and stops at -Xmx.
func (t *Tracker) projectNonHeapMemory(limit float64) outlook {
	var space [maxBuckets]point
	o := outlook{growth: findGrowth(t.history.troughs(nonHeapMemory, space[:0]), 0), level: t.gauges[fleet.Memory].level}
	t.project(&o, fleet.Memory, limit)
	return o
}

// projectResize returns the agent's prediction of an array copy that does not fit in the heap.
func (t *Tracker) projectResize() outlook {
	seconds := t.runtime.resizeSeconds
	if !usable(seconds) {
		return outlook{}
	}
	return outlook{hazard: fatalResize, estimate: Estimate{
		Predicted: true, Median: duration(resizeMedianRatio * seconds.Value), Lower: duration(seconds.Value), Cause: fleet.Heap,
	}}
}
