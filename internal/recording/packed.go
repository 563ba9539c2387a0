package recording

import (
	"encoding/binary"
	"iter"
	"math"
	"math/bits"
	"reflect"
	"slices"

	"panacea/internal/fleet"
)

// Packed is a recording in about as much memory as its file has bytes. A fleet.Sample is about ten
// times the size of its row, so samples are decoded only when they are needed.
type Packed struct {
	// Runs are in order of first appearance. Without a run column there is one run, labeled "1".
	Runs []PackedRun
	// Ignored names the further columns that were skipped because they contain text.
	Ignored []string

	columns []packedColumn
	// values, timeCells, times and positions have an element for each row, in the file's order.
	values, timeCells byteStrings
	times             timeline
	positions         []samplePosition
}

// PackedRun is a run whose samples are sorted by time. Two may share one.
type PackedRun struct {
	Label  string
	Ending fleet.Ending

	recording *Packed
	rows      []int32 // for each sample
}

// A packedColumn holds either a measure or a further feature. The zero value is skipped.
type packedColumn struct {
	measure *measure
	feature string
	// valueCount is the number of cells with a known value.
	valueCount int
}

type samplePosition struct{ run, sample int32 }

// Row ties a row of the file to Runs[Run].Sample(Sample). Rows that repeat each other exactly
// share a sample.
type Row struct {
	Run, Sample int
	// Time is the cell as it was written.
	Time string
}

// Rows yields the file's rows of data, in the file's order.
func (p *Packed) Rows() iter.Seq[Row] {
	return func(yield func(Row) bool) {
		for i, position := range p.positions {
			if !yield(Row{int(position.run), int(position.sample), string(p.timeCells.at(i))}) {
				return
			}
		}
	}
}

// FeatureNames returns the sorted names of the further features that have a value.
func (p *Packed) FeatureNames() (names []string) {
	for _, column := range p.columns {
		if column.feature != "" && column.valueCount > 0 {
			names = append(names, column.feature)
		}
	}
	slices.Sort(names)
	return names
}

// Len returns the number of samples, which is at least one.
func (r PackedRun) Len() int { return len(r.rows) }

// Sample decodes the sample at index. Seconds in the file count from the Unix epoch.
func (r PackedRun) Sample(index int) fleet.Sample { return r.recording.decodeRow(r.rows[index]) }

// ComputeStride returns the smallest stride at which sampleCount decoded samples fit in about maxBytes.
func (p *Packed) ComputeStride(sampleCount, maxBytes int) int {
	const mapBytes, mapEntryBytes = 256, 48
	sampleBytes := int(reflect.TypeFor[fleet.Sample]().Size())
	if featureCount := len(p.FeatureNames()); featureCount > 0 {
		sampleBytes += mapBytes + mapEntryBytes*featureCount
	}
	return 1 + sampleCount*sampleBytes/maxBytes
}

// Unpack decodes every stride-th sample, and the last one.
func (r PackedRun) Unpack(stride int) fleet.Run {
	run := fleet.Run{Label: r.Label, Ending: r.Ending, Samples: make([]fleet.Sample, 0, r.Len()/stride+2)}
	for index := 0; index < r.Len()-1; index += stride {
		run.Samples = append(run.Samples, r.Sample(index))
	}
	run.Samples = append(run.Samples, r.Sample(r.Len()-1))
	return run
}

func (p *Packed) decodeRow(row int32) fleet.Sample {
	sample := fleet.Sample{Time: p.times.at(int(row))}
	for data := p.values.at(int(row)); len(data) > 0; {
		column := &p.columns[data[0]]
		var value float64
		value, data = decodeValue(data[1:])
		switch {
		case column.measure != nil:
			*column.measure.field(&sample) = fleet.Known(value)
		case column.feature != "":
			if sample.Features == nil {
				sample.Features = map[string]float64{}
			}
			sample.Features[column.feature] = value
		}
	}
	return sample
}

// appendValue encodes value exactly: as an odd uvarint if it is a non-negative multiple of 0.001,
// and otherwise as a zero byte and a uvarint of its bits, reversed so that round numbers are short.
func appendValue(data []byte, value float64) []byte {
	if thousandths := math.Round(value * 1000); thousandths >= 0 && thousandths < 1<<53 && thousandths/1000 == value {
		return binary.AppendUvarint(data, uint64(thousandths)<<1|1)
	}
	return binary.AppendUvarint(append(data, 0), bits.ReverseBytes64(math.Float64bits(value)))
}

func decodeValue(data []byte) (value float64, rest []byte) {
	if data[0] != 0 {
		encoded, size := binary.Uvarint(data)
		return float64(encoded>>1) / 1000, data[size:]
	}
	encoded, size := binary.Uvarint(data[1:])
	return math.Float64frombits(bits.ReverseBytes64(encoded)), data[1+size:]
}

// byteStrings is a list of byte strings in one buffer, with an overhead of 4 bytes for each.
type byteStrings struct {
	data []byte
	ends []uint32
}

// endElement makes an element of the bytes appended to data since the last call.
func (b *byteStrings) endElement() { b.ends = append(b.ends, uint32(len(b.data))) }

func (b *byteStrings) len() int { return len(b.ends) }

func (b *byteStrings) at(index int) []byte {
	if index == 0 {
		return b.data[:b.ends[0]]
	}
	return b.data[b.ends[index-1]:b.ends[index]]
}
