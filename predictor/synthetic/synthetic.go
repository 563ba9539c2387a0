// Package synthetic generates seeded runs of simulated services, so that forecasts can be checked on
// shapes and time scales that no recording covers.
package synthetic

import (
	"math"
	"math/rand/v2"
	"time"

	"panacea/internal/fleet"
)

// Limit is the limit of every synthetic resource.
const Limit = 1 << 30

// Scale is how long runs last and how they are sampled.
type Scale struct {
	// Life is about how long a failing run lasts. A healthy one is watched for twice as long.
	Life     time.Duration
	Interval time.Duration
	// Uneven makes each gap between a fifth and nine fifths of Interval.
	Uneven bool
	// NoLoad leaves the request rate out of the samples.
	NoLoad bool
}

// step is a behavior's input at each sample. Time and work are in lifetimes: each sums to about 1 over a run.
type step struct {
	age, elapsed, work float64
	load               float64 // relative to the mean
}

// behavior returns the share of the limit in use after a step, and whether the service failed.
type behavior func(step) (share float64, failed bool)

// Service is a kind of service. Each run draws its own sizes and rates.
type Service struct {
	Name        string
	Resource    fleet.Resource
	Healthy     bool
	newLoad     func(randomSource) func(step) float64
	newBehavior func(randomSource) behavior
}

type randomSource struct{ *rand.Rand }

func (d randomSource) uniform(low, high float64) float64 { return low + (high-low)*d.Float64() }

// Run generates one run of the service.
func (s Service) Run(seed uint64, scale Scale) fleet.Run {
	d := randomSource{rand.New(rand.NewPCG(seed, uint64(len(s.Name))))} //nolint:gosec // a simulation
	load, advance := s.newLoad(d), s.newBehavior(d)
	run := fleet.Run{Label: s.Name}
	now := time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
	for at := (step{}); at.age < 2 || !s.Healthy; {
		gap := scale.Interval
		if scale.Uneven {
			gap = time.Duration(float64(gap) * d.uniform(0.2, 1.8))
		}
		now = now.Add(gap)
		at.elapsed = gap.Seconds() / scale.Life.Seconds()
		at.age += at.elapsed
		at.load = load(at) * d.uniform(0.8, 1.2)
		at.work = at.load * at.elapsed
		share, failed := advance(at)
		sample := fleet.Sample{Time: now}
		sample.Use[s.Resource] = fleet.Use{Used: fleet.Known(math.Round(share * Limit)), Limit: fleet.Known(Limit)}
		if !scale.NoLoad {
			sample.RequestsPerSecond = fleet.Known(100 * at.load)
		}
		run.Samples = append(run.Samples, sample)
		if failed && !s.Healthy {
			run.Ending = fleet.Crashed
			if s.Resource == fleet.Latency {
				run.Ending = fleet.TooSlow
			}
			break
		}
	}
	return run
}

func newSteadyLoad(randomSource) func(step) float64 { return func(step) float64 { return 1 } }

// newRandomWalkLoad returns a mean-reverting load whose correlation time is a fifth of the lifetime.
func newRandomWalkLoad(d randomSource) func(step) float64 {
	const spread, correlationTime = 0.35, 0.2
	level := spread * d.NormFloat64()
	return func(at step) float64 {
		decay := math.Exp(-at.elapsed / correlationTime)
		level = decay*level + spread*math.Sqrt(1-decay*decay)*d.NormFloat64()
		return math.Exp(level)
	}
}

// newDailyLoad returns a sinusoidal load with several periods in a lifetime.
func newDailyLoad(d randomSource) func(step) float64 {
	days, phase := d.uniform(3, 12), d.Float64()
	return func(at step) float64 { return 1 + 0.8*math.Sin(2*math.Pi*(at.age*days+phase)) }
}

// newIntermittentLoad returns a load that is zero for two fifths of the time.
func newIntermittentLoad(d randomSource) func(step) float64 {
	periodCount := d.uniform(3, 8)
	return func(at step) float64 {
		if _, phase := math.Modf(at.age * periodCount); phase > 0.6 {
			return 0
		}
		return 1 / 0.6
	}
}

// newStandbyLoad returns a load that is zero for one to four lifetimes, and then constant.
func newStandbyLoad(d randomSource) func(step) float64 {
	wait := d.uniform(1, 4)
	return func(at step) float64 {
		if at.age < wait {
			return 0
		}
		return 1
	}
}
