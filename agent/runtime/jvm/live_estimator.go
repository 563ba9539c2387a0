package jvm

import (
	"cmp"
	"time"
)

const (
	// A measurement is due when the estimate has risen by stepShare of the limit, or by a third of the room left.
	stepShare = 0.1
	// A change of less than noiseShare of the limit is not growth.
	noiseShare = 0.02
	// A rise in occupancy is garbage if less than garbageRetention of it survives a collection.
	garbageRetention = 0.2
	// garbageRecheckDelay is how long rises that are no faster than a known rate of garbage are trusted to be garbage.
	garbageRecheckDelay = 10 * time.Minute
	// minPollInterval and maxPollInterval bound the measurements of a heap whose occupancy says nothing of live data.
	minPollInterval, maxPollInterval = 3 * time.Second, time.Minute
)

// observation is a passive reading of a collected memory area, in bytes.
type observation struct {
	time time.Time
	// occupancy includes garbage.
	occupancy, limit   float64
	oldCollectionCount float64
	// isMostlyGarbage means that occupancy is only an upper bound on live data, however it changes.
	isMostlyGarbage bool
	// hasFullCollections means that each old collection leaves only live data.
	hasFullCollections bool
}

type measurement struct {
	time  time.Time
	bytes float64
}

// A liveEstimator interpolates live data between forced collections, and decides when the next one
// is needed. A leak gets about a dozen in its life; an area that only fills with garbage gets few.
// The zero value has no measurement, and takes all occupancy for live data.
type liveEstimator struct {
	latest measurement
	// anchor is the measurement since which live data has not changed by more than noise.
	anchor         measurement
	bytesPerSecond float64
	// garbageShare is the part of a rise in occupancy that the latest collection freed.
	garbageShare float64
	// garbagePerSecond is the rate of the latest rise if that was garbage, and otherwise zero.
	garbagePerSecond float64
	// riseStart is the lowest occupancy since the latest collection, forced or not.
	riseStart    measurement
	pollInterval time.Duration

	oldCollectionCount float64
	// troughs are the lowest occupancies between the JVM's own latest collections; zero is unknown.
	troughs [2]float64
	// explainedTrough is the highest trough after which a measurement found no growth.
	explainedTrough float64
}

// observe takes each passive reading, before estimate or needsMeasurement is called with it.
func (e *liveEstimator) observe(o observation) {
	if e.riseStart.time.IsZero() {
		e.riseStart.time, e.oldCollectionCount = o.time, o.oldCollectionCount
	}
	if o.oldCollectionCount != e.oldCollectionCount && !e.latest.time.IsZero() {
		e.troughs, e.riseStart = [2]float64{e.troughs[1], e.riseStart.bytes}, measurement{o.time, o.occupancy}
	}
	e.oldCollectionCount = o.oldCollectionCount
	if o.occupancy < e.riseStart.bytes {
		e.riseStart = measurement{o.time, o.occupancy}
	}
}

func (e *liveEstimator) step(limit float64) float64 {
	return max(min(stepShare*limit, (limit-e.latest.bytes)/3), noiseShare*limit)
}

// rise is the occupancy above the latest measurement.
func (e *liveEstimator) rise(o observation) float64 { return max(o.occupancy-e.latest.bytes, 0) }

// getTrough returns what the JVM's own collections have left. A concurrent cycle frees memory over
// several pauses, so only the lows between completed ones count.
func (e *liveEstimator) getTrough(o observation) float64 {
	if o.hasFullCollections {
		return e.riseStart.bytes
	}
	return min(e.troughs[0], e.troughs[1])
}

func (e *liveEstimator) predictByRate(now time.Time) float64 {
	return e.bytesPerSecond * now.Sub(e.latest.time).Seconds()
}

// estimate returns the live bytes.
func (e *liveEstimator) estimate(o observation) float64 {
	if e.latest.time.IsZero() {
		return o.occupancy
	}
	growth := e.predictByRate(o.time)
	if !o.isMostlyGarbage {
		growth = max(growth, (1-e.garbageShare)*e.rise(o))
	}
	return e.latest.bytes + min(growth, 1.5*e.step(o.limit))
}

func (e *liveEstimator) needsMeasurement(o observation) bool {
	step, elapsed := e.step(o.limit), o.time.Sub(e.latest.time)
	switch {
	case e.predictByRate(o.time) >= step || e.latest.bytes-o.occupancy > max(e.latest.bytes/2, step):
		return true
	case e.rise(o) < step:
		return false
	case o.isMostlyGarbage:
		return elapsed >= e.pollInterval
	case e.garbagePerSecond == 0 || e.getTrough(o) >= max(e.latest.bytes, e.explainedTrough)+step:
		return true
	}
	isFaster := o.occupancy-e.riseStart.bytes > 2*e.garbagePerSecond*o.time.Sub(e.riseStart.time).Seconds()
	hasOwnCollections := e.troughs[1] > 0 && o.time.Sub(e.riseStart.time) < garbageRecheckDelay
	return e.rise(o) >= (o.limit-e.latest.bytes)/2 && (isFaster || elapsed >= garbageRecheckDelay && !hasOwnCollections)
}

// record takes the liveBytes that a forced collection left, between the readings before and after.
// It reports whether the collection showed garbage rather than a leak.
func (e *liveEstimator) record(before, after observation, liveBytes float64) (isGarbage bool) {
	noise, growth, rise := noiseShare*before.limit, liveBytes-e.latest.bytes, e.rise(before)
	current, isFirst := measurement{after.time, liveBytes}, e.latest.time.IsZero()
	switch sinceAnchor := liveBytes - e.anchor.bytes; {
	case isFirst || sinceAnchor <= -noise:
		e.anchor, e.bytesPerSecond = current, 0
	case sinceAnchor >= noise:
		e.anchor, e.bytesPerSecond = current, sinceAnchor/after.time.Sub(e.anchor.time).Seconds()
	case e.predictByRate(after.time) >= 2*noise: // the predicted growth did not happen
		e.bytesPerSecond = 0
	}
	if rise >= e.step(before.limit)/2 && !isFirst {
		e.garbageShare, e.garbagePerSecond = 1-min(max(growth/rise, 0), 1), 0
		if growth < garbageRetention*rise {
			e.garbageShare = 1
			e.garbagePerSecond = max(before.occupancy-e.riseStart.bytes, noise) / max(before.time.Sub(e.riseStart.time).Seconds(), 1)
		}
	}
	e.pollInterval = min(2*cmp.Or(e.pollInterval, minPollInterval), maxPollInterval)
	if growth >= noise {
		e.pollInterval = minPollInterval
	} else {
		e.explainedTrough = max(e.explainedTrough, e.getTrough(before))
	}
	e.latest, e.riseStart = current, measurement{after.time, after.occupancy}
	e.oldCollectionCount, e.troughs = after.oldCollectionCount, [2]float64{}
	return growth < noise || before.occupancy-liveBytes >= 2*stepShare*before.limit
}
