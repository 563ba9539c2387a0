package jvm

import (
	"cmp"
	"time"

	"panacea/agent/runtime"
	"panacea/internal/fleet"
)

const (
	// initialMetaspaceRatio is committed metaspace per byte of loaded classes, until a collection has published it.
	initialMetaspaceRatio = 1.5
	// nativeWarmUp is the age until which the growth of native memory is put down to the JVM's start.
	nativeWarmUp = time.Minute
	// Forced collections take at most one part in collectionBudget of the time.
	collectionBudget      = 20
	minCollectionInterval = 1500 * time.Millisecond
)

// snapshot is all that is read passively at one sample.
type snapshot struct {
	time time.Time
	counters
	options
	residency
}

// state turns snapshots and forced collections into readings. It does no IO.
type state struct {
	firstSeen       time.Time
	heap, metaspace liveEstimator
	direct          directEstimator
	arrays          arrayClasses
	jumps           jumpDetector
	// metaspaceAtUpdate are the counters when metaspaceCommitted last changed.
	metaspaceAtUpdate counters
	// nativeBaseline is the native memory that is known not to be direct buffers.
	nativeBaseline float64
	nextCollection time.Time
	check          fleet.HeapCheck
}

func (s snapshot) observeHeap() observation {
	limit, _ := s.liveLimit()
	return observation{s.time, s.occupancy(), limit, s.oldCollectionCount, s.collector == concurrentCollector, s.hasFixedGenerations()}
}

// observeMetaspace reads whichever of metaspace and its compressed class space is nearer its limit.
// The limit is zero if neither has one.
func (st *state) observeMetaspace(s snapshot) (o observation, source string) {
	committed, classSpace := initialMetaspaceRatio*s.classBytes, 0.0
	if at := st.metaspaceAtUpdate; at.metaspaceCommitted > 0 && at.classBytes > 0 {
		scale := max(s.classBytes, 0) / at.classBytes
		committed, classSpace = at.metaspaceCommitted*scale, at.classSpaceCommitted*scale
	}
	o = observation{time: s.time, occupancy: committed, limit: s.maxMetaspaceBytes, oldCollectionCount: s.oldCollectionCount}
	source = "MaxMetaspaceSize"
	if classSpace > 0 && s.classSpaceMax > 0 {
		if limit := committed * s.classSpaceMax / classSpace; o.limit == 0 || limit < o.limit {
			o.limit, source = limit, "CompressedClassSpaceSize"
		}
	}
	return o, source
}

func (s snapshot) directLimit() (float64, string) {
	if s.maxDirectBytes > 0 {
		return s.maxDirectBytes, "MaxDirectMemorySize"
	}
	return s.heapMax(), "-Xmx, the default MaxDirectMemorySize"
}

// otherNativeBytes is the native memory that is not metaspace.
func (st *state) otherNativeBytes(s snapshot) float64 {
	metaspace, _ := st.observeMetaspace(s)
	return max(s.nativeBytes-metaspace.occupancy, 1)
}

// isPauseShort reports whether a forced collection may run while the JVM serves.
func (s snapshot) isPauseShort() bool {
	return s.collector == concurrentCollector || s.occupancy() <= maxServingCollectionBytes
}

func (st *state) observe(s snapshot) {
	st.firstSeen = cmp.Or(st.firstSeen, s.time)
	st.jumps.observe(s.counters)
	if s.metaspaceCommitted != st.metaspaceAtUpdate.metaspaceCommitted {
		st.metaspaceAtUpdate = s.counters
	}
	metaspace, _ := st.observeMetaspace(s)
	st.heap.observe(s.observeHeap())
	st.metaspace.observe(metaspace)
	native := st.otherNativeBytes(s)
	st.direct.begin(native)
	if s.time.Sub(st.firstSeen) < nativeWarmUp || native < st.nativeBaseline {
		st.nativeBaseline = native
	}
}

// needsCollection reports whether to force a collection now, while the JVM serves.
func (st *state) needsCollection(s snapshot) bool {
	metaspace, _ := st.observeMetaspace(s)
	directLimit, _ := s.directLimit()
	return s.isPauseShort() && !s.time.Before(st.nextCollection) && (st.heap.needsMeasurement(s.observeHeap()) ||
		st.jumps.needsHistogram() ||
		metaspace.limit > 0 && st.metaspace.needsMeasurement(metaspace) ||
		s.occupancy() <= maxServingCollectionBytes && st.direct.needsMeasurement(st.otherNativeBytes(s), directLimit))
}

