package probe

import (
	"math"

	"panacea/agent/proc"
	"panacea/internal/fleet"
)

const hostMemorySource = "host memory"

// A limitSelector keeps the tightest limit offered to it. A limit that is shared with others is offered as
// the room left under it, so the limit reported is what this service can really reach.
type limitSelector struct{ fleet.Use }

// newLimitSelector starts from the limit in the config, which is 0 for none.
func newLimitSelector(used, configured float64) limitSelector {
	g := limitSelector{fleet.Use{Used: fleet.Known(used)}}
	if configured > 0 {
		g.offerLimit(configured, "config")
	}
	return g
}

func (g *limitSelector) offerLimit(limit float64, source string) {
	if !math.IsInf(limit, 1) && (!g.Limit.Known || limit < g.Limit.Value) {
		g.Limit, g.Source = fleet.Known(limit), source
	}
}

func (g *limitSelector) offerRoom(room float64, source string) {
	g.offerLimit(g.Used.Value+max(room, 0), source)
}

func (s *Service) measureMemory(host *Host, members []processSample, ids []proc.ID, configured float64) fleet.Use {
	var own memoryUse
	hasOwn := false
	if s.exclusiveCgroup.dir != "" {
		own, hasOwn = s.exclusiveCgroup.readMemoryUse(&host.reader)
	}
	used := own.resident + own.swapped
	if !hasOwn {
		used = s.memory.measure(&host.reader, host.now, members, ids)
	}
	g := newLimitSelector(used, configured)
	// A limit on swap at any level holds for the limits on memory at every other.
	uses, swapRoom := map[memoryCap]memoryUse{}, host.swapFree
	if s.swapDisabled {
		swapRoom = 0
	}
	for _, limits := range s.memoryCaps {
		use, ok := own, hasOwn
		if limits.cgroup != s.exclusiveCgroup {
			use, ok = limits.readMemoryUse(&host.reader)
		}
		if ok {
			uses[limits], swapRoom = use, min(swapRoom, max(limits.swap-use.swapped, 0))
		}
	}
	for limits, use := range uses {
		if room := limits.computeRoom(use, swapRoom); limits.cgroup == s.exclusiveCgroup {
			g.offerLimit(used+room, limits.source()) // a service can pass memory.high, which must not move with it
		} else {
			g.offerRoom(room, limits.source())
			s.sharedLimits = append(s.sharedLimits, sharedLimit{fleet.Memory, limits.cgroup, use.resident + use.swapped + room, room})
		}
	}
	g.offerRoom(findTightestRoom(members, func(u processUsage) float64 { return u.addressSpace }, func(l rlimits) float64 { return l.maxAddressSpace }), "RLIMIT_AS")
	g.offerRoom(findTightestRoom(members, func(u processUsage) float64 { return u.data }, func(l rlimits) float64 { return l.maxData }), "RLIMIT_DATA")
	g.offerRoom(host.memoryAvailable+host.swapFree, hostMemorySource)
	s.sharedLimits = append(s.sharedLimits, sharedLimit{resource: fleet.Memory, capacity: host.memoryTotal + host.swapFree, room: host.memoryAvailable + host.swapFree})
	return g.Use
}

func (s *Service) measureThreads(host *Host, members []processSample, configured float64) fleet.Use {
	busiest, threads := members[0], 0
	for _, m := range members {
		threads += m.Threads + host.processes.CountZombies(m.PID) // a zombie keeps its pid until its parent exits
		if m.Threads > busiest.Threads {
			busiest = m
		}
	}
	g := newLimitSelector(float64(threads), configured)
	for _, limits := range s.threadCaps {
		if current, ok := host.reader.ReadNumber(limits.dir + "/pids.current"); ok {
			g.offerRoom(limits.limit-current, limits.source())
			s.sharedLimits = append(s.sharedLimits, sharedLimit{fleet.Threads, limits.cgroup, limits.limit, limits.limit - current})
		}
	}
	if busiest.realUID != 0 { // RLIMIT_NPROC does not apply to root
		// Counting reads every process, so it is skipped where the whole host is far below the limit.
		if host.threads < busiest.maxThreads/20 {
			s.otherUserThreads = 0
		} else if s.limitsReadAt.Equal(host.now) {
			s.otherUserThreads = host.countOtherUserThreads(busiest.realUID, members)
		}
		g.offerRoom(busiest.maxThreads-s.otherUserThreads-float64(threads), "RLIMIT_NPROC")
	}
	if host.maxThreads > 0 {
		g.offerRoom(host.maxThreads-host.threads, "host threads")
	}
	return g.Use
}

func measureFDs(members []processSample, configured float64) fleet.Use {
	total, visible := 0.0, false
	for _, m := range members {
		total, visible = total+max(m.fds, 0), visible || m.fds >= 0
	}
	if !visible {
		return fleet.Use{}
	}
	g := newLimitSelector(total, configured)
	g.offerRoom(findTightestRoom(members, func(u processUsage) float64 { return u.fds }, func(l rlimits) float64 { return l.maxFDs }), "RLIMIT_NOFILE")
	return g.Use
}
