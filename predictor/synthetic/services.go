package synthetic

import (
	"math"
	"slices"

	"panacea/internal/fleet"
)

// Services lists every kind of service, failing ones first. The length of a name is part of its runs' seed.
var Services = []Service{
	{"steady leak", fleet.Memory, false, newSteadyLoad, newRequestLeak},
	{"leak under wandering load", fleet.Memory, false, newRandomWalkLoad, newRequestLeak},
	{"leak under daily load", fleet.Memory, false, newDailyLoad, newRequestLeak},
	{"leak with idle spells", fleet.FDs, false, newIntermittentLoad, newRequestLeak},
	{"leak after standby", fleet.Memory, false, newStandbyLoad, newRequestLeak},
	{"timed leak", fleet.Threads, false, newRandomWalkLoad, newTimedLeak},
	{"leak in jumps", fleet.Memory, false, newRandomWalkLoad, newStepwiseLeak},
	{"leak after warm-up", fleet.Memory, false, newRandomWalkLoad, newLeakAfterWarmUp},
	{"leak with a step", fleet.Memory, false, newRandomWalkLoad, newLeakWithStep},
	{"leak after a spike", fleet.Memory, false, newRandomWalkLoad, newLeakAfterSpike},
	{"late leak", fleet.Memory, false, newSteadyLoad, newLateLeak},
	{"quickening leak", fleet.Memory, false, newSteadyLoad, newAcceleratingLeak},
	{"leak under a sawtooth", fleet.Memory, false, newRandomWalkLoad, newSawtooth(1)},
	{"heap leak", fleet.Heap, false, newRandomWalkLoad, newCollectedHeap(1)},
	{"slowdown", fleet.Latency, false, newRandomWalkLoad, newNoisyLatency(1)},

	{"warm-up", fleet.Memory, true, newRandomWalkLoad, newWarmUp},
	{"cache that fills", fleet.Memory, true, newRandomWalkLoad, newFillingCache},
	{"high plateau", fleet.Memory, true, newRandomWalkLoad, newHighPlateau},
	{"one-off step", fleet.Memory, true, newRandomWalkLoad, newSingleStep},
	{"use that follows load", fleet.FDs, true, newDailyLoad, newLoadProportionalUse},
	{"sawtooth", fleet.Memory, true, newRandomWalkLoad, newSawtooth(0)},
	{"busy heap", fleet.Heap, true, newRandomWalkLoad, newCollectedHeap(0)},
	{"noisy latency", fleet.Latency, true, newRandomWalkLoad, newNoisyLatency(0)},
}

// Named returns the service of that name, which must exist.
func Named(name string) Service {
	return Services[slices.IndexFunc(Services, func(s Service) bool { return s.Name == name })]
}

// failAtLimit fails at the limit. The shape is given the age and all the work done so far.
func failAtLimit(d randomSource, shape func(age, work float64) float64) behavior {
	work, noise := 0.0, d.uniform(0, 0.004)
	return func(at step) (float64, bool) {
		work += at.work
		share := shape(at.age, work) + noise*d.NormFloat64()
		return share, share >= 1
	}
}

func newRequestLeak(d randomSource) behavior {
	base := d.uniform(0.05, 0.5)
	return failAtLimit(d, func(_, work float64) float64 { return base + (1-base)*work })
}

func newTimedLeak(d randomSource) behavior {
	base := d.uniform(0.05, 0.5)
	return failAtLimit(d, func(age, _ float64) float64 { return base + (1-base)*age })
}

func newStepwiseLeak(d randomSource) behavior {
	level, count := d.uniform(0.05, 0.3), d.uniform(20, 80)
	size, next := (1-level)/count, 0.0
	return failAtLimit(d, func(_, work float64) float64 {
		for ; next < work; next += d.ExpFloat64() / count {
			level += size * d.uniform(0, 2)
		}
		return level
	})
}

func newLeakAfterWarmUp(d randomSource) behavior {
	warm, duration := d.uniform(0.3, 0.7), d.uniform(0.02, 0.1)
	return failAtLimit(d, func(_, work float64) float64 {
		return 0.05 + warm*(1-math.Exp(-work/duration)) + (0.95-warm)*work
	})
}

func newLeakWithStep(d randomSource) behavior {
	size, at := d.uniform(0.15, 0.35), d.uniform(0.2, 0.7)
	return failAtLimit(d, func(_, work float64) float64 {
		return 0.1 + (0.9-size)*work + size*computeRamp(work, at, 0.002)
	})
}

