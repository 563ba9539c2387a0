package jvm

import (
	"bytes"
	"errors"
)

// collectorKind groups the garbage collectors by how their counters are read.
type collectorKind uint8

const (
	// concurrentCollector is ZGC or Shenandoah. Its occupancy is mostly garbage, and a forced
	// collection does not stop the service.
	concurrentCollector collectorKind = iota
	g1Collector
	// serialCollector and parallelCollector divide the heap into two fixed generations.
	serialCollector
	parallelCollector
)

// counters are the values of hsperfdata that the monitor uses. Sizes are in bytes.
type counters struct {
	collector collectorKind
	// oldCollectionCount changes with each full collection or concurrent cycle.
	oldCollectionCount               float64
	youngMax, edenMax, oldMax        float64
	edenUsed, survivorsUsed, oldUsed float64
	// metaspaceCommitted and classSpaceCommitted are updated only by some collections.
	metaspaceCommitted, classSpaceCommitted, classSpaceMax float64
	// classBytes is the size of the loaded classes and their methods, and is always current.
	classBytes float64
	canAttach  bool
	// arguments are the JVM's options from every source, in the order that it applied them. They alias the input.
	arguments []byte
}

func parseCounters(data []byte) (counters, error) {
	var c counters
	isInitialized := false
	err := visitCounters(data, func(entry counter) {
		switch string(entry.name) {
		case "sun.rt.vmInitDoneTime":
			isInitialized = entry.number != 0
		case "sun.rt.jvmCapabilities":
			c.canAttach = bytes.HasPrefix(entry.text, []byte("1"))
		case "java.rt.vmArgs":
			c.arguments = entry.text
		case "sun.gc.policy.name":
			c.collector = collectorsByPolicy[string(entry.text)]
		default:
			c.setNumber(entry.name, float64(max(entry.number, 0)))
		}
	})
	switch {
	case err != nil:
		return counters{}, err
	case !isInitialized:
		return counters{}, errStarting
	case c.oldMax == 0:
		return counters{}, errors.New("hsperfdata has no heap capacity")
	}
	return c, nil
}

// collectorsByPolicy omits ZGC and Shenandoah, which publish no policy. CMS sizes its generations as Serial does.
var collectorsByPolicy = map[string]collectorKind{
	"GarbageFirst": g1Collector, "ParScav:MSC": parallelCollector,
	"Copy:MSC": serialCollector, "ParNew:CMS": serialCollector, "Copy:CMS": serialCollector,
}

func (c *counters) setNumber(name []byte, value float64) {
	switch string(name) {
	case "sun.gc.collector.1.invocations", "sun.gc.collector.2.invocations":
		c.oldCollectionCount += value
	case "sun.gc.generation.0.maxCapacity":
		c.youngMax = value
	case "sun.gc.generation.0.space.0.maxCapacity":
		c.edenMax = value
	case "sun.gc.generation.1.maxCapacity":
		c.oldMax = value
	case "sun.gc.generation.0.space.0.used":
		c.edenUsed = value
	case "sun.gc.generation.0.space.1.used", "sun.gc.generation.0.space.2.used":
		c.survivorsUsed += value
	case "sun.gc.generation.1.space.0.used":
		c.oldUsed = value
	case "sun.gc.metaspace.capacity":
		c.metaspaceCommitted = value
	case "sun.gc.compressedclassspace.capacity":
		c.classSpaceCommitted = value
	case "sun.gc.compressedclassspace.maxCapacity":
		c.classSpaceMax = value
	case "sun.cls.loadedBytes", "sun.cls.methodBytes":
		c.classBytes += value
	case "sun.cls.unloadedBytes":
		c.classBytes -= value
	}
}

func (c counters) hasFixedGenerations() bool {
	return c.collector == serialCollector || c.collector == parallelCollector
}

// heapMax is -Xmx. Under the other collectors, each generation reports the whole heap.
func (c counters) heapMax() float64 {
	if c.hasFixedGenerations() {
		return c.youngMax + c.oldMax
	}
	return c.oldMax
}

// liveLimit returns the live bytes at which the JVM fails. Past the old generation's capacity every
// collection is a full one, which a service survives only where that pause is short.
func (c counters) liveLimit() (limit float64, source string) {
	switch {
	case !c.hasFixedGenerations():
		return c.oldMax, "-Xmx"
	case c.oldMax > maxServingCollectionBytes:
		return c.oldMax, "old generation of -Xmx"
	case c.collector == parallelCollector: // adaptive sizing grows each survivor space to a third
		return c.oldMax + c.youngMax/3, "old generation and eden of -Xmx"
	}
	return c.oldMax + c.edenMax, "old generation and eden of -Xmx"
}

// occupancy is the heap's use without eden, which young collections empty.
func (c counters) occupancy() float64 {
	if c.collector == concurrentCollector {
		return c.totalUsed()
	}
	return c.oldUsed + c.survivorsUsed
}

func (c counters) totalUsed() float64 { return c.edenUsed + c.survivorsUsed + c.oldUsed }
