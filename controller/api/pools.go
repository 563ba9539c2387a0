package api

import (
	"fmt"
	"net/http"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor"
)

// The endpoints for watching and operating pools.
var (
	GetStatus      = Endpoint[PoolQuery, Status]{http.MethodGet, "/v1/status", "Pools and instances, with state and time left"}
	GetExplanation = Endpoint[InstanceQuery, Explanation]{http.MethodGet, "/v1/explain", "The figures and reasoning behind an instance's forecast"}
	GetEvents      = Endpoint[EventQuery, Events]{http.MethodGet, "/v1/events", "What was done, and why"}
	GetRecording   = Endpoint[PoolQuery, Download]{http.MethodGet, "/v1/export", "A pool's history as a CSV recording"}

	Drain      = Endpoint[Command, Affected]{http.MethodPost, "/v1/drain", "Take instances out of service until released"}
	Rejuvenate = Endpoint[Command, Affected]{http.MethodPost, "/v1/rejuvenate", "Restart instances safely, within the budget"}
	Approve    = Endpoint[Command, Affected]{http.MethodPost, "/v1/approve", "Allow rejuvenations that are due"}
	Hold       = Endpoint[Command, Affected]{http.MethodPost, "/v1/hold", "Stop automatic rejuvenation and scale-in for a time"}
	Release    = Endpoint[Command, Affected]{http.MethodPost, "/v1/release", "End a hold, a drain or a back-off"}
	Scale      = Endpoint[Command, Affected]{http.MethodPost, "/v1/scale", "Override a pool's number of active instances for a time"}
)

// PoolQuery names a pool. It may be left out to mean all pools, or the only one.
type PoolQuery struct {
	Pool string `json:"pool,omitempty"`
}

// InstanceQuery names an instance by its ID, or by its own or its agent's name if that is unique.
type InstanceQuery struct {
	Instance string `json:"instance"`
}

// Status is a site at one moment.
type Status struct {
	Site    string       `json:"site"`
	Version string       `json:"version"`
	Time    time.Time    `json:"time"`
	Pools   []PoolStatus `json:"pools"`
}

// PoolStatus is a pool at one moment.
type PoolStatus struct {
	Name   string `json:"name"`
	Mode   string `json:"mode"`
	Listen string `json:"listen,omitempty"`
	// Worker marks a pool of services with no port, which has no request figures.
	Worker bool `json:"worker,omitempty"`
	// Model describes the model file in force, if there is one.
	Model string `json:"model,omitempty"`
	// Desired instances should be active; Serving ones are, and are healthy.
	Desired     int     `json:"wanted"`
	Serving     int     `json:"serving"`
	LeadSeconds float64 `json:"lead_seconds"`
	// RequestsPerSecond and LatencyMs are over the last second or so.
	RequestsPerSecond float64       `json:"requests_per_second"`
	LatencyMs         fleet.Reading `json:"latency_ms"`
	ObjectiveMs       float64       `json:"objective_ms,omitempty"`
	// ErrorRate is the share, from 0 to 1, of the last 30 s of requests that got a 5xx status, no
	// response, or were abandoned by their client after a second or more. It is null with no requests.
	ErrorRate fleet.Reading `json:"error_rate"`
	// Requests and Failed count since the controller started; Rejuvenations and Crashes, for ever.
	Requests      uint64 `json:"requests"`
	Failed        uint64 `json:"failed"`
	Rejuvenations uint64 `json:"rejuvenations"`
	Crashes       uint64 `json:"crashes"`
	Hold          *Pause `json:"hold,omitempty"`
	Backoff       *Pause `json:"backoff,omitempty"`
	// OverriddenUntil is set while Wanted is an operator's number.
	OverriddenUntil time.Time `json:"overridden_until,omitzero"`
	// Problems are what keeps the controller from doing its job for this pool.
	Problems  []string         `json:"problems,omitempty"`
	Instances []InstanceStatus `json:"instances"`
}

// Pause is a time during which automatic rejuvenation is put off.
type Pause struct {
	Until  time.Time `json:"until"`
	Reason string    `json:"reason,omitempty"`
}

// InstanceStatus is an instance at one moment.
type InstanceStatus struct {
	ID      string       `json:"id"`
	Address string       `json:"address"`
	Type    string       `json:"type,omitempty"`
	State   fleet.State  `json:"state"`
	Since   time.Time    `json:"since"`
	Health  fleet.Health `json:"health"`
	// HealthCheckError is why the last health check failed, while it is not healthy.
	HealthCheckError string `json:"symptom,omitempty"`
	// Failure says how its requests or HTTP probes are failing, if they are.
	Failure string `json:"failure,omitempty"`
	// ErrorRate is as for the pool.
	ErrorRate fleet.Reading `json:"error_rate"`
	// Probation marks a run that an operator's restart made, until it has stayed up.
	Probation bool `json:"probation,omitempty"`
	// Exited means that the last run to end was not ordered to.
	Exited bool `json:"exited,omitempty"`
	// Reporting is false while the agent is silent; nothing is then done to the instance.
	Reporting bool        `json:"reporting"`
	Run       fleet.RunID `json:"run"`
	// StartedAt is absent while no run is alive.
	StartedAt time.Time `json:"born,omitzero"`
	// Drained means that it is out of service, with nothing in flight.
	Drained           bool                         `json:"drained"`
	InFlight          int                          `json:"in_flight"`
	Requests          uint64                       `json:"requests"`
	RequestsPerSecond float64                      `json:"requests_per_second"`
	Use               map[fleet.Resource]fleet.Use `json:"use,omitempty"`
	// Remaining is the time to the first failure in sight, if there is one.
	Remaining *Remaining `json:"remaining,omitempty"`
	Request   *Request   `json:"request,omitempty"`
	Hold      *Pause     `json:"hold,omitempty"`
	// Problem is the agent's word on what last failed.
	Problem string `json:"problem,omitempty"`
	// Notices are conditions that need an operator, such as a runtime that cannot be measured.
	Notices []fleet.Notice `json:"notices,omitempty"`
}

