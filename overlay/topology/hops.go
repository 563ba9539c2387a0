package topology

// Hops measures the shortest paths between all pairs of members that links join.
func Hops(links []Link) (longest int, mean float64) {
	index := map[string]int{}
	var g graph
	for _, link := range links {
		for _, name := range []string{link.From, link.To} {
			if _, known := index[name]; !known {
				index[name] = len(index)
				g.adjacent = append(g.adjacent, nil)
			}
		}
		g.addLink(index[link.From], index[link.To])
	}
	var total, pairs int
	hops, queue := make([]int, len(index)), make([]int, 0, len(index))
	for source := range g.adjacent {
		clear(hops)
		queue = append(queue[:0], source)
		for i := 0; i < len(queue); i++ {
			for _, next := range g.adjacent[queue[i]] {
				if hops[next] == 0 && next != source {
					hops[next] = hops[queue[i]] + 1
					queue = append(queue, next)
					longest, total, pairs = max(longest, hops[next]), total+hops[next], pairs+1
				}
			}
		}
	}
	return longest, float64(total) / float64(max(pairs, 1))
}
