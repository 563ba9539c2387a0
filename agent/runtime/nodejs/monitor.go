// Package nodejs measures the V8 heap of a Node.js process from its memory mappings. It sends no
// signal, opens no inspector and preloads nothing.
package nodejs

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"panacea/agent/proc"
	"panacea/agent/runtime"
)

// Environment is what the caller knows about how a process was started.
type Environment struct {
	// MemoryBytes is the lower of the host's memory and the cgroup's limit.
	MemoryBytes float64
	// ParentCommands are the command lines that led to the process, outermost first. They stand in
	// for its own, once process.title has overwritten that.
	ParentCommands func() [][]string
}

// Monitor is a runtime.Monitor for one Node.js process.
type Monitor struct {
	process     proc.ID
	limitBytes  float64
	limitSource string
	problem     string
	scans       runtime.ScanSchedule
	oldSpace    oldSpace
	// privateBytes is from the latest scan. heapShare is the part of its change since the scan before
	// that was in the old space.
	privateBytes, heapShare float64
}

// IsExecutable reports whether name is that of the Node.js program.
func IsExecutable(name string) bool {
	name = strings.TrimRight(path.Base(strings.TrimSuffix(name, " (deleted)")), "0123456789-.")
	return name == "node" || name == "nodejs"
}

// Detect returns a Monitor if process is Node.js, and otherwise nil.
func Detect(process proc.ID, environment Environment) *Monitor {
	if executable, _ := os.Readlink(proc.Path(process.PID, "exe")); !IsExecutable(executable) {
		return nil
	}
	var flags heapFlags
	for _, variable := range proc.ReadStrings(process.PID, "environ") {
		if options, found := strings.CutPrefix(variable, "NODE_OPTIONS="); found {
			flags.apply([]string{options})
		}
	}
	m := &Monitor{process: process}
	if arguments := proc.ReadStrings(process.PID, "cmdline"); len(arguments) > 1 {
		flags.apply(selectRuntimeArguments(arguments))
	} else {
		commands := environment.ParentCommands()
		flags.apply(slices.Concat(commands...))
		if flags == (heapFlags{}) && !slices.ContainsFunc(commands, startsNode) {
			m.problem = "process.title has overwritten the command line of Node.js, so V8's default heap limit is assumed: " +
				"if it has another, set --max-old-space-size in NODE_OPTIONS, or set heap_limit"
		}
	}
	m.limitBytes, m.limitSource = flags.computeOldSpaceCap(environment.MemoryBytes)
	return m
}

func startsNode(command []string) bool {
	return slices.ContainsFunc(strings.Fields(strings.Join(command, " ")), IsExecutable)
}

// Read samples the heap. V8 collects before garbage fills half of the room under its cap, so near
// the cap the reading is retained data.
func (m *Monitor) Read(in runtime.Input) runtime.Reading {
	if m.scans.Begin(in) {
		pages, err := readHeapPages(m.process.PID)
		if err != nil {
			m.scans = runtime.ScanSchedule{}
			return runtime.Reading{Problem: fmt.Sprintf("the Node.js heap is not measured: %v", err)}
		}
		previousBytes := m.oldSpace.bytes
		m.oldSpace.record(in.Now, pages, m.limitBytes)
		if change := in.PrivateBytes - m.privateBytes; m.privateBytes > 0 && change != 0 {
			m.heapShare = min(max((m.oldSpace.bytes-previousBytes)/change, 0), 1)
		}
		m.privateBytes = in.PrivateBytes
	}
	// A jump may be a copy of a large object, which only a scan can tell from growth.
	used := max(m.oldSpace.getDemand(m.limitBytes)+min(m.heapShare*(in.PrivateBytes-m.privateBytes), m.limitBytes/20), 0)
	return runtime.Reading{
		Heap: runtime.NewUse(used, m.limitBytes, m.limitSource), HeapRetained: true, Problem: m.problem,
		ResizeSeconds: m.oldSpace.predictFatalResize(in.Now, m.limitBytes),
	}
}