// Remaining is a forecast. The lower bound holds nine times in ten.
type Remaining struct {
	Seconds      float64        `json:"seconds"`
	LowerSeconds float64        `json:"lower_seconds"`
	Cause        fleet.Resource `json:"cause"`
}

// NewRemaining converts an estimate; it returns nil when no failure is in sight.
func NewRemaining(e predictor.Estimate) *Remaining {
	if !e.Predicted {
		return nil
	}
	return &Remaining{e.Median.Round(time.Millisecond).Seconds(), e.Lower.Round(time.Millisecond).Seconds(), e.Cause}
}

// Request is a wish to take an instance out of service, pending or under way.
type Request struct {
	// Goal is restart, rest (become a standby), stop or park (an operator's drain).
	Goal  string `json:"goal"`
	Cause string `json:"cause"`
	Why   string `json:"why"`
	// NeedsApproval means that `approve` would let it go ahead.
	NeedsApproval bool `json:"needs_approval,omitempty"`
	// Waiting says what it is waiting for.
	Waiting string `json:"waiting,omitempty"`
}

// Explanation is the reasoning behind an instance's forecast, and what follows from it.
type Explanation struct {
	Pool        string         `json:"pool"`
	Instance    InstanceStatus `json:"instance"`
	LeadSeconds float64        `json:"lead_seconds"`
	// Crash is the remaining time to crash, and Threshold to hit the latency objective.
	Crash     *Remaining `json:"crash,omitempty"`
	Threshold *Remaining `json:"threshold,omitempty"`
	Forecasts []Course   `json:"courses"`
	// Learned has one phrase for each thing that past runs have taught the forecast.
	Learned []string `json:"learned,omitempty"`
	// Features are the host's figures in the latest sample.
	Features map[string]float64 `json:"features,omitempty"`
	Decision string             `json:"decision"`
}

// Course is one resource's way towards its limit.
type Course struct {
	Resource   fleet.Resource `json:"resource"`
	Use        fleet.Use      `json:"use"`
	PerSecond  fleet.Reading  `json:"per_second"`
	PerRequest fleet.Reading  `json:"per_request"`
	Remaining  *Remaining     `json:"remaining,omitempty"`
	Reason     string         `json:"reason"`
}

// Limits on an EventQuery and a Command.
const (
	MaxEventsPerPage = 10_000
	MaxWaitSeconds   = 60
	MaxReasonBytes   = 500
	MaxPause         = 365 * 24 * time.Hour
	MaxActive        = 100_000
)

// EventQuery selects events.
type EventQuery struct {
	// After continues from an earlier answer's Next. Without it, the latest events are returned.
	After *uint64 `json:"after,omitempty"`
	// Limit is at most 10,000. Default: 100.
	Limit int `json:"limit,omitempty"`
	// WaitSeconds, at most 60, is how long to wait for an event when there is none.
	WaitSeconds int `json:"wait_seconds,omitempty"`
	// Target is a pool, an agent or an instance.
	Target   string          `json:"target,omitempty"`
	Kind     fleet.EventKind `json:"kind,omitempty"`
	Warnings bool            `json:"warnings,omitempty"`
}

// Events is a page of events, oldest first.
type Events struct {
	Events []fleet.Event `json:"events"`
	Next   uint64        `json:"next"`
}

// Command is an operator's order. It is stored before it is answered.
type Command struct {
	// Target is an instance's ID, a pool, an agent or an instance's name, tried in that order.
	Target string `json:"target"`
	// Reason goes into the event; at most 500 bytes.
	Reason string `json:"reason,omitempty"`
	// Seconds is how long a hold or an override lasts, at most a year.
	Seconds float64 `json:"seconds,omitempty"`
	// Active is the number of instances to scale to; 0 ends the override.
	Active int `json:"active,omitempty"`
}

func (c Command) check() error {
	if len(c.Reason) > MaxReasonBytes {
		return Invalid(fmt.Sprintf("the reason is over the limit of %d bytes", MaxReasonBytes))
	}
	return nil
}

// Affected is what a command applied to: whole pools, or instances as they are just after it.
type Affected struct {
	Pools     []string         `json:"pools,omitempty"`
	Instances []InstanceStatus `json:"instances,omitempty"`
	// Refused says why it did not apply to the target's other instances.
	Refused []string `json:"refused,omitempty"`
}
