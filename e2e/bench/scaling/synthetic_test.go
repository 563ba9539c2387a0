//go:build bench

package scaling

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"panacea/controller/scaling/simulate"
)

const minutesPerDay = 24 * 60

// A shape creates a load generator, which is called once per minute, in order.
type shape struct {
	name         string
	newGenerator func(random *rand.Rand) func(minute int) float64
}

// generate returns eight days of a shape, by the step.
func (s shape) generate(seed uint64) (rates []float64) {
	next := s.newGenerator(rand.New(rand.NewPCG(seed, 5)))
	for minute := range 8 * minutesPerDay {
		rates = append(rates, slices.Repeat([]float64{next(minute)}, int(time.Minute/simulate.Step))...)
	}
	return rates
}

// newMeanRevertingWalk returns a factor whose logarithm is an AR(1) process with step deviation size and time
// constant minutes.
func newMeanRevertingWalk(random *rand.Rand, size, minutes float64) func() float64 {
	var x float64
	return func() float64 {
		x += size*random.NormFloat64() - x/minutes
		return math.Exp(x)
	}
}

func computeDailyFactor(minute int, amplitude float64) float64 {
	return 1 - amplitude*math.Cos(2*math.Pi*float64(minute)/minutesPerDay)
}

var shapes = []shape{
	{"random walk", func(random *rand.Rand) func(int) float64 {
		walk := newMeanRevertingWalk(random, 0.03, 300)
		return func(int) float64 { return walk() }
	}},
	{"noisy days", func(random *rand.Rand) func(int) float64 {
		drift, noise := newMeanRevertingWalk(random, 0.015, 60), newMeanRevertingWalk(random, 0.08, 1.5)
		return func(minute int) float64 { return computeDailyFactor(minute, 0.6) * drift() * noise() }
	}},
	{"bursts", func(random *rand.Rand) func(int) float64 {
		noise, burst := newMeanRevertingWalk(random, 0.02, 5), 0.0
		return func(minute int) float64 {
			burst *= 0.93
			if random.IntN(240) == 0 {
				burst += 0.3 * random.ExpFloat64()
			}
			return computeDailyFactor(minute, 0.4) * (1 + burst) * noise()
		}
	}},
	{"plateaus", func(random *rand.Rand) func(int) float64 {
		noise, level, goal := newMeanRevertingWalk(random, 0.02, 2), 1.0, 1.0
		return func(int) float64 {
			if random.IntN(180) == 0 {
				goal = 0.4 + random.Float64()
			}
			level += (goal - level) / 15
			return level * noise()
		}
	}},
	{"office hours", func(random *rand.Rand) func(int) float64 {
		noise, level := newMeanRevertingWalk(random, 0.03, 10), 0.2
		return func(minute int) float64 {
			goal := 0.2
			if hour := minute % minutesPerDay / 60; hour >= 8 && hour < 18 && minute/minutesPerDay%7 < 5 {
				goal = 1
			}
			level += (goal - level) / 30
			return level * noise()
		}
	}},
	{"sessions", func(random *rand.Rand) func(int) float64 {
		var ends []int
		return func(minute int) float64 {
			ends = slices.DeleteFunc(ends, func(end int) bool { return end <= minute })
			for t := random.ExpFloat64(); t < 25*computeDailyFactor(minute, 0.5); t += random.ExpFloat64() {
				ends = append(ends, minute+int(min(2*math.Exp(random.ExpFloat64()/1.3), minutesPerDay))) // Pareto lengths
			}
			return float64(len(ends))
		}
	}},
}
