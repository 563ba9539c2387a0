package probe

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"panacea/agent/proc"
	"panacea/internal/fleet"
)

const (
	// A worker is a child that runs its parent's program, has lived for minWorkerAge, and holds
	// minWorkerBytes. That leaves out subshells and the commands that a service runs.
	minWorkerAge   = 2 * time.Second
	minWorkerBytes = 2 << 20
	// maxTrackedProcesses bounds the pidfds held for one run.
	maxTrackedProcesses = 512
	// A worker that exits with its heap this full, and whose status is unknown, ran out of heap.
	exhaustedHeapShare = 0.9
)

// trackWorkers opens a pidfd for each member that has become a worker.
func (s *Service) trackWorkers(now time.Time, members []processSample) {
	for _, m := range members[:min(len(members), maxTrackedProcesses)] {
		if m.isWorker || m.ID == s.main || now.Sub(m.firstSeen) < minWorkerAge || m.countedBytes < minWorkerBytes {
			continue
		}
		m.isWorker = slices.ContainsFunc(members, func(parent processSample) bool { return parent.PID == m.Parent && parent.executable == m.executable })
		if !m.isWorker {
			continue
		}
		if fd, err := unix.PidfdOpen(m.PID, 0); err == nil {
			m.pidfd = os.NewFile(uintptr(fd), "pidfd")
		}
	}
}

// childExit is what is known of a child process that has exited.
type childExit struct {
	pid       int
	isWorker  bool
	heapShare float64
	status    unix.WaitStatus
	hasStatus bool
}

// readExit closes state's pidfd. The status is known from Linux 6.15, or until the parent reaps the child.
func readExit(reader *proc.Reader, id proc.ID, state *processState) childExit {
	exit := childExit{pid: id.PID, isWorker: state.isWorker, heapShare: state.heapShare}
	if state.pidfd == nil {
		return exit
	}
	defer state.pidfd.Close()
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	if unix.IoctlPidfdInfo(int(state.pidfd.Fd()), &info) == nil && info.Mask&unix.PIDFD_INFO_EXIT != 0 {
		exit.status, exit.hasStatus = unix.WaitStatus(info.Exit_code), true
	} else {
		exit.status, exit.hasStatus = reader.ReadZombieStatus(id)
	}
	return exit
}

// stopSignals are those with which a master retires a worker. Shells and JVMs add 128 to one as their exit status.
var stopSignals = []unix.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH}

// describeFailure returns how a worker failed, and is empty if it did not, or if that is unknown.
func (e childExit) describeFailure() string {
	switch {
	case !e.isWorker:
	case !e.hasStatus && e.heapShare >= exhaustedHeapShare:
		return "exited"
	case !e.hasStatus:
	case e.status.Signaled() && !slices.Contains(stopSignals, e.status.Signal()):
		return "was killed by " + unix.SignalName(e.status.Signal())
	case e.status.ExitStatus() > 0 && !slices.Contains(stopSignals, unix.Signal(e.status.ExitStatus()-128)):
		return fmt.Sprint("exited with status ", e.status.ExitStatus())
	}
	return ""
}

// countFailures adds exits to failures. oomKillCount is the kernel's kills since the last sample in the
// run's cgroup, which isExclusive says holds no other process.
func countFailures(failures fleet.ChildFailures, exits []childExit, oomKillCount int, isExclusive bool) fleet.ChildFailures {
	add := func(kill fleet.KillCause, detail string) {
		failures = fleet.ChildFailures{Count: failures.Count + 1, Kill: kill, Detail: detail}
	}
	for _, exit := range exits {
		switch how := exit.describeFailure(); {
		case oomKillCount > 0 && (!exit.hasStatus || exit.status.Signal() == unix.SIGKILL) && (exit.isWorker || isExclusive):
			oomKillCount--
			add(fleet.KilledByOOM, fmt.Sprintf("process %d was OOM-killed", exit.pid))
		case how != "" && exit.heapShare >= exhaustedHeapShare:
			add(fleet.KilledByOOM, fmt.Sprintf("worker %d %s with its heap at %.0f%% of the limit", exit.pid, how, 100*exit.heapShare))
		case how != "":
			add("", fmt.Sprintf("worker %d %s", exit.pid, how))
		}
	}
	for ; isExclusive && oomKillCount > 0; oomKillCount-- {
		add(fleet.KilledByOOM, "a process was OOM-killed")
	}
	return failures
}

// followChildren updates s.childFailures from the processes that have exited since the last sample.
func (s *Service) followChildren(host *Host, members []processSample, exited map[proc.ID]*processState, memory cgroup) {
	var exits []childExit
	for id, state := range exited {
		exits = append(exits, readExit(&host.reader, id, state))
	}
	// A victim takes a moment to exit, so a kill that is seen first may wait one sample for it.
	oomKillCount, isExclusive := s.unattributedKills, false
	s.unattributedKills = 0
	if previous := s.lastSample.Load(); memory.dir != "" && memory == previous.cgroup {
		total, _ := memory.readOOMKillCount(&host.reader)
		if newCount := int(total - previous.oomKillCount); newCount > 0 && len(exits) == 0 {
			s.unattributedKills = newCount
		} else {
			oomKillCount += max(newCount, 0)
		}
	}
	if oomKillCount > 0 {
		isExclusive = !slices.ContainsFunc(memory.listProcesses(&host.reader), func(pid int) bool {
			return !slices.ContainsFunc(members, func(m processSample) bool { return m.PID == pid })
		})
	}
	s.childFailures = countFailures(s.childFailures, exits, oomKillCount, isExclusive)
	s.trackWorkers(host.now, members)
}
