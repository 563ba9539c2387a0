// Package jvm measures a HotSpot JVM from its hsperfdata file, and tells garbage from a leak with
// forced collections through its attach socket.
package jvm

import (
	"errors"
	"fmt"
	"math"
	"time"

	"panacea/agent/proc"
	"panacea/agent/runtime"
)

const (
	// readErrorDelay is how long hsperfdata may be missing or unreadable before that is a problem.
	readErrorDelay = 5 * time.Second
	// maxAttachFailures in a row suspend forced collections for attachRetryDelay.
	maxAttachFailures = 2
	attachRetryDelay  = time.Hour
)

var errNoPerfData = errors.New("it keeps no performance counters")

// Monitor is a runtime.Monitor for one JVM.
type Monitor struct {
	process      proc.ID
	file         perfDataFile
	buffer       []byte
	lastRead     time.Time
	locatedAt    time.Time
	locateErr    error
	options      *options
	residency    residency
	scannedBytes float64
	scans        runtime.ScanSchedule
	state        state

	// result is not nil while a forced collection runs, and beforeCollection is the snapshot at its start.
	result           chan collection
	beforeCollection snapshot
	attachFailures   int
	attachErr        error
	attachFailedAt   time.Time
}

// Detect returns a Monitor if process is a JVM, and otherwise nil.
func Detect(process proc.ID, now time.Time) *Monitor {
	isJVM, file, _ := inspectMappings(process.PID) // the caller reports a process that it may not inspect
	if !isJVM {
		return nil
	}
	return &Monitor{process: process, file: file, lastRead: now}
}

// Read samples the JVM, and starts a forced collection in the background if one is needed.
func (m *Monitor) Read(in runtime.Input) runtime.Reading {
	var finished *collection
	select {
	case c := <-m.result: // before the snapshot, which must show its effect
		finished, m.result = &c, nil
	default:
	}
	s, err := m.takeSnapshot(in)
	if err != nil {
		if in.Now.Sub(m.lastRead) < readErrorDelay {
			return runtime.Reading{}
		}
		return runtime.Reading{Problem: describeReadError(err)}
	}
	m.lastRead = in.Now
	if finished != nil {
		m.finishCollection(s, *finished)
	}
	if m.result == nil {
		m.state.observe(s)
	}
	attachProblem := m.describeAttachProblem(s)
	reading := m.state.read(s, attachProblem == "")
	isDrained := in.CollectionRequested && reading.HeapCheck.Pending
	if attachProblem != "" {
		reading.Problem = "the JVM's heap is read with its garbage, so a restart may come early or late: " + attachProblem
	} else if m.result == nil && (isDrained || m.state.needsCollection(s)) {
		result, client := make(chan collection, 1), attachClient{m.process, !s.reducesSignalUsage}
		m.result, m.beforeCollection = result, s
		go func() { result <- forceCollection(client, s.collector, isDrained) }()
	}
	return reading
}

func (m *Monitor) takeSnapshot(in runtime.Input) (s snapshot, err error) {
	if m.file.size == 0 && (in.Now.Sub(m.lastRead) < readErrorDelay || in.Now.Sub(m.locatedAt) > time.Minute) {
		if _, m.file, _ = inspectMappings(m.process.PID); m.file.size == 0 {
			m.file, m.locateErr = findPrivatePerfData(m.process.PID)
		}
		m.locatedAt = in.Now
	}
	if m.file.size == 0 {
		return s, m.locateErr
	}
	if m.buffer, err = m.file.read(m.process.PID, m.buffer); err != nil {
		return s, err
	}
	if s.counters, err = parseCounters(m.buffer); err != nil {
		return s, err
	}
	if m.options == nil {
		m.options = new(parseOptions(string(s.arguments)))
	}
	s.time, s.options, s.arguments = in.Now, *m.options, nil
	s.residency, err = m.updateResidency(in, s)
	return s, err
}

// updateResidency scans smaps if that is due. While only the heap grows, as its pages are first
// touched, scans are further apart, and the growth between them is attributed to the heap.
func (m *Monitor) updateResidency(in runtime.Input, s snapshot) (residency, error) {
	if m.scans.Begin(in) {
		previous := m.residency
		scanned, err := readResidency(m.process.PID, s.heapMax())
		if err != nil {
			return residency{}, err
		}
		m.residency, m.scannedBytes, m.scans.MinChangeBytes = scanned, in.PrivateBytes, 0
		if scanned.heapBytes-previous.heapBytes > 4*math.Abs(scanned.nativeBytes-previous.nativeBytes) {
			directLimit, _ := s.directLimit()
			m.scans.MinChangeBytes = stepShare * min(directLimit, s.heapMax()) / 2
		}
	}
	current := m.residency
	if m.scans.MinChangeBytes > 0 {
		current.heapBytes = min(current.heapBytes+max(in.PrivateBytes-m.scannedBytes, 0), s.heapMax())
	}
	return current, nil
}

func (m *Monitor) finishCollection(after snapshot, c collection) {
	if m.attachErr = c.err; c.err != nil {
		m.attachFailures, m.attachFailedAt, m.state.check.Garbage = m.attachFailures+1, after.time, false
		return
	}
	m.attachFailures = 0
	m.state.recordCollection(m.beforeCollection, after, c)
}

// describeAttachProblem says why no collection can be forced, and is empty if one can.
func (m *Monitor) describeAttachProblem(s snapshot) string {
	switch {
	case !s.canAttach:
		return "remove -XX:+DisableAttachMechanism"
	case s.usesShenandoah && s.disablesExplicitGC:
		return "remove -XX:+DisableExplicitGC, with which Shenandoah ignores a forced collection"
	case m.attachFailures >= maxAttachFailures && s.time.Sub(m.attachFailedAt) < attachRetryDelay:
		return fmt.Sprintf("%v; the JVM needs a writable /tmp, and before Java 11 the agent must run as its user", m.attachErr)
	}
	return ""
}

func describeReadError(err error) string {
	fix := "run the agent as root, or remove -XX:+PerfDisableSharedMem and give the JVM a writable /tmp and a user with a name"
	if errors.Is(err, errNoPerfData) {
		fix = "remove -XX:-UsePerfData"
	}
	return fmt.Sprintf("the JVM's heap is not measured, because %v: %s, or set heap_metrics", err, fix)
}
