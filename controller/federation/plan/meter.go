package plan

import (
	"math"
	"time"
)

const (
	// targetUtilization is the fraction of a pool's saturation throughput at which latency is still low.
	targetUtilization = 0.8
	// A latency window closes once it spans minWindowDuration and holds minWindowRequests.
	minWindowDuration = 250 * time.Millisecond
	minWindowRequests = 20
	// limitGrowthPerSecond is the relative growth of the limit while a pool runs near it without queueing.
	limitGrowthPerSecond = 0.02
	// maxAgingRatio is the highest acceptable fraction of a pool's time spent on rejuvenation.
	maxAgingRatio = 0.75
)

// Signals are a pool's measurements at one instant. Counters are monotonic.
type Signals struct {
	// Arrived counts the requests of the site's own clients.
	Arrived uint64
	// Served counts the requests that its instances answered, and Latency is the sum of their latencies.
	Served   uint64
	Latency  time.Duration
	InFlight int
	// Streams is the part of InFlight that is not load, such as idle WebSockets.
	Streams int
	// Instances are serving and healthy.
	Instances int
	// Objective is for mean latency; zero is none.
	Objective time.Duration
	// PerInstance is the rate that one instance serves within the objective, if the config or a
	// performance model says. Otherwise the meter learns it.
	PerInstance float64
	// SlowdownRatio is the rate at which instances need rejuvenation divided by the rate at which they can be
	// rejuvenated. Above 1, the pool cannot keep up.
	SlowdownRatio float64
	// Lifetime is the duration of a run, and so the lag of SlowdownRatio behind the load.
	Lifetime time.Duration
	// Life is the lowest time to failure among the instances, or zero if no failure is predicted.
	Life time.Duration
	// RoundTrips has the sites that the pool may use and can reach.
	RoundTrips map[string]time.Duration
}

// CapacityMeter converts one pool's signals into reports that are stable under noise. The zero value is ready
// to use.
type CapacityMeter struct {
	demand rateEstimator
	// windowStart is the start of the current window.
	windowStart  time.Time
	startSignals Signals
	// throughput and latency are those of the last window, and baseLatency is the latency without queueing.
	throughput, latency, baseLatency float64
	// provenRate is the highest rate served with low latency, and rateLimit the highest rate to send. Both are
	// per instance.
	provenRate, rateLimit float64
	wasQueueing           bool
	// sustainableLoad is the load at which SlowdownRatio would be maxAgingRatio, or zero while aging is no
	// constraint.
	sustainableLoad float64
	// laggedLoad is the load that caused the current SlowdownRatio: throughput smoothed over lifetime.
	laggedLoad float64
	// lifetime is the last known Signals.Lifetime, and secondsSinceForecast is its age.
	lifetime, secondsSinceForecast float64
	lastReport                     Report
}

// LearnedCapacity is a meter's per-instance estimate. It is stored because learning it requires an overload.
type LearnedCapacity struct {
	BaseSeconds float64 `json:"base_seconds"`
	Proven      float64 `json:"proven_per_second"`
	Limit       float64 `json:"limit_per_second"`
}

// Resume returns a meter initialized from l.
func (l LearnedCapacity) Resume() CapacityMeter {
	return CapacityMeter{baseLatency: l.BaseSeconds, provenRate: l.Proven, rateLimit: l.Limit}
}

// Learned returns the estimate to store across restarts.
func (m *CapacityMeter) Learned() LearnedCapacity {
	return LearnedCapacity{m.baseLatency, m.provenRate, m.rateLimit}
}

// Observe processes a pool's signals. Call it several times a second.
func (m *CapacityMeter) Observe(now time.Time, s Signals) Local {
	m.closeWindow(now, s)
	r := Report{
		Demand: m.demand.addSample(now, s.Arrived), Instances: s.Instances,
		LifeSeconds: s.Life.Seconds(), SendTo: map[string]float64{},
	}
	perInstance := s.PerInstance
	if perInstance == 0 {
		perInstance = m.rateLimit
	}
	r.Untested = perInstance == 0
	if r.Untested {
		perInstance = m.provenRate
	}
	r.Capacity = perInstance * float64(s.Instances)
	if m.sustainableLoad > 0 && (r.Untested || m.sustainableLoad < r.Capacity) && s.Instances > 0 {
		r.Capacity, r.AgingLimited, r.Untested = m.sustainableLoad, true, false
	}
	if r.Instances == m.lastReport.Instances && r.Untested == m.lastReport.Untested {
		r.Capacity = applyDeadband(m.lastReport.Capacity, r.Capacity, deadband)
	}
	if s.Objective > 0 {
		r.SlackMs = applyDeadband(m.lastReport.SlackMs, max(1000*(s.Objective.Seconds()-m.baseLatency), 1), 2*deadband)
	}
	for site, roundTrip := range s.RoundTrips {
		ms := roundTrip.Seconds() * 1000
		if previous, known := m.lastReport.SendTo[site]; known && math.Abs(ms-previous) < 5+previous/4 {
			ms = previous
		}
		r.SendTo[site] = ms
	}
	m.lastReport = r
	return Local{Report: r, Backlog: m.estimateBacklog(s)}
}

