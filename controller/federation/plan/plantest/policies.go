package plantest

import (
	"cmp"
	"math"
	"time"

	"panacea/controller/federation/plan"
)

// newPanaceaPolicy runs the real meter, planner and share computation. Reports are sent twice a second, and
// the guidance derived from one arrives in the response to the next.
func newPanaceaPolicy(perInstance float64) policy {
	meters := make([]plan.CapacityMeter, Sites)
	var rows plan.Rows
	var computed, delivered map[string]plan.Guidance
	return func(sim *simulation, tick int) {
		reports := map[string]plan.Report{}
		for i, s := range sim.sites {
			signals := s.signals
			signals.Instances = cmp.Or(signals.Instances, Instances)
			signals.Objective, signals.PerInstance = sim.Objective, perInstance
			signals.RoundTrips = map[string]time.Duration{}
			var others []string
			for _, other := range sim.sites {
				if other != s {
					signals.RoundTrips[other.name] = toDuration(roundTripSeconds(s, other))
					others = append(others, other.name)
				}
			}
			local := meters[i].Observe(time.Unix(0, 0).Add(toDuration(sim.now)), signals)
			local.Managed, local.AcceptFrom = true, others
			s.shares, reports[s.name] = plan.ComputeShares(delivered[s.name], local), local.Report
		}
		if tick%5 == 0 {
			delivered = computed
			rows, computed = plan.ComputeNext(rows, plan.Input{Reports: reports}, toDuration(5*tickSeconds))
		}
	}
}

func (sim *simulation) setWeightedShares(from *simSite, weight func(to *simSite) float64) {
	var total float64
	for _, to := range sim.sites {
		total += weight(to)
	}
	from.shares = plan.Shares{}
	for _, to := range sim.sites {
		if to != from {
			from.shares[to.name] = weight(to) / total
		}
	}
}

// newWeightedPolicy gives each site a fixed weight, which byHealth scales as Envoy's locality rule does.
func newWeightedPolicy(weight func(from, to *simSite) float64, byHealth bool) policy {
	return func(sim *simulation, _ int) {
		for _, from := range sim.sites {
			sim.setWeightedShares(from, func(to *simSite) float64 {
				if !byHealth {
					return weight(from, to)
				}
				return weight(from, to) * min(1, 1.4*float64(cmp.Or(to.signals.Instances, Instances))/Instances)
			})
		}
	}
}

// newLoadAwarePolicy is Envoy's load_aware_locality policy with its defaults, given the true utilization.
func newLoadAwarePolicy() policy {
	smoothed := map[*simSite]float64{}
	return func(sim *simulation, tick int) {
		if tick%10 != 0 || tick == 0 {
			return
		}
		hosts := func(s *simSite) float64 { return float64(s.instanceCount()) }
		var allHosts, allBusy, headroom float64
		for _, s := range sim.sites {
			if old, seen := smoothed[s]; seen {
				s.utilization = old + (s.utilization-old)*(1-math.Exp(-1.0/5))
			}
			smoothed[s], s.utilization = s.utilization, 0
			allHosts += hosts(s)
			allBusy += smoothed[s] * hosts(s)
			headroom += hosts(s) * max(1-smoothed[s], 0)
		}
		for _, from := range sim.sites {
			remoteHosts := allHosts - hosts(from)
			preferLocal := smoothed[from] <= (allBusy-smoothed[from]*hosts(from))/remoteHosts+0.1
			sim.setWeightedShares(from, func(to *simSite) float64 {
				switch {
				case headroom == 0:
					return hosts(to)
				case !preferLocal:
					return hosts(to) * max(1-smoothed[to], 0)
				case to == from:
					return 0.97
				}
				return 0.03 * hosts(to) / remoteHosts
			})
		}
	}
}

// CountOscillations counts the direction reversals of more than 0.1 in series.
func CountOscillations(series []float64) int {
	reversalCount, direction, extreme := 0, 1.0, series[0]
	for _, value := range series {
		if move := (value - extreme) * direction; move > 0 {
			extreme = value
		} else if move < -0.1 {
			reversalCount, direction, extreme = reversalCount+1, -direction, value
		}
	}
	return reversalCount
}
