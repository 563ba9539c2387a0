// Package probe measures services and their machine from /proc and cgroup files, without forking.
package probe

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/shirou/gopsutil/v3/cpu"
	"github.com/shirou/gopsutil/v3/mem"

	"panacea/agent/proc"
	"panacea/internal/fleet"
)

const kib = 1024

var pressureFiles = map[string]string{
	"host_cpu_pressure_percent":    "/proc/pressure/cpu",
	"host_memory_pressure_percent": "/proc/pressure/memory",
	"host_io_pressure_percent":     "/proc/pressure/io",
}

// Host is the machine at its last refresh. It and its services are for one goroutine.
type Host struct {
	reader    proc.Reader
	processes proc.Table
	lastPID   float64
	cpuTimes  cpu.TimesStat
	// sampledAt has the pids of the agent's services. A run is not sampled while it stops, so they expire late.
	sampledAt         map[int]time.Time
	sharedLimitChecks map[sharedLimitKey]sharedLimitCheck

	now                                    time.Time
	memoryTotal, memoryAvailable, swapFree float64
	threads, maxThreads                    float64
	// features is replaced, never changed, so samples share it.
	features map[string]float64
}

// Refresh reads the machine. Call it once before each round of samples.
func (h *Host) Refresh(now time.Time) error {
	features := make(map[string]float64, 16)
	if h.now.IsZero() {
		maxThreads, _ := h.reader.ReadNumber("/proc/sys/kernel/threads-max")
		maxPID, _ := h.reader.ReadNumber("/proc/sys/kernel/pid_max")
		h.maxThreads, h.sharedLimitChecks, h.sampledAt = min(maxThreads, maxPID), map[sharedLimitKey]sharedLimitCheck{}, map[int]time.Time{}
	} else {
		features[fleet.GenerationTime] = roundToHundredths(now.Sub(h.now).Seconds() * 1000)
	}
	h.now, h.features = now, features
	maps.DeleteFunc(h.sampledAt, func(_ int, at time.Time) bool { return now.Sub(at) > 10*time.Minute })
	maps.DeleteFunc(h.sharedLimitChecks, func(_ sharedLimitKey, check sharedLimitCheck) bool { return now.Sub(check.checkedAt) > time.Minute })
	h.readCPU()
	h.readPressure()
	if err := h.readMemory(); err != nil {
		return err
	}
	return h.readProcesses()
}

func (h *Host) readMemory() error {
	info, err := mem.VirtualMemory()
	if err != nil {
		return fmt.Errorf("read the host's memory: %w", err)
	}
	h.memoryTotal, h.memoryAvailable, h.swapFree = float64(info.Total), float64(info.Available), float64(info.SwapFree)
	h.features["host_memory_available_bytes"] = h.memoryAvailable
	h.features["host_memory_cached_bytes"] = float64(info.Cached - info.Sreclaimable + info.Buffers) // gopsutil adds slab to Cached
	h.features["host_swap_used_bytes"] = float64(info.SwapTotal) - h.swapFree
	return nil
}

func (h *Host) readCPU() {
	times, _ := cpu.Times(false)
	if len(times) == 0 {
		return
	}
	before, now := h.cpuTimes, times[0]
	h.cpuTimes = now
	total := max(now.Irq-before.Irq, 0) + max(now.Softirq-before.Softirq, 0)
	seconds := map[string]float64{
		"host_cpu_user_percent": now.User - before.User, "host_cpu_nice_percent": now.Nice - before.Nice,
		"host_cpu_system_percent": now.System - before.System, "host_cpu_idle_percent": now.Idle - before.Idle,
		"host_cpu_iowait_percent": now.Iowait - before.Iowait, "host_cpu_steal_percent": now.Steal - before.Steal,
	}
	for _, spent := range seconds {
		total += max(spent, 0) // iowait can run backwards
	}
	if total == 0 {
		return
	}
	for name, spent := range seconds {
		h.features[name] = roundToHundredths(100 * max(spent, 0) / total)
	}
}

func (h *Host) readPressure() {
	for name, path := range pressureFiles {
		text, _ := h.reader.Read(path) // many kernels keep none
		if share, ok := text.After("some avg10=").Field(0); ok {
			h.features[name] = share
		}
	}
}

func (h *Host) readProcesses() error {
	load, err := h.reader.Read("/proc/loadavg")
	if err != nil {
		return err
	}
	_, rest, _ := bytes.Cut(load, []byte("/"))
	h.threads, _ = proc.Text(rest).Field(0)
	h.features["host_threads"] = h.threads
	// If no pid has been allocated there is no new process, and Sample detects the ones that have exited.
	lastPID, ok := proc.Text(rest).Field(1)
	if ok && lastPID == h.lastPID {
		return nil
	}
	if err := h.processes.Refresh(); err != nil {
		return err
	}
	h.lastPID = lastPID
	return nil
}

func roundToHundredths(value float64) float64 { return math.Round(value*100) / 100 }
