package jvm

import (
	"math"
	"time"

	"panacea/agent/runtime"
	"panacea/internal/fleet"
)

const (
	// minBytesPerNewInstance tells one array that was replaced from many that were added.
	minBytesPerNewInstance = 16 << 10
	// A resized array was at least minArrayShare of its class's bytes. Either its copy raised the heap's use by
	// minJumpShare of its size within one sample, or the increase is within ratioTolerance of the last times the factor.
	minArrayShare, minJumpShare, ratioTolerance = 0.6, 0.45, 0.06
)

// arrayClasses finds growing arrays in successive histograms. It is keyed by class name.
type arrayClasses map[string]arrayClass

type arrayClass struct {
	usage        classUsage
	array        runtime.GrowingArray
	lastIncrease float64
}

// record returns the classes after one more histogram. jumpBytes is the largest rise of the heap's use
// between two samples since the previous one.
func (classes arrayClasses) record(now time.Time, h histogram, jumpBytes float64) arrayClasses {
	next := make(arrayClasses, len(h.arrays))
	for name, usage := range h.arrays {
		class, isKnown := classes[name]
		switch increase := usage.bytes - class.usage.bytes; {
		case !isKnown || usage.bytes < class.array.Bytes:
			class = arrayClass{array: runtime.GrowingArray{ResizedAt: now}}
		case increase >= usage.bytes/20:
			class.array, class.lastIncrease = class.findResize(now, usage, jumpBytes), increase
		}
		class.usage = usage
		next[name] = class
	}
	return next
}

// findResize returns the array after the resize that best explains the class's growth to usage.
// Its Factor is zero if none does.
func (c arrayClass) findResize(now time.Time, usage classUsage, jumpBytes float64) runtime.GrowingArray {
	increase, best, bestShare := usage.bytes-c.usage.bytes, runtime.GrowingArray{ResizedAt: now}, minArrayShare
	if increase < minBytesPerNewInstance*max(math.Abs(usage.count-c.usage.count), 1) {
		return best
	}
	for _, factor := range runtime.GrowthFactors {
		// A histogram that is taken during the copy has both arrays.
		for _, oldBytes := range []float64{increase / (factor - 1), increase / factor} {
			isResize := jumpBytes >= minJumpShare*factor*oldBytes || math.Abs(increase/c.lastIncrease/factor-1) < ratioTolerance
			if share := oldBytes / c.usage.bytes; isResize && share > bestShare && share < 1.05 {
				best, bestShare = c.array.Resize(now, factor*oldBytes, factor), share
			}
		}
	}
	return best
}

// predictFatalResize returns the seconds until the first resize that does not fit beside liveBytes.
func (classes arrayClasses) predictFatalResize(s snapshot, liveBytes float64) (seconds fleet.Reading) {
	for _, class := range classes {
		freeBytes := s.oldMax - liveBytes
		if s.collector == g1Collector {
			freeBytes -= class.array.Bytes // G1 does not move large arrays, so the earlier copies leave a gap
		}
		seconds = runtime.SelectEarlier(seconds, class.array.PredictFatalResize(s.time, freeBytes))
	}
	return seconds
}
