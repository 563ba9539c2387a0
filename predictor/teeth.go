package predictor

import (
	"math"

	"panacea/internal/fleet"
)

const (
	// Each tooth of a size wears down the memory of the largest by this factor.
	toothMemory = 0.97
	// The next tooth may last this many times longer, and go this many times deeper.
	toothSlack, depthSlack = 2.5, 1.5
	// A tooth that has come this many times will come again.
	recurrences = 3
)

// tooth is a climb that was given back: garbage collected, a burst served.
type tooth struct {
	depth, peak, seconds float64
	count                int
}

// teeth remembers a typical tooth of each size, from half the peak down in halves, since young
// and full collections overlay one another.
type teeth [7]tooth

// notice records the tooth that ends at the newest sample, if one does.
func (t *teeth) notice(h history, r fleet.Resource) {
	trough := float64(h[len(h)-1].low[r])
	peak, began := trough, h.now().seconds
	for i := len(h) - 2; i >= 0; i-- {
		b := &h[i]
		if !b.has(r) {
			continue
		}
		if float64(b.low[r]) <= trough+(peak-trough)/3 {
			break
		}
		peak, began = max(peak, float64(b.high[r])), b.first.seconds
	}
	if peak <= trough {
		return
	}
	_, exponent := math.Frexp((peak - trough) / peak)
	known := &t[min(max(-exponent, 0), len(t)-1)]
	*known = tooth{
		depth:   max(peak-trough, toothMemory*known.depth),
		peak:    max(peak, known.peak),
		seconds: max(h.now().seconds-began, toothMemory*known.seconds),
		count:   known.count + 1,
	}
}

// settled cuts from troughs the latest climb, as far as it may be one more tooth like the earlier ones.
func (t *teeth) settled(r fleet.Resource, troughs envelope, limit float64) envelope {
	now, end := troughs.last(), len(troughs)
	for _, known := range t {
		// Far above the level at which it used to be given back, a climb is something new.
		// So is any climb past a single flush, outside a heap.
		outgrown := now.level > known.peak+0.7*(limit-known.peak) || r != fleet.Heap && known.count == 1 && now.level > known.peak
		if known.depth == 0 || outgrown {
			continue
		}
		for end > 1 && now.seconds-troughs[end-1].seconds < toothSlack*known.seconds && now.level-troughs[end-1].level < depthSlack*known.depth {
			end--
		}
	}
	return troughs[:end]
}

func (t *teeth) deepest() (depth float64) {
	for _, known := range t {
		depth = max(depth, known.depth)
	}
	return depth
}

// recurring is the depth that teeth keep reaching.
func (t *teeth) recurring() float64 {
	count := 0
	for _, known := range t {
		if count += known.count; count >= recurrences {
			return known.depth
		}
	}
	return 0
}
