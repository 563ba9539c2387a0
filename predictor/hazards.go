package predictor

import (
	"slices"

	"panacea/internal/fleet"
)

// hazard is a way to fail before a resource's own growth meets its limit.
type hazard uint8

const (
	noHazard hazard = iota
	fallingLimit
	nextDoubling
	fullGenerations
	fatalResize
)

// A limit within this share of its highest has not fallen.
const steadyLimit = 0.98

// minOwnGrowthShare is the least growth of a run, as a share of the fall of its limit, that a restart is considered for.
const minOwnGrowthShare = 0.2

// worst returns the outlook of the hazard that would end the run soonest, or own if none comes before it.
func (t *Tracker) worst(r fleet.Resource, own outlook, limit float64) outlook {
	switch r {
	case fleet.Memory:
		return t.graver(t.graver(own, t.lookAtRoom()), t.lookAtTable(limit))
	case fleet.Heap:
		return t.graver(t.graver(own, t.lookAtGenerations(limit)), t.projectResize())
	}
	return own
}

// lookAtRoom follows the room under a limit that falls, as a host's does while its other tenants grow.
// It is proven only once a restart would free about as much as is left, and is no failure of a run
// that has not grown itself.
func (t *Tracker) lookAtRoom() outlook {
	g := &t.gauges[fleet.Memory]
	if g.statedLimit() > steadyLimit*g.widest || g.level-g.lowest < minOwnGrowthShare*(g.widest-g.statedLimit()) {
		return outlook{}
	}
	var space [2][maxBuckets]point
	lost := t.history.troughs(squeeze, space[0][:0])
	if !findGrowth(lost, 0).found() {
		return outlook{}
	}
	used := t.history.troughs(fleet.Memory, space[1][:0])
	used = used[max(len(used)-len(lost), 0):] // the limit may have been unknown at first
	for i := range used {
		used[i].level += lost[i].level
	}
	o := outlook{growth: findGrowth(used, 0), level: g.level, hazard: fallingLimit}
	t.project(&o, fleet.Memory, g.statedLimit())
	return o
}

// lookAtTable follows the growth since a table last doubled, so that one which has stopped filling is left alone.
func (t *Tracker) lookAtTable(limit float64) outlook {
	full, fatal := t.table.fatalAt(limit)
	if !fatal || full > limit {
		return outlook{}
	}
	var space [maxBuckets]point
	filling := slices.DeleteFunc(t.history.troughs(fleet.Memory, space[:0]), func(at point) bool { return at.seconds <= t.table.latest().seconds })
	o := outlook{growth: findGrowth(filling, 0), level: t.gauges[fleet.Memory].level, hazard: nextDoubling, failsAt: full}
	t.project(&o, fleet.Memory, full)
	return o
}

func (t *Tracker) lookAtGenerations(limit float64) outlook {
	full, known := t.collector.capacity()
	if !known || full > limit || t.runtime.heapRetained {
		return outlook{}
	}
	o := t.lookAtTroughs(fleet.Heap, full, 0)
	o.hazard, o.failsAt = fullGenerations, full
	return o
}
