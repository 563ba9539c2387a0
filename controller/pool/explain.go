package pool

import (
	"slices"
	"time"

	"panacea/controller/history"
	"panacea/predictor"
)

// Explanation has the inputs of the arbiter's decision about one instance.
type Explanation struct {
	Snapshot *Snapshot
	// Instance is nil if the pool has no such instance.
	Instance  *Instance
	Lead      time.Duration
	Prior     predictor.Prior
	Resources []predictor.ResourceForecast
}

// Explain returns the explanation for the instance with the given ID.
func (p *Pool) Explain(id string) (e Explanation, err error) {
	err = p.call(func() {
		inst, snapshot := p.arbiter.Find(id), p.Snapshot()
		if inst == nil {
			return
		}
		e = Explanation{Snapshot: snapshot, Instance: snapshot.Find(id), Lead: p.arbiter.LeadFor(inst, snapshot.Lead), Prior: p.getEffectivePrior()}
		if w := p.instances[id]; w.Measured {
			e.Resources = slices.Clone(w.forecaster.Explain())
		}
	})
	return e, err
}

// ReadTrend returns the pool's totals over span, and the duration of each of them.
func (p *Pool) ReadTrend(span time.Duration) (totals []history.Totals, interval time.Duration, err error) {
	err = p.call(func() { totals, interval = p.trend.Over(span) })
	return totals, interval, err
}

func (p *Pool) recordTrend(now time.Time) {
	if p.perSecond.Known {
		p.trend.Add(history.Totals{
			Last: now, Readings: 1, Serving: p.arbiter.CountServing(), Desired: p.arbiter.Desired(),
			Rate: p.perSecond.Value, Busy: p.perSecond.Value * p.meanMs.Value,
		})
	}
}
