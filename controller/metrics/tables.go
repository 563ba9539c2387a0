package metrics

import (
	"strconv"

	"panacea/controller/api"
	"panacea/internal/fleet"
)

var siteMetrics = []metric[Site]{
	{"build_info", "The controller's version and site", []string{"version", "site"},
		func(s Site, emit emitFunc) { emit(1, s.Version, s.Name) }},
	{"agents", "Agents that are reporting, or stopped reporting in the last ten minutes", []string{"state"},
		func(s Site, emit emitFunc) {
			emit(float64(s.ReportingAgents), "reporting")
			emit(float64(s.SilentAgents), "silent")
		}},
	{"events_total", "Events since the controller started", []string{"pool", "kind"}, func(s Site, emit emitFunc) {
		for topic, n := range s.Events {
			emit(float64(n), topic.Pool, string(topic.Kind))
		}
	}},
	{"webhook_failures_total", "Failed posts, by the webhook's index in the config", []string{"webhook"},
		func(s Site, emit emitFunc) {
			for i, n := range s.WebhookFailures {
				emit(float64(n), strconv.Itoa(i))
			}
		}},
	{"federation_has_manager", "Whether this site knows of a manager; absent outside a federation", nil,
		func(s Site, emit emitFunc) {
			if s.Federation.Federated {
				emit(boolToFloat(s.Federation.Manager != ""))
			}
		}},
	{"federation_site_reachable", "Whether another site can be reached from here", []string{"to"},
		func(s Site, emit emitFunc) {
			for _, other := range s.Federation.Sites {
				emit(boolToFloat(other.Reachable), other.Name)
			}
		}},
	{"federation_share_ratio", "The planned share of this site's requests for another site", []string{"pool", "to"},
		func(s Site, emit emitFunc) {
			for _, p := range s.Federation.Pools {
				for to, share := range p.Shares {
					if p.Site == s.Name {
						emit(share, p.Pool, to)
					}
				}
			}
		}},
}

var states = []fleet.State{fleet.Starting, fleet.Standby, fleet.Active, fleet.Draining, fleet.Rejuvenating, fleet.Stopped}

