package probe

import (
	"math"
	"os"
	"slices"
	"time"

	"panacea/agent/proc"
)

// walkBytesPerSecond is how many resident bytes are walked per second, on average. The kernel walks about
// 50 GiB a second, so this costs under a thousandth of a core whatever the service's size.
const walkBytesPerSecond = 32 << 20

// minWalkInterval applies while memory is steady, since a walk also has a fixed cost.
const minWalkInterval = 10 * time.Second

// treeMemory measures a process tree that has no cgroup of its own.
//
// The kernel's counters are free, but count a shared page once per process and include lazily freed
// pages. A walk of the page tables is exact but slow. So each sample reads the counters, and takes
// off the excess that the last walk found.
type treeMemory struct {
	walkedAt                  time.Time
	members                   []proc.ID
	countedBytes, excessBytes float64
	// faultBytes is the size of the pages faulted in until the last walk. A copy on write is a fault
	// that no counter of memory shows, and copyShare is the part of recent faults that were copies.
	faultBytes, copyShare float64
}

func (m *treeMemory) measure(r *proc.Reader, now time.Time, members []processSample, ids []proc.ID) float64 {
	var counted, faultBytes float64
	for _, member := range members {
		counted += member.countedBytes
		faultBytes += float64(member.MinorFaults) * float64(os.Getpagesize())
	}
	newFaultBytes := max(faultBytes-m.faultBytes, 0)
	if m.needsWalk(now, counted, min(newFaultBytes, m.excessBytes), ids) {
		previous := *m
		*m = treeMemory{walkedAt: now, members: ids, countedBytes: counted, faultBytes: faultBytes}
		for _, member := range members {
			m.excessBytes += member.readExcessBytes(r)
		}
		if newFaultBytes > 0 && slices.Equal(ids, previous.members) {
			m.copyShare = min(max((previous.excessBytes-m.excessBytes)/newFaultBytes, 0), 1)
		}
		newFaultBytes = 0
	}
	return max(counted-m.excessBytes+min(m.copyShare*newFaultBytes, max(m.excessBytes, 0)), 0)
}

// needsWalk takes mayBeCopied, the most shared bytes that can have been copied since the last walk.
func (m *treeMemory) needsWalk(now time.Time, counted, mayBeCopied float64, ids []proc.ID) bool {
	budgetBytes := now.Sub(m.walkedAt).Seconds() * walkBytesPerSecond
	// A single process with no excess has nothing for growth to change.
	moved := math.Abs(counted-m.countedBytes) > 0.02*m.countedBytes && (len(ids) != 1 || m.excessBytes > 0.02*m.countedBytes)
	switch {
	case moved && !slices.Equal(ids, m.members):
		return true
	case moved || mayBeCopied > 0.02*m.countedBytes:
		return budgetBytes >= counted/4
	}
	return budgetBytes >= counted && now.Sub(m.walkedAt) >= minWalkInterval
}

func (m processSample) readExcessBytes(r *proc.Reader) float64 {
	rollup, err := r.Read(proc.Path(m.PID, "smaps_rollup"))
	if err != nil { // another user's process: only the counters can be read
		return 0
	}
	return m.countedBytes - parseExactBytes(rollup)
}

func parseExactBytes(rollup proc.Text) float64 {
	own := rollup.Sum("Pss_Anon:", "Pss_Shmem:")
	if rollup.After("Pss_Anon:") == nil { // before Linux 5.3
		own = min(rollup.Sum("Pss:"), rollup.Sum("Anonymous:"))
	}
	return max(own+rollup.Sum("SwapPss:")-rollup.Sum("LazyFree:"), 0) * kib
}
