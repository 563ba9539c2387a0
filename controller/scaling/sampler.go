package scaling

import (
	"math"
	"time"

	"panacea/lb"
	"panacea/predictor/perf"
)

// minRequestCount is the minimum number of responses in a step for a valid latency measurement.
const minRequestCount = 5

// Role is an instance's availability to the planner.
type Role uint8

// The roles.
const (
	// Unusable instances are cordoned, not reporting or failing.
	Unusable Role = iota
	// Startable instances are stopped or restarting.
	Startable
	Standby
	Serving
)

// Member is one instance in a snapshot.
type Member struct {
	ID string
	// Type is an index into the settings' types.
	Type int
	Role Role
	// Warming instances are still being ramped up. AgingLimited ones are due, or nearly due, for
	// rejuvenation.
	Warming, AgingLimited bool
	// Silent means that the instance serves, but its agent is not reporting.
	Silent bool
}

// Snapshot is a live pool at one moment.
type Snapshot struct {
	Time     time.Time
	Balancer lb.Observation
	Members  []Member
	// RestartIneffective means that a restart did not reduce latency, so aging is not the cause.
	RestartIneffective bool
}

// Sampler converts a live pool's snapshots into readings. Its samples exclude warming and aging instances,
// which would make the models underestimate capacity.
type Sampler struct {
	objective float64
	last      Snapshot
	baselines map[string]*latencyBaseline
	warm      map[string]bool
}

// NewSampler returns a Sampler whose first Reading has Missing set.
func NewSampler(objective time.Duration) *Sampler { return &Sampler{objective: objective.Seconds()} }

// intervalStats holds one instance's request statistics between two snapshots.
type intervalStats struct {
	Member
	arrived, completed, inFlight float64
	// inFlightDelta is the change in inFlight. latencySum is in seconds.
	inFlightDelta, latencySum float64
}

func (s intervalStats) meanLatency() float64 { return max(s.latencySum/s.completed, 1e-6) }

// Read returns the Reading for the interval since the previous snapshot.
func (sm *Sampler) Read(now Snapshot) Reading {
	last, warm := sm.last, sm.warm
	sm.last, sm.warm = now, map[string]bool{}
	r := Reading{Time: now.Time, Missing: explainMissingData(last, now)}
	var stats []intervalStats
	for _, m := range now.Members {
		r.countMember(m)
		if m.Role != Serving || m.Warming {
			continue
		}
		sm.warm[m.ID] = true
		if s, ok := computeIntervalStats(m, last.Balancer.Targets[m.ID], now.Balancer.Targets[m.ID]); ok && warm[m.ID] {
			stats = append(stats, s)
		}
	}
	if r.Missing != "" {
		return r
	}
	seconds := now.Time.Sub(last.Time).Seconds()
	r.Rate = max(countLocalRequests(now.Balancer)-countLocalRequests(last.Balancer), 0) / seconds
	sampled := sm.excludeAging(stats, seconds, now.RestartIneffective)
	r.Aging = len(stats) - len(sampled)
	if r.Aging > 0 {
		for _, s := range stats {
			r.SlowdownRatio += math.Expm1(sm.baselines[s.ID].computeLogSlowdown()) / float64(len(stats))
		}
	}
	overloaded := r.Rate*seconds > 1.05*float64(now.Balancer.Served.Requests-last.Balancer.Served.Requests)
	r.Sample, r.Queue = sm.aggregateStats(sampled, seconds, overloaded)
	r.Sample.Time = now.Time
	if r.Aging == 0 {
		r.Queue += float64(min(now.Balancer.Queued, last.Balancer.Queued))
	}
	r.addClassStats(last.Balancer, now.Balancer, len(sampled) == r.Ready.Total())
	return r
}

