package probe

import (
	"math"
	"os"

	"panacea/agent/proc"
)

// A processSample is one process of a service at one sample.
type processSample struct {
	proc.Stat
	processUsage
	*processState
	realUID float64
}

type processUsage struct {
	// countedBytes is the kernel's count of the bytes that are not page cache.
	countedBytes, addressSpace, data float64
	// fds is negative if it is hidden from the agent.
	fds float64
}

// rlimits are soft limits, infinite where there is none.
type rlimits struct{ maxFDs, maxThreads, maxAddressSpace, maxData float64 }

func readMember(host *Host, id proc.ID) (processSample, bool) {
	stat, alive := host.processes.ReadLive(id)
	if !alive {
		return processSample{}, false
	}
	status, err := host.reader.Read(proc.Path(id.PID, "status"))
	return processSample{
		Stat:         stat,
		realUID:      status.Sum("Uid:"),
		countedBytes: readCountedBytes(status),
		addressSpace: status.Sum("VmSize:") * kib,
		data:         status.Sum("VmData:") * kib,
		fds:          countFDs(id.PID),
	}, err == nil
}

func readCountedBytes(status proc.Text) float64 {
	return status.Sum("RssAnon:", "RssShmem:", "VmSwap:") * kib
}

func countFDs(pid int) float64 {
	// Since Linux 6.2 the size of the directory is the count.
	if info, err := os.Stat(proc.Path(pid, "fd")); err == nil && info.Size() > 0 {
		return float64(info.Size())
	}
	dir, err := os.Open(proc.Path(pid, "fd"))
	if err != nil {
		return -1
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	return float64(len(names))
}

func readRlimits(r *proc.Reader, pid int) rlimits {
	text, _ := r.Read(proc.Path(pid, "limits"))
	soft := func(name string) float64 {
		if limit, ok := text.After(name).Field(0); ok {
			return limit
		}
		return math.Inf(1)
	}
	return rlimits{soft("Max open files"), soft("Max processes"), soft("Max address space"), soft("Max data size")}
}

// findTightestRoom returns how much the run's total can grow before a process meets a limit that it has
// for itself. It goes by the heaviest user and by any other past half its limit, since an idle wrapper
// never reaches its limit. Workers that grow together each take only their share of the total's growth.
func findTightestRoom(members []processSample, getUsed func(processUsage) float64, getLimit func(rlimits) float64) float64 {
	getGrowth := func(m processSample) float64 { return max(getUsed(m.processUsage)-getUsed(m.first), 0) }
	totalGrowth := 0.0
	for _, m := range members {
		totalGrowth += getGrowth(m)
	}
	heaviest, heaviestRoom, room := -1.0, math.Inf(1), math.Inf(1)
	for _, m := range members {
		used, limit := getUsed(m.processUsage), getLimit(m.rlimits)
		ownRoom := limit - used
		if growth := getGrowth(m); growth > limit/10 {
			ownRoom = math.Floor(ownRoom * totalGrowth / growth)
		}
		if used > heaviest {
			heaviest, heaviestRoom = used, ownRoom
		}
		if used > limit/2 {
			room = min(room, ownRoom)
		}
	}
	return min(room, heaviestRoom)
}
