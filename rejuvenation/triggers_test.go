package rejuvenation

import (
	"strings"
	"testing"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor"
)

func TestForecastReason_QuotesEffectiveLimit(t *testing.T) {
	learned := predictor.Prior{Ceilings: []predictor.Ceiling{{Resource: fleet.Threads, Level: 120, Ending: fleet.Crashed}}}
	for expected, prior := range map[string]predictor.Prior{
		"at 100 of 200,":                       {},
		"at 100 of an effective limit of 120,": learned,
	} {
		tracker, view := predictor.NewTracker(prior), View{}
		for second := range int64(101) {
			view.Sample = &fleet.Sample{Time: time.Unix(second, 0)}
			view.Sample.Use[fleet.Threads] = fleet.Use{Used: fleet.Known(float64(second)), Limit: fleet.Known(200)}
			view.Forecast = tracker.Observe(*view.Sample)
		}
		if why := buildForecastReason(&view, time.Hour, "").message; !strings.Contains(why, expected) {
			t.Errorf("%q does not contain %q", why, expected)
		}
	}
}
