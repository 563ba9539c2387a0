// Package recording reads and writes recordings and load traces: CSV files of samples, as
// Panacea, spreadsheets and dashboards save them.
package recording

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"panacea/internal/fleet"
)

// maxUnpackedBytes bounds the memory of a Recording's samples.
const maxUnpackedBytes = 256 << 20

// Recording is the content of one file, with its samples decoded.
type Recording struct {
	// Runs and Ignored are as in Packed.
	Runs    []fleet.Run
	Ignored []string
	// Stride is 1 unless the samples would exceed 256 MiB. Each run then has every Stride-th
	// sample, and its last.
	Stride int
}

// ReadFile reads the recording at path.
func ReadFile(path string) (*Recording, error) { return readFile(path, Read) }

// Read is ReadPacked for callers that need all runs at once.
func Read(r io.Reader) (*Recording, error) {
	packed, err := ReadPacked(r)
	if err != nil {
		return nil, err
	}
	rec := &Recording{Ignored: packed.Ignored, Stride: packed.ComputeStride(len(packed.positions), maxUnpackedBytes)}
	for _, run := range packed.Runs {
		rec.Runs = append(rec.Runs, run.Unpack(rec.Stride))
	}
	return rec, nil
}

// ReadPackedFile reads the recording at path.
func ReadPackedFile(path string) (*Packed, error) { return readFile(path, ReadPacked) }

// ReadPacked reads a recording, which has at least one sample. Errors name the line and the cause.
func ReadPacked(r io.Reader) (*Packed, error) {
	t, err := readTable(r)
	if err != nil {
		return nil, err
	}
	p := newParser(t)
	if err := t.forEachRow(p.parseRow); err != nil {
		return nil, err
	}
	t.text = nil // releases the file's bytes
	if !p.hasMeasurement {
		return nil, errors.New("every measurement in the file is empty")
	}
	if p.times, err = parseTimes(&p.timeCells, p.lines, p.notation); err != nil {
		return nil, err
	}
	if err := p.assembleRuns(); err != nil {
		return nil, err
	}
	return p.Packed, nil
}

// parser gathers rows in the file's order.
type parser struct {
	*table
	*Packed
	notation                                          notation
	runColumnIndex, timeColumnIndex, eventColumnIndex int
	dateColumnIndex                                   int // negative unless dates have a column of their own
	hasMeasurement                                    bool

	runIndex map[string]int32
	// lines and events have an element for each row. An event is an index in endings.
	lines  []int32
	events []uint8
}

var endings = []fleet.Ending{fleet.Censored, fleet.Crashed, fleet.TooSlow}

func newParser(t *table) *parser {
	// Preallocation avoids the copies that growing would make. The count includes filler lines.
	rowCount := min(bytes.Count(t.text, []byte("\n")), MaxRows)
	p := &parser{
		table: t, notation: t.detectNotation(), runIndex: map[string]int32{},
		runColumnIndex: t.findColumn(runColumn), timeColumnIndex: t.findColumn(timeColumn),
		eventColumnIndex: t.findColumn(eventColumn),
		lines:            make([]int32, 0, rowCount), events: make([]uint8, 0, rowCount),
		Packed: &Packed{columns: make([]packedColumn, len(t.names)), positions: make([]samplePosition, 0, rowCount)},
	}
	p.values.ends, p.timeCells.ends = make([]uint32, 0, rowCount), make([]uint32, 0, rowCount)
	p.dateColumnIndex = slices.IndexFunc(t.names, func(name string) bool { return normalizeName(name) == dateColumn })
	for i, name := range t.names {
		if index := slices.IndexFunc(measures, func(m measure) bool { return m.name == name }); index >= 0 {
			p.columns[i].measure = &measures[index]
		} else if i != p.runColumnIndex && i != p.timeColumnIndex && i != p.dateColumnIndex && i != p.eventColumnIndex {
			p.columns[i].feature = name
		}
	}
	return p
}

