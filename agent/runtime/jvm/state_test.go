package jvm

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"panacea/agent/runtime"
)

var epoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// simulatedJVM promotes garbage at a steady rate, and collects it when occupancy reaches collectionShare of the heap.
type simulatedJVM struct {
	collector                        collectorKind
	heapBytes, garbagePerSecond      float64
	collectionShare                  float64
	getLiveBytes                     func(second float64) float64
	state                            state
	garbageBytes, oldCollectionCount float64
	forcedCount                      int
}

func (j *simulatedJVM) takeSnapshot(second float64) snapshot {
	return snapshot{
		time: epoch.Add(time.Duration(second * float64(time.Second))), collector: j.collector, oldMax: j.heapBytes,
		oldUsed: j.getLiveBytes(second) + j.garbageBytes, oldCollectionCount: j.oldCollectionCount,
	}
}

func (j *simulatedJVM) collect(before snapshot, second float64) {
	j.garbageBytes, j.oldCollectionCount, j.forcedCount = 0, j.oldCollectionCount+1, j.forcedCount+1
	j.state.recordCollection(before, j.takeSnapshot(second), collection{histogram: histogram{totalBytes: j.getLiveBytes(second)}})
}

func (j *simulatedJVM) step(second float64) runtime.Reading {
	if j.garbageBytes += j.garbagePerSecond; j.getLiveBytes(second)+j.garbageBytes >= j.collectionShare*j.heapBytes {
		j.garbageBytes, j.oldCollectionCount = 0, j.oldCollectionCount+1
	}
	s := j.takeSnapshot(second)
	j.state.observe(s)
	if j.state.needsCollection(s) {
		j.collect(s, second)
	}
	return j.state.read(j.takeSnapshot(second), true)
}

func newRandomJVM(random *rand.Rand, lifeSeconds float64) *simulatedJVM {
	j := &simulatedJVM{collector: collectorKind(random.IntN(4)), heapBytes: 200 * mib, collectionShare: 0.99}
	if j.collector == g1Collector || j.collector == concurrentCollector {
		j.collectionShare = 0.45 + 0.4*random.Float64()
	}
	j.garbagePerSecond = j.heapBytes / lifeSeconds * math.Pow(10, 2.5*random.Float64()-1.5)
	return j
}

func TestState_LeakIsTrackedNearTheLimit(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 1))
		lifeSeconds := 60 * math.Pow(100, random.Float64())
		j, onset := newRandomJVM(random, lifeSeconds), float64(random.IntN(2))*random.Float64()*3*lifeSeconds
		j.getLiveBytes = func(second float64) float64 { return j.heapBytes * (0.15 + 0.85*max(second-onset, 0)/lifeSeconds) }
		for second := 0.0; second < onset+0.95*lifeSeconds; second++ {
			used, live := j.step(second).Heap.Used.Value, j.getLiveBytes(second)
			if live > 0.8*j.heapBytes && math.Abs(used-live) > 0.08*j.heapBytes {
				t.Fatalf("seed %d: at %.0f s the estimate is %.0f MiB, and %.0f MiB is live", seed, second, used/mib, live/mib)
			}
		}
	}
}

func TestState_GarbageIsNotGrowthAndIsRarelyCollected(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 2))
		j, liveShare := newRandomJVM(random, 300), 0.1+0.3*random.Float64()
		j.getLiveBytes = func(second float64) float64 { return j.heapBytes * liveShare * min(second/20, 1) }
		for second := range 2 * 3600 {
			if used := j.step(float64(second)).Heap.Used.Value; used > (liveShare+0.16)*j.heapBytes {
				t.Fatalf("seed %d: at %d s the estimate is %.0f MiB, and %.0f MiB is live", seed, second, used/mib, liveShare*j.heapBytes/mib)
			}
		}
		if j.collector != concurrentCollector && j.forcedCount > 20 {
			t.Errorf("seed %d: %d forced collections in two hours, expected at most 20", seed, j.forcedCount)
		}
	}
}

func TestState_LargeHeapIsCollectedOnlyWhenDrained(t *testing.T) {
	for name, c := range map[string]struct {
		leakPerSecond, garbagePerSecond float64
		expectedGarbage                 bool
	}{"garbage": {0, 30 * mib, true}, "leak": {29 * mib, mib, false}} {
		j := &simulatedJVM{collector: parallelCollector, heapBytes: 4096 * mib, collectionShare: 1, garbagePerSecond: c.garbagePerSecond}
		j.getLiveBytes = func(second float64) float64 { return 500*mib + c.leakPerSecond*second }
		var reading runtime.Reading
		for second := range 100 {
			reading = j.step(float64(second))
		}
		if j.forcedCount > 0 || !reading.HeapCheck.Pending {
			t.Errorf("%s: %d forced collections while serving, check %+v", name, j.forcedCount, reading.HeapCheck)
		}
		j.collect(j.takeSnapshot(99), 99)
		if check := j.step(100).HeapCheck; check.Pending || check.Garbage != c.expectedGarbage {
			t.Errorf("%s: check is %+v after the collection", name, check)
		}
	}
}

