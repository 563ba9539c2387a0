package pool

import (
	"cmp"
	"slices"
	"time"

	"panacea/controller/provisioner"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/lb"
	"panacea/predictor"
	"panacea/rejuvenation"
)

// Snapshot is a pool's state after a step. Neither it nor anything that it references is modified.
type Snapshot struct {
	rejuvenation.PoolState
	Name   string
	Config config.Pool
	Policy rejuvenation.Policy
	// PublishedAt is when the pool's goroutine last made progress.
	PublishedAt time.Time
	// Observation is the balancer's, as of ObservedAt, which is zero before the first step.
	Observation lb.Observation
	ObservedAt  time.Time

	DesiredCount, ServingCount              int
	Settled                                 bool
	Lead                                    time.Duration
	RequestsPerSecond, LatencyMs, ErrorRate fleet.Reading
	// Model describes the model file in use, if any.
	Model    string
	Problems []string
	// Scaling is nil if the pool has no scaler.
	Scaling  *Scaling
	Machines []provisioner.Record
	// Instances are sorted by ID.
	Instances []Instance
}

// Instance is one instance in a Snapshot.
type Instance struct {
	rejuvenation.Intent
	Requests         uint64
	Waiting, Failure string
	Ejected          bool
	Notices          []fleet.Notice

	// These are as in rejuvenation.View.
	Type, Problem, HealthCheckError string
	Health                          fleet.Health
	Fresh, Measured, Drained        bool
	Sample                          *fleet.Sample
	Forecast                        predictor.Forecast

	InFlight  int
	ErrorRate fleet.Reading
}

// Snapshot returns the latest snapshot. It never blocks.
func (p *Pool) Snapshot() *Snapshot { return p.snapshot.Load() }

// Find returns the instance with the given ID, or nil.
func (s *Snapshot) Find(id string) *Instance {
	index, found := slices.BinarySearchFunc(s.Instances, id, func(inst Instance, id string) int { return cmp.Compare(inst.ID, id) })
	if !found {
		return nil
	}
	return &s.Instances[index]
}

// NeedsApproval reports whether the request of inst waits for an operator's approval.
func (s *Snapshot) NeedsApproval(inst *Instance) bool {
	return s.Policy.Mode == rejuvenation.Approve && inst.Waiting != "" && !inst.Operation.Approved
}

// HasRequest reports whether inst.Request is still to be fulfilled or is a drain in effect.
func (inst *Instance) HasRequest() bool {
	return inst.Operation.Goal != "" && inst.State != fleet.Stopped || inst.Operation.Goal == rejuvenation.Cordon
}

// publishSnapshot allocates one slice for all instances, and shares their samples, which are immutable.
func (p *Pool) publishSnapshot() {
	instances := make([]Instance, len(p.arbiter.Instances()))
	for i, inst := range p.arbiter.Instances() {
		w := p.instances[inst.ID]
		instances[i] = Instance{
			Intent: inst.Intent, Requests: inst.RequestCount, Waiting: inst.Waiting,
			Failure: inst.Failure(), Ejected: inst.Ejected(), Notices: slices.Clone(inst.Notices()),
			Type: w.Type, Problem: w.Problem, HealthCheckError: w.HealthCheckError, Health: w.Health,
			Fresh: w.Fresh, Measured: w.Measured, Drained: w.Drained, Sample: w.Sample, Forecast: w.Forecast,
			InFlight: w.traffic.InFlight, ErrorRate: w.errorRate.readRate(),
		}
	}
	p.publishWithInstances(instances)
}

// publishSummary publishes a change that affects no instance.
func (p *Pool) publishSummary() { p.publishWithInstances(p.Snapshot().Instances) }

func (p *Pool) publishWithInstances(instances []Instance) {
	a := p.arbiter
	snapshot := &Snapshot{
		PoolState: a.PoolState, Name: p.name, Config: p.config, Policy: p.policy,
		PublishedAt: time.Now(), Observation: p.observation, ObservedAt: p.observedAt,
		DesiredCount: a.Desired(), ServingCount: a.CountServing(), Settled: a.Settled(), Lead: a.Lead(),
		RequestsPerSecond: p.perSecond, LatencyMs: p.meanMs, ErrorRate: p.errorRate.readRate(),
		Problems: p.listProblems(),
		Scaling:  p.scaling, Machines: p.machines.records, Instances: instances,
	}
	if p.model.Model != nil {
		snapshot.Model = p.model.String()
	}
	p.snapshot.Store(snapshot)
}

func (p *Pool) listProblems() (problems []string) {
	if p.storeErr != nil {
		problems = append(problems, p.storeErr.Error())
	}
	for _, problem := range []string{p.modelProblem, p.arbiter.SharedFailure(), p.observation.Problem, p.scaling.getProblem()} {
		if problem != "" {
			problems = append(problems, problem)
		}
	}
	return append(problems, p.machines.problems...)
}

// RuntimeNotices returns one notice for each distinct reason that a runtime is not measured.
func (s *Snapshot) RuntimeNotices() (notices []fleet.Notice) {
	for i := range s.Instances {
		for _, notice := range s.Instances[i].Notices {
			if notice.Code == fleet.NoticeUnmeasuredRuntime && !slices.Contains(notices, notice) {
				notices = append(notices, notice)
			}
		}
	}
	return notices
}
