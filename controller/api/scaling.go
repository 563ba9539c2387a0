package api

import (
	"net/http"
	"time"

	"panacea/internal/fleet"
)

// GetScaling answers 409 for a pool that has no scaling in its config.
var GetScaling = Endpoint[PoolQuery, Scaling]{http.MethodGet, "/v1/scaling", "The scaler's last decision, recent steps and performance model"}

// Scaling is what a pool's scaler has seen, learnt and decided.
type Scaling struct {
	Pool        string  `json:"pool"`
	Policy      string  `json:"policy"`
	Model       string  `json:"model"`
	ObserveOnly bool    `json:"observe_only"`
	Min         int     `json:"min"`
	Max         int     `json:"max"`
	ObjectiveMs float64 `json:"objective_ms"`
	// Override is the number that an operator has set in place of the scaler's, if any.
	Override        int       `json:"override,omitempty"`
	OverriddenUntil time.Time `json:"overridden_until,omitzero"`
	// Decision is the latest, whether or not it changed anything.
	Decision ScalingDecision `json:"decision"`
	// Steps are the last 1,440 at most since the controller started, oldest first.
	Steps []ScalingStep `json:"steps"`
	// Surface is absent until the pool has been measured.
	Surface *Surface `json:"surface,omitempty"`
}

// ScalingDecision is how many instances the scaler wants, and why.
type ScalingDecision struct {
	Time    time.Time      `json:"time,omitzero"`
	Desired int            `json:"wanted"`
	ByType  map[string]int `json:"by_type,omitempty"`
	Reason  string         `json:"reason"`
	// Problem says why no number of instances will do.
	Problem string `json:"problem,omitempty"`
	// Forecast is absent unless the predictive policy made the decision.
	Forecast *LoadForecast `json:"forecast,omitempty"`
}

// LoadForecast is the requests per second one start-up delay ahead.
type LoadForecast struct {
	AheadSeconds float64 `json:"ahead_seconds"`
	Expected     float64 `json:"expected"`
	// High is passed one time in ten.
	High float64 `json:"high"`
}

// ScalingStep is a pool during one interval.
type ScalingStep struct {
	Time              time.Time     `json:"time"`
	RequestsPerSecond fleet.Reading `json:"requests_per_second"`
	// LatencyMs is that of the instances that are neither warming nor ageing.
	LatencyMs fleet.Reading `json:"latency_ms"`
	Serving   int           `json:"serving"`
	Aging     int           `json:"ageing"`
	Desired   int           `json:"wanted"`
	// Expected is the load planned for, and Capacity what the wanted instances can serve within
	// the objective. Both are in requests per second, and zero until the pool has been measured.
	Expected float64 `json:"expected"`
	Capacity float64 `json:"capacity"`
}

// Surface is the model's mean latency over a grid of sizes and loads, with no queue. A pool of
// several types is shown as if all instances were of the type that it has most of.
type Surface struct {
	// ServiceMs is the latency of an idle instance. CapacityEach is the requests per second that one
	// serves within the objective, and absent until the pool has been seen under strain.
	ServiceMs    float64 `json:"service_ms"`
	CapacityEach float64 `json:"capacity_each,omitempty"`

	Type              string    `json:"type,omitempty"`
	Instances         []int     `json:"instances"`
	RequestsPerSecond []float64 `json:"requests_per_second"`
	// Cells has a row for each of Instances, with a cell for each of RequestsPerSecond.
	Cells [][]SurfaceCell `json:"cells"`
	// Samples are the measurements that the model keeps.
	Samples []SurfaceSample `json:"samples"`
}

// SurfaceCell is one prediction. Latencies stop at three times the objective or thereabouts.
type SurfaceCell struct {
	LatencyMs float64 `json:"latency_ms"`
	// LogStdDev is the standard deviation of the latency's logarithm: 0.1 is about 10% either way.
	LogStdDev float64 `json:"doubt"`
	// FellBack means that the latency is the queueing model's, and not Kriging's.
	FellBack bool `json:"fell_back,omitempty"`
}

// SurfaceSample is one measurement.
type SurfaceSample struct {
	Instances         int     `json:"instances"`
	RequestsPerSecond float64 `json:"requests_per_second"`
	LatencyMs         float64 `json:"latency_ms"`
}
