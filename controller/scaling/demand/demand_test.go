package demand

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

const (
	step  = time.Minute
	ahead = 3
)

// replayLoad forecasts each step of load, and calls check with each forecast and outcome of the second
// half.
func replayLoad(steps int, load func(minute int) float64, check func(minute int, f Forecast, outcome float64)) {
	rates := make([]float64, steps+ahead)
	for i := range rates {
		rates[i] = load(i)
	}
	var f Forecaster
	for i := range steps {
		if forecast := f.Observe(time.Unix(0, 0).Add(time.Duration(i)*step), rates[i], ahead*step); i >= steps/2 {
			check(i, forecast, rates[i+ahead])
		}
	}
}

func TestForecaster_FollowsTrend(t *testing.T) {
	replayLoad(400, func(m int) float64 { return 100 + 5*float64(m) }, func(m int, f Forecast, outcome float64) {
		if math.Abs(f.Expected()-outcome) > 4 {
			t.Fatalf("minute %d: forecast %.0f, outcome %.0f", m, f.Expected(), outcome)
		}
	})
}

func TestForecaster_PredictsPeriodicRise(t *testing.T) {
	for _, period := range []int{hour, day} {
		load := func(m int) float64 {
			if m%period >= 30 && m%period < 50 {
				return 300
			}
			return 100
		}
		replayLoad(8*day, load, func(m int, f Forecast, _ float64) {
			if m > 7*day && m%period == 28 && f.Risk(200) < 0.5 {
				t.Fatalf("period %d, minute %d: the risk of a rise is %.2f", period, m, f.Risk(200))
			}
		})
	}
}

func TestRisk_IsCalibratedAtAnyNoise(t *testing.T) {
	for _, noise := range []float64{0.01, 0.2} {
		random := rand.New(rand.NewPCG(1, 1))
		var predicted, observed float64
		load := func(int) float64 { return 1000 * math.Exp(noise*random.NormFloat64()) }
		replayLoad(4*day, load, func(_ int, f Forecast, outcome float64) {
			if risk := f.Risk(f.Passed(0.1)); math.Abs(risk-0.1) > 1e-6 {
				t.Fatalf("the 90th percentile has a risk of %v", risk)
			}
			limit := 1000 * math.Exp(1.5*noise)
			predicted += f.Risk(limit)
			if outcome > limit {
				observed++
			}
		})
		if ratio := predicted / observed; ratio < 0.6 || ratio > 1.6 {
			t.Errorf("noise %v: %.0f exceedances predicted, %.0f observed", noise, predicted, observed)
		}
	}
}

func TestRisk_IsConstantInLastBin(t *testing.T) {
	load := func(m int) float64 { return 100 + 900*float64(min(m/20, 1)) }
	replayLoad(400, load, func(m int, f Forecast, _ float64) {
		if near, far := f.Risk(2000), f.Risk(1e6); m == 399 && (near != far || far == 0) {
			t.Errorf("the risk of passing 2,000 is %v, and of a million %v", near, far)
		}
	})
}

func TestForecaster_ToleratesGapsAndClockChanges(t *testing.T) {
	var f Forecaster
	now := time.Unix(1e9, 0)
	for _, jump := range []time.Duration{0, time.Hour, -2 * time.Hour, 30 * 24 * time.Hour, -400 * 24 * time.Hour} {
		now = now.Add(jump)
		var forecast Forecast
		for range 200 {
			now = now.Add(step)
			forecast = f.Observe(now, 100, ahead*step)
		}
		if math.Abs(forecast.Expected()-100) > 1 || !(forecast.Risk(120) < 0.01) || len(f.pending) > ahead {
			t.Errorf("after %v: expected %v, risk %v, %d pending forecasts",
				jump, forecast.Expected(), forecast.Risk(120), len(f.pending))
		}
	}
}
