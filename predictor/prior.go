package predictor

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"panacea/internal/fleet"
)

// LearnedSource is the Source of a limit that is a learned ceiling.
const LearnedSource = "learned"

// A run this many times past a ceiling has shown that it has none there.
const disproved = 1.1

// Prior is what a pool's past runs have taught. The zero value is untrained.
type Prior struct {
	// Ceilings are the levels, below any stated limit, at which runs have failed.
	Ceilings []Ceiling `json:"ceilings,omitempty"`
	WarmUps  []WarmUp  `json:"warm_ups,omitempty"`
	// BoundScale multiplies lower bounds so that they hold nine times in ten. Zero means 1.
	BoundScale float64 `json:"bound_scale,omitempty"`
}

// Scale is BoundScale, with zero spelled out.
func (p Prior) Scale() float64 { return cmp.Or(p.BoundScale, 1) }

// MergeWith returns p, with what it does not know taken from base.
func (p Prior) MergeWith(base Prior) Prior {
	return Prior{
		Ceilings:   withOthers(p.Ceilings, base.Ceilings, func(c Ceiling) fleet.Resource { return c.Resource }),
		WarmUps:    withOthers(p.WarmUps, base.WarmUps, func(w WarmUp) fleet.Resource { return w.Resource }),
		BoundScale: cmp.Or(p.BoundScale, base.BoundScale),
	}
}

// WithoutUnconfirmed returns the prior for a run that is to test the doubted ceilings, which is p without them.
func (p Prior) WithoutUnconfirmed() Prior {
	p.Ceilings = slices.DeleteFunc(slices.Clone(p.Ceilings), func(c Ceiling) bool { return c.Unconfirmed })
	return p
}

// withOthers returns own, and those of others that are about another resource.
func withOthers[T any](own, others []T, about func(T) fleet.Resource) []T {
	return append(slices.DeleteFunc(slices.Clone(others), func(other T) bool {
		return slices.ContainsFunc(own, func(t T) bool { return about(t) == about(other) })
	}), own...)
}

// Describe gives one phrase for each thing that is known.
func (p Prior) Describe() (phrases []string) {
	for _, ceiling := range p.Ceilings {
		phrases = append(phrases, ceiling.String())
	}
	for _, warmUp := range p.WarmUps {
		phrases = append(phrases, warmUp.String())
	}
	if p.BoundScale != 0 {
		phrases = append(phrases, fmt.Sprintf("lower bounds are scaled by %.2f for 90%% coverage", p.BoundScale))
	}
	return phrases
}

// Ceiling is a limit that no sample states.
type Ceiling struct {
	Resource fleet.Resource `json:"resource"`
	// Level is where runs usually fail, and Margin how far short of it they may.
	Level  float64 `json:"level"`
	Margin float64 `json:"margin,omitempty"`
	// Under is the stated limit of the runs that failed, or zero if they had none.
	Under float64 `json:"under,omitempty"`
	// Ending is how runs fail there.
	Ending fleet.Ending `json:"ending"`
	// Failures is the number of runs that it rests on.
	Failures int `json:"failures,omitempty"`
	// Unconfirmed means that the failure may have been chance, and that it is time for one run to find out.
	Unconfirmed bool `json:"doubted,omitempty"`
}

func (c Ceiling) String() string {
	verb, basis := "crash", "one failure"
	if c.Ending == fleet.TooSlow {
		verb = "miss the latency objective"
	}
	if c.Failures > 1 {
		basis = fmt.Sprintf("%d failures", c.Failures)
	}
	if c.Unconfirmed {
		basis += ", unconfirmed"
	}
	return fmt.Sprintf("runs %s when %s reaches about %s (from %s)", verb, c.Resource, c.Resource.Format(c.Level), basis)
}

// SameLimit reports whether what was seen under one stated limit holds under the other. Zero is an
// unknown limit. The slack is for a host's limit, which moves with what else runs there.
func SameLimit(a, b float64) bool { return a == 0 || b == 0 || max(a, b) < 1.3*min(a, b) }

// ceiling returns the first learned ceiling that is tighter than the stated limit and holds for this run.
func (p Prior) ceiling(r fleet.Resource, g *gauge) (Ceiling, bool) {
	for _, c := range p.Ceilings {
		stated := g.use.Limit.Value
		if c.Resource == r && (stated == 0 || c.Level < stated) && SameLimit(c.Under, stated) &&
			g.floor < disproved*c.Level {
			return c, true
		}
	}
	return Ceiling{}, false
}

// WarmUp is growth that usually stops by itself.
type WarmUp struct {
	Resource fleet.Resource `json:"resource"`
	// Level is the highest that it goes.
	Level float64 `json:"level"`
	// Takes is the time from the first request by which it is over.
	Takes time.Duration `json:"takes_ns"`
}

func (w WarmUp) String() string {
	level := w.Level
	if w.Resource == fleet.Threads || w.Resource == fleet.FDs {
		level = math.Ceil(level)
	}
	return fmt.Sprintf("warm-up baseline of %s: %s within %s", w.Resource, w.Resource.Format(level),
		fleet.FormatDuration(w.Takes))
}

// Covers reports whether a run of this age, at this level, may still be warming up.
func (w WarmUp) Covers(age time.Duration, level float64) bool {
	return age <= w.Takes && level <= w.Level
}
