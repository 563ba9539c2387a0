package predictor

import (
	"math"

	"panacea/internal/fleet"
)

const (
	maxBuckets = 96
	// Thinning frees this many buckets at a time, so that most samples pay nothing for it.
	thinnedBuckets = 84
)

// squeeze is one more series beside the resources: memory's limit, negated so that it grows as that falls.
const squeeze = fleet.Resources

// nonHeapMemory is the series of a JVM's memory without its Java heap.
const nonHeapMemory = squeeze + 1

// moment is a place on a run's two clocks.
type moment struct{ seconds, requests float64 }

// bucket sums up consecutive samples. A resource that none of them measured has low above high.
type bucket struct {
	first, last moment
	samples     uint32
	low, high   [nonHeapMemory + 1]float32
}

func newBucket(at moment) bucket {
	b := bucket{first: at, last: at, samples: 1}
	for r := range b.low {
		b.low[r], b.high[r] = math.MaxFloat32, -math.MaxFloat32
	}
	return b
}

func (b *bucket) has(r fleet.Resource) bool { return b.low[r] <= b.high[r] }

func (b *bucket) set(r fleet.Resource, level float64) {
	b.low[r], b.high[r] = float32(level), float32(level)
}

func (b *bucket) absorb(next *bucket) {
	b.last, b.samples = next.last, b.samples+next.samples
	for r := range b.low {
		b.low[r], b.high[r] = min(b.low[r], next.low[r]), max(b.high[r], next.high[r])
	}
}

// history is a whole run in bounded space: recent samples one by one, older ones in ever wider buckets.
type history []bucket

func (h history) now() moment { return h[len(h)-1].last }

func (h history) age() float64 { return h.now().seconds - h[0].first.seconds }

func (h history) add(b bucket) history {
	if h == nil {
		h = make(history, 0, maxBuckets)
	}
	if len(h) == maxBuckets {
		for coarseness := 0.02; len(h) > thinnedBuckets; coarseness *= 1.3 {
			h = h.thin(coarseness)
		}
	}
	return append(h, b)
}

// thin merges neighbours that together span less than coarseness times their distance from the present.
func (h history) thin(coarseness float64) history {
	now, farthest := h.now().seconds, h.age()/8
	kept, surplus := h[:1], len(h)-thinnedBuckets
	for i := 1; i < len(h); i++ {
		previous := &kept[len(kept)-1]
		end := h[i].last.seconds
		if surplus > 0 && end-previous.first.seconds <= coarseness*min(now-end, farthest) {
			previous.absorb(&h[i])
			surplus--
		} else {
			kept = append(kept, h[i])
		}
	}
	return kept
}

// load is the mean request rate over about the last span seconds.
func (h history) load(span float64) float64 {
	now := h.now()
	i := max(len(h)-4, 0)
	for i > 0 && now.seconds-h[i].first.seconds < span {
		i--
	}
	return (now.requests - h[i].first.requests) / (now.seconds - h[i].first.seconds)
}

// point is a level at a moment.
type point struct {
	moment
	level float64
}

// envelope is a resource's course with the noise taken out. Its level never falls.
type envelope []point

func (e envelope) last() point { return e[len(e)-1] }

// steepest is the largest gain since the second from, within span seconds or between neighbours.
func (e envelope) steepest(from, span float64) (gain float64) {
	first := 0
	for i := range e {
		for first < i-1 && e[i].seconds-e[first].seconds > span {
			first++
		}
		if e[i].seconds > from {
			gain = max(gain, e[i].level-e[first].level)
		}
	}
	return gain
}

// peaks appends the highest level so far. A sawtooth with level tips does not raise it.
func (h history) peaks(r fleet.Resource, e envelope) envelope {
	highest := float32(-math.MaxFloat32)
	for i := range h {
		if b := &h[i]; b.has(r) {
			if b.high[r] > highest {
				highest = b.high[r]
			}
			e = append(e, point{b.last, float64(highest)})
		}
	}
	return e
}

// trend appends the rising staircase that fits the lows best, by pooling neighbours that fall.
func (h history) trend(r fleet.Resource, e envelope) envelope {
	type pool struct {
		first         int
		level, weight float64
	}
	var pools [maxBuckets]pool
	n := 0
	for i := range h {
		b := &h[i]
		if !b.has(r) {
			continue
		}
		next := pool{len(e), float64(b.low[r]+b.high[r]) / 2, float64(b.samples)}
		for ; n > 0 && pools[n-1].level > next.level; n-- {
			before := pools[n-1]
			weight := before.weight + next.weight
			next = pool{before.first, (before.level*before.weight + next.level*next.weight) / weight, weight}
		}
		pools[n] = next
		n++
		e = append(e, point{moment: b.last})
	}
	for i := len(e) - 1; i >= 0; i-- {
		if i < pools[n-1].first {
			n--
		}
		e[i].level = pools[n-1].level
	}
	return e
}

// troughs appends the lowest level from each moment on. What was given back later does not raise it.
func (h history) troughs(r fleet.Resource, e envelope) envelope {
	for i := range h {
		if b := &h[i]; b.has(r) {
			e = append(e, point{b.first, float64(b.low[r])})
		}
	}
	for i := len(e) - 2; i >= 0; i-- {
		if e[i+1].level < e[i].level {
			e[i].level = e[i+1].level
		}
	}
	return e
}
