package training

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"panacea/predictor/training/regress"
)

// Wear is the learner that builds on the untrained forecast. It learns each indicator's level at failure, and
// keeps the indicators whose time to that level predicts failure best. A median regression in log space then
// blends them with the untrained forecast, and models the mean reversion of load and growth rate. It has few
// parameters, so it needs few runs.
type Wear struct {
	// Indicators are best first.
	Indicators []Indicator `json:"gauges"`
	// Lifetime is the median lifetime in seconds from the first request, and Load the mean requests a second.
	Lifetime float64        `json:"life"`
	Load     float64        `json:"load"`
	Blend    regress.Linear `json:"blend"`
}

// Indicator is a view of a signal, and the level at which runs fail on it.
type Indicator struct {
	Signal int     `json:"signal"`
	View   int     `json:"view"`
	Level  float64 `json:"level"`
	// Decreasing is set where the indicator goes down to its level.
	Decreasing bool `json:"falls,omitempty"`
	// PerRequest is set where the indicator moves with requests and not with time.
	PerRequest bool `json:"per_request,omitempty"`
}

const (
	maxIndicators = 4
	wearTerms     = maxIndicators + 11
)

// priorBlend holds the prior weights, in the order of Wear.computeTerms. They are not fitted: alternative
// estimates of one quantity have equal weights.
var priorBlend = regress.Linear{Weights: []float64{
	1.0 / 2, 1.0 / 8, 1.0 / 8, 1.0 / 8, // half for the untrained forecast, and half among the four indicators
	0, 0, // no prior weight for a change of rate
	1.0 / 3, 0, -1.0 / 6, -1.0 / 6, 0, // future load: a third each of the pool's, the run's and the current load
	0, -1.0 / 2, // for the remaining share of the lifetime, half is the median lifetime
	0, 0,
}}

func (g Indicator) valueAt(m *checkpoint) float64 { return m.indicators[g.Signal*viewCount+g.View] }

// computeRate returns the indicator's change per second toward its level over span, at the run's mean load.
func (g Indicator) computeRate(p *historySnapshot, span int) float64 {
	then := &p.spanStarts[span]
	gain, elapsed := g.valueAt(&p.now)-g.valueAt(then), p.now.seconds-then.seconds
	if g.PerRequest {
		elapsed = (p.now.requests - then.requests) / p.meanLoad(0)
	}
	if !(elapsed > 0) {
		return 0
	}
	if g.Decreasing {
		gain = -gain
	}
	return gain / elapsed
}

// computeTimeToLevel returns the seconds until the indicator reaches its level, or infinity if it is not
// approaching it.
func (g Indicator) computeTimeToLevel(p *historySnapshot) float64 {
	headroom, rate := g.Level-g.valueAt(&p.now), g.computeRate(p, 0)
	if g.Decreasing {
		headroom = -headroom
	}
	if rate <= 0 {
		return math.Inf(1)
	}
	return max(headroom, 0) / rate
}

// logOffset is added before logarithms are taken, so that the last seconds do not outweigh the rest.
func (w *Wear) logOffset() float64 { return w.Lifetime / 4 }

// toLogTime returns the logarithm of a remaining time, or infinity. A temporarily low rate makes seconds
// arbitrarily large, so it is capped at the lifetime.
func (w *Wear) toLogTime(seconds float64, p *historySnapshot) float64 {
	if math.IsInf(seconds, 1) {
		return seconds
	}
	return math.Log(min(seconds, max(w.Lifetime, p.now.seconds)) + w.logOffset())
}

// computeTerms returns the logarithm of the best indicator's time, and the terms that correct it. The former is
// infinite if no indicator is degrading.
func (w *Wear) computeTerms(m *observation) (anchor float64, terms [wearTerms]float64) {
	untrained := math.Log(untrainedSeconds(m.untrained) + w.logOffset())
	if len(w.Indicators) == 0 {
		return untrained, terms
	}
	p, best := &m.history, w.Indicators[0]
	anchor = w.toLogTime(best.computeTimeToLevel(p), p)
	if math.IsInf(untrained, 1) && best.computeRate(p, 1) < best.computeRate(p, 0)/4 {
		return untrained, terms // it has leveled off
	}
	if math.IsInf(anchor, 1) {
		return untrained, terms
	}
	// A failure of a kind that training never saw is left to the untrained forecast.
	anchor = min(anchor, untrained+math.Log(4))

	bounded := func(difference float64) float64 {
		if math.IsNaN(difference) || math.IsInf(difference, 0) {
			return 0
		}
		return min(max(difference, -1), 1)
	}
	ratio := func(a, b float64) float64 { return bounded(math.Log(max(a, b/100) / b)) }
	// Rate and load scale the remaining time but not logOffset. The current load mostly predicts the near future.
	left := math.Exp(anchor) - w.logOffset()
	scaled, near := left/(left+w.logOffset()), 1/(1+5*left/w.Lifetime)
	terms[0] = bounded(w.toLogTime(untrainedSeconds(m.untrained), p) - anchor)
	for i, g := range w.Indicators[1:] {
		terms[1+i] = bounded(w.toLogTime(g.computeTimeToLevel(p), p) - anchor)
	}
	copy(terms[maxIndicators:], []float64{
		scaled * ratio(best.computeRate(p, 1), best.computeRate(p, 0)),
		scaled * ratio(best.computeRate(p, 2), best.computeRate(p, 0)),
		scaled * ratio(p.meanLoad(0), w.Load),
		scaled * ratio(p.meanLoad(2), p.meanLoad(0)),
		scaled * ratio(p.meanLoad(3), p.meanLoad(0)),
		scaled * near * ratio(p.meanLoad(3), p.meanLoad(0)),
		scaled * near * ratio(p.meanLoad(0), w.Load),
		scaled * ratio(left+p.now.seconds, w.Lifetime),
		scaled * ratio(left+p.now.seconds, w.Lifetime) * left / (left + p.now.seconds),
		near,
		scaled,
	})
	return anchor, terms
}

