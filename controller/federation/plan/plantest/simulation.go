// Package plantest simulates eight sites request by request, to compare Panacea's plan with
// static weights and with Envoy's locality rules.
package plantest

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"panacea/controller/federation/plan"
)

// In a simulation, a site's workers share one queue, which approximates least-requests balancing.
type simulation struct {
	Setup
	random    *rand.Rand
	now       float64
	sites     []*simSite
	lateCount int
	sentCount int
	// remoteShares holds the affected site's remote share at each tick.
	remoteShares []float64
}

const (
	tickSeconds          = 0.1
	scenarioStartSeconds = 30
)

type simSite struct {
	name         string
	index        int
	workers      int
	rate         float64
	workerFreeAt []float64 // when each worker is next free
	shares       plan.Shares
	pending      []job
	signals      plan.Signals
	utilization  float64
}

type job struct{ end, latency float64 }

func roundTripSeconds(a, b *simSite) float64 { return RoundTrip(a.index, b.index).Seconds() }

func newSimulation(setup Setup, seed uint64) *simulation {
	sim := &simulation{Setup: setup, random: rand.New(rand.NewPCG(seed, 1))}
	for i := range Sites {
		load := sim.MinLoad + (sim.MaxLoad-sim.MinLoad)*sim.random.Float64()
		sim.sites = append(sim.sites, &simSite{
			name: fmt.Sprint("s", i), index: i, rate: load * Instances * sim.Saturation(),
			workers: sim.Workers, workerFreeAt: make([]float64, Instances*sim.Workers),
		})
	}
	return sim
}

func (s *simSite) instanceCount() int { return len(s.workerFreeAt) / s.workers }

// A policy sets every site's shares at each tick.
type policy func(sim *simulation, tick int)

func (sim *simulation) run(r policy, affectedSite int, scenario Scenario) {
	for tick := range int((scenarioStartSeconds + sim.Duration.Seconds()) / tickSeconds) {
		if tick == scenarioStartSeconds/tickSeconds {
			s := sim.sites[affectedSite]
			s.rate, s.workerFreeAt = s.rate*scenario.LoadFactor, s.workerFreeAt[:scenario.InstancesLeft*s.workers]
		}
		// Every policy sees the state at the end of the previous tick.
		r(sim, tick)
		sim.remoteShares = append(sim.remoteShares, sim.sites[affectedSite].shares.RemoteShare())
		sim.simulateTick()
	}
}

func (sim *simulation) simulateTick() {
	type arrival struct {
		at       float64
		from, to *simSite
	}
	var arrivals []arrival
	for _, from := range sim.sites {
		drawInterarrival := func() float64 { return sim.random.ExpFloat64() / from.rate }
		for at := sim.now + drawInterarrival(); at < sim.now+tickSeconds; at += drawInterarrival() {
			from.signals.Arrived++
			arrivals = append(arrivals, arrival{at, from, sim.selectTarget(from)})
		}
	}
	slices.SortFunc(arrivals, func(a, b arrival) int { return cmp.Compare(a.at, b.at) })
	for _, a := range arrivals {
		worker := slices.Index(a.to.workerFreeAt, slices.Min(a.to.workerFreeAt))
		service := sim.Service.Seconds() * (1 - sim.RandomFraction + sim.RandomFraction*sim.random.ExpFloat64())
		end := max(a.at, a.to.workerFreeAt[worker]) + service
		a.to.workerFreeAt[worker], a.to.pending = end, append(a.to.pending, job{end, end - a.at})
		if sim.now >= scenarioStartSeconds {
			sim.sentCount++
			if end-a.at+roundTripSeconds(a.from, a.to) > sim.Objective.Seconds() {
				sim.lateCount++
			}
		}
	}
	for _, s := range sim.sites {
		s.completeJobs(sim.now + tickSeconds)
	}
	sim.now += tickSeconds
}

func (s *simSite) completeJobs(now float64) {
	s.pending = slices.DeleteFunc(s.pending, func(j job) bool {
		if j.end <= now {
			s.signals.Served++
			s.signals.Latency += toDuration(j.latency)
		}
		return j.end <= now
	})
	s.signals.InFlight, s.signals.Instances = len(s.pending), s.instanceCount()
	s.utilization += min(float64(len(s.pending))/float64(len(s.workerFreeAt)), 1) * tickSeconds
}

func (sim *simulation) selectTarget(from *simSite) *simSite {
	draw := sim.random.Float64()
	for _, to := range sim.sites {
		draw -= from.shares[to.name]
		if draw < 0 {
			return to
		}
	}
	return from
}

func toDuration(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
