package history_test

import (
	"testing"
	"time"

	"panacea/controller/history"
)

func TestTrend_IsBoundedAndLosesNoReading(t *testing.T) {
	var trend history.Trend
	start := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	const seconds = 30 * 3600
	for i := range seconds {
		trend.Add(history.Totals{
			Last: start.Add(time.Duration(i) * time.Second), Readings: 1, Serving: 2, Desired: 3, Rate: 10, Busy: 50,
		})
	}
	for requested, span := range map[time.Duration]time.Duration{
		0: 10 * time.Minute, 10 * time.Minute: 10 * time.Minute,
		11 * time.Minute: 2 * time.Hour, 100 * time.Hour: 24 * time.Hour,
	} {
		steps, step := trend.Over(requested)
		if len(steps) != history.TrendSteps || step*history.TrendSteps != span {
			t.Fatalf("%v gave %d steps of %v", requested, len(steps), step)
		}
		n := int(step.Seconds())
		expected := history.Totals{
			Last: start.Add((seconds - 1) * time.Second), Readings: n,
			Serving: 2 * n, Desired: 3 * n, Rate: 10 * float64(n), Busy: 50 * float64(n),
		}
		if last := steps[len(steps)-1]; last != expected {
			t.Errorf("%v ends with %+v, expected %+v", requested, last, expected)
		}
	}
}
