package predictor

import "math"

const (
	maxParts = 24
	minParts = 3
	// A gain this many times any other is a one-off step.
	stepRatio = 3.2
	// Even a smooth leak wavers, as if in jumps of this share of its growth.
	wavering = 0.006
	// The contrasts that show a change of pace, and a warm-up dying away.
	changeContrast, decayContrast = 24.0, 9.0
	// Most leaks come with requests: this is the share assumed until the samples say otherwise.
	usualRequestShare = 0.9
)

// clock measures ageing as a mix of time and work done. It runs at about a tick a second.
type clock struct{ perSecond, perRequest float64 }

var wallClock = clock{perSecond: 1}

func (c clock) read(m moment) float64 { return c.perSecond*m.seconds + c.perRequest*m.requests }

// speed is the ticks a second under a load.
func (c clock) speed(load float64) float64 { return c.perSecond + c.perRequest*load }

// parts is the end of an envelope, cut into equal spans of a clock.
type parts struct {
	n     int
	ticks float64 // in each part
	edges [maxParts + 1]point
	gains [maxParts]float64
}

// divide cuts e from the reading from onwards, into no more parts than there are samples to tell apart.
func (p *parts) divide(e envelope, c clock, from float64) {
	i := 0
	for i < len(e)-1-minParts && c.read(e[i+1].moment) <= from {
		i++
	}
	from = min(from, c.read(e[len(e)-1-minParts].moment))
	p.n = min(maxParts, len(e)-1-i)
	p.ticks = (c.read(e.last().moment) - from) / float64(p.n)
	for k := range p.n {
		at := from + float64(k)*p.ticks
		for i < len(e)-2 && c.read(e[i+1].moment) <= at {
			i++
		}
		a, b := &e[i], &e[i+1]
		share := (at - c.read(a.moment)) / (c.read(b.moment) - c.read(a.moment))
		p.edges[k] = point{
			moment{a.seconds + share*(b.seconds-a.seconds), a.requests + share*(b.requests-a.requests)},
			a.level + share*(b.level-a.level),
		}
	}
	p.edges[p.n] = e.last()
	for k := range p.n {
		p.gains[k] = max(p.edges[k+1].level-p.edges[k].level, 0)
	}
}

func (p *parts) sum(from, to int) (total float64) {
	for _, gain := range p.gains[from:to] {
		total += gain
	}
	return total
}

// trim cuts a one-off step down to the size of the other gains, and reports whether it was at the very end.
func (p *parts) trim() (justNow bool) {
	top := 0
	for k := range p.n {
		if p.gains[k] > p.gains[top] {
			top = k
		}
	}
	// A step may straddle parts. Among few, only the larger neighbour can be spared.
	from, to := max(top-1, 0), min(top+1, p.n-1)
	if to-from == 2 && p.n < 8 {
		if p.gains[from] > p.gains[to] {
			to--
		} else {
			from++
		}
	}
	usual := 0.0
	for k, gain := range p.gains[:p.n] {
		if (k < from || k > to) && gain > usual {
			usual = gain
		}
	}
	if p.gains[top] <= stepRatio*usual {
		return false
	}
	for k := from; k <= to; k++ {
		p.gains[k] = min(p.gains[k], usual)
	}
	return to >= p.n-2
}

// jump is the size of the random jumps that would make the gains as rough as they are. It compares
// neighbours, so that a change of pace does not count as roughness, and favours the later ones.
func (p *parts) jump() float64 {
	var squares, gains float64
	for k := 1; k < p.n; k++ {
		a, b, weight := p.gains[k-1], p.gains[k], float64(k)
		squares, gains = squares+weight*(a-b)*(a-b), gains+weight*(a+b)
	}
	return squares / gains
}

// spread is the number of parts that the growth is in effect spread over: 1 for a step, n for a straight line.
func (p *parts) spread() float64 {
	squares := 0.0
	for _, gain := range p.gains[:p.n] {
		squares += gain * gain
	}
	total := p.sum(0, p.n)
	return total * total / squares
}

// active is the seconds that the first n parts spent growing, and the seconds that they have been flat since.
func (p *parts) active(n int) (growing, flat float64) {
	slight := p.sum(0, n) / float64(n) / 4
	from, to := 0, n
	for from < to && p.gains[from] <= slight {
		from++
	}
	for from < to && p.gains[to-1] <= slight {
		to--
	}
	return p.edges[to].seconds - p.edges[from].seconds, p.edges[n].seconds - p.edges[to].seconds
}

// contrast is the squared z-score of the difference in pace between two spans, were both made of random jumps.
func contrast(gainA, partsA, gainB, partsB, jump float64) float64 {
	d := math.Sqrt(gainA/partsA) - math.Sqrt(gainB/partsB) // roots make the variance independent of the pace
	return 4 * d * d * partsA * partsB / (partsA + partsB) / jump
}

// change finds the edge at which the pace changed beyond doubt, or 0; the later pace over the earlier;
// and how much doubt is left, from 0 to 1.
func (p *parts) change() (edge int, ratio, doubt float64) {
	total := p.sum(0, p.n)
	jump := p.jump() + total*wavering
	best, before := changeContrast, 0.0
	for k := 1; k <= p.n-2; k++ {
		before += p.gains[k-1]
		after, early, late := max(total-before, 0), float64(k), float64(p.n-k)
		if score := contrast(before, early, after, late, jump); score > best {
			best, edge, ratio = score, k, after/late/(before/early)
		}
	}
	return edge, ratio, changeContrast * changeContrast / (best * best)
}

// rest is how much more growth is to come if it is dying away as a warm-up does, and infinite otherwise.
func (p *parts) rest() float64 {
	third := p.n / 3
	a, b, c := p.sum(p.n-3*third, p.n-2*third), p.sum(p.n-2*third, p.n-third), p.sum(p.n-third, p.n)
	if a <= b || b <= c || contrast(a, 1, c, 1, p.jump()) < decayContrast {
		return math.Inf(1)
	}
	decay := max(b/a, c/b)
	return c * decay / (1 - decay)
}

// clock weighs requests against time by how closely the gains, cut by wall time, follow the load.
func (p *parts) clock() clock {
	n := float64(p.n)
	meanGain, meanWork := p.sum(0, p.n)/n, (p.edges[p.n].requests-p.edges[0].requests)/n
	if meanGain <= 0 || meanWork <= 0 {
		return wallClock
	}
	var ww, wg, gg float64
	for k := range p.n {
		work, gain := (p.edges[k+1].requests-p.edges[k].requests)/meanWork-1, p.gains[k]/meanGain-1
		ww, wg, gg = ww+work*work, wg+work*gain, gg+gain*gain
	}
	// A regression, shrunk towards the usual share as far as it fits badly.
	doubt := 5*max(gg-wg*wg/(ww+1e-9), 0)/n + 1e-9
	share := min(max((wg+doubt*usualRequestShare)/(ww+doubt), 0), 0.98)
	return clock{perSecond: 1 - share, perRequest: share * p.ticks / meanWork}
}
