package dispatch

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"panacea/lb"
)

// minSlowStartFactor is the fraction of its weight that a target has when slow start begins.
const minSlowStartFactor = 0.05

type routingTable[P ConnPool] struct {
	Policy
	holdTimeout time.Duration
	// holdUntil is the earliest time at which a call that has no target is refused.
	holdUntil time.Time
	// blockingDrains are the draining targets during an outage.
	blockingDrains []*Target[P]
	tiers          [lb.TierCount][]candidate[P]
	// remotes receive their shares. ejectedRemotes receive only calls that no other target accepts.
	remotes, ejectedRemotes []candidate[P]
	sessions                map[string]*Target[P]
	classes                 []requestClass
}

type candidate[P ConnPool] struct {
	target *Target[P]
	// weight is at most 1; for a site it is the share.
	weight       float64
	servingSince time.Time
}

func (c *candidate[P]) computeWeight(now time.Time, ramp time.Duration) float64 {
	if age := now.Sub(c.servingSince); age < ramp {
		return c.weight * max(minSlowStartFactor, float64(age)/float64(ramp))
	}
	return c.weight
}

// pickTarget admits c at a target. If it returns nil, full reports whether a target was skipped for MaxPerTarget.
func (d *Dispatcher[P]) pickTarget(table *routingTable[P], c *Call, now time.Time) (t *Target[P], full bool) {
	if c.Session != "" {
		if t := table.sessions[c.Session]; t != nil && t.isAvailable.Load() && !c.hasTried(t.ID) {
			if t.admitCall(c, table, true, now) {
				return t, false
			}
			if table.isFull(t) {
				return nil, true
			}
		}
	}
	if len(table.remotes) > 0 && !c.FromRemote && len(c.tried) == 0 {
		if t := pickRemote(table.remotes, c, table.drawRemoteShare(c.Session), now); t != nil {
			return t, false
		}
	}
	for _, tier := range table.tiers {
		t, full = d.pickFromTier(table, tier, c, now)
		if t != nil || full {
			return t, full
		}
	}
	for _, t := range table.blockingDrains {
		if t.isAvailable.Load() && !c.hasTried(t.ID) && t.admitCall(c, table, false, now) {
			return t, false
		}
	}
	if !c.FromRemote {
		return pickRemote(slices.Concat(table.remotes, table.ejectedRemotes), c, math.Inf(-1), now), false
	}
	return nil, false
}

// drawRemoteShare returns a random number in [0, 1), or one within the share of the site that session names.
func (table *routingTable[P]) drawRemoteShare(session string) float64 {
	before := 0.0
	for _, site := range table.remotes {
		if site.target.Session == session {
			return before + site.weight/2
		}
		before += site.weight
	}
	return rand.Float64()
}

// pickRemote admits c at the first untried site whose cumulative share exceeds draw.
func pickRemote[P ConnPool](sites []candidate[P], c *Call, draw float64, now time.Time) *Target[P] {
	for _, site := range sites {
		draw -= site.weight
		if draw < 0 && !c.hasTried(site.target.ID) && site.target.admitCall(c, nil, false, now) {
			return site.target
		}
	}
	return nil
}

func (d *Dispatcher[P]) pickFromTier(table *routingTable[P], tier []candidate[P], c *Call,
	now time.Time) (_ *Target[P], full bool) {
	if len(tier) == 0 {
		return nil, false
	}
	best := 0
	if len(tier) > 1 {
		best = d.selectIndex(table, tier, now)
	}
	for i := range tier {
		t := tier[(best+i)%len(tier)].target
		switch {
		case c.hasTried(t.ID):
		case !table.isFull(t) && t.admitCall(c, table, false, now):
			return t, false
		default:
			full = true // or it was just removed from the table, which wakes the queue
		}
	}
	return nil, full
}

// selectIndex implements weighted round robin. With LeastRequests, a random second candidate wins if its load per
// weight would still be no higher (power of two choices), which is nearly as even as comparing all.
func (d *Dispatcher[P]) selectIndex(table *routingTable[P], tier []candidate[P], now time.Time) int {
	const maxSkips = 256
	var index int
	var weight float64
	for range maxSkips {
		step := d.cursor.Add(1)
		round := float64(step / uint64(len(tier)) % (1 << 32))
		index = int(step % uint64(len(tier)))
		// A target of weight w is selected in a fraction w of the rounds; the golden ratio staggers them.
		weight = tier[index].computeWeight(now, table.SlowStart)
		if _, phase := math.Modf(round*weight + float64(index)*math.Phi); phase < weight {
			break
		}
	}
	if table.LeastRequests {
		alternative := (index + 1 + rand.IntN(len(tier)-1)) % len(tier)
		alternativeWeight := tier[alternative].computeWeight(now, table.SlowStart)
		if (table.readLoad(tier[alternative].target)+1)*weight <= table.readLoad(tier[index].target)*alternativeWeight {
			return alternative
		}
	}
	return index
}

func (c *Call) hasTried(id string) bool { return slices.Contains(c.tried, id) }
