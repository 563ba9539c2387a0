package pool

import (
	"time"

	"panacea/controller/registry"
	"panacea/internal/fleet"
	"panacea/internal/wire"
	"panacea/rejuvenation"
)

// observe updates the views from the agents' reports and the balancer's observation.
func (p *Pool) observe(now time.Time) {
	reports := p.inbox.takeAll()
	p.dropTerminatingReports(reports)
	for id, l := range reports {
		l.Type = p.scaling.resolveType(l.Type)
		p.learnChildFailure(p.getOrAddInstance(id), l.Instance)
		if ended := p.getOrAddInstance(id).applyReport(l.at, l.Instance); ended != nil {
			p.queueTrace(ended)
		}
	}
	p.observation, p.observedAt = p.balancer.Observe(), now
	for _, inst := range p.arbiter.Instances() {
		w := p.instances[inst.ID]
		observation := p.observation.Targets[inst.ID]
		if p.config.Worker {
			observation = w.observeWorker()
		}
		w.applyObservation(now, observation, inst.State != fleet.Starting && !inst.RunState.Ended)
		if onset := p.arbiter.FailureOnset(inst); !onset.IsZero() && w.Sample != nil && w.failedAt.IsZero() {
			w.failedAt = w.Sample.Time.Add(onset.Sub(now))
		} else if inst.State == fleet.Active || inst.State == fleet.Standby {
			w.failedAt = time.Time{} // the restart was cancelled
		}
		if inst.Operation.Cause == rejuvenation.BySlowdown && inst.State == fleet.Draining && w.SlowFor >= rejuvenation.SlowFailure {
			w.slowedDown = p.arbiter.Backoff.FailureCount == 0
		}
	}
	for id, l := range reports {
		if p.historyRead && l.Sample != nil && (l.Phase == wire.Running || l.Phase == wire.Busy) {
			p.instances[id].applySample(now, id, *l.Sample, p.config.SLO.Std(), p.newForecaster)
		}
	}
	for _, w := range p.instances {
		w.updateFreshness(now)
	}
	if now.Sub(p.sweptAt) >= time.Second {
		p.sweptAt = now
		p.perSecond, p.meanMs = p.meter.read(now, p.observation.Served)
		p.recordTrend(now)
		p.recordErrorRate(now)
		p.removeUnreportedInstances(now)
	}
	p.removeTerminatingInstances()
	p.completeMove()
}

func (p *Pool) getOrAddInstance(id string) *instanceState {
	w := p.instances[id]
	if w == nil {
		w = &instanceState{Health: fleet.Unchecked, Inherited: p.findMove(id).intent}
		p.instances[id], p.views[id] = w, &w.View
	}
	return w
}

// removeUnreportedInstances removes the instances that are no longer reported and cannot serve.
func (p *Pool) removeUnreportedInstances(now time.Time) {
	var reportedAddresses map[string]bool
	for _, inst := range p.arbiter.Instances() {
		w := p.instances[inst.ID]
		if w.Fresh || now.Sub(w.reportedAt) < rejuvenation.StaleAfter {
			continue
		}
		if reportedAddresses == nil {
			reportedAddresses = p.listReportedAddresses()
		}
		agent := getAgentName(inst.ID)
		dropped := p.deps.Sessions.ReportingDuration(agent, w.reportedAt) > rejuvenation.StaleAfter && !p.inbox.contains(inst.ID)
		renamed := reportedAddresses[w.Address]
		dead := now.Sub(w.reportedAt) > registry.Retention && w.Health != fleet.Healthy && inst.Operation.Goal != rejuvenation.Cordon
		if dropped || renamed || dead || p.deps.Authority.Revoked(agent) {
			p.removeInstance(inst.ID)
		}
	}
}

// removeInstance deletes the state of id. The arbiter drops the instance in the same step.
func (p *Pool) removeInstance(id string) {
	p.retainIntent(id)
	if ended := p.instances[id].endTrace(nil); ended != nil {
		p.queueTrace(ended)
	}
	delete(p.instances, id)
	delete(p.views, id)
}

func (p *Pool) listReportedAddresses() map[string]bool {
	addresses := map[string]bool{}
	for _, w := range p.instances {
		if w.Fresh && w.Address != "" {
			addresses[w.Address] = true
		}
	}
	return addresses
}

// learnChildFailure queues w's trace as a crash if report has a new child process failure, so that
// the pool learns the level at which it happened. Call it before w takes in report.
func (p *Pool) learnChildFailure(w *instanceState, report wire.Instance) {
	if report.Run != w.Run || w.trace == nil || !w.Measured || report.ChildFailures.Count <= w.ChildFailures.Count {
		return
	}
	w.trace.Ended, w.trace.Ending, w.trace.Kill = true, fleet.Crashed, report.ChildFailures.Kill
	p.queueTrace(w.trace)
	w.trace, w.forecaster, w.Sample = nil, nil, nil
}
