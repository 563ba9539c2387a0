package pool

import (
	"slices"
	"time"

	"panacea/controller/federation"
	"panacea/controller/federation/plan"
	"panacea/controller/store"
	"panacea/lb"
)

const capacities store.Bucket[plan.LearnedCapacity] = "shared-capacity"

// openSharing starts or reconfigures the exchange of requests with other sites. It returns nil for nil settings.
func (p *Pool) openSharing(settings *federation.PoolOptions, model externalModel) *federation.Pool {
	if settings == nil {
		return nil
	}
	options := *settings
	options.Adopt = p.adoptModel
	options.Model.Data, options.Model.Failures = model.getLocalFile()
	var err error
	if options.Learned, err = capacities.Get(p.deps.Store, p.name); err != nil {
		p.warn(err.Error())
	}
	sharing, err := p.deps.Federation.Share(p.name, options)
	if err != nil {
		p.warn(err.Error())
	}
	return sharing
}

func (p *Pool) setSharing(next *federation.Pool) {
	if p.sharing != nil && next == nil {
		p.sharing.Close()
	}
	p.sharing = next
}

// CloseSharing ends the exchange of requests of a pool that has left the config. Call it after Stop.
func (p *Pool) CloseSharing() { p.setSharing(nil) }

// RemoveRemotes takes other sites out of the routing for good. If the routing has any, it first
// calls beforeRemoval, on the pool's goroutine.
func (p *Pool) RemoveRemotes(beforeRemoval func()) {
	p.callIfRunning(func() {
		if len(p.routing.Remotes) > 0 {
			beforeRemoval()
		}
		p.handingOver = true
		p.step(time.Now())
	})
}

// storeCapacity saves the learned capacity, which the next process could otherwise learn only from an overload.
func (p *Pool) storeCapacity() {
	if p.sharing == nil {
		return
	}
	if err := capacities.Put(p.deps.Store, p.name, p.sharing.Learned()); err != nil {
		p.deps.Logger.Warn("cannot store the pool's capacity; it will be learned again", "pool", p.name, "error", err)
	}
}

// updateRemotes reports the pool's load to the federation, and routes to other sites by the resulting shares.
func (p *Pool) updateRemotes(now time.Time) {
	var remotes []lb.Remote
	if p.sharing != nil {
		signals := plan.Signals{
			Arrived: p.observation.Arrived - p.observation.FromRemotes, Served: p.observation.Served.Requests, Latency: p.observation.Served.Latency,
			InFlight: p.observation.Served.InFlight, Streams: p.observation.Served.Streams,
			Instances: p.arbiter.CountServing(), Objective: p.config.SLO.Std(), PerInstance: p.scaling.getInstanceCapacity(),
		}
		aging := p.arbiter.MeasureAging()
		signals.SlowdownRatio, signals.Lifetime, signals.Life = aging.Ratio, aging.Lifetime, aging.Left
		remotes = p.sharing.UpdateShares(now, signals)
	}
	if p.handingOver {
		remotes = nil
	}
	if !slices.EqualFunc(remotes, p.routing.Remotes, func(a, b lb.Remote) bool { return a.Site == b.Site && a.Share == b.Share }) {
		p.routing.Remotes, p.routed = remotes, false
	}
}
