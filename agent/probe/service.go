package probe

import (
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"panacea/agent/proc"
	"panacea/internal/config"
	"panacea/internal/fleet"
)

// limitsRefreshInterval is how often limits are read again. They are read at every sample of a run younger
// than that, whose start-up script may still be setting them.
const limitsRefreshInterval = 10 * time.Second

// Service samples one run. Processes, WasOOMKilled, Findings and RequestCollection may be called from any goroutine.
type Service struct {
	main      proc.ID
	ownCgroup string

	firstSampleAt, lastSampleAt, limitsReadAt time.Time
	cpu                                       time.Duration
	memory                                    treeMemory
	processes                                 map[proc.ID]*processState
	exclusiveCgroup                           cgroup
	memoryCaps                                []memoryCap
	swapDisabled                              bool
	threadCaps                                []threadCap
	otherUserThreads                          float64
	sharedLimits                              []sharedLimit
	deletedFiles                              deletedFiles
	childFailures                             fleet.ChildFailures
	// unattributedKills are OOM kills whose victims had not exited at the last sample.
	unattributedKills int
	findings          fleet.Findings

	lastSample          atomic.Pointer[sampleState]
	collectionRequested atomic.Bool
}

type threadCap struct {
	cgroup
	limit float64
}

// A sampleState is what is needed of the last sample once the run is over.
type sampleState struct {
	processes []proc.ID
	cgroup    cgroup
	// inode tells the cgroup from the one that a successor gets under the same name.
	inode uint64
	// oomKillCount is that of the cgroup, and hostOOMKillCount that of the whole machine.
	oomKillCount, hostOOMKillCount float64
	findings                       fleet.Findings
}

// NewService returns the sampler of the run whose main process is given. ownCgroup is part of the
// path of a cgroup that holds only that run, or empty.
func NewService(main proc.ID, ownCgroup string) *Service {
	s := &Service{main: main, ownCgroup: ownCgroup}
	var reader proc.Reader
	s.storeSampleState(&reader, nil, s.readCgroups(&reader))
	return s
}

// Processes returns the run's processes at the last sample.
func (s *Service) Processes() []proc.ID { return slices.Clone(s.lastSample.Load().processes) }

// WasOOMKilled reports whether the run's cgroup has had an OOM kill since the last sample.
func (s *Service) WasOOMKilled() bool {
	previous := s.lastSample.Load()
	if previous.cgroup.dir == "" {
		return false
	}
	var r proc.Reader
	if kills, exists := previous.cgroup.readOOMKillCount(&r); exists && previous.cgroup.readInode() == previous.inode {
		return kills > previous.oomKillCount
	}
	// systemd removes a unit's cgroup at once, and does not say why it died under cgroup v1, or
	// once it has restarted the unit.
	return s.ownCgroup != "" && readHostOOMKillCount(&r) > previous.hostOOMKillCount
}

func readHostOOMKillCount(r *proc.Reader) float64 {
	counters, _ := r.Read("/proc/vmstat")
	return counters.Sum("oom_kill ")
}

func (s *Service) storeSampleState(r *proc.Reader, processes []proc.ID, memory cgroup) {
	state := &sampleState{processes: processes, cgroup: memory, findings: s.findings}
	if memory.dir != "" {
		state.inode = memory.readInode()
		state.oomKillCount, _ = memory.readOOMKillCount(r)
	}
	if s.ownCgroup != "" {
		state.hostOOMKillCount = readHostOOMKillCount(r)
	}
	// An exiting process has released its memory. Keep the previous state, so that its own OOM kill counts as new.
	if status, _ := r.Read(proc.Path(s.main.PID, "statm")); status.Sum("") > 0 || s.lastSample.Load() == nil {
		s.lastSample.Store(state)
	}
}

