package rejuvenation

import (
	"math"
	"slices"
	"time"
)

const (
	bucketWidth = time.Second
	// A window spans windowDuration, or longer until it has windowOutcomeCount outcomes, up to maxWindowDuration.
	windowDuration     = 10 * time.Second
	windowOutcomeCount = 20
	maxWindowDuration  = 5 * time.Minute
	baselineHalfLife   = 10 * time.Minute

	// An error ratio is anomalous only with minFailureCount failures, a reference of
	// minReferenceCount outcomes, and a log-likelihood ratio of minLogLikelihoodRatio.
	minFailureCount       = 5
	minReferenceCount     = 10
	minLogLikelihoodRatio = 14
	// minReferenceRatio keeps a few failures from being significant against a reference with none.
	minReferenceRatio = 0.02
)

// Outcomes counts finished requests.
type Outcomes struct {
	Succeeded, Failed float64
}

// Total is the number of requests.
func (o Outcomes) Total() float64 { return o.Succeeded + o.Failed }

// ErrorRatio is the share of requests that failed, or zero with no requests.
func (o Outcomes) ErrorRatio() float64 {
	if o.Total() <= 0 {
		return 0
	}
	return o.Failed / o.Total()
}

func (o Outcomes) add(other Outcomes) Outcomes {
	return Outcomes{o.Succeeded + other.Succeeded, o.Failed + other.Failed}
}

func (o Outcomes) scale(factor float64) Outcomes {
	return Outcomes{o.Succeeded * factor, o.Failed * factor}
}

func (o Outcomes) subtract(other Outcomes) Outcomes { return o.add(other.scale(-1)) }

// exceeds is a one-sided binomial likelihood-ratio test of o's error ratio against reference's.
// minExcess is the share of the requests expected to succeed that must have failed.
func (o Outcomes) exceeds(reference Outcomes, minExcess float64) bool {
	if o.Failed < minFailureCount || reference.Total() < minReferenceCount {
		return false
	}
	observed, expected := o.ErrorRatio(), max(minReferenceRatio, (reference.Failed+0.5)/(reference.Total()+1))
	if observed < expected+minExcess*(1-expected) {
		return false
	}
	logRatio := o.Failed * math.Log(observed/expected)
	if o.Succeeded > 0 {
		logRatio += o.Succeeded * math.Log((1-observed)/(1-expected))
	}
	return logRatio >= minLogLikelihoodRatio
}

type outcomeBucket struct {
	start time.Time
	Outcomes
}

// An outcomeWindow holds a run's recent outcomes, oldest first.
type outcomeWindow []outcomeBucket

// record adds outcomes, and returns those that have left the window.
func (w *outcomeWindow) record(now time.Time, outcomes Outcomes) (evicted Outcomes) {
	if outcomes.Total() > 0 {
		if len(*w) == 0 || now.Sub((*w)[len(*w)-1].start) >= bucketWidth {
			*w = append(*w, outcomeBucket{start: now})
		}
		last := &(*w)[len(*w)-1]
		last.Outcomes = last.add(outcomes)
	}
	for len(*w) > 0 {
		age := now.Sub((*w)[0].start)
		if age <= windowDuration || age <= maxWindowDuration && (*w)[1:].sum().Total() < windowOutcomeCount {
			break
		}
		evicted, *w = evicted.add((*w)[0].Outcomes), (*w)[1:]
	}
	return evicted
}

func (w outcomeWindow) sum() Outcomes { return w.sumSince(time.Time{}) }

func (w outcomeWindow) sumSince(start time.Time) (sum Outcomes) {
	for _, bucket := range w {
		if !bucket.start.Before(start) {
			sum = sum.add(bucket.Outcomes)
		}
	}
	return sum
}

// sumLatest sums the newest buckets that begin after start, until it has outcomeCount outcomes.
func (w outcomeWindow) sumLatest(outcomeCount float64, start time.Time) (sum Outcomes) {
	for _, bucket := range slices.Backward(w) {
		if sum.Total() >= outcomeCount || !bucket.start.After(start) {
			break
		}
		sum = sum.add(bucket.Outcomes)
	}
	return sum
}

// findAnomaly returns the longest suffix of w that spans minDuration, begins and ends with failures,
// and exceeds reference plus the buckets before it. It returns nil if there is none.
func (w outcomeWindow) findAnomaly(reference Outcomes, minExcess float64,
	minDuration time.Duration) (suffix outcomeWindow, expected Outcomes) {
	if len(w) == 0 || w[len(w)-1].Failed == 0 {
		return nil, reference
	}
	remaining := w.sum()
	for index, bucket := range w {
		if w[len(w)-1].start.Sub(bucket.start) < minDuration {
			break
		}
		// The first bucket must itself be anomalous, so that a short burst cannot meet minDuration.
		if bucket.ErrorRatio() > reference.ErrorRatio()+minExcess*(1-reference.ErrorRatio()) &&
			remaining.exceeds(reference, minExcess) {
			return w[index:], reference
		}
		reference, remaining = reference.add(bucket.Outcomes), remaining.subtract(bucket.Outcomes)
	}
	return nil, reference
}
