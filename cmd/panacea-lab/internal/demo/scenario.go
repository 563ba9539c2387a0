package demo

import (
	"panacea/internal/fleet"
	"panacea/internal/lab"
)

const requestRate = 100

// A scenario is one aging fault, sized so that a run under the load fails in about 22 seconds.
type scenario struct {
	description       string
	resource          fleet.Resource
	perRequest, limit string
	// pool and instance are further config keys, for the limits that the kernel does not know.
	pool, instance string
}

var scenarios = map[lab.Fault]scenario{
	lab.Memory: {
		description: "leaks memory, crashes at 128 MiB", resource: fleet.Memory,
		perRequest: "56KiB", limit: "128MiB", instance: "memory_limit: 128MiB",
	},
	lab.Threads: {
		description: "leaks threads, crashes at 200", resource: fleet.Threads,
		perRequest: "0.087", limit: "200", instance: "threads_limit: 200",
	},
	lab.FDs: {
		description: "leaks descriptors, crashes at 512", resource: fleet.FDs,
		perRequest: "0.225", limit: "512",
	},
	lab.Slow: {
		description: "slows past its 250 ms objective, crashes", resource: fleet.Latency,
		perRequest: "100us", limit: "260ms", pool: "slo: 250ms",
	},
}

// buildCommand returns the service's command line, with a realistic start delay and service time.
func (s scenario) buildCommand(self string, fault lab.Fault) []string {
	return []string{self, "serve", "--leak", string(fault), "--per-request", s.perRequest, "--limit", s.limit,
		"--start-delay", "1s", "--service-time", "20ms"}
}
