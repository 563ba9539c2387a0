package probe

import "panacea/agent/proc"

// countOtherUserThreads returns the threads that count against the RLIMIT_NPROC of user, outside members.
func (h *Host) countOtherUserThreads(user float64, members []processSample) (count float64) {
	isMember := make(map[int]bool, len(members))
	for _, m := range members {
		isMember[m.PID] = true
	}
	for _, pid := range h.processes.ListPIDs() {
		if status, err := h.reader.Read(proc.Path(pid, "status")); err == nil && !isMember[pid] && status.Sum("Uid:") == user {
			count += status.Sum("Threads:")
		}
	}
	return count
}