func (p *parser) parseRow(line int, cells []string) error {
	if p.dateColumnIndex >= 0 && timeOfDay.MatchString(cells[p.timeColumnIndex]) {
		p.timeCells.data = append(append(p.timeCells.data, cells[p.dateColumnIndex]...), ' ')
	}
	p.timeCells.data = append(p.timeCells.data, cells[p.timeColumnIndex]...)
	p.timeCells.endElement()
	for i := range p.columns {
		column := &p.columns[i]
		reading, err := p.parseCell(column, cells[i])
		if err != nil {
			return err
		}
		if reading.Known {
			column.valueCount++
			p.values.data = appendValue(append(p.values.data, byte(i)), reading.Value) // i < MaxColumns
		}
	}
	p.values.endElement()
	event := 0
	if p.eventColumnIndex >= 0 {
		word := strings.ToLower(cells[p.eventColumnIndex])
		event = slices.Index(endings, fleet.Ending(word))
		if event < 0 && !slices.Contains(unknownWords, word) {
			return fmt.Errorf("event %.80q is not crash, slo or empty", cells[p.eventColumnIndex])
		}
	}
	label := ""
	if p.runColumnIndex >= 0 {
		label = unescapeText(cells[p.runColumnIndex])
	}
	run, seen := p.runIndex[label]
	if !seen {
		if len(p.Runs) == MaxRuns {
			return fmt.Errorf("the file has more than %d runs: use one run label for all rows of a process lifetime, "+
				"or split the file", MaxRuns)
		}
		run, label = int32(len(p.Runs)), strings.Clone(label) // so that the whole line is not kept
		p.runIndex[label], p.Runs = run, append(p.Runs, PackedRun{Label: label, recording: p.Packed})
	}
	p.Runs[run].rows = append(p.Runs[run].rows, int32(len(p.lines)))
	p.positions, p.lines, p.events = append(p.positions, samplePosition{run: run}), append(p.lines,
		int32(line)), append(p.events, uint8(max(event, 0)))
	return nil
}

// parseCell drops a feature's whole column at its first cell of text.
func (p *parser) parseCell(column *packedColumn, cell string) (fleet.Reading, error) {
	m := column.measure
	if m == nil {
		if column.feature == "" {
			return fleet.Reading{}, nil
		}
		reading, err := p.notation.parse(cell, nil)
		if err != nil {
			p.Ignored, column.feature = append(p.Ignored, column.feature), ""
		}
		return reading, nil
	}
	reading, err := p.notation.parse(cell, m.units)
	switch {
	case err != nil:
		return reading, fmt.Errorf("%s %.80q %w", m.name, cell, err)
	case m.isLimit && reading.Value <= 0: // how cgroups and rlimits say "none"
		return fleet.Reading{}, nil
	case reading.Value < 0:
		return reading, fmt.Errorf("%s %.80q is negative: leave the cell empty where it is unknown", m.name, cell)
	}
	p.hasMeasurement = p.hasMeasurement || reading.Known && !m.isLimit
	return reading, nil
}

func (p *parser) assembleRuns() error {
	if run, ok := p.runIndex[""]; ok {
		if len(p.Runs) > 1 {
			return fmt.Errorf("line %d: the run is empty, though other rows name theirs", p.lines[p.Runs[run].rows[0]])
		}
		p.Runs[run].Label = "1"
	}
	for i := range p.Runs {
		if err := p.sortRun(&p.Runs[i]); err != nil {
			return err
		}
	}
	return nil
}

// sortRun orders a run's rows by time, drops exact repeats, and rejects rows that indicate several runs
// under one label.
func (p *parser) sortRun(run *PackedRun) error {
	rows, offsets := run.rows, p.times.offsets
	// Until its sample index is known, a row's position holds its index in the run's file order.
	for i, row := range rows {
		p.positions[row].sample = int32(i)
	}
	slices.SortFunc(rows, func(a, b int32) int { return cmp.Or(cmp.Compare(offsets[a], offsets[b]), cmp.Compare(a, b)) })
	end := offsets[rows[len(rows)-1]]
	run.rows = rows[:0]
	var previousRow, previousIndex int32
	for i, row := range rows {
		if event := endings[p.events[row]]; event != fleet.Censored {
			if offsets[row] != end {
				return fmt.Errorf("line %d: run %.80q continues after its %s: "+
					"give each process lifetime its own label in the run column", p.lines[row], run.Label, event)
			}
			run.Ending = event
		}
		index, sameTime := p.positions[row].sample, i > 0 && offsets[row] == offsets[previousRow]
		if !sameTime || !p.haveSameReadings(row, previousRow) {
			if sameTime && index != previousIndex+1 {
				return fmt.Errorf("lines %d and %d: run %.80q has time %.80q twice, with different values: "+
					"give each process lifetime its own label in the run column",
					p.lines[previousRow], p.lines[row], run.Label, p.timeCells.at(int(row)))
			}
			run.rows = append(run.rows, row)
		}
		p.positions[row].sample, previousRow, previousIndex = int32(len(run.rows)-1), row, index
	}
	return nil
}

func (p *Packed) haveSameReadings(rowA, rowB int32) bool {
	a, b := p.decodeRow(rowA), p.decodeRow(rowB)
	return a.Use == b.Use && a.CPUPercent == b.CPUPercent && a.RequestsPerSecond == b.RequestsPerSecond &&
		maps.Equal(a.Features, b.Features)
}
