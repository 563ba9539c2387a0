package rejuvenation

import (
	"math/rand/v2"
	"testing"
	"time"
)

// detectAnomaly feeds a window one request every interval, and returns the index of the first
// request at which it finds an anomaly, or -1.
func detectAnomaly(interval time.Duration, requestCount int, fails func(index int) bool) int {
	var window outcomeWindow
	var baseline Outcomes
	for index := range requestCount {
		outcome := Outcomes{Succeeded: 1}
		if fails(index) {
			outcome = Outcomes{Failed: 1}
		}
		baseline = baseline.add(window.record(epoch.Add(time.Duration(index)*interval), outcome))
		if suffix, _ := window.findAnomaly(baseline, establishedMinExcess, establishedMinDuration); suffix != nil {
			return index
		}
	}
	return -1
}

func TestFindAnomaly_ConstantErrorRatioIsNone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, interval := range []time.Duration{10 * time.Millisecond, 250 * time.Millisecond, 10 * time.Second} {
		for _, ratio := range []float64{0.01, 0.1, 0.3, 0.6, 1} {
			if index := detectAnomaly(interval, 20_000, func(int) bool { return random.Float64() < ratio }); index >= 0 {
				t.Errorf("interval %s, error ratio %g: anomaly at request %d, expected none", interval, ratio, index)
			}
		}
	}
}

func TestFindAnomaly_ShortBurstIsNone(t *testing.T) {
	if index := detectAnomaly(10*time.Millisecond, 5000,
		func(index int) bool { return index >= 2000 && index < 2150 }); index >= 0 {
		t.Errorf("anomaly at request %d, expected none for a burst of 1.5 s", index)
	}
}

func TestFindAnomaly_DetectsTotalFailure(t *testing.T) {
	const onset = 2000
	for interval, maxFailureCount := range map[time.Duration]int{10 * time.Millisecond: 400, 250 * time.Millisecond: 16,
		10 * time.Second: 5} {
		if index := detectAnomaly(interval, 2*onset, func(index int) bool { return index >= onset }); index < onset ||
			index >= onset+maxFailureCount {
			t.Errorf("interval %s: anomaly at request %d, expected within %d of %d", interval, index, maxFailureCount,
				onset)
		}
	}
}
