package runtime

import (
	"time"

	"panacea/internal/fleet"
)

// resizeLowerBound is the share of the expected time to the next resize that is relied on.
const resizeLowerBound = 0.8

// GrowthFactors are those by which lists, string buffers and hash tables grow their backing array.
var GrowthFactors = [...]float64{1.5, 2}

// GrowingArray follows an array that is copied to a larger one whenever it is full. The runtime fails
// when both copies do not fit, which may be with a third of the heap live.
type GrowingArray struct {
	// Bytes is its size since ResizedAt.
	Bytes     float64
	ResizedAt time.Time
	// Factor is that of the latest resize, or zero if none has been seen.
	Factor   float64
	fillTime time.Duration
}

// Resize returns a after it has grown by factor, to sizeBytes, at now.
func (a GrowingArray) Resize(now time.Time, sizeBytes, factor float64) GrowingArray {
	fillTime := now.Sub(a.ResizedAt)
	if a.Factor > 0 { // an idle period must not postpone the prediction
		fillTime = min(fillTime, time.Duration(1.5*factor*float64(a.fillTime)))
	}
	return GrowingArray{sizeBytes, now, factor, fillTime}
}

// PredictFatalResize returns a lower bound on the seconds from now to the next resize. It is unknown
// if the new copy fits in freeBytes.
func (a GrowingArray) PredictFatalResize(now time.Time, freeBytes float64) fleet.Reading {
	if a.Factor == 0 || a.Factor*a.Bytes <= freeBytes {
		return fleet.Reading{}
	}
	at := a.ResizedAt.Add(time.Duration(resizeLowerBound * a.Factor * float64(a.fillTime)))
	return fleet.Known(max(at.Sub(now).Round(time.Second).Seconds(), 0))
}

// SelectEarlier returns the lower of two predictions, of which either may be unknown.
func SelectEarlier(a, b fleet.Reading) fleet.Reading {
	if !a.Known || b.Known && b.Value < a.Value {
		return b
	}
	return a
}
