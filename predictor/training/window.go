package training

import (
	"slices"

	"gonum.org/v1/gonum/floats"
)

// maxSlots bounds a window's memory: samples closer than a thirty-second of it are pooled.
const maxSlots = 32

// window gives the mean and the slope of each signal over the last few seconds.
type window struct {
	seconds float64
	// The first slot is the last from before the window, so that even sparse samples have a slope.
	slots []slot
}

type slot struct {
	opened, closed float64
	count          float64
	sums, last     []float64
}

func (w *window) add(now float64, values []float64) {
	if n := len(w.slots); n > 1 && now-w.slots[n-1].opened < w.seconds/maxSlots {
		s := &w.slots[n-1]
		s.closed, s.count = now, s.count+1
		floats.Add(s.sums, values)
		copy(s.last, values)
		return
	}
	var spare slot
	for len(w.slots) > 1 && w.slots[1].closed <= now-w.seconds {
		spare = w.slots[0]
		w.slots = slices.Delete(w.slots, 0, 1)
	}
	w.slots = append(w.slots, slot{opened: now, closed: now, count: 1, sums: append(spare.sums[:0], values...),
		last: append(spare.last[:0], values...)})
}

// appendFeatures appends the means and then the slopes, in units a second.
func (w *window) appendFeatures(to []float64) []float64 {
	first, last := w.slots[0], w.slots[len(w.slots)-1]
	inside, n := w.slots, len(last.last)
	if first.closed <= last.closed-w.seconds {
		inside = inside[1:]
	}
	to = append(to, make([]float64, 2*n)...)
	means, slopes, count := to[len(to)-2*n:len(to)-n], to[len(to)-n:], 0.0
	for _, s := range inside {
		floats.Add(means, s.sums)
		count += s.count
	}
	floats.Scale(1/count, means)
	if elapsed := last.closed - first.closed; elapsed > 0 {
		floats.Scale(1/elapsed, floats.SubTo(slopes, last.last, first.last))
	}
	return to
}

// featureNames names what window.features gives.
func featureNames(signals []string) []string {
	names := slices.Clone(signals)
	for _, signal := range signals {
		names = append(names, signal+" slope")
	}
	return names
}
