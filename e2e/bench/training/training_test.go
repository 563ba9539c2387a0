//go:build bench

// Package training benchmarks the learners, and compares them with Weka, on the recordings in $DATA.
package training

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/recording"
	"panacea/predictor/training"
)

type service struct {
	name string
	runs []fleet.Run
}

func (s service) hasFailedRun() bool {
	return slices.ContainsFunc(s.runs, func(run fleet.Run) bool { return run.Ending != fleet.Censored })
}

func loadServices(t *testing.T) []service {
	t.Helper()
	var all []service
	for _, path := range harness.ListDataFiles(t, "recorded") {
		recorded, err := recording.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, service{filepath.Base(path), recorded.Runs})
	}
	return all
}

func trainModel(t *testing.T, runs []fleet.Run, options training.Options) *training.Result {
	t.Helper()
	result, err := training.Train(t.Context(), runs, options)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// generateLargeRecording returns a recording of 25 MiB, made of the first failing service's runs at varied speeds and with noise.
func generateLargeRecording(t *testing.T) []byte {
	t.Helper()
	all := loadServices(t)
	source, random := all[slices.IndexFunc(all, service.hasFailedRun)].runs, rand.New(rand.NewPCG(1, 1))
	var runs []fleet.Run
	for size := 0; size < 25<<20; {
		run, stretch := source[len(runs)%len(source)], 0.8+0.4*random.Float64()
		run.Label, run.Samples = fmt.Sprint(len(runs)), slices.Clone(run.Samples)
		start := run.Samples[0].Time
		for i := range run.Samples {
			s := &run.Samples[i]
			s.Time = start.Add(time.Duration(stretch * float64(s.Time.Sub(start))).Round(10 * time.Millisecond))
			for _, r := range []fleet.Resource{fleet.Memory, fleet.Heap} {
				s.Use[r].Used.Value += float64(random.IntN(1 << 20))
			}
		}
		runs = append(runs, run)
		size += len(encodeRuns(t, runs[len(runs)-1:])) - len(encodeRuns(t, nil))
	}
	return encodeRuns(t, runs)
}

func encodeRuns(t *testing.T, runs []fleet.Run) []byte {
	t.Helper()
	var file bytes.Buffer
	if err := recording.Write(&file, runs); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func parseRecording(t *testing.T, file []byte) *recording.Recording {
	t.Helper()
	recorded, err := recording.Read(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	return recorded
}

func TestAllLearnersOn25MiB(t *testing.T) {
	file := generateLargeRecording(t)
	start := time.Now()
	recorded := parseRecording(t, file)
	reading := time.Since(start)
	result := trainModel(t, recorded.Runs, training.Options{Now: time.Now})
	total := time.Since(start)
	for _, c := range result.Candidates {
		t.Logf("%-9s %-5s one fit takes %s", c.Learner, c.Features, c.Training.Round(time.Millisecond))
	}
	rowCount := 0
	for _, run := range recorded.Runs {
		rowCount += len(run.Samples)
	}
	t.Logf("%d samples, %d windows: read in %s, %s in all", rowCount, len(result.Windows.Y), reading.Round(time.Millisecond),
		total.Round(time.Millisecond))
	if total > 30*time.Second {
		t.Error("expected under 30 s")
	}
}
