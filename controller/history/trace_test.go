package history

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"panacea/internal/fleet"
)

var start = time.UnixMilli(1_800_000_000_000)

func TestTrace_ShortRunRoundTrips(t *testing.T) {
	samples := []fleet.Sample{
		{Time: start, Features: map[string]float64{}},
		{Time: start.Add(time.Second), CPUPercent: fleet.Known(1.25), Features: map[string]float64{"late": 3}},
		{Time: start.Add(2 * time.Second), Features: map[string]float64{"later": 0.1}},
	}
	samples[1].Use[fleet.Memory] = fleet.Use{Used: fleet.Known(4096), Limit: fleet.Known(1 << 30)}
	trace := Trace{Instance: "vm/web", Run: fleet.RunID{PID: 7, Started: 9}, Ending: fleet.Crashed}
	for _, sample := range samples {
		trace.Add(sample)
	}
	expected := fleet.Run{Label: "vm/web:7@9", Samples: samples, Ending: fleet.Crashed}
	if diff := cmp.Diff(expected, trace.Clone().ToRun()); diff != "" {
		t.Error(diff)
	}
}

func TestTrace_DownsamplingPreservesValuesAndRequestCount(t *testing.T) {
	const seconds = 100_000
	random := rand.New(rand.NewPCG(1, 2))
	var trace Trace
	var requests float64
	for i := range seconds {
		sample := fleet.Sample{
			Time: start.Add(time.Duration(i) * time.Second), RequestsPerSecond: fleet.Known(float64(random.IntN(200))),
		}
		sample.Use[fleet.FDs].Used = fleet.Known(float64(i))
		trace.Add(sample)
		if i > 0 {
			requests += sample.RequestsPerSecond.Value
		}
		if len(trace.Times) > MaxSamples {
			t.Fatalf("%d samples are kept after %d", len(trace.Times), i)
		}
	}
	kept := trace.ToRun().Samples
	var keptRequests float64
	for i, sample := range kept[1:] {
		gap := sample.Time.Sub(kept[i].Time).Seconds()
		keptRequests += gap * sample.RequestsPerSecond.Value
		if at := sample.Time.Sub(start).Seconds(); sample.Use[fleet.FDs].Used.Value != at {
			t.Fatalf("the sample at %v s holds %v", at, sample.Use[fleet.FDs].Used.Value)
		}
		if gap > seconds/50 || i >= len(kept)-recentSampleCount && gap != 1 {
			t.Errorf("a gap of %v s before sample %d of %d", gap, i+1, len(kept))
		}
	}
	if !kept[0].Time.Equal(start) || math.Abs(keptRequests/requests-1) > 1e-4 {
		t.Errorf("starts at %v with %v requests, expected %v with %v", kept[0].Time, keptRequests, start, requests)
	}
}