var poolMetrics = []metric[Pool]{
	{"pool_wanted_instances", "Instances that should be active", nil,
		func(p Pool, emit emitFunc) { emit(float64(p.Desired)) }},
	{"pool_serving_instances", "Instances that are active and healthy", nil,
		func(p Pool, emit emitFunc) { emit(float64(p.Serving)) }},
	{"pool_instances", "Instances by intended state", []string{"state"}, func(p Pool, emit emitFunc) {
		for _, state := range states {
			emit(p.countInstances(func(i api.InstanceStatus) bool { return i.State == state }), string(state))
		}
	}},
	{"pool_waiting_instances", "Instances that are due, but wait for spare capacity, approval or the end of a hold", nil,
		func(p Pool, emit emitFunc) {
			emit(p.countInstances(func(i api.InstanceStatus) bool { return i.Request != nil && i.Request.Waiting != "" }))
		}},
	{"pool_lead_seconds", "The time that a safe switch needs", nil, func(p Pool, emit emitFunc) { emit(p.LeadSeconds) }},
	{"pool_latency_objective_seconds", "The objective for mean latency, if there is one", nil,
		func(p Pool, emit emitFunc) {
			if p.ObjectiveMs > 0 {
				emit(p.ObjectiveMs / 1000)
			}
		}},
	{"pool_on_hold", "Whether an operator holds the pool", nil,
		func(p Pool, emit emitFunc) { emit(boolToFloat(p.Hold != nil)) }},
	{"pool_backing_off", "Whether restarts are paused because they were ineffective", nil,
		func(p Pool, emit emitFunc) { emit(boolToFloat(p.Backoff != nil)) }},
	{"pool_problems", "Problems that prevent the controller from managing the pool; status lists them", nil,
		func(p Pool, emit emitFunc) { emit(float64(len(p.Problems))) }},
	{"pool_rejuvenations_total", "Planned restarts", nil,
		func(p Pool, emit emitFunc) { emit(float64(p.Rejuvenations)) }},
	{"pool_crashes_total", "Runs that exited unexpectedly", nil,
		func(p Pool, emit emitFunc) { emit(float64(p.Crashes)) }},
	{"pool_leak_per_second_ratio", "The share of its limit that a run typically leaks each second", []string{"resource"},
		func(p Pool, emit emitFunc) {
			for _, leak := range p.Leaks {
				if leak.LimitSharePerHour.Known {
					emit(leak.LimitSharePerHour.Value/3600, leak.Resource.String())
				}
			}
		}},
	{"pool_requests_total", "Requests that arrived, or connections in a TCP pool", nil,
		func(p Pool, emit emitFunc) { emit(float64(p.Requests)) }},
	{"pool_failed_requests_total", "Requests that no instance responded to", nil,
		func(p Pool, emit emitFunc) { emit(float64(p.Failed)) }},
	{"pool_error_ratio", "The share of the last 30 s of requests that got a 5xx status or no response; absent with no requests", nil,
		func(p Pool, emit emitFunc) {
			if p.ErrorRate.Known {
				emit(p.ErrorRate.Value)
			}
		}},
	{"pool_retries_total", "Requests sent again to another instance", nil,
		func(p Pool, emit emitFunc) { emit(float64(p.Traffic.Retried)) }},
	{"pool_cut_streams_total", "Streams and sessions closed at a drain's deadline", nil,
		func(p Pool, emit emitFunc) { emit(float64(p.Traffic.Served.Cut)) }},
	{"pool_responses_total", "Responses to clients by status class; none means that the client disconnected", []string{"class"},
		func(p Pool, emit emitFunc) {
			for i, class := range []string{"none", "1xx", "2xx", "3xx", "4xx", "5xx"} {
				emit(float64(p.Traffic.Responses[i]), class)
			}
		}},
	{"pool_queued_requests", "Requests waiting for an instance", nil,
		func(p Pool, emit emitFunc) { emit(float64(p.Traffic.Queued)) }},
	{"pool_in_flight_requests", "Requests at an instance", nil,
		func(p Pool, emit emitFunc) { emit(float64(p.Traffic.Served.InFlight)) }},
}

var instanceMetrics = []metric[api.InstanceStatus]{
	{"instance_healthy", "Whether it passes its health check and is not ejected for failing requests; absent while it is stopped", nil,
		func(i api.InstanceStatus, emit emitFunc) {
			if i.State != fleet.Stopped {
				emit(boolToFloat(i.Health == fleet.Healthy))
			}
		}},
	{"instance_error_ratio", "As panacea_pool_error_ratio, for the current run", nil,
		func(i api.InstanceStatus, emit emitFunc) {
			if i.ErrorRate.Known {
				emit(i.ErrorRate.Value)
			}
		}},
	{"instance_use_ratio", "Use of a resource as a share of its limit", []string{"resource"},
		func(i api.InstanceStatus, emit emitFunc) {
			for resource, use := range i.Use {
				if use.Limit.Value > 0 {
					emit(use.Used.Value/use.Limit.Value, resource.String())
				}
			}
		}},
	{"instance_remaining_seconds", "The median forecast; absent while no failure is predicted", []string{"cause"},
		func(i api.InstanceStatus, emit emitFunc) {
			if r := i.Remaining; r != nil {
				emit(r.Seconds, r.Cause.String())
			}
		}},
	{"instance_remaining_lower_seconds", "The forecast's lower bound, which holds nine times in ten", []string{"cause"},
		func(i api.InstanceStatus, emit emitFunc) {
			if r := i.Remaining; r != nil {
				emit(r.LowerSeconds, r.Cause.String())
			}
		}},
}

func (p Pool) countInstances(matches func(api.InstanceStatus) bool) (n float64) {
	for _, inst := range p.Instances {
		n += boolToFloat(matches(inst))
	}
	return n
}

func boolToFloat(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
