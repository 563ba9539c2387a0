package predictor

import (
	"math"
	"slices"

	"panacea/internal/fleet"
)

const (
	// slowStreak is how many samples in a row must miss the objective for that to count as a failure.
	slowStreak = 10
	// Beyond this, a reading is no measurement; cgroups spell "no limit" as about 9.2e18.
	largestReading = 1e18
)

// gauge is what a tracker knows of one resource besides its history.
type gauge struct {
	use    fleet.Use // the latest known use and limit
	seen   int
	missed int // samples since the last reading
	level  float64
	lowest float64
	widest float64 // the highest limit so far
	floor  float64 // follows the level down at once and up slowly, so that garbage and spikes hardly count
	teeth  teeth
	over   int // readings in a row at or past the limit, after one below it
	below  bool

	window    [slowStreak]float64 // the latest latencies
	spikiness float64             // from 0 to 1: how often and how far latencies lie above their level
}

func usable(reading fleet.Reading) bool {
	return reading.Known && reading.Value >= 0 && reading.Value < largestReading
}

// read takes a resource's use, and reports whether it holds a reading.
func (g *gauge) read(r fleet.Resource, use fleet.Use) bool {
	if usable(use.Limit) && use.Limit.Value > 0 {
		g.use.Limit, g.use.Source, g.widest = use.Limit, use.Source, max(g.widest, use.Limit.Value)
	} else if use.Limit.Known {
		g.use.Limit, g.use.Source = fleet.Reading{}, ""
	}
	if !usable(use.Used) {
		g.missed++
		return false
	}
	used := use.Used.Value
	g.use.Used, g.level, g.missed = use.Used, used, 0
	if r == fleet.Latency {
		g.smooth(used)
	}
	g.level = float64(float32(g.level)) // as history keeps it
	if g.seen++; g.seen == 1 || g.level < g.lowest {
		g.lowest = g.level
	}
	g.floor = min(g.level, g.floor+(g.level-g.floor)/32)
	if !g.use.Limit.Known || used < g.use.Limit.Value {
		g.over, g.below = 0, true
	} else if g.below {
		g.over++
	}
	return true
}

func (g *gauge) statedLimit() float64 {
	if !g.use.Limit.Known {
		return math.Inf(1)
	}
	return g.use.Limit.Value
}

// smooth sets the level of latency near the least of the last few readings, since it fails only by staying high.
func (g *gauge) smooth(latency float64) {
	g.window[g.seen%slowStreak] = latency
	var recent [slowStreak]float64
	n := g.lag(fleet.Latency) + 1
	for back := range n {
		recent[back] = g.window[(g.seen-back)%slowStreak]
	}
	slices.Sort(recent[:n])
	g.level = recent[n/7]
	// The first fifth above the level is jitter, and one outlier must not pass for many spikes.
	spike := min(max(latency/(g.level+1e-9)-1.2, 0), 1)
	g.spikiness += (spike - g.spikiness) / float64(min(g.seen+1, 200))
}

// lag is how many samples the level trails the readings by. A young run cannot wait for as many.
func (g *gauge) lag(r fleet.Resource) int {
	if r != fleet.Latency {
		return 0
	}
	return min((g.seen+1)/3, slowStreak-1)
}

// exhausted reports whether the limit has been reached already, however that came about.
func (g *gauge) exhausted(r fleet.Resource) bool {
	if r == fleet.Latency || r == fleet.Heap {
		return g.over >= slowStreak
	}
	return g.over >= 3
}
