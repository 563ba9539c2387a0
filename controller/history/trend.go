package history

import (
	"slices"
	"time"
)

// TrendSteps is how many steps a trend keeps of each of its spans.
const TrendSteps = 300

var trendSpans = [...]time.Duration{10 * time.Minute, 2 * time.Hour, 24 * time.Hour}

// Totals are sums over some readings of a pool, which are about evenly spaced.
type Totals struct {
	// Last is the time of the latest of them.
	Last             time.Time
	Readings         int
	Serving, Desired int
	// Rate sums requests per second, and Busy sums that times the mean latency in milliseconds.
	Rate, Busy float64
}

// Trend keeps a pool's last day in bounded memory, and its recent past more finely.
type Trend struct{ steps [len(trendSpans)][]Totals }

// Add appends readings that are later than all before them.
func (t *Trend) Add(r Totals) {
	for i, span := range trendSpans {
		steps, step := t.steps[i], span/TrendSteps
		if len(steps) == 0 || !steps[len(steps)-1].Last.Truncate(step).Equal(r.Last.Truncate(step)) {
			t.steps[i] = append(steps[max(len(steps)+1-TrendSteps, 0):], r)
			continue
		}
		s := &steps[len(steps)-1]
		*s = Totals{
			Last: r.Last, Readings: s.Readings + r.Readings,
			Serving: s.Serving + r.Serving, Desired: s.Desired + r.Desired,
			Rate: s.Rate + r.Rate, Busy: s.Busy + r.Busy,
		}
	}
}

// Over returns the finest steps that cover span, or else the longest, and how long one step is.
func (t *Trend) Over(span time.Duration) (steps []Totals, step time.Duration) {
	i, _ := slices.BinarySearch(trendSpans[:len(trendSpans)-1], span)
	return slices.Clone(t.steps[i]), trendSpans[i] / TrendSteps
}