func explainMissingData(last, now Snapshot) string {
	switch {
	case now.Balancer.Problem != "":
		return now.Balancer.Problem
	case last.Time.IsZero(), last.Balancer.Problem != "", !now.Time.After(last.Time),
		now.Balancer.Arrived < last.Balancer.Arrived:
		return "the load has not been measured yet"
	}
	return ""
}

func (r *Reading) countMember(m Member) {
	switch m.Role {
	case Unusable:
		return
	case Serving:
		r.Ready[m.Type]++
	case Standby:
		r.Standby[m.Type]++
	}
	r.Available[m.Type]++
	if m.Silent {
		r.Partial = m.ID + " is not reporting"
	}
}

// countLocalRequests returns the number of arrived requests that were not forwarded to another site.
func countLocalRequests(o lb.Observation) float64 {
	requests := float64(o.Arrived)
	for _, sent := range o.Remotes {
		requests -= float64(sent.Requests)
	}
	return requests
}

func computeIntervalStats(m Member, before, after lb.TargetObservation) (s intervalStats, sameRun bool) {
	if after.Health == "" || before.Run != after.Run || after.Requests < before.Requests || after.Failed < before.Failed {
		return s, false
	}
	s = intervalStats{Member: m, completed: float64(after.Requests - before.Requests)}
	s.latencySum = (after.Latency - before.Latency).Seconds()
	// Open streams have had their response, so they are not queued requests.
	s.inFlight = float64(after.InFlight - after.Streams)
	s.inFlightDelta = s.inFlight - float64(before.InFlight-before.Streams)
	s.arrived = max(s.completed+float64(after.Failed-before.Failed)+s.inFlightDelta, 0)
	return s, true
}

// aggregateStats sums stats into one sample. overloaded means that the pool responds to fewer requests
// than it receives.
func (sm *Sampler) aggregateStats(stats []intervalStats, seconds float64, overloaded bool) (sample perf.Sample, queue float64) {
	var all intervalStats
	withinObjectiveCount := 0
	for _, s := range stats {
		sample.Counts[s.Type]++
		if s.meanLatency() <= sm.objective {
			withinObjectiveCount++
		}
		all.arrived += s.arrived
		all.completed += s.completed
		all.latencySum += s.latencySum
		all.inFlight += s.inFlight
		all.inFlightDelta += s.inFlightDelta
	}
	if all.completed < minRequestCount {
		return perf.Sample{}, 0
	}
	sample.Rate, sample.Throughput, sample.Latency[0] = all.arrived/seconds, all.completed/seconds, all.meanLatency()
	// Requests queue inside the instances. If all complete and the in-flight count is constant, the cause
	// is streams or a slow dependency, not a backlog.
	if all.meanLatency() > sm.objective && (overloaded || math.Abs(all.inFlightDelta) > 0.03*all.completed) {
		sample.Queue = max(min(all.inFlight, 2*all.latencySum/seconds)-sm.objective*sample.Throughput, 0)
		// A backlog that has just cleared, or that only some instances have, measures neither their normal
		// latency nor their capacity.
		if sample.Queue == 0 && all.inFlightDelta < 0 || withinObjectiveCount > len(stats)/8 {
			return perf.Sample{}, sample.Queue
		}
	}
	return sample, sample.Queue
}

// addClassStats sets the per-class shares and latencies. The latencies cover every instance, so they are
// used only if allSampled.
func (r *Reading) addClassStats(before, after lb.Observation, allSampled bool) {
	served := float64(after.Served.Requests) - float64(before.Served.Requests)
	if len(before.Classes) != len(after.Classes) || served <= 0 {
		return
	}
	for i, class := range after.Classes {
		answered := max(float64(class.Requests)-float64(before.Classes[i].Requests), 0)
		r.Mix[i] = min(answered/served, 1)
		if allSampled && answered >= minRequestCount {
			r.Sample.Latency[1+i] = (class.Latency - before.Classes[i].Latency).Seconds() / answered
		}
	}
	r.Sample.Mix = r.Mix
}
