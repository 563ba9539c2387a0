package scaling

import (
	"cmp"
	"slices"

	"panacea/predictor/perf"
)

// listCandidates returns the configurations to evaluate regardless of the current one. Each fills one type
// first, then the others in order of price per capacity, and adds one instance of any type.
func listCandidates(types []Type, maxCount int, capacities []float64) []perf.Counts {
	order := make([]int, len(types))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Compare(types[a].Price/capacities[a], types[b].Price/capacities[b])
	})
	var candidates []perf.Counts
	for _, firstType := range order {
		var counts perf.Counts
		for _, next := range append([]int{firstType}, order...) {
			for ; counts[next] < types[next].Max && counts.Total() < maxCount; counts[next]++ {
				for extraType := range types {
					candidate := counts
					candidate[extraType]++
					candidates = append(candidates, candidate)
				}
			}
		}
	}
	return candidates
}

// isReachable reports whether the pool may change to counts. Old and new instances overlap during the
// change, and may exceed Max by one.
func (p *Planner) isReachable(counts perf.Counts, r Reading) bool {
	return p.isWithinLimits(counts, r) && maxCounts(counts, p.desired).Total() <= p.settings.Max+1
}

// listNeighbors returns the configurations that differ from p.desired in one type, or by one swap.
func (p *Planner) listNeighbors() (neighbors []perf.Counts) {
	if len(p.types) == 1 {
		return nil
	}
	for i, t := range p.types {
		counts := p.desired
		for counts[i] = 0; counts[i] <= t.Max; counts[i]++ {
			neighbors = append(neighbors, counts)
		}
		for j := range p.types {
			counts = p.desired
			counts[i]++
			counts[j]--
			neighbors = append(neighbors, counts)
		}
	}
	return neighbors
}

func (p *Planner) isWithinLimits(counts perf.Counts, r Reading) bool {
	return counts == p.clampCounts(counts, r)
}

// clampCounts returns the configuration nearest to counts that is within the limits.
func (p *Planner) clampCounts(counts perf.Counts, r Reading) perf.Counts {
	var maxCount perf.Counts
	for i, t := range p.types {
		maxCount[i] = t.Max
		if r.Available.Total() >= p.settings.Min {
			maxCount[i] = min(t.Max, r.Available[i])
		}
		counts[i] = min(max(counts[i], 0), maxCount[i])
	}
	for i := range p.types {
		counts[i] = min(counts[i]+max(p.settings.Min-counts.Total(), 0), maxCount[i])
		counts[i] = max(counts[i]-max(counts.Total()-p.settings.Max, 0), 0)
	}
	return counts
}

func maxCounts(a, b perf.Counts) perf.Counts {
	for i := range a {
		a[i] = max(a[i], b[i])
	}
	return a
}

func minCounts(a, b perf.Counts) perf.Counts {
	for i := range a {
		a[i] = min(a[i], b[i])
	}
	return a
}

func addCounts(a, b perf.Counts) perf.Counts {
	for i := range a {
		a[i] += b[i]
	}
	return a
}
