package pool

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
	"panacea/rejuvenation"
)

// Set holds a site's pools by name. Readers take no lock. The zero value is empty.
type Set struct {
	pools atomic.Pointer[map[string]*Pool]
}

// Replace replaces all pools. The caller must not modify pools afterwards.
func (s *Set) Replace(pools map[string]*Pool) { s.pools.Store(&pools) }

func (s *Set) loadPools() map[string]*Pool {
	if pools := s.pools.Load(); pools != nil {
		return *pools
	}
	return nil
}

// Get returns the pool with the given name, or nil.
func (s *Set) Get(name string) *Pool { return s.loadPools()[name] }

// All returns the pools, sorted by name.
func (s *Set) All() []*Pool {
	return slices.SortedFunc(maps.Values(s.loadPools()), func(a, b *Pool) int { return strings.Compare(a.name, b.name) })
}

// Deliver enqueues each entry of report.Instances in its pool, and returns the pool names that are not in s.
func (s *Set) Deliver(now time.Time, agent string, report wire.Report) (unknownPools []string) {
	pools := s.loadPools()
	transferMovedInstances(pools, agent, report)
	for _, inst := range report.Instances {
		if p := pools[inst.Pool]; p != nil {
			p.inbox.put(fleet.InstanceID(agent, inst.Name), receivedReport{now, inst})
		} else {
			unknownPools = append(unknownPools, inst.Pool)
		}
	}
	return unknownPools
}

// ListUrgentConditions returns an event for each restart that waits for approval, or that is
// blocked while a crash is forecast.
func (s *Set) ListUrgentConditions() (events []fleet.Event) {
	for _, p := range s.All() {
		snapshot := p.Snapshot()
		for i := range snapshot.Instances {
			inst := &snapshot.Instances[i]
			event := fleet.Event{Pool: p.name, Instance: inst.ID, Warning: true, Urgent: true}
			switch request := inst.Operation; {
			case !inst.HasRequest() || snapshot.Policy.Mode == rejuvenation.Observe:
				continue
			case snapshot.NeedsApproval(inst):
				event.Kind, event.Message = fleet.EventDue, fmt.Sprintf("%s; approve with `panaceactl approve %s`", request.Reason, inst.ID)
			case inst.Waiting != "" && request.Cause == rejuvenation.ByCrashForecast:
				event.Kind, event.Message = fleet.EventWaiting, inst.Waiting
			default:
				continue
			}
			events = append(events, event)
		}
	}
	return events
}
