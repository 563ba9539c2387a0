package probe

import (
	"os"
	"time"

	"panacea/agent/proc"
	"panacea/agent/runtime"
)

// processState is what is kept of one process between samples.
type processState struct {
	rlimits
	firstSeen time.Time
	// first is its usage at firstSeen.
	first processUsage

	// executable is the program that it has run since executedAt.
	executable    string
	executedAt    time.Time
	accessProblem string
	monitor       runtime.Monitor
	// heapShare is the used part of its heap limit at the latest sample.
	heapShare float64
	// pidfd is open for a worker, so that its exit status can be read after its parent has reaped it.
	// The garbage collector closes it if the run ends first.
	pidfd    *os.File
	isWorker bool
}

// readMembers reads the live processes among family, and returns the state of those that have exited
// since the last sample. refreshLimits rereads every process's rlimits.
func (s *Service) readMembers(host *Host, tree []proc.ID, refreshLimits bool) (members []processSample, exited map[proc.ID]*processState) {
	exited, s.processes = s.processes, make(map[proc.ID]*processState, len(s.processes))
	for _, id := range tree {
		m, alive := readMember(host, id)
		if !alive {
			continue
		}
		state, isKnown := exited[id]
		if !isKnown {
			state = &processState{firstSeen: host.now, first: m.processUsage}
		}
		if !isKnown || refreshLimits {
			state.rlimits = readRlimits(&host.reader, id.PID)
		}
		delete(exited, id)
		m.processState, s.processes[id] = state, state
		members = append(members, m)
	}
	return members, exited
}
