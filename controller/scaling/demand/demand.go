// Package demand forecasts a pool's load one start-up delay ahead, as a distribution: an expected
// rate from the recent trend and the hourly, daily and weekly cycles, and a spread that follows
// the forecaster's own errors. It has no IO, and its state can be stored as JSON.
package demand

import (
	"math"
	"time"

	"gonum.org/v1/gonum/floats"
)

// The forecaster works on levels, the square roots of rates. This transform stabilizes the variance of
// Poisson counts, so that it does not depend on the load.

// trendWindows are the windows, in steps, of the moving averages that describe the recent trend.
var trendWindows = [...]float64{3, 8, 20, 60, 180, 600}

// errorWindows are the windows, in steps, over which recent errors are averaged.
var errorWindows = [...]float64{12, 80, 600}

const (
	trendFeatureCount  = len(trendWindows) + 2
	featureCount       = trendFeatureCount + seasonalChangeCount
	spreadFeatureCount = len(errorWindows) + 3 + seasonalErrorCount
	// decaySteps is the time constant of the weights and of the error distribution: a few days.
	decaySteps = 20000
	// refreshSteps is the number of steps between two solutions for the weights.
	refreshSteps = 16
	// peakWeight moves an outcome toward the peak level within the horizon, because a burst that has ended
	// still leaves a queue.
	peakWeight = 0.25
)

// Forecaster learns from one rate per step. The zero value is ready.
type Forecaster struct {
	Steps    int                        `json:"steps"`
	Level    float64                    `json:"level"`
	Averages [len(trendWindows)]float64 `json:"averages"`
	Errors   [len(errorWindows)]float64 `json:"errors"`
	// Share is the mean error divided by the level, which stays valid when the level changes.
	Share   float64        `json:"share"`
	Jitter  float64        `json:"jitter"`
	Centre  regression     `json:"centre"`
	Spread  spread         `json:"spread"`
	Tail    errorHistogram `json:"tail"`
	History history        `json:"history"`
	pending []pendingForecast
}

// pendingForecast is a forecast whose outcome has not been observed yet.
type pendingForecast struct {
	at             time.Time
	due            time.Time
	level, peak    float64
	center, width  float64
	features       [featureCount]float64
	spreadFeatures [spreadFeatureCount]float64
}

// Forecast is a distribution of the future load. It is valid until the next call of Observe.
type Forecast struct {
	center, width float64
	tail          *errorHistogram
}

// Expected returns the most likely rate.
func (f Forecast) Expected() float64 { return math.Pow(max(f.center, 0), 2) }

// Risk returns the probability that the load exceeds rate.
func (f Forecast) Risk(rate float64) float64 {
	return f.tail.computeSurvival((math.Sqrt(rate) - f.center) / f.width)
}

// Passed returns the rate that the load exceeds with probability risk.
func (f Forecast) Passed(risk float64) float64 {
	return math.Pow(max(f.center+f.width*f.tail.computeUpperQuantile(risk), 0), 2)
}

// Observe records the rate of the step that ends at now, and forecasts the load at now+ahead.
func (f *Forecaster) Observe(now time.Time, rate float64, ahead time.Duration) Forecast {
	level := math.Sqrt(rate)
	if f.Steps == 0 {
		f.initialize(level)
		if rate == 0 { // otherwise a new pool's first load would be learned as a surge
			return Forecast{width: minWidth, tail: &f.Tail}
		}
	}
	f.Steps++
	f.learnFromOutcomes(now, level)
	f.History.recordLevel(now, level)
	f.Jitter += (math.Abs(level-f.Level) - f.Jitter) / 16
	g := pendingForecast{at: now, due: now.Add(ahead), level: level}
	for i, span := range trendWindows {
		f.Averages[i] += (level - f.Averages[i]) / min(span, float64(f.Steps))
		g.features[i] = f.Averages[i] - level
	}
	// These features are one-sided: a rising load tends to keep rising, unlike a falling one.
	g.features[len(trendWindows)] = max(level-f.Averages[0], 0)
	g.features[len(trendWindows)+1] = max(level-f.Averages[2], 0)
	f.Level = level
	cycles := f.History.computeSeasonality(ahead)
	copy(g.features[trendFeatureCount:], cycles.changes[:])
	g.center = level + floats.Dot(f.Centre.Weights[:], g.features[:])

	n := copy(g.spreadFeatures[:], f.Errors[:])
	n += copy(g.spreadFeatures[n:], []float64{3 * f.Jitter, 3 * f.Share * level, max(level-f.Averages[1], 0)})
	copy(g.spreadFeatures[n:], cycles.underestimates[:])
	g.width = f.Spread.computeWidth(g.spreadFeatures) + minWidth*max(level, 1)
	f.pending = append(f.pending, g)
	return Forecast{center: g.center, width: g.width, tail: &f.Tail}
}

// minWidth, a fraction of the level, keeps normalized errors finite under a constant load.
const minWidth = 0.001

func (f *Forecaster) initialize(level float64) {
	for i := range f.Errors {
		f.Errors[i] = level / 50
	}
	f.Spread.initialize()
	f.Tail.initialize()
}

// learnFromOutcomes updates the models with the pending forecasts that are due.
func (f *Forecaster) learnFromOutcomes(now time.Time, level float64) {
	if len(f.pending) > 0 && f.pending[0].at.After(now) { // the clock was set back
		f.pending = nil
	}
	for i := range f.pending {
		f.pending[i].peak = max(f.pending[i].peak, level)
	}
	for ; len(f.pending) > 0 && !f.pending[0].due.After(now); f.pending = f.pending[1:] {
		g := &f.pending[0]
		if now.Sub(g.due) > g.due.Sub(g.at) {
			continue // after a gap in the data, level is not this forecast's outcome
		}
		outcome := level + peakWeight*(g.peak-level)
		residual := outcome - g.center
		for i, span := range errorWindows {
			f.Errors[i] += (math.Abs(residual) - f.Errors[i]) / min(span, float64(f.Steps+10))
		}
		f.Share += (min(math.Abs(residual)/max(g.level, 1), 1) - f.Share) / min(decaySteps/2, float64(f.Steps+10))
		// Large residuals get less weight (Huber loss), so that an outage does not dominate the
		// regression.
		typical := f.Errors[len(f.Errors)-1] + minWidth*max(level, 1)
		f.Centre.add(g.features, outcome-g.level, 1/(typical*max(2*typical, math.Abs(residual))))
		f.Spread.add(g.spreadFeatures, residual, g.width)
		f.Tail.add(residual / g.width)
		f.History.recordResidual(g.at, residual)
	}
	if f.Steps%refreshSteps == 0 {
		const decay = 1 - float64(refreshSteps)/decaySteps
		f.Centre.refresh(decay, len(f.pending)+1)
		f.Tail.refresh(decay)
	}
}