// needsDrainedCollection reports whether a reading may be garbage that only a long pause would show.
func (st *state) needsDrainedCollection(s snapshot) bool {
	return !s.isPauseShort() && s.time.Sub(st.heap.latest.time) > 10*time.Second
}

// recordCollection takes a forced collection, with the snapshots around it.
func (st *state) recordCollection(before, after snapshot, c collection) {
	reading := st.read(before, true)
	metaspaceBefore, _ := st.observeMetaspace(before)
	st.metaspaceAtUpdate = after.counters
	metaspaceAfter, _ := st.observeMetaspace(after)
	// The histogram omits the space that G1 wastes around large objects, which its counter includes.
	liveBytes := cmp.Or(c.liveBytes, c.histogram.totalBytes)
	if after.collector == g1Collector && after.survivorsUsed == 0 {
		liveBytes = max(liveBytes, after.oldUsed)
	}
	st.check = fleet.HeapCheck{BytesBefore: before.occupancy(), BytesAfter: liveBytes}
	st.check.Garbage = st.heap.record(before.observeHeap(), after.observeHeap(), liveBytes)
	isMetaspaceGarbage := metaspaceBefore.limit > 0 && st.metaspace.record(metaspaceBefore, metaspaceAfter, metaspaceAfter.occupancy)
	switch heapShare := reading.Heap.Share(); {
	case reading.DirectBuffers.Share() > max(heapShare, reading.Metaspace.Share()):
		if st.check.Garbage = c.histogram.directBufferCount < c.directBufferCountBefore/2; st.check.Garbage {
			st.nativeBaseline = st.otherNativeBytes(after)
		}
	case reading.Metaspace.Share() > heapShare:
		st.check.Garbage = isMetaspaceGarbage
	}
	st.nextCollection = after.time.Add(max(collectionBudget*c.duration, minCollectionInterval))
	if c.histogram.arrays == nil {
		return
	}
	directLimit, _ := after.directLimit()
	st.direct.record(st.otherNativeBytes(before), c.histogram.directBufferCount, directLimit)
	st.arrays = st.arrays.record(before.time, c.histogram, st.jumps.largestBytes)
	st.jumps.reset()
}

// read returns the reading at s. canCollect says whether forced collections are available.
func (st *state) read(s snapshot, canCollect bool) runtime.Reading {
	heap := s.observeHeap()
	metaspace, metaspaceSource := st.observeMetaspace(s)
	isVerified := canCollect && s.isPauseShort()
	if isVerified {
		heap.occupancy, metaspace.occupancy = st.heap.estimate(heap), st.metaspace.estimate(metaspace)
	}
	_, heapSource := s.liveLimit()
	reading := runtime.Reading{
		Heap: runtime.NewUse(heap.occupancy, heap.limit, heapSource), HeapRetained: canCollect, HeapCheck: st.check,
		HeapResidentBytes: s.heapBytes, HeapMaxBytes: s.heapMax(), DirectBuffers: st.readDirectBuffers(s, isVerified),
	}
	reading.HeapCheck.Pending = canCollect && st.needsDrainedCollection(s)
	if metaspace.limit > 0 {
		reading.Metaspace = runtime.NewUse(metaspace.occupancy, metaspace.limit, metaspaceSource)
	}
	reading.ResizeSeconds = st.arrays.predictFatalResize(s, st.heap.latest.bytes)
	return reading
}

func (st *state) readDirectBuffers(s snapshot, isVerified bool) fleet.Use {
	limit, source := s.directLimit()
	native := st.otherNativeBytes(s)
	used, isKnown := st.direct.estimate(native)
	if !isVerified && !isKnown {
		used = native - st.nativeBaseline
		isKnown = limit >= minUncountedDirectLimit && used >= getDirectStep(limit) && used < limit
	}
	if !isKnown {
		return fleet.Use{}
	}
	return runtime.NewUse(used, limit, source)
}
