// Package registry tracks the sessions of agents, and converts their clocks to the controller's.
package registry

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
	"panacea/rejuvenation"
)

const (
	// sessionTimeout is how long an agent must be silent before another process may use its name.
	sessionTimeout = 5 * wire.ReportInterval / 2
	// Retention is how long a silent agent, and its unhealthy instances, are kept.
	Retention = 10 * time.Minute
	// maxOffsetIncrease, per report, lets the clock offset follow an agent whose clock runs slow.
	maxOffsetIncrease = 10 * time.Millisecond
)

// Registry tracks which agents are reporting. It is safe for concurrent use.
type Registry struct {
	mu     sync.Mutex
	agents map[string]*agentSession
}

// New returns an empty registry.
func New() *Registry { return &Registry{agents: map[string]*agentSession{}} }

type agentSession struct {
	id         string
	seq        uint64
	reportedAt time.Time
	// continuousSince is when the agent's current uninterrupted series of reports began.
	continuousSince time.Time
	leaving         bool
	silent          bool

	// offset converts the agent's clock to the controller's. It is the minimum recent delay, so a delayed report keeps
	// its true age.
	offset    time.Duration
	agentTime time.Time

	duplicateSince, duplicateReportedAt time.Time
	duplicateWarned                     bool
	unknownPools                        []string
}

// Admit reports whether report is the newest of the agent's current session. If so, it converts
// the times of its samples to the controller's clock.
func (r *Registry) Admit(now time.Time, agent string, report wire.Report) (bool, []fleet.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var events []fleet.Event
	p := r.agents[agent]
	switch {
	case p != nil && p.id == report.Session && report.Seq <= p.seq:
		return false, nil
	case p != nil && p.id != report.Session && !p.leaving && now.Sub(p.reportedAt) < sessionTimeout:
		return false, p.recordDuplicate(now, agent)
	case p != nil && p.silent:
		events = append(events, newAgentEvent(agent, false, "is reporting again after "+fleet.FormatDuration(now.Sub(p.reportedAt))))
	}
	if p == nil || p.id != report.Session {
		p = &agentSession{id: report.Session}
		r.agents[agent] = p
	}
	if now.Sub(p.reportedAt) > sessionTimeout {
		p.continuousSince = now
	}
	p.seq, p.reportedAt, p.leaving, p.silent = report.Seq, now, report.Leaving, false
	p.convertSampleTimes(now, report.Instances)
	return true, events
}

func (p *agentSession) convertSampleTimes(now time.Time, instances []wire.Instance) {
	var newest time.Time
	for _, inst := range instances {
		if inst.Sample != nil && inst.Sample.Time.After(newest) {
			newest = inst.Sample.Time
		}
	}
	if newest.IsZero() {
		return
	}
	// Measuring from processStart keeps the result on the monotonic clock.
	delay := now.Sub(processStart) - newest.Sub(processStart.Round(0))
	if p.agentTime.IsZero() || newest.Before(p.agentTime) {
		p.offset = delay
	}
	p.offset, p.agentTime = min(delay, p.offset+maxOffsetIncrease), newest
	for _, inst := range instances {
		if inst.Sample != nil {
			inst.Sample.Time = now.Add(p.offset - delay + inst.Sample.Time.Sub(newest))
		}
	}
}

var processStart = time.Now()

func (p *agentSession) recordDuplicate(now time.Time, agent string) []fleet.Event {
	if now.Sub(p.duplicateReportedAt) > rejuvenation.StaleAfter {
		p.duplicateSince, p.duplicateWarned = now, false
	}
	p.duplicateReportedAt = now
	if p.duplicateWarned || now.Sub(p.duplicateSince) <= sessionTimeout {
		return nil
	}
	p.duplicateWarned = true
	return []fleet.Event{newAgentEvent(agent, true, "is running twice, and the second is ignored: give each machine its own name and data_dir")}
}

// WarnUnknownPool warns once for each agent process and pool.
func (r *Registry) WarnUnknownPool(agent, pool string) []fleet.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.agents[agent]
	if p == nil || len(p.unknownPools) >= wire.MaxInstances || slices.Contains(p.unknownPools, pool) {
		return nil
	}
	p.unknownPools = append(p.unknownPools, pool)
	return []fleet.Event{newAgentEvent(agent, true, fmt.Sprintf("has instances of pool %q, which is not in the controller's config", pool))}
}

// ReportingDuration returns how long the agent has reported without interruption after since. Its first reports
// after a silence do not prove that an instance is absent: they may be queued, or incomplete.
func (r *Registry) ReportingDuration(agent string, since time.Time) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.agents[agent]; p != nil {
		return min(p.reportedAt.Sub(since), p.reportedAt.Sub(p.continuousSince))
	}
	return 0
}

// CountAgents returns the numbers of reporting and silent agents.
func (r *Registry) CountAgents() (reporting, silent int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.agents {
		if p.silent {
			silent++
		}
	}
	return len(r.agents) - silent, silent
}

// Remove drops an agent whose silence is expected.
func (r *Registry) Remove(agent string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.agents, agent)
}

// expireSessions returns an event for each newly silent agent, and removes those silent for longer than Retention.
func (r *Registry) expireSessions(now time.Time) (events []fleet.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, p := range r.agents {
		switch silence := now.Sub(p.reportedAt); {
		case silence > Retention:
			delete(r.agents, name)
		case silence > rejuvenation.StaleAfter && !p.silent:
			p.silent = true
			what := "has not reported for " + fleet.FormatDuration(silence)
			if p.leaving {
				what = "has shut down"
			}
			events = append(events, newAgentEvent(name, !p.leaving, what+"; its instances serve while they are healthy, but cannot be rejuvenated"))
		}
	}
	return events
}

func newAgentEvent(agent string, warning bool, message string) fleet.Event {
	return fleet.Event{Kind: fleet.EventAgent, Warning: warning, Message: "agent " + agent + " " + message}
}

// Run passes record an event for each agent that stops reporting, until ctx ends.
func (r *Registry) Run(ctx context.Context, record func(...fleet.Event)) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for last := time.Now(); ; last = time.Now() {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// After a pause of this process, the agents' reports are still to be read.
		if time.Since(last) < 2*time.Second {
			record(r.expireSessions(time.Now())...)
		}
	}
}
