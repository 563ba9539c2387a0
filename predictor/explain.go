package predictor

import (
	"fmt"
	"math"

	"panacea/internal/fleet"
)

// Explain gives the reasoning behind the last forecast, for each resource that is measured.
func (t *Tracker) Explain() []ResourceForecast {
	var courses []ResourceForecast
	for r := range fleet.Resources {
		if !t.measures(r) {
			continue
		}
		use, _ := t.limit(r)
		limit := math.Inf(1)
		if use.Limit.Known {
			limit = use.Limit.Value
		}
		o := t.look(r, limit)
		worst := t.worst(r, o, limit)
		course := ResourceForecast{Resource: r, Use: use, Estimate: t.estimate(r, worst), Reason: t.reason(r, use, worst)}
		if o.found() {
			course.PerSecond = fleet.Known(o.perSecond)
			if requests := o.to.requests - o.from.requests; requests > 0 {
				course.PerRequest = fleet.Known(o.gain / requests)
			}
		}
		courses = append(courses, course)
	}
	return courses
}

func (t *Tracker) reason(r fleet.Resource, use fleet.Use, o outlook) string {
	g := &t.gauges[r]
	limit := "the limit of " + r.Format(use.Limit.Value)
	if use.Source == LearnedSource {
		limit = "the learned ceiling of " + r.Format(use.Limit.Value)
	}
	switch {
	case g.exhausted(r):
		return fmt.Sprintf("at or above %s for %d samples", limit, g.over)
	case o.hazard == fatalResize:
		return fmt.Sprintf("an array is copied to a larger one whenever it is full, and the next copy, in at least %s, will not fit under %s",
			fleet.FormatDuration(o.estimate.Lower), limit)
	case r == fleet.Memory && !o.found() && t.isHeapBounded(use.Limit.Value):
		return fmt.Sprintf("at %s with no sustained growth outside the Java heap, which is limited to %s",
			r.Format(g.level), r.Format(t.runtime.heapMax))
	case g.seen <= minParts:
		return "too few samples for a forecast"
	case t.warmingUp(r, o):
		return fmt.Sprintf("at %s, within this pool's warm-up baseline", r.Format(g.level))
	case !o.found():
		return fmt.Sprintf("at %s with no sustained growth", r.Format(g.level))
	}
	subject, level := "grew", o.level
	if o.ofTroughs {
		subject = "its floor grew"
	}
	switch o.hazard {
	case fallingLimit:
		subject, level = "its limit is falling, and the headroom shrank", max(g.statedLimit()-o.level, 0)
	case nextDoubling:
		limit = fmt.Sprintf("%s, where a table that keeps doubling would exceed %s", r.Format(o.failsAt), limit)
	case fullGenerations:
		limit = fmt.Sprintf("%s, the most that this collector can retain under %s", r.Format(o.failsAt), limit)
	}
	grew := fmt.Sprintf("%s by %s in %s to %s", subject, r.Format(o.gain),
		fleet.FormatDuration(duration(o.to.seconds-o.from.seconds)), r.Format(level))
	switch {
	case !use.Limit.Known:
		return grew + ", but no limit is known"
	case !o.estimate.Predicted:
		return grew + ", too little to predict reaching " + limit
	case o.levelling:
		return grew + ", but is leveling off below " + limit
	}
	return fmt.Sprintf("%s; at that rate it takes %s (lower bound %s) to reach %s",
		grew, fleet.FormatDuration(o.estimate.Median), fleet.FormatDuration(o.estimate.Lower), limit)
}
