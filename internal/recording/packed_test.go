package recording

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"panacea/internal/testutil"
)

func TestAppendValue_RoundTripsExactly(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 10_000 {
		integer := float64(random.Uint32())
		for _, expected := range []float64{random.NormFloat64(), integer, integer / 1000, -integer,
			math.Ldexp(integer, random.IntN(60))} {
			if actual, rest := decodeValue(appendValue(nil, expected)); actual != expected || len(rest) > 0 {
				t.Fatalf("decoded %v with %d bytes left, expected %v", actual, len(rest), expected)
			}
		}
	}
}

func TestReadPacked_RetainsMemoryInProportionToFileSize(t *testing.T) {
	var file strings.Builder
	file.WriteString("run,time,memory_bytes,memory_limit_bytes,queue_length\n")
	for row := range 100_000 {
		fmt.Fprintf(&file, "r%d,%d,%d,502000000,%d\n", row/10_000, row, 50_000_000+row*400, row%9)
	}
	measureHeap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := measureHeap()
	packed, err := ReadPacked(strings.NewReader(file.String()))
	testutil.Must(t, err)
	if retained := measureHeap() - before; retained > 3*file.Len() {
		t.Errorf("retained %d bytes for a file of %d", retained, file.Len())
	}
	if samples := packed.Runs[1].Unpack(3000).Samples; len(samples) != 5 || samples[4].Time.Unix() != 19_999 {
		t.Errorf("Unpack(3000) returned %d samples, expected 4 and the last", len(samples))
	}
}

func TestReadPacked_RefusesInputPastLimits(t *testing.T) {
	var manyRuns strings.Builder
	for run := range MaxRuns + 1 {
		fmt.Fprintf(&manyRuns, "%d,1,1\n", run)
	}
	for expected, text := range map[string]string{
		"more than 100000 runs":      "run,time,fds\n" + manyRuns.String(),
		"line 1 is longer than":      strings.Repeat(",", 2*maxLineBytes),
		"row after line 2 is longer": "time,fds\n1,1\n2,2" + strings.Repeat(",", 2*maxLineBytes),
	} {
		if _, err := ReadPacked(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error %v, expected %q", err, expected)
		}
	}
}

func TestReadPacked_SkipsFinalSummaryRow(t *testing.T) {
	for rows, expectedRunCount := range map[string]int{"a,1,5\na,2,6\nTotal,3,11\n,,\n": 1, "a,1,5\ntotal,1,5\ntotal,2,6\n": 2} {
		packed, err := ReadPacked(strings.NewReader("run,time,fds\n" + rows))
		if err != nil || len(packed.Runs) != expectedRunCount || packed.Runs[expectedRunCount-1].Len() != 2 {
			t.Errorf("%q: error %v, expected %d runs, the last with 2 samples", rows, err, expectedRunCount)
		}
	}
}
