package probe

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"panacea/agent/proc"
	"panacea/internal/fleet"
)

const (
	// A process outside the agent's services is named once less than sharedRoomShare of a shared
	// limit is left, if it holds at least outsiderShare of that limit.
	sharedRoomShare, outsiderShare = 0.25, 0.2
	sharedLimitInterval            = 5 * time.Second
)

// sharedLimit is a limit that other processes count against too. A zero cgroup stands for the host.
type sharedLimit struct {
	resource       fleet.Resource
	cgroup         cgroup
	capacity, room float64
}

func (l sharedLimit) isNearlyExhausted() bool { return l.room < sharedRoomShare*l.capacity }

type sharedLimitKey struct {
	resource fleet.Resource
	cgroup   cgroup
}

// sharedLimitCheck is the latest search for the process that uses up a limit.
type sharedLimitCheck struct {
	// reporter is the one run that reports the notice, so that a host has it once.
	reporter  *Service
	checkedAt time.Time
	notices   []fleet.Notice
}

// checkSharedLimits returns a notice for the first of s.sharedLimits that a process outside the
// agent's services has nearly exhausted, unless another run reports it.
func (s *Service) checkSharedLimits(host *Host) []fleet.Notice {
	for _, limit := range s.sharedLimits {
		// In a run's first round, the agent's other services may not have been sampled yet.
		if !limit.isNearlyExhausted() || host.now.Equal(s.firstSampleAt) {
			continue
		}
		key := sharedLimitKey{limit.resource, limit.cgroup}
		check := host.sharedLimitChecks[key]
		if age := host.now.Sub(check.checkedAt); age > 2*sharedLimitInterval || age > sharedLimitInterval && check.reporter == s {
			check = sharedLimitCheck{s, host.now, host.describeOutsider(limit)}
			host.sharedLimitChecks[key] = check
		}
		if check.reporter == s && check.notices != nil {
			return check.notices
		}
	}
	return nil
}

func (h *Host) describeOutsider(limit sharedLimit) []fleet.Notice {
	pids, owner := h.processes.ListPIDs(), "the host"
	if limit.cgroup.dir != "" {
		pids, owner = limit.cgroup.listProcesses(&h.reader), "cgroup "+limit.cgroup.dir
	}
	largestPID, largest := 0, 0.0
	for _, pid := range pids {
		status, _ := h.reader.Read(proc.Path(pid, "status"))
		used := readCountedBytes(status)
		if limit.resource == fleet.Threads {
			used = status.Sum("Threads:")
		}
		if used > largest && h.sampledAt[pid].IsZero() {
			largestPID, largest = pid, used
		}
	}
	if largest < outsiderShare*limit.capacity {
		return nil
	}
	r := limit.resource
	return []fleet.Notice{{Code: fleet.NoticeSharedLimit, Message: fmt.Sprintf(
		"%s is held outside the service: process %d (%s) uses %s of the %s of %s, and %s is left; restarting the service would not free it",
		r, largestPID, readName(largestPID), r.Format(largest), r.Format(limit.capacity), owner, r.Format(max(limit.room, 0)))}}
}

// listProcesses returns the pids in c and its descendants.
func (c cgroup) listProcesses(r *proc.Reader) (pids []int) {
	_ = filepath.WalkDir(c.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			text, _ := r.Read(path + "/cgroup.procs")
			pids = append(pids, text.ParseIntegers()...)
		}
		return nil
	})
	return pids
}
