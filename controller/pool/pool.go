// Package pool reconciles the instances of one service.
//
// One goroutine owns each Pool. Every step observes the reports and the balancer, lets the arbiter
// decide, stores the decision, acts on it, and publishes an immutable Snapshot for all readers.
package pool

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"panacea/controller/federation"
	"panacea/controller/history"
	"panacea/controller/provisioner"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/task"
	"panacea/lb"
	"panacea/lb/health"
	"panacea/predictor"
	"panacea/rejuvenation"
)

const (
	settledStepInterval = 200 * time.Millisecond
	busyStepInterval    = 25 * time.Millisecond
	// storeRetryInterval is the time between writes to a store that has failed.
	storeRetryInterval = time.Second
)

// ErrStopped is the error of a request to a pool that has stopped.
var ErrStopped = errors.New("the pool has stopped")

// Pool reconciles the instances of one service. Start, Configure and Stop must not be called
// concurrently; between Start and Stop, all other methods are safe for concurrent use.
type Pool struct {
	name string
	deps Dependencies

	// Inputs of the pool's goroutine.
	inbox         *inbox
	requests      chan func()
	scalerResults chan *Scaling

	// Outputs of the pool's goroutine. done is closed when it returns.
	snapshot atomic.Pointer[Snapshot]
	done     chan struct{}

	// moves has a move by instance ID. Set.Deliver reads it without waiting for a step.
	moves    sync.Map
	learning learning

	// These belong to the caller of Start, Configure and Stop.
	scaler                *scaler
	stopLoop, stopWorkers func()

	loopState
}

// loopState is accessed only by the pool's goroutine while that runs.
type loopState struct {
	config    config.Pool
	policy    rejuvenation.Policy
	demand    rejuvenation.Demand
	scaling   *Scaling // nil if the pool has no scaler
	machines  machineState
	balancer  lb.Balancer
	arbiter   *rejuvenation.Pool
	instances map[string]*instanceState
	views     map[string]*rejuvenation.View
	departed  map[string]departedInstance
	// movedID is an instance that the next step removes.
	movedID string
	// livenessProbe is nil in a pool that is not probed.
	livenessProbe health.LivenessProbe
	// stopping suspends the periodic steps while Stop waits for the workers.
	stopping bool

	prior        predictor.Prior
	model        externalModel
	modelProblem string

	observation       lb.Observation
	observedAt        time.Time
	meter             meter
	errorRate         errorRateMeter
	perSecond, meanMs fleet.Reading
	trend             history.Trend
	sweptAt           time.Time

	routing lb.Routing
	routed  bool
	sharing *federation.Pool // nil if the pool is not shared
	// handingOver keeps other sites out of the routing during an upgrade.
	handingOver bool

	// historyRead is set once the live runs have their stored traces. Samples are dropped until then.
	historyRead bool
	// unsaved has the ended traces that runHistory has yet to store.
	unsaved []*history.Trace
	// storeErr is set from a failed write until one succeeds.
	storeErr     error
	storeTriedAt time.Time
	// publishedEventCount is the number of the arbiter's unstored events that have been published.
	publishedEventCount int
}

// New loads a pool from deps.Store, except for its traces, so that forwarding does not wait for them.
func New(name string, deps Dependencies) (*Pool, error) {
	stored, instances, err := deps.Store.LoadPool(name)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	p := &Pool{
		name: name, deps: deps, inbox: newInbox(),
		requests: make(chan func()), scalerResults: make(chan *Scaling), done: make(chan struct{}),
		arbiter:   rejuvenation.NewPool(now, stored, instances),
		instances: map[string]*instanceState{}, views: map[string]*rejuvenation.View{}, departed: map[string]departedInstance{},
	}
	for _, inst := range instances {
		w := p.getOrAddInstance(inst.ID)
		w.Run, w.Address, w.reportedAt, w.checkedAt = inst.RunState.Run, inst.Address, now, now
	}
	p.publishSnapshot()
	p.loadLearning()
	return p, p.loadInventory(now)
}

// Name returns the pool's name.
func (p *Pool) Name() string { return p.name }

// Start applies settings and starts the pool's goroutines.
func (p *Pool) Start(settings Settings) {
	p.configure(settings, func(apply func()) { apply() })
	site := provisionerSite{name: p.name, deps: p.deps, step: p.requestProvisionerStep}
	machines := p.machines.provisioner
	p.stopLoop = task.Start(p.run)
	p.stopWorkers = task.Start(p.runHistory, func(ctx context.Context) { provisioner.Run(ctx, machines, site) })
}

// Stop ends the pool's goroutines, and returns once their state is stored.
func (p *Pool) Stop() {
	p.stopScaler()
	p.callIfRunning(func() { p.stopping = true })
	p.stopWorkers()
	p.stopLoop()
	p.storeCapacity()
}

// call runs request on the pool's goroutine and waits for it. That goroutine must not call it.
func (p *Pool) call(request func()) error {
	finished := make(chan struct{})
	select {
	case p.requests <- func() { request(); close(finished) }:
		<-finished
		return nil
	case <-p.done:
		return ErrStopped
	}
}

// callIfRunning is call for a request that is irrelevant once the pool has stopped.
func (p *Pool) callIfRunning(request func()) { _ = p.call(request) }

// run is the goroutine that owns p.loopState.
func (p *Pool) run(ctx context.Context) {
	defer close(p.done)
	// The first step precedes all requests, so that they see a routed pool.
	nextStep, cooldown := p.runPeriodicStep(ctx)
	var urgentReports <-chan struct{} // nil during the cooldown
	for {
		select {
		case <-ctx.Done():
			return
		case request := <-p.requests:
			request()
			continue
		case result := <-p.scalerResults:
			p.scaling = result
			p.publishSummary()
			continue
		case <-cooldown:
			urgentReports = p.inbox.changed
			continue
		case <-nextStep:
		case <-urgentReports:
		}
		if !p.stopping {
			nextStep, cooldown = p.runPeriodicStep(ctx)
			urgentReports = nil
		}
	}
}

// runPeriodicStep runs a step, and returns timers for the next one and for the cooldown before it.
// The cooldown grows with the step's duration, so that a large pool leaves CPU time for forwarding.
func (p *Pool) runPeriodicStep(ctx context.Context) (nextStep, cooldown <-chan time.Time) {
	startTime := time.Now()
	p.step(startTime)
	p.sendProbes(ctx)
	interval := busyStepInterval
	if p.arbiter.Settled() {
		interval = settledStepInterval
	}
	delay := min(4*time.Since(startTime), settledStepInterval)
	return time.After(max(interval, delay)), time.After(delay)
}

func (p *Pool) warn(message string) {
	p.deps.Events.Record(fleet.Event{Kind: fleet.EventController, Warning: true, Message: message})
}
