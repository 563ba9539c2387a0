package report

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"panacea/internal/fleet"
	"panacea/predictor/training"
)

// Percent formats a share as a percentage.
func Percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

// Seconds formats an absolute error, which is unbounded for an extrapolating learner.
func Seconds(seconds float64) string {
	if seconds < 3600 {
		return fmt.Sprintf("%.1f s", seconds)
	}
	if seconds > 1e9 {
		return "decades"
	}
	return fleet.FormatDuration(time.Duration(seconds * float64(time.Second)))
}

// Elapsed formats how long a computation took.
func Elapsed(d time.Duration) string {
	if d < time.Second {
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	}
	return fmt.Sprintf("%.2f s", d.Seconds())
}

// DescribeLearned returns a sentence for each learned property of m other than its learner's weights.
func DescribeLearned(m *training.Model) []string {
	var phrases []string
	for _, phrase := range m.Prior.Describe() {
		phrases = append(phrases, "Learned: "+phrase+".")
	}
	if r := m.Response; r != nil {
		phrases = append(phrases, fmt.Sprintf(
			"Where latency is not measured, it is estimated as %.4g × generation time %+.4g ms (R² %.2f).",
			r.Slope, r.Intercept, r.RSquared))
	}
	if wear := m.Fit.Wear; wear != nil && len(wear.Indicators) > 0 {
		g, clock := wear.Indicators[0], "time"
		if g.PerRequest {
			clock = "requests"
		}
		phrases = append(phrases, fmt.Sprintf(
			"The best failure indicator is the %s of %s, which changes with %s and is near %s at failure.",
			training.ViewNames[g.View], m.Signals[g.Signal], clock, formatSignalValue(m.Signals[g.Signal], g.Level)))
	}
	return phrases
}

func formatSignalValue(signal string, value float64) string {
	switch {
	case strings.HasSuffix(signal, "_bytes") && value > 0:
		return fleet.Memory.Format(value)
	case math.Abs(value) >= 100:
		return humanize.Commaf(math.Round(value))
	}
	return fmt.Sprintf("%.3g", value)
}

// DescribeDecision describes which lower bound triggers restarts under bound.
func DescribeDecision(bound training.Bound) string {
	switch bound {
	case training.EarlierBound:
		return "Restarts follow the learner's bound or the untrained forecast's, whichever comes first."
	case training.LearnedBound:
		return "Restarts follow the learner's calibrated bound."
	default:
		return "Restarts follow the untrained forecast's bound, with any ceilings and warm-up learned here."
	}
}
