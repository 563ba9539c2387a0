package recording

import (
	"errors"
	"fmt"
	"io"
	"time"
)

// Load is one row of a load trace. Its rate holds until the next.
type Load struct {
	// At is the time since the trace's first row.
	At                time.Duration
	RequestsPerSecond float64
}

// ReadTraceFile reads the load trace at path.
func ReadTraceFile(path string) ([]Load, error) { return readFile(path, ReadTrace) }

// ReadTrace reads a load trace: at least one row, with times strictly rising from zero. Rows with
// an unknown rate are left out, and the last of several with the same time wins.
func ReadTrace(r io.Reader) ([]Load, error) {
	rec, err := ReadPacked(r)
	if err != nil {
		return nil, err
	}
	if len(rec.Runs) > 1 {
		return nil, fmt.Errorf("the file has %d runs, and a load trace is one series: sum them", len(rec.Runs))
	}
	var trace []Load
	var start time.Time
	for i := range rec.Runs[0].Len() {
		sample := rec.Runs[0].Sample(i)
		if !sample.RequestsPerSecond.Known {
			continue
		}
		if len(trace) == 0 {
			start = sample.Time
		}
		load := Load{At: sample.Time.Sub(start), RequestsPerSecond: sample.RequestsPerSecond.Value}
		if n := len(trace); n > 0 && trace[n-1].At == load.At {
			trace = trace[:n-1]
		}
		trace = append(trace, load)
	}
	if len(trace) == 0 {
		return nil, errors.New("a load trace needs a " + rateColumn + " column with values")
	}
	return trace, nil
}
