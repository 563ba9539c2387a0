package predictor

import "math"

const (
	// Growth counts once it has come in about three separate rises.
	leastSpread = 2.8
	// Growth this many times faster than before is a new thing, not the old one quickening.
	onsetRatio = 4
	// At this contrast, half of a late shift in pace is believed.
	shiftContrast = 16
)

// growth is the latest stretch of an envelope over which the pace has held.
type growth struct {
	clock    clock
	from, to point
	lasted   float64 // seconds, including earlier stretches at a like pace
	gain     float64 // without any one-off step
	pace     float64 // a tick
	shift    float64 // how much faster the end of the stretch is, as far as chance does not explain it
	jump     float64
	spread   float64
	rest     float64 // the growth still to come if it is dying away
	paused   bool    // it has stopped of late, though not for long enough to be sure
}

func (g growth) found() bool { return g.pace > 0 }

// findGrowth starts from the whole run and narrows in on its end for as long as the end looks different,
// but not on less than the last shortest seconds.
func findGrowth(e envelope, shortest float64) growth {
	if len(e) <= minParts || e.last().level == e[0].level {
		return growth{}
	}
	var p parts
	p.divide(e, wallClock, e[0].seconds)
	p.trim()
	s := search{clock: p.clock(), latest: e.last().seconds - shortest, rest: math.Inf(1)}
	for from := s.clock.read(e[0].moment); ; {
		p.divide(e, s.clock, from)
		next := s.examine(&p)
		if next == 0 || p.n == minParts || p.edges[next].seconds > s.latest {
			return s.result()
		}
		from = s.clock.read(p.edges[next].moment)
	}
}

// search is what findGrowth carries from one stretch to the next, shorter one.
type search struct {
	clock   clock
	latest  float64 // the second after which no stretch may begin
	found   growth
	earlier float64 // seconds of growth that led up to the stretch
	rest    float64
	// faster is the growth before a slowdown, and doubt how likely it is to resume.
	faster growth
	doubt  float64
}

// examine takes in one stretch, and returns the edge from which to look again, or 0.
func (s *search) examine(p *parts) (next int) {
	if p.edges[0].level == p.edges[p.n].level {
		return 0
	}
	burst := p.trim()
	if p.sum(0, p.n) > 0 {
		s.rest = min(s.rest, p.rest())
		growing, flat := p.active(p.n)
		steady := p.spread() >= leastSpread && flat <= growing*0.45
		if steady {
			s.found = p.growth(s.clock, s.earlier+growing, s.rest)
		}
		if edge, ratio, doubt := p.change(); edge > 0 && p.n > minParts && p.edges[edge].seconds <= s.latest {
			growing, _ = p.active(edge)
			s.changePace(ratio, doubt, growing)
			return edge
		}
		if steady && !burst {
			return 0
		}
	}
	// What is a step at this scale may be a new, fast leak at a finer one.
	s.earlier, s.rest = 0, math.Inf(1)
	return p.n * 2 / 3
}

func (s *search) changePace(ratio, doubt, grewFor float64) {
	s.earlier += grewFor
	if ratio < 1 {
		s.faster, s.doubt, s.found = s.found, doubt, growth{}
		return
	}
	s.rest, s.doubt = math.Inf(1), 0
	if ratio > onsetRatio {
		s.earlier = 0
	}
}

func (s *search) result() growth {
	g := s.found
	switch {
	case s.doubt < 0.25 || !s.faster.found() || g.pace >= s.faster.pace:
	case g.gain < s.faster.gain/20:
		g = s.faster
		g.paused = true
	default:
		g.pace += s.doubt / 2 * (s.faster.pace - g.pace)
	}
	return g
}

func (p *parts) growth(c clock, lasted, rest float64) growth {
	gain, late, jump := p.sum(0, p.n), max(p.n/4, 2), p.jump()
	lateGain, pace := p.sum(p.n-late, p.n), gain/float64(p.n)/p.ticks
	score := contrast(max(gain-lateGain, 0), float64(p.n-late), lateGain, float64(late), jump+gain/1e4)
	return growth{
		clock: c, from: p.edges[0], to: p.edges[p.n], lasted: lasted,
		gain: gain, pace: pace, shift: (lateGain/float64(late)/p.ticks - pace) * score / (score + shiftContrast),
		jump: jump, spread: p.spread(), rest: rest,
	}
}
