package predictor

import (
	"slices"
	"time"

	"panacea/internal/fleet"
)

const (
	// A run is replayed with a forecast at about this many moments of its second half.
	studiedMoments = 16
	// A failure was foreseen if a switch that takes this share of the life would have been in time.
	foresight = 0.02
	// The bound is tested against this share of the climb.
	testedClimb = 0.8
	// Growth of less than this share of the level, in half a life, is drift.
	drift = 0.02
	// A warm-up is at least this share of the level that it ends at, and this many times faster than what follows.
	leastWarmUp, warmUpContrast = 0.15, 4
)

// RunSummary is the little of a run that learning needs. Its fields are a stored format.
type RunSummary struct {
	Run   string    `json:"run"`
	Began time.Time `json:"began"`
	// Lasted counts from the first request.
	Lasted time.Duration `json:"lasted_ns"`
	Live   bool          `json:"live,omitempty"`
	// Idle means that no request ever came.
	Idle   bool            `json:"idle,omitempty"`
	Ending fleet.Ending    `json:"ending,omitempty"`
	Kill   fleet.KillCause `json:"kill,omitempty"`
	// Surprise marks a failure that the stated limits gave no warning of.
	Surprise bool                            `json:"surprise,omitempty"`
	Growth   [fleet.Resources]ResourceGrowth `json:"wear"`
	// Ratios are the true times to a level that the run passed, over the uncalibrated lower bounds
	// for that level. They are known for a run that was cut short too, and say nothing of where it fails.
	Ratios []float32 `json:"ratios,omitempty"`
}

// ResourceGrowth is one resource's part in a RunSummary. It is zero if the resource was not measured.
type ResourceGrowth struct {
	// Reached is the level at the end: the peak, or for a heap what collections leave.
	Reached float64 `json:"reached"`
	Lowest  float64 `json:"lowest"`
	Limit   float64 `json:"limit,omitempty"`
	// PerSecond and PerRequest are the growth in the second half of the run, and zero if none was sustained.
	PerSecond  float64 `json:"per_second,omitempty"`
	PerRequest float64 `json:"per_request,omitempty"`
	// Base is the level without that growth.
	Base float64 `json:"base"`
	// Lingered is the share of the run spent on the last tenth of the climb.
	Lingered float64 `json:"lingered,omitempty"`
	// WarmUp is the growth at the start, if it was seen to stop.
	WarmUp WarmUp `json:"warm_up,omitzero"`
}

// Share is how much of the stated limit was reached, or zero if there is none.
func (w ResourceGrowth) Share() float64 {
	if w.Limit == 0 {
		return 0
	}
	return w.Reached / w.Limit
}

// SummarizeRun sums up a run. It reports false for one that is too short to teach anything.
func SummarizeRun(run fleet.Run) (RunSummary, bool) {
	samples, t := beforeSlowness(run), NewTracker(Prior{})
	for i := range samples {
		t.record(&samples[i])
	}
	if len(t.history) < 2*leastSamples {
		return RunSummary{}, false
	}
	l := RunSummary{Run: run.Label, Began: samples[0].Time, Lasted: duration(t.history.age()), Idle: t.idle && t.loadKnown, Ending: run.Ending, Kill: run.Kill}
	for r := range fleet.Resources {
		if t.measures(r) {
			l.Growth[r] = t.wear(r)
		}
	}
	l.Surprise = run.Ending != fleet.Censored && !foreseen(samples, l.Lasted)
	if leading, ok := l.leading(); ok {
		l.Ratios = t.boundRatios(samples, leading)
	}
	return l, true
}

// leading returns the growing resource that came nearest to its limit.
func (l *RunSummary) leading() (leading fleet.Resource, ok bool) {
	for _, r := range fleet.Exhaustible {
		if w := l.Growth[r]; w.PerSecond > 0 && (!ok || w.Share() > l.Growth[leading].Share()) {
			leading, ok = r, true
		}
	}
	return leading, ok
}

// beforeSlowness leaves out the slow spell that ended a run, since its cause lies before it.
func beforeSlowness(run fleet.Run) []fleet.Sample {
	end := len(run.Samples)
	for run.Ending == fleet.TooSlow && end > 0 && len(run.Samples)-end < len(run.Samples)/4 {
		if latency := run.Samples[end-1].Use[fleet.Latency]; !latency.Limit.Known || latency.Used.Value < latency.Limit.Value {
			break
		}
		end--
	}
	return run.Samples[:end]
}

