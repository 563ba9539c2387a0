package agent

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"panacea/internal/config"
)

// A portRegistry prevents two runs from using one port after a reload has assigned an instance the port
// that a sibling's current run still uses.
type portRegistry struct {
	// mu makes finding and reserving a port atomic.
	mu        sync.Mutex
	instances *atomic.Pointer[[]*instance]
}

// findHolder returns the name of the instance other than claimant that uses port on host, if any.
func (r *portRegistry) findHolder(claimant *instance, host string, port int) string {
	for _, sibling := range *r.instances.Load() {
		state := sibling.snapshot()
		usesPort := state.reservedPort == port && state.config.Host == host ||
			state.hasActiveRun() && state.Port == port && state.Host == host
		if sibling != claimant && port != 0 && usesPort {
			return sibling.name
		}
	}
	return ""
}

// reservePort returns the port for the next run: the configured one, or else the last run's.
func (in *instance) reservePort() (int, error) {
	in.ports.mu.Lock()
	defer in.ports.mu.Unlock()
	state := in.snapshot()
	port := state.config.Port
	if holder := in.ports.findHolder(in, state.config.Host, port); holder != "" {
		if state.Port == 0 || !canKeepPort(state.config) || in.ports.findHolder(in, state.config.Host, state.Port) != "" {
			return 0, fmt.Errorf(
				"port %d is still used by instance %s: rejuvenate that instance to move it to its new port", port, holder)
		}
		in.log.Warn("keeping the previous port for this run",
			"port", state.Port, "configured_port", port, "used_by", holder)
		port = state.Port
	}
	in.updateState(func(state *instanceState) { state.reservedPort = port })
	return port, nil
}

// canKeepPort reports whether c's service takes its port from PORT, as far as the config shows.
func canKeepPort(c config.Instance) bool {
	if c.Process == nil {
		return false
	}
	return !slices.ContainsFunc(slices.AppendSeq(slices.Clone(c.Process.Command), maps.Values(c.Process.Env)),
		func(text string) bool { return strings.Contains(text, strconv.Itoa(c.Port)) })
}
