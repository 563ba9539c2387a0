package predictor

import "panacea/internal/fleet"

// No collector lets garbage fill more of a heap than this.
const uncollectedShare = 0.93

// Latency that has risen for fewer samples than this is more often a busy neighbour than ageing.
const slowSpell = 4 * slowStreak

// outlook is one resource's growth set against its limit.
type outlook struct {
	growth
	ofTroughs bool
	level     float64
	perSecond float64
	levelling bool
	estimate  Estimate
	hazard    hazard
	failsAt   float64 // under a hazard that strikes at a level
}

// graver returns the outlook whose failure is the more pressing.
func (t *Tracker) graver(a, b outlook) outlook {
	if pressing(a.estimate, b.estimate, t.horizon()) == a.estimate {
		return a
	}
	return b
}

// look forecasts one resource, from the envelope that decides when it fails.
func (t *Tracker) look(r fleet.Resource, limit float64) outlook {
	switch r {
	case fleet.Latency:
		return t.lookAtTrend(r, limit)
	case fleet.Heap:
		o := t.lookAtTroughs(r, limit, 0)
		// Until a collection has been seen, and while the collector sizes a new heap, the whole climb may be garbage.
		if !t.runtime.heapRetained && (t.gauges[r].teeth.deepest() == 0 || t.history.age() < startUp) && o.level < uncollectedShare*limit {
			o.estimate.Unproven = o.estimate.Predicted
		}
		return o
	}
	if r == fleet.Memory && t.isHeapBounded(limit) {
		return t.projectNonHeapMemory(limit)
	}
	var space [maxBuckets]point
	peaks := t.history.peaks(r, space[:0])
	o := outlook{growth: findGrowth(peaks, 0), level: peaks.last().level}
	// An old spike hides growth from the peaks, until they have left it well behind.
	teeth := &t.gauges[r].teeth
	flushed := teeth.deepest() > limit/4
	hidden := flushed || o.level-t.gauges[r].level > 0.02*o.level
	if young := o.found() && o.lasted < t.history.age()/4; young {
		if below := t.lookAtTroughs(r, limit, 0); below.pace > o.pace/2 {
			o.lasted = max(o.lasted, below.lasted)
		}
	}
	t.project(&o, r, limit)
	// The peaks mistake the pace of a leak that follows a flush for that of the climb before it.
	if flushed && teeth.recurring() < limit/4 && o.estimate.proven() {
		return t.graver(o, t.lookAtTroughs(r, limit, 0))
	}
	if hidden && !o.estimate.proven() {
		if below := t.lookAtTroughs(r, limit, teeth.recurring()); below.found() && (!o.estimate.Predicted || below.estimate.proven()) {
			return below
		}
	}
	return o
}

// lookAtTroughs follows the floor, and leaves room on top of it for a spike of the given size.
func (t *Tracker) lookAtTroughs(r fleet.Resource, limit, spike float64) outlook {
	var space [maxBuckets]point
	troughs := t.history.troughs(r, space[:0])
	settled := t.gauges[r].teeth.settled(r, troughs, limit)
	if r == fleet.Heap && !t.runtime.heapRetained {
		settled = t.collector.settled(settled)
	}
	o := outlook{growth: findGrowth(settled, 0), ofTroughs: true, level: troughs.last().level}
	// The level is where the pace leads from the lowest recent trough.
	now := o.clock.read(t.history.now())
	for i := len(settled) - 1; i < len(troughs)-1; i++ {
		if troughs[i].level < troughs[i+1].level {
			o.level = min(o.level, troughs[i].level+o.pace*(now-o.clock.read(troughs[i].moment)))
		}
	}
	if o.gain > 2*spike { // a lesser rise may itself be a spike
		limit -= spike
	}
	t.project(&o, r, limit)
	return o
}

func (t *Tracker) lookAtTrend(r fleet.Resource, limit float64) outlook {
	var space [maxBuckets]point
	trend := t.history.trend(r, space[:0])
	// The end of a staircase is its least certain part.
	trend = trend[:max(len(trend)-t.gauges[r].lag(r), 1)]
	o := outlook{growth: findGrowth(trend, slowSpell*t.interval)}
	o.level = trend.last().level + o.pace*(o.clock.read(t.history.now())-o.clock.read(trend.last().moment))
	t.project(&o, r, limit)
	// Noise smears a step into what looks like several rises.
	if o.estimate.Predicted && trend.steepest(o.from.seconds, slowStreak*t.interval) > o.gain*2/3 {
		o.estimate.Unproven = true
	}
	return o
}