func (t *Tracker) wear(r fleet.Resource) ResourceGrowth {
	g, o := &t.gauges[r], t.look(r, t.gauges[r].statedLimit())
	w := ResourceGrowth{Reached: o.level, Lowest: g.lowest, Limit: g.use.Limit.Value, Base: o.level}
	if r == fleet.Heap && t.runtime.heapRetained {
		w.Reached = g.level // a late step is retained data, not a tooth of garbage
	}
	floor := g.teeth.settled(r, t.history.troughs(r, nil), g.statedLimit())
	course := t.history.peaks(r, nil)
	switch r {
	case fleet.Latency:
		course = t.history.trend(r, nil)
		floor = course
	case fleet.Heap:
		course = floor
	}
	if len(course) <= minParts || len(floor) <= minParts {
		return w
	}
	_, below := floor.secondHalf()
	if _, above := course.secondHalf(); below > 2*above && below > g.teeth.deepest()/4 {
		course = floor // an old spike hides the growth from the peaks
	}
	first, last := course[0], course.last()
	near := course[slices.IndexFunc(course, func(at point) bool { return at.level >= last.level-(last.level-first.level)/10 })]
	w.Lingered = (last.seconds - near.seconds) / (last.seconds - first.seconds)
	if r != fleet.Latency {
		w.WarmUp = course.warmUp(r)
	}
	// Less than this is drift, the tail of a warm-up, or one tooth of a sawtooth outdoing the others.
	least := max(drift*last.level, (last.level-g.lowest)/20, g.teeth.deepest()/4)
	from, gain := course.secondHalf()
	if o.found() && gain > least && below > gain/2 {
		w.PerSecond = gain / (last.seconds - from.seconds)
		w.Base = from.level - w.PerSecond*(from.seconds-first.seconds)
		if last.requests > from.requests {
			w.PerRequest = gain / (last.requests - from.requests)
		}
	}
	return w
}

// secondHalf returns the middle of the envelope, and the gain since without any one-off step.
func (e envelope) secondHalf() (from point, gain float64) {
	var p parts
	p.divide(e, wallClock, e[0].seconds)
	p.trim()
	return p.edges[p.n/2], p.sum(p.n/2, p.n)
}

// warmUp finds where the course bends most, if it grew far faster before that than for at least as long after.
func (e envelope) warmUp(r fleet.Resource) WarmUp {
	var p parts
	p.divide(e, wallClock, e[0].seconds)
	first, last := p.edges[0], p.edges[p.n]
	knee, bend := 0, 0.0
	for k := 1; k < p.n; k++ {
		if above := p.edges[k].level - first.level - (last.level-first.level)*float64(k)/float64(p.n); above > bend {
			knee, bend = k, above
		}
	}
	climb := p.sum(0, knee)
	if knee == 0 || knee > p.n/2 || climb < leastWarmUp*p.edges[knee].level || climb/float64(knee) < warmUpContrast*p.sum(knee, p.n)/float64(p.n-knee) {
		return WarmUp{}
	}
	return WarmUp{Resource: r, Level: p.edges[knee+1].level, Takes: duration(p.edges[knee].seconds - first.seconds)}
}

// sampleEnd replays samples, and calls visit at evenly spaced moments within span of the last.
func sampleEnd(samples []fleet.Sample, span time.Duration, visit func(t *Tracker, left time.Duration)) {
	t, end, next := NewTracker(Prior{}), samples[len(samples)-1].Time, span
	for i := range samples {
		if left := end.Sub(samples[i].Time); t.record(&samples[i]) && left <= next && left > 0 {
			visit(t, left)
			next = left - span/studiedMoments
		}
	}
}

func foreseen(samples []fleet.Sample, life time.Duration) (due bool) {
	lead := time.Duration(foresight * float64(life))
	sampleEnd(samples, life/4, func(t *Tracker, left time.Duration) {
		due = due || left >= lead && t.foresee().Due(lead)
	})
	return due
}

// boundRatios tests the lower bound against a level that the run passed well before its end. The end
// itself would mislead: runs are restarted just after a spurt, so every bound would seem too long.
func (t *Tracker) boundRatios(samples []fleet.Sample, r fleet.Resource) (ratios []float32) {
	course := t.history.peaks(r, nil)
	if r == fleet.Heap {
		course = t.history.troughs(r, nil)
	}
	var p parts
	p.divide(course, wallClock, course[0].seconds)
	whole := p.sum(0, p.n)
	if p.trim(); p.sum(0, p.n) < whole {
		return nil // no scale would make a bound foresee a one-off step
	}
	level := course[0].level + testedClimb*whole
	passed := course[slices.IndexFunc(course, func(at point) bool { return at.level >= level })]
	end := slices.IndexFunc(samples, func(s fleet.Sample) bool { return s.Time.Sub(t.start) >= duration(passed.seconds) })
	if end < 0 {
		return nil
	}
	sampleEnd(samples[:end+1], duration(passed.seconds/2), func(then *Tracker, left time.Duration) {
		if !then.measures(r) {
			return
		}
		if e := then.look(r, level).estimate; e.Predicted {
			const far = 4 // all that matters of a bound this safe is that it held
			ratios = append(ratios, float32(min(left.Seconds()/e.Lower.Seconds(), far)))
		}
	})
	return ratios
}
