// Package predictor forecasts how long an instance has left. It does no IO and reads no clock.
package predictor

import (
	"time"

	"panacea/internal/fleet"
)

// Estimate is the time left until one kind of failure. The zero value has none in sight.
type Estimate struct {
	Predicted bool          `json:"in_sight"`
	Median    time.Duration `json:"median_ns"`
	// Lower holds nine times in ten.
	Lower time.Duration  `json:"lower_ns"`
	Cause fleet.Resource `json:"cause"`
	// FailsAt is the level at which the run fails, if that is short of its stated limit.
	FailsAt float64 `json:"fails_at,omitempty"`
	// Unproven is set while the growth may yet be a warm-up or a burst.
	Unproven bool `json:"unproven,omitempty"`
	// LongestLead, if set, stands in for any longer lead. Growth is not acted on far ahead of its own
	// age, since that is how a cache being filled looks.
	LongestLead time.Duration `json:"longest_lead_ns,omitempty"`
}

// Due reports whether this failure calls for a switch that takes lead to begin now.
func (e Estimate) Due(lead time.Duration) bool {
	return e.actionable() && e.Lower <= lead
}

func (e Estimate) actionable() bool {
	return e.proven() && (e.LongestLead == 0 || e.Lower <= e.LongestLead)
}

func (e Estimate) proven() bool { return e.Predicted && !e.Unproven }

func sooner(a, b Estimate) Estimate {
	if !a.Predicted || b.Predicted && b.Lower < a.Lower {
		return b
	}
	return a
}

// pressing is sooner, except that a failure which cannot be acted on does not hide one within the horizon that can.
func pressing(a, b Estimate, horizon time.Duration) Estimate {
	switch {
	case a.Due(horizon) == b.Due(horizon):
		return sooner(a, b)
	case a.Due(horizon):
		return a
	}
	return b
}

// Forecast is the remaining time to crash (RTTC) and to hit the latency threshold (RTTH).
type Forecast struct {
	Crash     Estimate `json:"crash"`
	Threshold Estimate `json:"threshold"`
}

// Soonest returns the estimate with the nearer lower bound.
func (f Forecast) Soonest() Estimate { return sooner(f.Crash, f.Threshold) }

// Due is the default policy: whether a switch that takes lead must begin now.
func (f Forecast) Due(lead time.Duration) bool {
	return f.Crash.Due(lead) || f.Threshold.Due(lead)
}

// ResourceForecast is the reasoning about one resource, for people.
type ResourceForecast struct {
	Resource fleet.Resource `json:"resource"`
	Use      fleet.Use      `json:"use"`
	// PerSecond and PerRequest are the growth that the forecast assumes.
	PerSecond  fleet.Reading `json:"per_second"`
	PerRequest fleet.Reading `json:"per_request"`
	Estimate   Estimate      `json:"estimate"`
	// Reason is one sentence, with the numbers, on why a failure is or is not in sight.
	Reason string `json:"reason"`
}
