// Package history keeps a run's samples in bounded memory, downsampling the older ones.
package history

import (
	"math"
	"math/bits"
	"slices"
	"time"

	"panacea/internal/fleet"
)

const (
	// MaxSamples bounds a trace, however long its run lasts.
	MaxSamples = 512
	// The newest recentSampleCount samples are never downsampled, since they show how a run ended.
	recentSampleCount = 128
	// Older samples are downsampled to at most maxDownsampledCount, evenly spaced in time.
	maxDownsampledCount = 256
	maxFeatures         = 32
)

// The columns of a trace: use and limit of each resource, then these, then the features.
const (
	cpuColumn = 2*int(fleet.Resources) + iota
	rateColumn
	fixedColumns
)

// Trace is one run's samples, by column. Unknown values are NaN. Its fields are a stored format.
type Trace struct {
	Instance string
	Run      fleet.RunID
	Ended    bool
	Ending   fleet.Ending
	Kill     fleet.KillCause
	// Times are Unix milliseconds.
	Times    []int64
	Features []string
	Columns  [][]float32
	// ResourceCount is how many resources have columns. Call Migrate on a trace that was read back.
	ResourceCount int
}

// Add appends a sample that is later than all before it.
func (t *Trace) Add(sample fleet.Sample) {
	if len(t.Times) == MaxSamples {
		t.downsample()
	}
	t.ResourceCount = int(fleet.Resources)
	for len(t.Columns) < fixedColumns {
		t.Columns = append(t.Columns, nil)
	}
	for r, use := range sample.Use {
		t.appendReading(2*r, use.Used)
		t.appendReading(2*r+1, use.Limit)
	}
	t.appendReading(cpuColumn, sample.CPUPercent)
	t.appendReading(rateColumn, sample.RequestsPerSecond)
	t.addFeatures(sample.Features)
	t.Times = append(t.Times, sample.Time.UnixMilli())
}

func (t *Trace) addFeatures(features map[string]float64) {
	seen := 0
	for i, name := range t.Features {
		value, known := features[name]
		t.appendReading(fixedColumns+i, fleet.Reading{Value: value, Known: known})
		if known {
			seen++
		}
	}
	if seen == len(features) {
		return
	}
	for name, value := range features {
		if len(t.Features) < maxFeatures && !slices.Contains(t.Features, name) {
			t.Features, t.Columns = append(t.Features, name), append(t.Columns, nil)
			t.appendReading(len(t.Columns)-1, fleet.Known(value))
		}
	}
}

// appendReading appends reading to column. A column stays empty until its first known value.
func (t *Trace) appendReading(column int, reading fleet.Reading) {
	values, unknown := t.Columns[column], float32(math.NaN())
	switch {
	case reading.Known && len(values) == 0:
		values = append(slices.Repeat([]float32{unknown}, len(t.Times)), float32(reading.Value))
	case reading.Known:
		values = append(values, float32(reading.Value))
	case len(values) > 0:
		values = append(values, unknown)
	}
	t.Columns[column] = values
}

func (t *Trace) downsample() {
	old := len(t.Times) - recentSampleCount
	// The last sample of each bucket is kept. The bucket width only doubles, so bucket boundaries are
	// stable.
	gap := int64(1) << bits.Len64(uint64(t.Times[old]-t.Times[0])/maxDownsampledCount)
	kept := []int{0}
	for i := 1; i < len(t.Times); i++ {
		if i >= old || (t.Times[i]-t.Times[0])/gap != (t.Times[i+1]-t.Times[0])/gap {
			kept = append(kept, i)
		}
	}
	for column, values := range t.Columns {
		if len(values) == 0 {
			continue
		}
		for to, from := range kept {
			if to > 0 && (column == cpuColumn || column == rateColumn) {
				values[from] = t.computeWeightedMean(values, kept[to-1]+1, from)
			}
			values[to] = values[from]
		}
		t.Columns[column] = values[:len(kept)]
	}
	for to, from := range kept {
		t.Times[to] = t.Times[from]
	}
	t.Times = t.Times[:len(kept)]
}

// computeWeightedMean weights each rate by its interval, which preserves the total request count.
func (t *Trace) computeWeightedMean(values []float32, first, last int) float32 {
	var sum, span float64
	for i := first; i <= last; i++ {
		if value := float64(values[i]); !math.IsNaN(value) {
			covered := float64(t.Times[i] - t.Times[i-1])
			sum, span = sum+value*covered, span+covered
		}
	}
	return float32(sum / span)
}

// Clone returns a copy that later samples do not change.
func (t *Trace) Clone() *Trace {
	clone := *t
	clone.Times, clone.Features, clone.Columns = slices.Clone(t.Times), slices.Clone(t.Features), slices.Clone(t.Columns)
	for i, values := range t.Columns {
		clone.Columns[i] = slices.Clone(values)
	}
	return &clone
}

// Label names the run in a recording.
func (t *Trace) Label() string { return t.Instance + ":" + t.Run.String() }

// ToRun unpacks the trace.
func (t *Trace) ToRun() fleet.Run {
	run := fleet.Run{Label: t.Label(), Ending: t.Ending, Kill: t.Kill, Samples: make([]fleet.Sample, len(t.Times))}
	for row, millis := range t.Times {
		sample := &run.Samples[row]
		sample.Time = time.UnixMilli(millis)
		sample.CPUPercent, sample.RequestsPerSecond = t.readCell(cpuColumn, row), t.readCell(rateColumn, row)
		for r := range sample.Use {
			sample.Use[r] = fleet.Use{Used: t.readCell(2*r, row), Limit: t.readCell(2*r+1, row)}
		}
		if len(t.Features) > 0 {
			sample.Features = make(map[string]float64, len(t.Features))
		}
		for i, name := range t.Features {
			if reading := t.readCell(fixedColumns+i, row); reading.Known {
				sample.Features[name] = reading.Value
			}
		}
	}
	return run
}

// Used unpacks the use of each resource that was measured.
func (t *Trace) Used() map[fleet.Resource][]fleet.Reading {
	used := map[fleet.Resource][]fleet.Reading{}
	for r := range fleet.Resources {
		for row := range t.Columns[2*r] {
			used[r] = append(used[r], t.readCell(2*int(r), row))
		}
	}
	return used
}

func (t *Trace) readCell(column, row int) fleet.Reading {
	if row >= len(t.Columns[column]) || math.IsNaN(float64(t.Columns[column][row])) {
		return fleet.Reading{}
	}
	// Rounding removes the spurious digits of the conversion from float32.
	return fleet.Known(math.Round(float64(t.Columns[column][row])*1e3) / 1e3)
}
