package apiserver

import (
	"cmp"
	"context"
	"time"

	"panacea/controller/api"
	"panacea/controller/pool"
	"panacea/internal/fleet"
	"panacea/internal/version"
)

func (h *handlers) getStatus(_ context.Context, q api.PoolQuery) (api.Status, error) {
	status := api.Status{Site: h.Site, Version: version.Version, Time: time.Now(), Pools: []api.PoolStatus{}}
	for _, p := range h.Pools.All() {
		if q.Pool == "" || q.Pool == p.Name() {
			status.Pools = append(status.Pools, convertPool(p.Snapshot()))
		}
	}
	if q.Pool != "" && len(status.Pools) == 0 {
		return status, api.NotFound("pool", q.Pool)
	}
	return status, nil
}

func convertPool(s *pool.Snapshot) api.PoolStatus {
	status := api.PoolStatus{
		Name: s.Name, Mode: s.Config.Mode, Listen: s.Config.Listen, Worker: s.Config.Worker, Model: s.Model,
		Desired: s.DesiredCount, Serving: s.ServingCount, LeadSeconds: s.Lead.Round(time.Millisecond).Seconds(),
		RequestsPerSecond: s.RequestsPerSecond.Value, LatencyMs: s.LatencyMs, ErrorRate: s.ErrorRate,
		ObjectiveMs: toMilliseconds(s.Config.SLO.Std()),
		Requests:    s.Observation.Arrived, Failed: s.Observation.Served.Failed + s.Observation.Refused,
		Rejuvenations: s.Rejuvenations, Crashes: s.Crashes,
		Hold: convertPause(s.Hold.Until, s.Hold.Reason), OverriddenUntil: s.Override.Until,
		Backoff:  cmp.Or(convertPause(s.Backoff.Until, s.Backoff.Reason), convertPause(s.RolloutPause.Until, s.RolloutPause.Reason)),
		Problems: s.Problems, Instances: make([]api.InstanceStatus, len(s.Instances)),
	}
	for i := range s.Instances {
		status.Instances[i] = convertInstance(s, &s.Instances[i])
	}
	return status
}

func convertInstance(s *pool.Snapshot, inst *pool.Instance) api.InstanceStatus {
	isDrained := inst.Drained && inst.State != fleet.Active && inst.State != fleet.Standby || inst.State == fleet.Starting
	status := api.InstanceStatus{
		ID: inst.ID, Address: inst.Address, Type: inst.Type, State: inst.State, Since: inst.Since, Health: inst.Health,
		Reporting: inst.Fresh, Run: inst.RunState.Run, InFlight: inst.InFlight, Requests: inst.Requests,
		Drained: inst.RunState.Ended || !s.Config.Worker && isDrained,
		Hold:    convertPause(inst.Hold.Until, inst.Hold.Reason), Problem: inst.Problem, Notices: inst.Notices, Exited: inst.RunState.AfterCrash,
	}
	if !inst.RunState.Ended {
		status.StartedAt, status.HealthCheckError = inst.RunState.StartedAt, inst.HealthCheckError
		status.Failure, status.ErrorRate, status.Probation = inst.Failure, inst.ErrorRate, time.Now().Before(inst.RunState.ProbationEnd)
	}
	if inst.Ejected {
		status.Health = fleet.Unhealthy
	}
	if inst.Measured {
		status.RequestsPerSecond, status.Remaining = inst.Sample.RequestsPerSecond.Value, api.NewRemaining(inst.Forecast.Soonest())
		if inst.Forecast.Soonest().Unproven && inst.State != fleet.Active {
			status.Remaining = nil // unconfirmed growth with no load is a start-up
		}
		status.Use = map[fleet.Resource]fleet.Use{}
		for r, use := range inst.Sample.Use {
			if use.Used.Known {
				status.Use[fleet.Resource(r)] = use
			}
		}
	}
	if request := inst.Operation; inst.HasRequest() {
		status.Request = &api.Request{
			Goal: string(request.Goal), Cause: string(request.Cause), Why: request.Reason, Waiting: inst.Waiting,
			NeedsApproval: s.NeedsApproval(inst),
		}
	}
	return status
}

func convertPause(until time.Time, reason string) *api.Pause {
	if time.Now().After(until) {
		return nil
	}
	return &api.Pause{Until: until, Reason: reason}
}

func toMilliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
