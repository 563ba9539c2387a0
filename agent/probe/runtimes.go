package probe

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"panacea/agent/proc"
	"panacea/agent/runtime"
	"panacea/agent/runtime/jvm"
	"panacea/agent/runtime/nodejs"
	"panacea/internal/config"
	"panacea/internal/fleet"
)

const (
	// minRuntimeThreads is fewer than any JVM or Node.js process has, so most others are never inspected.
	minRuntimeThreads = 4
	// runtimeLoadTimeout is how long a launcher may take to load its JVM.
	runtimeLoadTimeout = 30 * time.Second
)

// detectRuntime gives m a monitor if it runs a known runtime. It returns why m cannot be inspected, if so.
func (s *Service) detectRuntime(host *Host, m processSample, instance config.Instance) (problem string) {
	executable, err := os.Readlink(proc.Path(m.PID, "exe"))
	if errors.Is(err, fs.ErrPermission) {
		if name := readName(m.PID); name == "java" || nodejs.IsExecutable(name) {
			return fmt.Sprintf("the heap of %s is not measured, because the agent may not inspect the process: run the agent as root or as the service's user", name)
		}
	}
	hasChanged := executable != m.executable && executable != m.executable+" (deleted)"
	if hasChanged {
		m.executable, m.monitor, m.executedAt = executable, nil, host.now
	}
	if m.monitor != nil || m.Threads < minRuntimeThreads || host.now.Sub(m.executedAt) > runtimeLoadTimeout {
		return ""
	}
	environment := nodejs.Environment{MemoryBytes: s.getMemoryCapacity(host, 0).Limit.Value, ParentCommands: func() [][]string { return s.listParentCommands(m, instance) }}
	if monitor := nodejs.Detect(m.ID, environment); monitor != nil {
		m.monitor = monitor
	} else if monitor := jvm.Detect(m.ID, host.now); monitor != nil {
		m.monitor = monitor
	}
	return ""
}

// getMemoryCapacity returns the lowest limit on the run's memory, whatever other processes use of it.
func (s *Service) getMemoryCapacity(host *Host, configuredBytes float64) fleet.Use {
	g := newLimitSelector(0, configuredBytes)
	g.offerLimit(host.memoryTotal, hostMemorySource)
	for _, limits := range s.memoryCaps {
		g.offerLimit(limits.resident, limits.source())
	}
	return g.Use
}

// listParentCommands returns the instance's command, and those of m's ancestors in the run, outermost first.
func (s *Service) listParentCommands(m processSample, instance config.Instance) (commands [][]string) {
	var reader proc.Reader
	for parent, err := reader.Stat(m.Parent); err == nil && s.processes[parent.ID] != nil; parent, err = reader.Stat(parent.Parent) {
		commands = append(commands, proc.ReadStrings(parent.PID, "cmdline"))
	}
	if instance.Process != nil {
		commands = append(commands, instance.Process.Command)
	}
	slices.Reverse(commands)
	return commands
}

func readName(pid int) string {
	name, _ := os.ReadFile(proc.Path(pid, "comm"))
	return string(name[:max(len(name)-1, 0)])
}

// readRuntimes merges the readings of the run's runtimes. Each resource is that of the process
// nearest to its own limit, since that one fails first.
func (s *Service) readRuntimes(host *Host, members []processSample, instance config.Instance, refresh bool) (merged runtime.Reading) {
	collectionRequested := s.collectionRequested.Swap(false)
	for _, m := range members {
		if refresh || host.now.Sub(m.firstSeen) < limitsRefreshInterval {
			m.accessProblem = s.detectRuntime(host, m, instance)
		}
		reading := runtime.Reading{Problem: m.accessProblem}
		if m.monitor != nil {
			reading = m.monitor.Read(runtime.Input{Now: host.now, PrivateBytes: m.countedBytes, CollectionRequested: collectionRequested})
		}
		if configured := float64(instance.HeapLimit); configured > 0 && configured < reading.Heap.Limit.Value {
			reading.Heap.Limit, reading.Heap.Source = fleet.Known(configured), "config"
		}
		m.heapShare = reading.Heap.Share()
		merged = mergeReadings(merged, reading)
	}
	return merged
}

func mergeReadings(a, b runtime.Reading) runtime.Reading {
	selectFuller := func(a, b fleet.Use) fleet.Use {
		if b.Share() > a.Share() || !a.Used.Known {
			return b
		}
		return a
	}
	if selectFuller(a.Heap, b.Heap) != a.Heap {
		a, b = b, a
	}
	a.Metaspace, a.DirectBuffers = selectFuller(a.Metaspace, b.Metaspace), selectFuller(a.DirectBuffers, b.DirectBuffers)
	a.HeapResidentBytes, a.HeapMaxBytes = a.HeapResidentBytes+b.HeapResidentBytes, a.HeapMaxBytes+b.HeapMaxBytes
	a.ResizeSeconds = runtime.SelectEarlier(a.ResizeSeconds, b.ResizeSeconds)
	a.Problem = cmp.Or(a.Problem, b.Problem)
	return a
}

// applyRuntimeReading puts reading into sample, and returns the notices that follow from it and from capacity.
func applyRuntimeReading(sample *fleet.Sample, reading runtime.Reading, capacity fleet.Use, instance config.Instance) (notices []fleet.Notice) {
	if reading.Problem != "" && instance.HeapMetrics == "" && (instance.HeapLimit == 0 || !reading.Heap.Used.Known) {
		notices = append(notices, fleet.Notice{Code: fleet.NoticeUnmeasuredRuntime, Message: reading.Problem})
	}
	if !reading.Heap.Used.Known {
		return notices
	}
	sample.Use[fleet.Metaspace], sample.Use[fleet.DirectBuffers], sample.Use[fleet.Heap] = reading.Metaspace, reading.DirectBuffers, reading.Heap
	sample.Features = maps.Clone(sample.Features)
	if instance.HeapMetrics != "" {
		sample.Use[fleet.Heap].Used = fleet.Reading{} // the endpoint supplies it, with garbage
	} else if reading.HeapRetained {
		sample.Features[fleet.FeatureHeapRetained] = 1
	}
	if reading.ResizeSeconds.Known {
		sample.Features[fleet.FeatureHeapResize] = reading.ResizeSeconds.Value
	}
	if reading.HeapMaxBytes > 0 {
		sample.Features[fleet.FeatureHeapResident], sample.Features[fleet.FeatureHeapMax] = reading.HeapResidentBytes, reading.HeapMaxBytes
	}
	return append(notices, checkHeapLimit(capacity, reading)...)
}

// checkHeapLimit returns a notice if garbage can exhaust memory before the runtime has to collect it.
func checkHeapLimit(memory fleet.Use, reading runtime.Reading) []fleet.Notice {
	heapMax, option := reading.HeapMaxBytes, "-Xmx"
	if heapMax == 0 {
		heapMax, option = reading.Heap.Limit.Value, "--max-old-space-size"
	}
	if heapMax <= memory.Limit.Value {
		return nil
	}
	return []fleet.Notice{{Code: fleet.NoticeHeapAboveLimit, Message: fmt.Sprintf(
		"the heap may grow to %s, which is above the memory limit of %s (from %s), so garbage alone can exhaust memory: set %s below that limit",
		fleet.Heap.Format(heapMax), fleet.Memory.Format(memory.Limit.Value), memory.Source, option)}}
}
