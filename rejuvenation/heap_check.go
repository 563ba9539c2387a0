package rejuvenation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"panacea/internal/fleet"
)

// heapCheckTimeout bounds the wait for a forced collection, which takes about a second per live GiB.
const heapCheckTimeout = time.Minute

// collectedResources are those that a garbage collection can free.
var collectedResources = []fleet.Resource{fleet.Heap, fleet.Metaspace, fleet.DirectBuffers}

// awaitHeapCheck delays the restart of a drained instance whose heap forecast may rest on garbage,
// and cancels it if a forced collection shows that. It returns false if the restart should proceed.
func (p *Pool) awaitHeapCheck(inst *Instance) bool {
	check, started := inst.view.HeapCheck, &inst.findings.heapCheckStarted
	if started.Before(inst.Since) {
		*started = time.Time{} // it belongs to an earlier drain
	}
	switch {
	case inst.Operation.Cause != ByCrashForecast:
		return false
	case check.Pending && (!started.IsZero() || slices.Contains(collectedResources, inst.findings.lastCrashCause)):
		*started = cmp.Or(*started, p.input.Now)
		return p.since(*started) < heapCheckTimeout
	case started.IsZero() || !check.Garbage:
		return false
	}
	p.emitEvent(inst, fleet.EventCancelled, fmt.Sprintf(
		"restart cancelled: a forced collection showed the growth of %s to be garbage; the heap went from %s to %s",
		inst.findings.lastCrashCause, fleet.Heap.Format(check.BytesBefore), fleet.Heap.Format(check.BytesAfter)))
	inst.Operation = Operation{}
	p.setState(inst, fleet.Standby)
	return true
}

// needsCollection reports whether awaitHeapCheck is waiting for the agent to force a collection.
func (i *Instance) needsCollection() bool {
	return i.State == fleet.Draining && i.view.HeapCheck.Pending && !i.findings.heapCheckStarted.Before(i.Since)
}
