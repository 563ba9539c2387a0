package plan

import (
	"math"
	"time"
)

const (
	demandWindow = 10 * time.Second
	// A change point needs minRiseDuration of data after it for an increase, and minFallDuration for a
	// decrease.
	minRiseDuration = 150 * time.Millisecond
	minFallDuration = 2 * time.Second
	// changePointThreshold is a z-score, assuming Poisson arrivals.
	changePointThreshold = 4.5
	// A reported value changes only when it is off by more than this fraction, so that noise does not change
	// the plan.
	deadband = 0.08
)

type counterSample struct {
	at    time.Time
	total uint64
}

func rateBetween(from, to counterSample) (rate, seconds float64) {
	seconds = to.at.Sub(from.at).Seconds()
	return float64(to.total-from.total) / seconds, seconds
}

// A rateEstimator averages a counter's rate since its last change point, which makes it both responsive and
// stable.
type rateEstimator struct {
	samples  []counterSample
	estimate float64
}

func (g *rateEstimator) addSample(now time.Time, total uint64) float64 {
	if n := len(g.samples); n > 0 && total < g.samples[n-1].total {
		g.samples = nil
	} else if n > 0 && now.Sub(g.samples[n-1].at) < minRiseDuration/3 {
		return g.estimate
	}
	last := counterSample{now, total}
	g.samples = append(g.samples, last)
	for len(g.samples) > 2 && now.Sub(g.samples[1].at) >= demandWindow {
		g.samples = g.samples[1:]
	}
	if len(g.samples) < 2 {
		return g.estimate
	}
	step := g.findChangePoint()
	g.samples = g.samples[step:]
	rate, seconds := rateBetween(g.samples[0], last)
	noise := math.Sqrt(rate / seconds)
	if step > 0 || math.Abs(rate-g.estimate) > max(deadband*g.estimate, 3*noise) {
		g.estimate = rate
	}
	return g.estimate
}

// findChangePoint returns the index in samples of the most significant rate change, or 0.
func (g *rateEstimator) findChangePoint() int {
	first, last := g.samples[0], g.samples[len(g.samples)-1]
	step, best := 0, changePointThreshold
	for i := 1; i < len(g.samples)-1; i++ {
		before, secondsBefore := rateBetween(first, g.samples[i])
		after, secondsAfter := rateBetween(g.samples[i], last)
		if secondsAfter < minRiseDuration.Seconds() || after < before && secondsAfter < minFallDuration.Seconds() {
			continue
		}
		// The square root of a Poisson count has a standard deviation of a half.
		score := 2 * math.Abs(math.Sqrt(after)-math.Sqrt(before)) / math.Sqrt(1/secondsBefore+1/secondsAfter)
		if score > best && math.Abs(after-before) > 2*deadband*before {
			step, best = i, score
		}
	}
	return step
}

// applyDeadband returns previous, unless value differs from it by more than fraction of previous.
func applyDeadband(previous, value, fraction float64) float64 {
	if math.Abs(value-previous) > fraction*previous {
		return value
	}
	return previous
}