// Sample measures the run against the tightest of its real limits and those in its config.
// It returns false if the run has ended.
func (s *Service) Sample(host *Host, instance config.Instance) (fleet.Sample, bool) {
	r, previous := &host.reader, s.lastSample.Load()
	if s.firstSampleAt.IsZero() {
		s.firstSampleAt = host.now
	}
	memoryCgroup := previous.cgroup
	refresh := host.now.Sub(s.limitsReadAt) >= limitsRefreshInterval || host.now.Sub(s.firstSampleAt) < limitsRefreshInterval
	if refresh {
		s.limitsReadAt, memoryCgroup = host.now, s.readCgroups(r)
	}
	members, exited := s.readMembers(host, host.processes.ListTree(s.main, previous.processes), refresh)
	ids := make([]proc.ID, len(members))
	for i, m := range members {
		ids[i], host.sampledAt[m.PID] = m.ID, host.now
	}
	if !slices.Contains(ids, s.main) {
		return fleet.Sample{}, false
	}
	s.sharedLimits = s.sharedLimits[:0]
	sample := fleet.Sample{Time: host.now, Features: host.features, CPUPercent: s.measureCPUPercent(host.now, members)}
	sample.Use[fleet.Memory] = s.measureMemory(host, members, ids, float64(instance.MemoryLimit))
	sample.Use[fleet.Threads] = s.measureThreads(host, members, float64(instance.ThreadsLimit))
	sample.Use[fleet.FDs] = measureFDs(members, float64(instance.FDsLimit))
	sample.Use[fleet.DeletedFiles] = s.deletedFiles.measure(host.now, members, sample.Use[fleet.FDs].Used.Value)
	reading := s.readRuntimes(host, members, instance, refresh)
	notices := append(applyRuntimeReading(&sample, reading, s.getMemoryCapacity(host, float64(instance.MemoryLimit)), instance), s.checkSharedLimits(host)...)
	s.followChildren(host, members, exited, memoryCgroup)
	s.findings = fleet.Findings{Notices: notices, ChildFailures: s.childFailures, HeapCheck: reading.HeapCheck}
	s.storeSampleState(r, ids, memoryCgroup)
	return sample, true
}

// readCgroups finds the cgroups that limit the run, and returns the one charged for its memory.
func (s *Service) readCgroups(r *proc.Reader) cgroup {
	text, _ := r.Read(proc.Path(s.main.PID, "cgroup"))
	membership := string(text)
	s.exclusiveCgroup, s.memoryCaps, s.threadCaps = cgroup{}, nil, nil
	for _, c := range listCgroupAncestry(cgroupMounts(), membership, "pids") {
		if limit, ok := r.ReadNumber(c.dir + "/pids.max"); ok {
			s.threadCaps = append(s.threadCaps, threadCap{c, limit})
		}
	}
	memory := listCgroupAncestry(cgroupMounts(), membership, "memory")
	for _, c := range memory {
		if s.ownCgroup != "" && strings.Contains(c.dir, s.ownCgroup) {
			s.exclusiveCgroup = c
		}
		if limits := c.readMemoryCap(r); !math.IsInf(min(limits.resident, limits.swap), 1) {
			s.memoryCaps = append(s.memoryCaps, limits)
		}
	}
	// Under version 2 a cgroup without the controller is charged through the nearest ancestor with it.
	for _, c := range memory {
		if _, charged := c.readOOMKillCount(r); charged {
			s.swapDisabled = c.isSwapDisabled(r)
			return c
		}
	}
	return cgroup{}
}

func (s *Service) measureCPUPercent(now time.Time, members []processSample) fleet.Reading {
	before, since := s.cpu, s.lastSampleAt
	s.cpu, s.lastSampleAt = 0, now
	for _, m := range members {
		s.cpu += m.CPU
	}
	// The total falls when an orphaned process exits, since no member inherits its CPU time.
	if since.IsZero() || !now.After(since) || s.cpu < before {
		return fleet.Reading{}
	}
	return fleet.Known(roundToHundredths(100 * float64(s.cpu-before) / float64(now.Sub(since))))
}
