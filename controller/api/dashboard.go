package api

import (
	"context"
	"net/http"

	"panacea/internal/fleet"
)

// The endpoints that the dashboard's charts and buttons need.
var (
	GetRole    = Endpoint[None, Caller]{http.MethodGet, "/v1/role", "What the token that is sent may do"}
	GetTrends  = Endpoint[TrendQuery, Trends]{http.MethodGet, "/v1/trends", "Each pool's recent load, latency and size"}
	GetSamples = Endpoint[SampleQuery, Samples]{http.MethodGet, "/v1/samples", "An instance's use of each resource over time"}
)

// Caller is who sent a request.
type Caller struct {
	// Role is operator or read-only.
	Role Role `json:"role"`
}

type roleKey struct{}

// GetCallerRole is the role of the caller whose request a handler is given.
func GetCallerRole(ctx context.Context) Role {
	role, _ := ctx.Value(roleKey{}).(Role)
	return role
}

// TrendQuery selects pools and a stretch of time that ends now.
type TrendQuery struct {
	Pool string `json:"pool,omitempty"`
	// Seconds is rounded up to 10 minutes, 2 hours or a day, which is the most. Default: 10 minutes.
	Seconds int `json:"seconds,omitempty"`
}

// Trends has one trend for each pool.
type Trends struct {
	Pools []Trend `json:"pools"`
}

// Trend is a pool's past since the controller started, in at most 300 even steps.
type Trend struct {
	Pool        string  `json:"pool"`
	StepSeconds float64 `json:"step_seconds"`
	// Points are means over a step, oldest first. A step in which nothing was measured is left out.
	Points []TrendPoint `json:"points"`
}

// TrendPoint is a pool during one step.
type TrendPoint struct {
	// Time is that of the step's last reading, in Unix milliseconds.
	Time              int64         `json:"time"`
	RequestsPerSecond float64       `json:"requests_per_second"`
	LatencyMs         fleet.Reading `json:"latency_ms"`
	Serving           float64       `json:"serving"`
	Desired           float64       `json:"wanted"`
}

// SampleQuery names an instance, as an InstanceQuery does.
type SampleQuery struct {
	Instance string `json:"instance"`
	// Past asks for its last 8 ended runs that the pool still keeps, in place of the live one.
	Past bool `json:"past,omitempty"`
}

// Samples are runs of one instance, oldest first.
type Samples struct {
	Runs []SampledRun `json:"runs"`
}

// SampledRun has at most 512 samples: all of the latest, and fewer of the older.
type SampledRun struct {
	Run fleet.RunID `json:"run"`
	// Times are Unix milliseconds.
	Times []int64 `json:"times"`
	// Used has a reading for each of Times, for each resource that was measured.
	Used map[fleet.Resource][]fleet.Reading `json:"used"`
}
