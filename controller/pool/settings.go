package pool

import (
	"panacea/controller/federation"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/task"
	"panacea/lb"
	"panacea/lb/health"
	"panacea/predictor/perf"
	"panacea/rejuvenation"
)

// Settings are a pool's configuration and the resources that were opened for it.
type Settings struct {
	Config config.Pool
	// Balancer is nil for a worker pool.
	Balancer lb.Balancer
	// LivenessProbe is the result of NewLivenessProbe.
	LivenessProbe health.LivenessProbe
	// Staging is the result of ReadStaging.
	Staging []perf.Sample
	// Sharing is nil unless the pool is shared with other sites. The pool adds its model and capacity.
	Sharing *federation.PoolOptions
}

// Configure applies new settings to a running pool.
func (p *Pool) Configure(settings Settings) { p.configure(settings, p.callIfRunning) }

// configure does its IO on the caller's goroutine, and passes changes of p.loopState to runOnOwner.
func (p *Pool) configure(settings Settings, runOnOwner func(func())) {
	c, balancer := settings.Config, settings.Balancer
	if balancer == nil {
		balancer = noBalancer{}
	}
	model, modelErr := readModel(c.Model)
	scalerStatus, scalerReplaced := p.replaceScaler(c, settings.Staging)
	var ownModel externalModel
	runOnOwner(func() {
		if p.balancer != balancer {
			p.routed = false
		}
		p.config, p.policy, p.balancer = c, buildPolicy(c), balancer
		p.livenessProbe, p.policy.Probes = settings.LivenessProbe, settings.LivenessProbe != nil
		p.applyModelFile(model, modelErr)
		if scalerReplaced {
			p.setScaling(scalerStatus)
		}
		ownModel = p.model
		p.publishSummary()
	})
	if scalerReplaced && p.scaler != nil {
		p.scaler.stop = task.Start(p.scaler.run)
	}
	sharing := p.openSharing(settings.Sharing, ownModel)
	runOnOwner(func() { p.setSharing(sharing) })
}

func buildPolicy(c config.Pool) rejuvenation.Policy {
	t := c.Triggers
	return rejuvenation.Policy{
		Mode: rejuvenation.Mode(c.Mode), Active: c.Active, Standby: *c.Standby, Budget: *c.Budget,
		Lead: c.Lead.Std(), Ramp: c.Ramp(), Drain: c.DrainTimeout.Std(), NoTargetTimeout: c.HoldRequests.Std(), StartTimeout: c.StartTimeout.Std(),
		CannotQueue: c.HAProxy != nil, Worker: c.Worker, HoldWhileStarting: c.HoldWhileStarting,
		Triggers: rejuvenation.Triggers{
			Ceilings: [fleet.Resources]float64{
				fleet.Memory: float64(t.Memory), fleet.Heap: float64(t.Heap), fleet.Threads: float64(t.Threads), fleet.FDs: float64(t.FDs),
			},
			Age: t.Age.Std(), Requests: uint64(t.Requests), Schedule: t.NextScheduled(), Jitter: t.Jitter.Std(), Unhealthy: t.Unhealthy.Std(),
		},
	}
}
