package predictor

import (
	"cmp"
	"math"
	"time"

	"panacea/internal/fleet"
)

// A resource that has gone unmeasured for this many samples is no longer forecast.
const staleSamples = 10

// A warm-up is waited out only if it ends below this share of the limit, so that a leak can still be caught.
const roomyShare = 0.9

// Tracker follows one run, in about 17 KB however long it lasts. It is not safe for concurrent use.
type Tracker struct {
	prior     Prior
	history   history
	gauges    [fleet.Resources]gauge
	table     doubling // in memory
	collector collector
	runtime   runtimeFeatures
	start     time.Time
	interval  float64 // the usual seconds between samples
	load      float64 // the latest known requests a second
	loadKnown bool
	idle      bool // no request has come yet
	forecast  Forecast
}

// NewTracker starts to follow a run, at its start or in its middle.
func NewTracker(prior Prior) *Tracker { return &Tracker{prior: prior} }

// SetPrior applies newer learning from the next sample on, keeping what the run has shown so far.
func (t *Tracker) SetPrior(prior Prior) { t.prior = prior }

// Observe takes the run's next sample and forecasts from it and the earlier ones.
// A sample that is no later than the last one is ignored.
func (t *Tracker) Observe(sample fleet.Sample) Forecast {
	if t.record(&sample) {
		t.forecast = t.foresee()
	}
	return t.forecast
}

func (t *Tracker) foresee() (forecast Forecast) {
	for r := range fleet.Resources {
		limit, ending := t.limit(r)
		if !limit.Limit.Known || !t.measures(r) {
			continue
		}
		soonest := &forecast.Crash
		if ending == fleet.TooSlow {
			soonest = &forecast.Threshold
		}
		o := t.worst(r, t.look(r, limit.Limit.Value), limit.Limit.Value)
		*soonest = pressing(*soonest, t.estimate(r, o), t.horizon())
	}
	return forecast
}

// horizon stands in for the lead, which a tracker is not told: one longer than the run is seldom acted on.
func (t *Tracker) horizon() time.Duration { return duration(t.history.age()) }

func (t *Tracker) measures(r fleet.Resource) bool {
	g := &t.gauges[r]
	// A quiet service has a latency only now and then, and it is no less true for that.
	return g.seen > 0 && (g.missed < staleSamples || r == fleet.Latency && g.missed < maxBuckets)
}

func (t *Tracker) estimate(r fleet.Resource, o outlook) Estimate {
	switch {
	case t.gauges[r].exhausted(r):
		return Estimate{Predicted: true, Cause: r}
	case o.hazard == fatalResize:
		return o.estimate
	case t.warmingUp(r, o) || !o.estimate.Predicted:
		return Estimate{}
	}
	ceiling, _ := t.prior.ceiling(r, &t.gauges[r])
	o.estimate.FailsAt = cmp.Or(o.failsAt, ceiling.Level)
	return o.estimate
}

func (t *Tracker) warmingUp(r fleet.Resource, o outlook) bool {
	for _, usual := range t.prior.WarmUps {
		if usual.Resource == r {
			return usual.Covers(duration(t.history.age()), o.level) && usual.Level < roomyShare*t.gauges[r].statedLimit()
		}
	}
	return false
}

// limit returns the tighter of the stated limit and a learned ceiling, and how the run would end there.
func (t *Tracker) limit(r fleet.Resource) (fleet.Use, fleet.Ending) {
	use, ending := t.gauges[r].use, fleet.Crashed
	if r == fleet.Latency {
		ending = fleet.TooSlow
	}
	if ceiling, ok := t.prior.ceiling(r, &t.gauges[r]); ok {
		use.Limit, use.Source, ending = fleet.Known(ceiling.Level), LearnedSource, ceiling.Ending
	}
	return use, ending
}

// record adds a sample to the history, and reports whether it was new.
func (t *Tracker) record(sample *fleet.Sample) bool {
	if usable(sample.RequestsPerSecond) {
		t.load, t.loadKnown = sample.RequestsPerSecond.Value, true
	}
	// A standby's life begins with its first request, unless it was ageing even while idle.
	if t.idle && t.load > 0 {
		if t.idle = false; !t.foresee().Soonest().Predicted {
			t.history = t.history[:0]
		}
	}
	var at moment
	if len(t.history) == 0 {
		t.start, t.idle, t.gauges = sample.Time, t.load == 0, [fleet.Resources]gauge{}
		t.table, t.collector = doubling{}, collector{}
	} else {
		before := t.history.now()
		at.seconds = sample.Time.Sub(t.start).Seconds()
		gap := at.seconds - before.seconds
		if gap < time.Millisecond.Seconds() {
			return false
		}
		at.requests = before.requests + gap*t.load
		if t.interval == 0 {
			t.interval = gap
		}
		t.interval += (math.Min(gap, 4*t.interval) - t.interval) / 8 // an outage is not the usual gap
	}
	t.measure(sample, at)
	return true
}

func (t *Tracker) measure(sample *fleet.Sample, at moment) {
	b := newBucket(at)
	t.runtime = readRuntimeFeatures(sample.Features)
	for r := range fleet.Resources {
		if g := &t.gauges[r]; g.read(r, sample.Use[r]) {
			b.set(r, g.level)
		}
	}
	if g := &t.gauges[fleet.Memory]; b.has(fleet.Memory) {
		t.table.notice(g.level, at.seconds)
		if t.runtime.heapMax > 0 {
			b.set(nonHeapMemory, g.level-t.runtime.heapResident)
		}
		if g.use.Limit.Known {
			b.set(squeeze, -g.use.Limit.Value)
		}
	}
	if g := &t.gauges[fleet.Heap]; b.has(fleet.Heap) {
		t.collector.notice(g.level, g.use.Limit.Value, at.seconds)
	}
	t.history = t.history.add(b)
	for r := range fleet.Resources {
		if b.has(r) && r != fleet.Latency {
			t.gauges[r].teeth.notice(t.history, r)
		}
	}
}
