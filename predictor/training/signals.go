package training

import (
	"maps"
	"math"
	"slices"

	"panacea/internal/fleet"
)

// A signal is a series that learners can use, named as its column in a recording.
var useSignals = [fleet.Resources]string{"memory_bytes", "heap_bytes", "threads", "fds", "latency_ms",
	"metaspace_bytes", "direct_buffers_bytes", "deleted_files_bytes"}

// freeSignals are the headroom under each limit. They add information only where the runs' limits differ.
var freeSignals = [fleet.Resources]string{
	"memory_free_bytes", "heap_free_bytes", "threads_free", "fds_free", "latency_free_ms",
	"metaspace_free_bytes", "direct_buffers_free_bytes", "deleted_files_free_bytes",
}

const (
	cpuSignal  = "cpu_percent"
	loadSignal = "requests_per_second"
)

// signalReader reads a signal from a sample that came gap seconds after the one before.
type signalReader func(sample *fleet.Sample, gap float64) fleet.Reading

func newSignalReader(signal string) signalReader {
	if r := slices.Index(useSignals[:], signal); r >= 0 {
		return func(s *fleet.Sample, _ float64) fleet.Reading { return s.Use[r].Used }
	}
	switch signal {
	case cpuSignal:
		return func(s *fleet.Sample, _ float64) fleet.Reading { return s.CPUPercent }
	case loadSignal:
		return func(s *fleet.Sample, _ float64) fleet.Reading { return s.RequestsPerSecond }
	case fleet.GenerationTime:
		return generationTime
	}
	r := slices.Index(freeSignals[:], signal)
	return func(s *fleet.Sample, _ float64) fleet.Reading {
		value, known := s.Features[signal]
		if r < 0 || known {
			return fleet.Reading{Value: value, Known: known}
		}
		use := s.Use[r]
		return fleet.Reading{Value: use.Limit.Value - use.Used.Value, Known: use.Limit.Known && use.Used.Known}
	}
}

// generationTime is the milliseconds between samples, as the agent measured them or else as their times show.
func generationTime(s *fleet.Sample, gap float64) fleet.Reading {
	if value, ok := s.Features[fleet.GenerationTime]; ok {
		return fleet.Known(value)
	}
	return fleet.Reading{Value: gap * 1000, Known: gap > 0}
}

// Signal returns a signal's value at each sample of a run, or NaN where it is unknown.
func Signal(name string, run fleet.Run) []float64 {
	read, values := newSignalReader(name), make([]float64, len(run.Samples))
	for i := range values {
		values[i] = math.NaN()
		if reading := read(&run.Samples[i], gapBefore(run.Samples, i)); isUsable(reading) {
			values[i] = reading.Value
		}
	}
	return values
}

func isUsable(r fleet.Reading) bool { return r.Known && math.Abs(r.Value) < 1e31 }

// Range is the lowest and the highest of some values.
type Range struct {
	Min float64 `json:"min"`
	Max float64 `json:"max"`
}

var emptyRange = Range{Min: math.Inf(1), Max: math.Inf(-1)}

func (r Range) extend(value float64) Range { return Range{min(r.Min, value), max(r.Max, value)} }

// computeLimitRanges returns the range of each limit that runs state.
func computeLimitRanges(runs []fleet.Run) map[fleet.Resource]Range {
	limits := map[fleet.Resource]Range{}
	for r := range fleet.Resources {
		seen := emptyRange
		for _, run := range runs {
			for i := range run.Samples {
				if limit := run.Samples[i].Use[r].Limit; isUsable(limit) {
					seen = seen.extend(limit.Value)
				}
			}
		}
		if seen != emptyRange {
			limits[r] = seen
		}
	}
	return limits
}

// chooseSignals returns the signals that vary and that every failed run has, and those that only some have.
func chooseSignals(failed []fleet.Run, limits map[fleet.Resource]Range) (common, partial []string) {
	candidates := append(useSignals[:], cpuSignal, loadSignal, fleet.GenerationTime)
	for r := range fleet.Resources {
		if limits[r].Min < limits[r].Max {
			candidates = append(candidates, freeSignals[r])
		}
	}
	customSignals := map[string]bool{}
	for _, run := range failed {
		for i := range run.Samples {
			for name := range run.Samples[i].Features {
				customSignals[name] = true
			}
		}
	}
	maps.DeleteFunc(customSignals, func(name string, _ bool) bool { return slices.Contains(candidates, name) })
	for _, signal := range append(candidates, slices.Sorted(maps.Keys(customSignals))...) {
		runCount, seen := scanSignal(failed, newSignalReader(signal))
		// A steady load still says how many requests have been served.
		if varies := seen.Max-seen.Min > 1e-9*math.Abs(seen.Max) ||
			signal == loadSignal; runCount == len(failed) && varies {
			common = append(common, signal)
		} else if runCount > 0 && varies {
			partial = append(partial, signal)
		}
	}
	return common, partial
}

func scanSignal(runs []fleet.Run, read signalReader) (runCount int, seen Range) {
	seen = emptyRange
	for _, run := range runs {
		has := false
		for i := range run.Samples {
			if reading := read(&run.Samples[i], gapBefore(run.Samples, i)); isUsable(reading) {
				has, seen = true, seen.extend(reading.Value)
			}
		}
		if has {
			runCount++
		}
	}
	return runCount, seen
}

func gapBefore(samples []fleet.Sample, i int) float64 {
	return samples[i].Time.Sub(samples[max(i-1, 0)].Time).Seconds()
}
