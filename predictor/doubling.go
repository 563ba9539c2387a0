package predictor

const (
	// A leap is a rise by this share of the level from one sample to the next.
	leastLeap = 0.08
	// Each leap of a table, and the growth that leads up to it, is about twice the one before.
	leastRatio, mostRatio = 1.4, 3
	// The next leap may come when this share of the expected growth is done, and is off once that share is.
	earliestFill, latestFill = 0.9, 1.5
)

// leap is a sudden rise that was kept.
type leap struct{ from, to, seconds float64 }

func (l leap) size() float64 { return l.to - l.from }

// doubling recognises a table that doubles whenever it is full: its entries make the level
// creep, and each rehash makes it leap.
type doubling struct {
	leaps    [3]leap
	previous float64
	leaping  bool
}

func (d *doubling) latest() *leap { return &d.leaps[len(d.leaps)-1] }

func (d *doubling) notice(level, seconds float64) {
	leaping := d.previous > 0 && level > (1+leastLeap)*d.previous
	switch {
	case leaping && !d.leaping:
		d.leaps = [3]leap{d.leaps[1], d.leaps[2], {d.previous, level, seconds}}
	case leaping || level < d.latest().to: // the sample fell within the rehash, or the old table has been freed since
		d.latest().to = level
	}
	d.previous, d.leaping = level, leaping
}

// fatalAt returns the level at which the table will next be full, if that leap would pass the limit.
func (d *doubling) fatalAt(limit float64) (level float64, fatal bool) {
	a, b, c := d.leaps[0], d.leaps[1], d.leaps[2]
	doubled := func(before, after float64) bool { return after > leastRatio*before && after < mostRatio*before }
	if a.from == 0 || !doubled(a.size(), b.size()) || !doubled(b.size(), c.size()) || !doubled(b.from-a.to, c.from-b.to) {
		return 0, false
	}
	fill := 2 * (c.from - b.to)
	return c.to + earliestFill*fill, c.to+fill+2*c.size() > (1-reserveOfLimit)*limit && d.previous < c.to+latestFill*fill
}