// queueingThreshold returns the mean latency above which a pool counts as queueing.
func (m *CapacityMeter) queueingThreshold(s Signals) float64 {
	if s.Objective == 0 {
		return max(4*m.baseLatency, m.baseLatency+0.02)
	}
	return max((m.baseLatency+s.Objective.Seconds())/2, 1.5*m.baseLatency)
}

// estimateBacklog returns the number of queued requests. Both latency and the in-flight count must be high:
// open streams raise only the count, and latency stays high after the queue has drained.
func (m *CapacityMeter) estimateBacklog(s Signals) float64 {
	return max(min(float64(s.InFlight-s.Streams), m.latency*m.throughput)-m.queueingThreshold(s)*m.throughput, 0)
}

func (m *CapacityMeter) closeWindow(now time.Time, s Signals) {
	if m.windowStart.IsZero() || s.Served < m.startSignals.Served ||
		s.Instances != m.startSignals.Instances || s.Instances == 0 {
		m.windowStart, m.startSignals, m.wasQueueing = now, s, false
		return
	}
	served, span := float64(s.Served-m.startSignals.Served), now.Sub(m.windowStart)
	if span < minWindowDuration || served < minWindowRequests && span < demandWindow {
		return
	}
	m.throughput, m.latency = served/span.Seconds(), 0
	if served >= minWindowRequests {
		m.latency = (s.Latency - m.startSignals.Latency).Seconds() / served
		m.updateCapacity(s, span.Seconds())
	} else {
		// Too few requests are served locally to detect a recovery, so raise the limit to probe for one.
		m.rateLimit, m.wasQueueing = min(2*m.rateLimit, max(m.rateLimit, m.provenRate)), false
	}
	m.updateAgingLimit(s, span.Seconds())
	m.windowStart, m.startSignals = now, s
}

// updateEWMA advances an exponentially weighted moving average by seconds. timeConstant is in seconds too.
func updateEWMA(average, value, seconds, timeConstant float64) float64 {
	return average + (value-average)*(1-math.Exp(-seconds/timeConstant))
}

func (m *CapacityMeter) updateCapacity(s Signals, seconds float64) {
	switch {
	case m.baseLatency == 0:
		m.baseLatency = m.latency
	case m.latency < m.baseLatency:
		m.baseLatency = updateEWMA(m.baseLatency, m.latency, seconds, 2)
	default:
		m.baseLatency = updateEWMA(m.baseLatency, min(m.latency, 2*m.baseLatency), seconds, 30)
	}
	instanceRate, threshold := m.throughput/float64(s.Instances), m.queueingThreshold(s)
	queueing := m.estimateBacklog(s) > 0
	switch {
	case queueing && m.rateLimit == 0 && (m.wasQueueing || instanceRate > 1.2*m.provenRate):
		m.rateLimit = targetUtilization * instanceRate
	case queueing && m.wasQueueing:
		m.rateLimit = updateEWMA(m.rateLimit, targetUtilization*instanceRate, seconds, 1)
	case m.latency < m.baseLatency+(threshold-m.baseLatency)/4:
		if instanceRate > m.provenRate {
			m.provenRate = updateEWMA(m.provenRate, instanceRate, seconds, 2)
		}
		if instanceRate > targetUtilization*m.rateLimit && m.rateLimit < m.provenRate*targetUtilization {
			m.rateLimit *= 1 + limitGrowthPerSecond*seconds
		}
		if instanceRate > m.rateLimit && m.rateLimit > 0 {
			m.rateLimit = updateEWMA(m.rateLimit, instanceRate, seconds, 60)
		}
	}
	m.wasQueueing = queueing
}

// updateAgingLimit assumes that aging grows with load. If it does not, all load is moved away, which is
// correct for a site that cannot keep its instances running.
func (m *CapacityMeter) updateAgingLimit(s Signals, seconds float64) {
	m.secondsSinceForecast += seconds
	if s.SlowdownRatio > 0 {
		m.lifetime, m.secondsSinceForecast = s.Lifetime.Seconds(), 0
	}
	m.laggedLoad = updateEWMA(m.laggedLoad, m.throughput, seconds, m.lifetime)
	if m.sustainableLoad == 0 {
		m.laggedLoad = m.throughput
	}
	if s.SlowdownRatio == 0 && m.secondsSinceForecast < m.lifetime {
		return // a new run has no forecast yet, which does not mean that aging has stopped
	}
	target := max(m.laggedLoad*maxAgingRatio/max(s.SlowdownRatio, maxAgingRatio/4), 0.01)
	switch {
	case m.sustainableLoad == 0 && s.SlowdownRatio > maxAgingRatio:
		m.sustainableLoad = target
	case m.sustainableLoad == 0:
	case s.SlowdownRatio < maxAgingRatio/2 && m.sustainableLoad > 2*max(m.throughput, m.demand.estimate):
		m.sustainableLoad = 0
	default:
		m.sustainableLoad = updateEWMA(m.sustainableLoad, target, seconds, 10)
	}
}