func newLeakAfterSpike(d randomSource) behavior {
	at := d.uniform(0.1, 0.5)
	return failAtLimit(d, func(_, work float64) float64 {
		return max(0.2+0.8*work, 0.93*(computeRamp(work, at, 0.002)-computeRamp(work, at+0.02, 0.002)))
	})
}

func newLateLeak(d randomSource) behavior {
	base, at := d.uniform(0.2, 0.7), d.uniform(0.5, 0.8)
	return failAtLimit(d, func(age, _ float64) float64 { return base + (1-base)*max(age-at, 0)/(1-at) })
}

func newAcceleratingLeak(d randomSource) behavior {
	power := d.uniform(1.5, 3)
	return failAtLimit(d, func(age, _ float64) float64 { return 0.2 + 0.8*math.Pow(age, power) })
}

// computeRamp rises from 0 to 1, beginning at from.
func computeRamp(x, from, duration float64) float64 { return min(max((x-from)/duration, 0), 1) }

func newWarmUp(d randomSource) behavior {
	top, duration := d.uniform(0.5, 0.88), d.uniform(0.02, 0.3)
	return failAtLimit(d, func(_, work float64) float64 { return top - (top-0.1)*math.Exp(-work/duration) })
}

func newFillingCache(d randomSource) behavior {
	top, duration := d.uniform(0.4, 0.7), d.uniform(0.25, 0.8)
	return failAtLimit(d, func(_, work float64) float64 { return 0.1 + (top-0.1)*computeRamp(work, 0, duration) })
}

func newHighPlateau(d randomSource) behavior {
	top, duration := d.uniform(0.88, 0.96), d.uniform(0.001, 0.01)
	return failAtLimit(d, func(age, _ float64) float64 { return 0.3 + (top-0.3)*computeRamp(age, 0, duration) })
}

func newSingleStep(d randomSource) behavior {
	base, top, at, duration := d.uniform(0.2, 0.5), d.uniform(0.7, 0.92), d.uniform(0.3, 1.5), d.uniform(0.001, 0.01)
	return failAtLimit(d, func(age, _ float64) float64 { return base + (top-base)*computeRamp(age, at, duration) })
}

func newLoadProportionalUse(d randomSource) behavior {
	size := d.uniform(0.1, 0.25)
	return func(at step) (float64, bool) { return 0.2 + size*at.load, false }
}

// newSawtooth accumulates garbage up to a fixed amount above the live data, and fails when the sum reaches the
// limit.
func newSawtooth(leakFactor float64) func(randomSource) behavior {
	return func(d randomSource) behavior {
		base, depth, count := d.uniform(0.2, 0.5), d.uniform(0.1, 0.3), d.uniform(8, 40)
		return failAtLimit(d, func(_, work float64) float64 {
			_, phase := math.Modf(work * count)
			return base + leakFactor*(1-base-depth)*work + depth*phase
		})
	}
}

// newCollectedHeap fills the heap almost to its limit before each collection, and fails when little is freed.
func newCollectedHeap(leakFactor float64) func(randomSource) behavior {
	return func(d randomSource) behavior {
		live, trigger, churn := d.uniform(0.1, 0.5), d.uniform(0.7, 0.92), d.uniform(4, 20)
		rate, garbage := leakFactor*(0.98-live), 0.0
		return func(at step) (float64, bool) {
			live += rate * at.work
			garbage += churn * at.work
			if live+garbage > max(trigger, (1+live)/2) {
				garbage = min(churn*at.work, (1-live)/2) * d.Float64()
			}
			return live + garbage, live >= 0.98
		}
	}
}

// newNoisyLatency has spikes and short bursts of high latency, and fails after ten consecutive slow samples.
func newNoisyLatency(slowdownFactor float64) func(randomSource) behavior {
	return func(d randomSource) behavior {
		base, noise, slow, burstLength := d.uniform(0.1, 0.5), d.uniform(0.05, 0.25), 0, 0
		rate := slowdownFactor * (1.1 - base)
		return func(at step) (float64, bool) {
			base += rate * at.work
			share := base * math.Exp(noise*d.NormFloat64())
			burstLength--
			if burstLength < -10 && d.Float64() < 0.03 {
				burstLength = 1 + d.IntN(5)
			}
			if burstLength > 0 {
				share *= d.uniform(2, 6)
			}
			slow++
			if share < 1 {
				slow = 0
			}
			return share, slow >= 10
		}
	}
}
