package predictor

import (
	"math"
	"time"

	"panacea/internal/fleet"
)

// What the lower bound allows for.
const (
	// Services fail a little short of their limits. The reserve for that is also held to a share of
	// the growth seen, so that a slight drift on a high plateau does not look like the end.
	reserveOfLimit, reserveOfGain = 0.035, 0.1
	// The pace may be this much higher, and a quickening may go on for this many times what it has so far.
	paceMargin, quickening = 1.1, 2.5
	// The next jump may come at once, and jumps may bunch.
	nextJump, bunching = 0.6, 0.4
)

// What growth must show before it is acted on.
const (
	leastSamples = 6
	// A rise over fewer samples than this may be one step, unless it is most of the run.
	stepSamples = 8
	// The room left may be this many times the whole climb so far.
	farthestReach = 1.3
	// Growth younger than this many seconds is most often a process starting.
	startUp = 30
)

// project works out when the growth meets the limit.
func (t *Tracker) project(o *outlook, r fleet.Resource, limit float64) {
	if !o.found() {
		return
	}
	g := &t.gauges[r]
	// The spikier latency is, the lower the level at which its spikes join up into a failure.
	limit = max(limit/(1+2*g.spikiness), limit-o.gain)
	room := max(limit-o.level, 0)
	usual := (o.to.requests - o.from.requests) / (o.to.seconds - o.from.seconds)
	o.perSecond = o.pace * o.clock.speed(usual)
	if room > o.gain*o.spread*o.spread {
		return // too little growth, or too uneven, to carry that far
	}

	// The present load tells of the near future, and the usual load of the far.
	recent := t.history.load(room / o.perSecond / 12)
	o.perSecond = (o.pace + o.shift) * o.clock.speed(usual+0.3*(recent-usual))
	sped := max(o.shift, 0)
	if !o.ofTroughs { // troughs bend by chance
		sped *= quickening
	}
	fast := paceMargin * (o.pace + sped) * o.clock.speed(max(recent, usual))
	if r == fleet.Heap && !t.runtime.heapRetained && g.teeth.deepest() < limit/10 {
		fast /= 1.2 // with no full collection yet, some of the climb is garbage
	}
	lag := float64(g.lag(r)) * t.interval / 2
	median := max((room+o.jump/4)/o.perSecond-lag, 0)

	// The bound solves fast*h + scatter*sqrt(fast*h) = safe for h.
	ceiling, _ := t.prior.ceiling(r, g)
	safe := max(room-ceiling.Margin-min(reserveOfLimit*limit, reserveOfGain*o.gain)-nextJump*o.jump, 0)
	scatter := bunching * math.Sqrt(o.jump*(1+room/o.gain)) // the pace itself was measured on few jumps
	root := (math.Sqrt(scatter*scatter+4*safe) - scatter) / 2
	lower := root * root / fast * t.prior.Scale()
	lower = min(max(lower-lag-t.interval, 0), median) // the next chance to act is a sample away

	o.estimate = Estimate{Predicted: true, Median: duration(median), Lower: duration(lower), Cause: r}
	t.weighEvidence(o, g, room)
}

// weighEvidence holds an estimate back from action while the growth may yet be a warm-up or a burst.
func (t *Tracker) weighEvidence(o *outlook, g *gauge, room float64) {
	climb, lasted := o.level-g.lowest, max(o.lasted-t.interval, t.interval)
	lifelong := lasted >= max(t.history.age()/2, 2*startUp)
	o.levelling = o.rest*3/4 < room
	o.estimate.Unproven = o.levelling || o.paused || g.seen < leastSamples || room > farthestReach*climb
	switch {
	case room <= o.gain/20:
		// The limit is too near to wait and see.
	case lasted < stepSamples*t.interval && !lifelong:
		o.estimate.Unproven = true
	case lasted < max(startUp, stepSamples*t.interval):
		o.estimate.LongestLead = duration(lasted / 2)
	default:
		o.estimate.LongestLead = duration(lasted * 4 / 3)
	}
}

// forever is longer than any forecast, and short enough to add to a time.
const forever = 100 * 365 * 24 * time.Hour

func duration(seconds float64) time.Duration {
	if !(seconds < forever.Seconds()) { // also where nothing grows, and the quotient is no number
		return forever
	}
	return time.Duration(seconds * float64(time.Second))
}
