// Package rejuvenation is a pool's arbiter: it decides every start, drain and stop, within one availability
// budget. It does no IO and reads no clock.
//
// The caller repeats these duties, in order:
//
//  1. Call Step with what it has observed.
//  2. Store Changes, and call MarkStored on success. Otherwise set Input.StoreUnwritable until a write succeeds.
//  3. Give Routes to the balancer.
//  4. Send TakeDueCommands to the agents, and probe ProbeTargets.
package rejuvenation

import (
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
	"panacea/predictor"
)

// Mode says who decides that an instance is rejuvenated. Operators always may.
type Mode string

// The modes of a pool.
const (
	Automatic Mode = "automatic"
	Approve   Mode = "approve" // each rejuvenation waits for an operator
	Observe   Mode = "observe" // events only report what would have been done
	Collect   Mode = "collect" // runs are left to fail, to record them for training
)

// Policy is a pool's settings.
type Policy struct {
	Mode Mode
	// Active is how many instances should serve; zero means all but the standbys.
	Active  int
	Standby int
	// Budget is how far a planned action may reduce the serving instances below the desired count.
	Budget int
	// Lead is measured if zero.
	Lead time.Duration
	// Ramp is the balancer's slow start, and Drain the longest that a drain may take.
	Ramp, Drain time.Duration
	// NoTargetTimeout is how long requests may be queued while no instance serves and one is expected to.
	NoTargetTimeout time.Duration
	// HoldWhileStarting adds StartTimeout to Hold, so that requests stay queued through a long boot.
	HoldWhileStarting bool
	// Probes means that the caller sends HTTP probes to ProbeTargets.
	Probes bool
	// CannotQueue means that the balancer would refuse those requests, so one instance must stay.
	CannotQueue bool
	// Worker means that instances take jobs whenever they run, so standbys are kept stopped.
	Worker bool
	// StartTimeout is how long a starting instance is expected to become healthy.
	StartTimeout time.Duration
	Triggers     Triggers
}

// Triggers are reasons to rejuvenate besides the forecast. A zero field is off.
type Triggers struct {
	Ceilings [fleet.Resources]float64
	Age      time.Duration
	Requests uint64
	// Schedule returns the first scheduled time after the one given.
	Schedule func(time.Time) time.Time
	Jitter   time.Duration
	// Unhealthy is how long a run that has been healthy may fail its checks or its requests.
	Unhealthy time.Duration
}

// Demand is the instance count that a scaler requests.
type Demand struct {
	// Active replaces Policy.Active unless it is zero.
	Active int
	// ByType, if set, splits Active between instance types.
	ByType map[string]int
	// Elastic lets the arbiter stop standbys in excess of Policy.Standby.
	Elastic bool
	Reason  string
}

// Input is the observed state and the settings for one step.
type Input struct {
	Now    time.Time
	Policy Policy
	Demand Demand
	// Views has every instance that still exists, by ID. Step removes the others from the pool.
	Views map[string]*View
	// StoreUnwritable means that intent cannot be stored: planned operations are cancelled, and failover continues.
	StoreUnwritable bool
}

// View is what has been observed of an instance.
type View struct {
	// Instance is the agent's last report. Its Sample is the latest of the run, or nil.
	wire.Instance
	// Fresh means that the agent is reporting, and Measured that Sample and Forecast are recent.
	Fresh, Measured bool
	Forecast        predictor.Forecast
	// Baseline is the use when the run became healthy.
	Baseline [fleet.Resources]float64
	// SlowFor is how long latency has been over the objective.
	SlowFor time.Duration
	// Health and Drained are the balancer's status of this run, and HealthCheckError is why its last check failed.
	Health           fleet.Health
	Drained          bool
	HealthCheckError string
	// NewRequests were answered since the last step.
	NewRequests uint64
	// NewOutcomes finished since the last step. NewAbandonedCount of its failures are clients that
	// left, and a drain closed NewCutCount further requests.
	NewOutcomes                    Outcomes
	NewAbandonedCount, NewCutCount uint64
	// PendingCount is the requests in flight, without streams.
	PendingCount int
	// UnansweredFor is how long requests have waited with no response to any.
	UnansweredFor time.Duration
	Probe         Probe
	// Inherited applies when the instance joins the pool under a new identity.
	Inherited OperatorIntent
}