func (w *Wear) predict(m *observation) float64 {
	anchor, terms := w.computeTerms(m)
	left, untrained := max(math.Exp(anchor+w.Blend.Predict(terms[:]))-w.logOffset(), 0), untrainedSeconds(m.untrained)
	// Early in a run the growth is mostly warm-up, which the untrained forecast handles better.
	const from, to = 0.15, 0.4
	modelWeight := min((m.history.now.seconds/(m.history.now.seconds+left)-from)/(to-from), 1)
	switch {
	case !(modelWeight > 0):
		return untrained
	case math.IsInf(untrained, 1):
		return left
	}
	return math.Pow(left, modelWeight) * math.Pow(untrained, 1-modelWeight)
}

func (w *Wear) validate(signals int) error {
	if len(w.Indicators) > maxIndicators || !(w.Lifetime > 0) || slices.ContainsFunc(w.Indicators, func(g Indicator) bool {
		return g.Signal < 0 || g.Signal >= signals || g.View < 0 || g.View >= viewCount
	}) {
		return errors.New("the indicators do not match the signals")
	}
	return w.Blend.Check(wearTerms)
}

// fitWear may use the signals behind the given features.
func fitWear(set []example, features []int) *Wear {
	w := &Wear{}
	var ends []*row
	var lifetimes []float64
	requests, seconds := 0.0, 0.0
	for _, e := range set {
		if e.ended {
			ends, lifetimes = append(ends, e.row), append(lifetimes, e.history.now.seconds)
			requests, seconds = requests+e.history.now.requests, seconds+e.history.now.seconds
		}
	}
	if len(ends) == 0 || seconds == 0 {
		return &Wear{Lifetime: 1}
	}
	w.Lifetime, w.Load = quantile(lifetimes, 0.5), requests/seconds
	w.Indicators = selectIndicators(set, ends, features)

	const (
		earlyWeight = 0.15 // of a row in the first half of its run, where nothing is decided
		priorWeight = 5    // the strength of the regularization toward priorBlend
	)
	var data regress.Data
	var weights []float64
	for _, e := range set {
		if anchor, terms := w.computeTerms(&e.observation); !math.IsInf(anchor, 1) {
			// An error in the logarithm costs seconds in proportion to the forecast.
			weight := min(math.Exp(anchor), w.Lifetime)
			if e.target > e.age {
				weight *= earlyWeight
			}
			data.X, data.Y, weights = append(data.X, terms[:]), append(data.Y,
				math.Log(e.target+w.logOffset())-anchor-priorBlend.Predict(terms[:])), append(weights, weight)
		}
	}
	if len(weights) > 0 {
		// The evidence is in the number of runs, however many rows they have.
		w.Blend = *regress.FitMedian(data, weights, priorWeight/float64(len(ends)), 0.1)
		floats.Add(w.Blend.Weights, priorBlend.Weights)
	}
	return w
}

// selectIndicators keeps the better clock of each indicator, and then the indicators with the least error.
func selectIndicators(set []example, ends []*row, features []int) []Indicator {
	// If both clocks fit about equally well, a leak per request is more probable.
	const perRequestErrorFactor = 0.8
	type scored struct {
		Indicator
		miss float64
	}
	var all []scored
	signals := len(ends[0].features) / 2
	for signal := range signals {
		if !slices.Contains(features, signal) && !slices.Contains(features, signals+signal) {
			continue
		}
		for view := range viewCount {
			g := fitIndicator(signal, view, ends)
			byRequest := g
			byRequest.PerRequest = true
			clocks := []scored{{g, g.computeError(set)}, {byRequest, byRequest.computeError(set) * perRequestErrorFactor}}
			all = append(all, slices.MinFunc(clocks, func(a, b scored) int {
				return cmp.Compare(a.miss, b.miss)
			}))
		}
	}
	slices.SortStableFunc(all, func(a, b scored) int { return cmp.Compare(a.miss, b.miss) })
	var best []Indicator
	for _, s := range all[:min(len(all), maxIndicators)] {
		if s.miss <= 3*all[0].miss {
			best = append(best, s.Indicator)
		}
	}
	return best
}

func fitIndicator(signal, view int, ends []*row) Indicator {
	g := Indicator{Signal: signal, View: view}
	var levels, rates []float64
	for _, end := range ends {
		levels, rates = append(levels, g.valueAt(&end.history.now)), append(rates, g.computeRate(&end.history, 0))
	}
	slices.Sort(levels)
	trim := len(levels) / 3
	g.Level, g.Decreasing = stat.Mean(levels[trim:len(levels)-trim], nil), quantile(rates, 0.5) < 0
	return g
}

// computeError is the indicator's absolute error over the second halves of the runs that failed.
func (g Indicator) computeError(set []example) float64 {
	sum := 0.0
	for _, e := range set {
		if e.target == e.remaining && e.isInSecondHalf() {
			sum += math.Abs(min(g.computeTimeToLevel(&e.history), e.age+e.remaining) - e.remaining)
		}
	}
	return sum
}
