package rejuvenation

import (
	"cmp"
	"slices"
	"time"

	"panacea/internal/fleet"
)

// Pool is the arbiter's state. It is not safe for concurrent use.
type Pool struct {
	PoolState
	stored     PoolState
	instances  []*Instance // sorted by ID, so that decisions are deterministic
	removedIDs []string
	events     []fleet.Event
	input      Input

	resumedAt    time.Time // when this process loaded the pool; no agent report is older
	surplusSince time.Time
	healthySince time.Time
	// lastLeftAt is when an instance last left the pool. It may rejoin under a new name.
	lastLeftAt        time.Time
	slowdownRestartAt time.Time
	outcomes          poolOutcomeState
	// overLimitAt is when a live run was last seen above each limit.
	overLimitAt [fleet.Resources]time.Time
}

// PoolState is the stored part of a pool.
type PoolState struct {
	Hold     Hold     `json:"hold,omitzero"`
	Override Override `json:"override,omitzero"`
	Backoff  Backoff  `json:"backoff,omitzero"`
	// RolloutPause defers routine restarts while a bad release is suspected.
	RolloutPause Hold `json:"caution,omitzero"`
	// Drains, Stops and Boots are the latest measured times, for the lead.
	Drains         Timings `json:"drains"`
	Stops          Timings `json:"stops,omitzero"`
	StartDurations Timings `json:"boots"`
	Rejuvenations  uint64  `json:"rejuvenations"`
	Crashes        uint64  `json:"crashes"`
}

// Hold stops automatic rejuvenation and scale-in for a time.
type Hold struct {
	Until  time.Time `json:"until"`
	Reason string    `json:"reason,omitempty"`
}

// Override is an operator's number of active instances, for a time.
type Override struct {
	Active int       `json:"active"`
	Until  time.Time `json:"until"`
}

// Instance is an instance as the arbiter knows it.
type Instance struct {
	Intent
	// RequestCount counts what this run has answered. It is stored only along with a change of intent.
	RequestCount uint64 `json:"requests"`
	// Waiting says why the request is not being carried out yet.
	Waiting string `json:"-"`

	stored            Intent
	view              *View
	drainDeadline     time.Time
	triggeredAt       time.Time // when a trigger last fired
	commandSentAt     time.Time
	unhealthyAt       time.Time
	stateEventEmitted bool
	findings          findingState
	outcomes          outcomeState
	awaitDrainSentAt  time.Time
	// postStartupUse is the use when the run was minEvaluationPeriod old.
	postStartupUse [fleet.Resources]float64
	// bootUnobserved means that the agent was not reporting for part of the current start.
	bootUnobserved bool
}

// Intent is the stored part of an instance.
type Intent struct {
	ID        string      `json:"id"`
	Address   string      `json:"address"`
	State     fleet.State `json:"state"`
	Since     time.Time   `json:"since"`
	RunState  RunState    `json:"life"`
	Operation Operation   `json:"request,omitzero"`
	Hold      Hold        `json:"hold,omitzero"`
}

// RunState is what is known of the current run.
type RunState struct {
	Run       fleet.RunID `json:"run"`
	StartedAt time.Time   `json:"born"`
	Activated time.Time   `json:"activated,omitzero"`
	// StartingSince is when the start was ordered or seen, until the run is healthy.
	StartingSince time.Time `json:"booting,omitzero"`
	Ended         bool      `json:"ended,omitempty"`
	// AfterCrash means that the previous run crashed.
	AfterCrash bool `json:"after_crash,omitempty"`
	// ProbationEnd is when a run that an operator's restart made has stayed up for long enough.
	ProbationEnd time.Time `json:"probation_end,omitzero"`
	// Rejuvenated means that a rejuvenation started the run, and Ineffective that it was due again immediately.
	Rejuvenated bool `json:"renewed,omitempty"`
	Ineffective bool `json:"futile,omitempty"`
	// IneffectiveFor is what they were due for, and empty if it was the restart itself that failed.
	IneffectiveFor Cause `json:"futile_for,omitempty"`
}

// Goal is what follows a drain.
type Goal string

// The goals of a request.
const (
	Restart Goal = "restart"
	Standby Goal = "rest" // become a standby
	Stop    Goal = "stop"
	Cordon  Goal = "park" // stay drained until released
)

// operationName is the goal's name in events.
func (g Goal) operationName() string {
	switch g {
	case Standby:
		return "scale-in"
	case Cordon:
		return "drain"
	}
	return string(g)
}

// Operation is a pending operation that takes an instance out of service. The zero value is none.
type Operation struct {
	Goal     Goal      `json:"goal"`
	Cause    Cause     `json:"cause"`
	Reason   string    `json:"why"`
	At       time.Time `json:"at"`
	Approved bool      `json:"approved,omitempty"`
	// StayStopped turns the restart of a worker that has been replaced into a stop.
	StayStopped bool `json:"stay_stopped,omitempty"`
	// Successor is ramping up to take over at Handover.
	Successor string    `json:"successor,omitempty"`
	Handover  time.Time `json:"handover,omitzero"`
}

