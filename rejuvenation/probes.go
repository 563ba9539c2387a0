package rejuvenation

import (
	"time"

	"panacea/internal/fleet"
)

const (
	// An instance with no successful request is probed every idleProbeInterval.
	idleProbeInterval = 15 * time.Second
	// probeMaxAge is how long an answered probe counts as current.
	probeMaxAge = 3 * time.Second
	// slowProbeLatency is the latency from which a probe shows a busy or hung run.
	slowProbeLatency = time.Second
	// A run is hung after twice the pool's longest recent wait for a response, within these bounds.
	minHangTimeout, maxHangTimeout = 5 * time.Second, 2 * time.Minute
	longestWaitMaxAge              = time.Hour
)

// Probe is the result of the HTTP probes of one run.
type Probe struct {
	// AnsweredAt, Latency and Status describe the latest probe that the run reacted to. Status is zero if the run
	// closed the connection.
	AnsweredAt time.Time
	Latency    time.Duration
	Status     int
	// UnansweredFor is the time since the first of the later probes was sent, or zero.
	UnansweredFor time.Duration
}

func (probe Probe) isServerError() bool {
	const notImplemented = 501 // the usual answer of a server that does not know OPTIONS
	return probe.Status/100 == 5 && probe.Status != notImplemented
}

// recentMaximum is a maximum that expires after longestWaitMaxAge.
type recentMaximum struct {
	value time.Duration
	at    time.Time
}

func (m *recentMaximum) record(now time.Time, value time.Duration) {
	if value >= m.value || now.Sub(m.at) > longestWaitMaxAge {
		m.value, m.at = value, now
	}
}

func (p *Pool) hangTimeout() time.Duration {
	return min(max(minHangTimeout, 2*p.outcomes.longestWait.value, 2*p.outcomes.longestProbe.value), maxHangTimeout)
}

// ProbeTargets returns the instances that the caller should send an HTTP probe now, unless one is
// outstanding. Probes reach the application, so they are sent only where requests give no evidence.
func (p *Pool) ProbeTargets() []*Instance {
	if !p.input.Policy.Probes {
		return nil
	}
	// Until some run has answered a probe, an unanswered one proves nothing.
	needsReference := !p.outcomes.hasProbeResponse && p.countInstances(func(i *Instance) bool {
		return i.view.Probe.UnansweredFor >= slowProbeLatency
	}) > 0
	return p.filterInstances(func(i *Instance) bool {
		state, probe := &i.outcomes, i.view.Probe
		switch {
		case i.State != fleet.Active && i.State != fleet.Standby || i.view.Health != fleet.Healthy ||
			p.since(probe.AnsweredAt) < probeMaxAge-time.Second:
			return false
		case needsReference || state.probeRequestedAt.Equal(p.input.Now) || state.failure.reason != "" ||
			probe.UnansweredFor > 0:
			return true
		case i.view.UnansweredFor >= p.hangTimeout()/2:
			return p.since(probe.AnsweredAt) >= p.hangTimeout()/2
		}
		return min(p.since(state.lastSuccessAt), p.since(probe.AnsweredAt), p.since(i.Since)) >= idleProbeInterval
	})
}

// isProbeOverdue reports whether inst's probe has waited for longer than this pool's probes take.
func (p *Pool) isProbeOverdue(inst *Instance) bool {
	wait := inst.view.Probe.UnansweredFor
	return wait >= max(slowProbeLatency, 2*p.outcomes.longestProbe.value) &&
		p.since(inst.outcomes.lastSuccessAt) >= slowProbeLatency
}

// awaitProbe requests probes of successor and, for comparison, of inst. It reports whether the
// successor's answer is still to be waited for.
func (p *Pool) awaitProbe(inst, successor *Instance) bool {
	probe := successor.view.Probe
	if !p.input.Policy.Probes || p.since(probe.AnsweredAt) < probeMaxAge && probe.UnansweredFor == 0 {
		return false
	}
	successor.outcomes.probeRequestedAt = p.input.Now
	if inst.view.Probe.AnsweredAt.IsZero() {
		inst.outcomes.probeRequestedAt = p.input.Now
	}
	// A service that answers no probe at all is judged by its requests alone.
	return p.outcomes.hasProbeResponse || probe.UnansweredFor < minHangTimeout
}
