package pool

import (
	"cmp"
	"errors"

	"panacea/internal/fleet"
	"panacea/lb"
)

// noBalancer is the lb.Balancer of a worker pool, which has no traffic.
type noBalancer struct{}

func (noBalancer) Route(lb.Routing) {}

func (noBalancer) Observe() lb.Observation { return lb.Observation{} }

func (noBalancer) Close() error { return nil }

// observeWorker returns the agent's health check in place of a balancer's observation. A worker
// always counts as drained, since its stop signal is its drain.
func (w *instanceState) observeWorker() lb.TargetObservation {
	observation := lb.TargetObservation{Run: w.Run, Health: cmp.Or(w.Instance.Health, fleet.Unchecked), Drained: true}
	switch {
	case !w.hasReported:
	case !w.Worker:
		// An instance with a port has no health check in this pool, so it is healthy while it runs.
		observation.Health = fleet.Healthy
	case w.HealthError != "":
		observation.Problem = errors.New(w.HealthError)
	}
	return observation
}