func TestArrayClasses_PredictFatalResize(t *testing.T) {
	for name, c := range map[string]struct {
		collector                    collectorKind
		sizesMiB                     []float64
		countStep, jumpShare, oldMiB float64
		isFatal                      bool
	}{
		"list":                     {serialCollector, []float64{16, 24, 24, 36}, 1, 1, 85, true},
		"buffer, one resize seen":  {serialCollector, []float64{34, 68}, 1, 0.5, 170, true},
		"buffer that fits":         {serialCollector, []float64{34, 68}, 1, 1, 256, false},
		"buffer under G1":          {g1Collector, []float64{34, 68}, 1, 1, 256, true},
		"many small arrays":        {serialCollector, []float64{16, 24, 36}, 20000, 1, 85, false},
		"large arrays, one by one": {serialCollector, []float64{16, 26, 36}, 5, 0.3, 85, false},
	} {
		// The array fills at 1 MiB a second, so it is resized when the previous copy is full.
		var classes arrayClasses
		factor := c.sizesMiB[1] / c.sizesMiB[0]
		for i, size := range c.sizesMiB {
			h := histogram{arrays: map[string]classUsage{"[B": {1000 + c.countStep*float64(i), (size + 1) * mib}}}
			classes = classes.record(epoch.Add(time.Duration(size/factor*float64(time.Second))), h, c.jumpShare*size*mib)
		}
		fullAt := c.sizesMiB[len(c.sizesMiB)-1]
		seconds := classes.predictFatalResize(snapshot{time: epoch, collector: c.collector, oldMax: c.oldMiB * mib}, (fullAt+2)*mib)
		if seconds.Known != c.isFatal || c.isFatal && (seconds.Value > fullAt || seconds.Value < 0.8*fullAt) {
			t.Errorf("%s: prediction is %+v, and the array is full at %.0f s", name, seconds, fullAt)
		}
	}
}

func TestDirectEstimator(t *testing.T) {
	const limit = 100 * mib
	for name, c := range map[string]struct {
		bufferCounts []float64
		expectedMiB  float64
	}{
		"buffers grow with native memory": {[]float64{100, 200, 300, 400}, 45},
		"other native memory grows":       {[]float64{20, 20, 20, 20}, 0},
		"buffers grow at start-up only":   {[]float64{50, 100, 101, 101}, 0},
	} {
		var e directEstimator
		e.begin(30 * mib)
		for i, count := range c.bufferCounts {
			e.record(float64(40+10*i)*mib, count, limit)
		}
		if used, isKnown := e.estimate(75 * mib); isKnown != (c.expectedMiB > 0) || isKnown && math.Round(used/mib) != c.expectedMiB {
			t.Errorf("%s: estimate is %.0f MiB (known: %t), expected %.0f", name, used/mib, isKnown, c.expectedMiB)
		}
	}
}

func TestArrayClasses_HistogramDuringTheCopy(t *testing.T) {
	var classes arrayClasses
	for i, sizeMiB := range []float64{35, 35 + 68, 69} {
		h := histogram{arrays: map[string]classUsage{"[B": {1000, sizeMiB * mib}}}
		classes = classes.record(epoch.Add(time.Duration(i)*10*time.Second), h, 68*mib)
	}
	if array := classes["[B"].array; array.Bytes != 68*mib || array.Factor != 2 {
		t.Errorf("got %+v, expected an array of 68 MiB that doubles", array)
	}
}

func TestJumpDetector_RepeatsOnlyForALargerArray(t *testing.T) {
	var d jumpDetector
	for i, step := range []struct {
		jumpMiB  float64
		expected bool
	}{{2, false}, {20, true}, {20, false}, {40, true}} {
		for range 30 {
			d.observe(counters{collector: parallelCollector, oldMax: 170 * mib})
		}
		d.observe(counters{collector: parallelCollector, oldMax: 170 * mib, edenUsed: step.jumpMiB * mib})
		if d.needsHistogram() != step.expected {
			t.Errorf("jump %d, of %.0f MiB: expected %t", i, step.jumpMiB, step.expected)
		}
		d.reset()
	}
}