// Changes is what must be stored before it is acted on.
type Changes struct {
	State      PoolState
	Instances  []Instance
	RemovedIDs []string
	Events     []fleet.Event
}

// maxUnstoredEvents bounds memory while the disk is full.
const maxUnstoredEvents = 50_000

// NewPool resumes from what was stored; both arguments are zero for a new pool.
func NewPool(now time.Time, state PoolState, instances []Instance) *Pool {
	p := &Pool{PoolState: state, stored: state, input: Input{Now: now}, resumedAt: now}
	for _, inst := range instances {
		inst.stored = inst.Intent
		// The clock may have been set back since.
		for _, past := range []*time.Time{&inst.Since, &inst.RunState.StartedAt, &inst.RunState.Activated,
			&inst.RunState.StartingSince, &inst.Operation.At, &inst.Operation.Handover} {
			*past = minTime(*past, now)
		}
		// A command may have been sent just before the controller stopped.
		inst.commandSentAt = now.Add(-commandRetryInterval)
		inst.view = &View{Health: fleet.Unchecked}
		p.instances = append(p.instances, &inst)
	}
	slices.SortFunc(p.instances, func(a, b *Instance) int { return cmp.Compare(a.ID, b.ID) })
	return p
}

// Instances returns the pool's instances by ID. The caller must not change them.
func (p *Pool) Instances() []*Instance { return p.instances }

// Find returns an instance, or nil.
func (p *Pool) Find(id string) *Instance {
	if i, found := p.searchIndex(id); found {
		return p.instances[i]
	}
	return nil
}

func (p *Pool) searchIndex(id string) (int, bool) {
	return slices.BinarySearchFunc(p.instances, id, func(inst *Instance, id string) int { return cmp.Compare(inst.ID, id) })
}

// Changes returns what has not been stored yet, and whether there is any.
func (p *Pool) Changes() (Changes, bool) {
	changes := Changes{State: p.PoolState, RemovedIDs: p.removedIDs, Events: p.events}
	for _, inst := range p.instances {
		if inst.Intent != inst.stored {
			changes.Instances = append(changes.Instances, *inst)
		}
	}
	return changes, p.PoolState != p.stored || len(changes.Instances)+len(p.removedIDs)+len(p.events) > 0
}

// MarkStored records that the latest Changes are durable. No step or command may come between the two calls.
func (p *Pool) MarkStored() {
	p.stored, p.removedIDs, p.events = p.PoolState, nil, nil
	for _, inst := range p.instances {
		inst.stored = inst.Intent
	}
}

// Revert undoes the operator commands given since MarkStored. No step may come between the two calls.
func (p *Pool) Revert() {
	p.PoolState, p.events = p.stored, nil
	for _, inst := range p.instances {
		inst.Intent = inst.stored
	}
}

// Step advances every instance's state as far as the input allows.
func (p *Pool) Step(in Input) {
	p.input = in
	p.syncMembers()
	p.expireTimers()
	for _, inst := range p.instances {
		p.reconcileInstance(inst)
		p.updateFindings(inst)
		p.recordUse(inst)
	}
	p.updateOutcomes()
	for _, inst := range p.instances {
		p.advanceState(inst)
	}
	p.completeHandovers()
	p.scaleOut()
	if in.StoreUnwritable {
		return
	}
	p.raiseRequests()
	p.grantRequests()
	p.scaleIn()
}

func (p *Pool) emitEvent(inst *Instance, kind fleet.EventKind, message string) *fleet.Event {
	event := fleet.Event{Time: p.input.Now, Kind: kind, Message: message}
	if inst != nil {
		event.Instance = inst.ID
	}
	if len(p.events) >= maxUnstoredEvents {
		p.events = p.events[1:]
	}
	p.events = append(p.events, event)
	return &p.events[len(p.events)-1]
}

func (p *Pool) emitWarning(inst *Instance, kind fleet.EventKind, message string) {
	p.emitEvent(inst, kind, message).Warning = true
}

func (p *Pool) emitUrgentWarning(inst *Instance, kind fleet.EventKind, message string) {
	event := p.emitEvent(inst, kind, message)
	event.Warning, event.Urgent = true, true
}

func (p *Pool) setState(inst *Instance, state fleet.State) {
	inst.State, inst.Since = state, p.input.Now
	inst.commandSentAt, inst.drainDeadline, inst.Waiting, inst.stateEventEmitted = time.Time{}, time.Time{}, "", false
	inst.Operation.Successor, inst.Operation.Handover = "", time.Time{}
}

func (p *Pool) since(t time.Time) time.Duration { return p.input.Now.Sub(t) }

// formatSince formats the time elapsed since t.
func (p *Pool) formatSince(t time.Time) string { return fleet.FormatDuration(max(0, p.since(t))) }

func minTime(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
