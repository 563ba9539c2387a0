//go:build bench

// Package scaling scores `panaceactl simulate scaling` against the rule of Kubernetes'
// HorizontalPodAutoscaler (HPA), on public load traces and on generated ones.
package scaling

import (
	"encoding/csv"
	"flag"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"gonum.org/v1/gonum/stat"

	"panacea/controller/scaling/simulate"
	"panacea/e2e/harness"
	"panacea/internal/recording"
)

var seed = flag.Uint64("seed", 101, "for the generated traces")

var plants = []simulate.Plant{
	{InstanceRate: 1000, Boot: 30 * time.Second},
	{InstanceRate: 100, Boot: 2 * time.Minute},
	{InstanceRate: 250, Boot: 10 * time.Minute},
}

// A trace has one rate for each step.
type trace struct {
	name  string
	rates []float64
}

func loadPublicTraces(t *testing.T) (traces []trace) {
	for _, path := range harness.ListDataFiles(t, "public/load") {
		loads, err := recording.ReadTraceFile(path)
		if err != nil {
			t.Fatal(err)
		}
		rates, err := simulate.Rates(loads)
		if err != nil || len(rates) <= warmUpSteps {
			t.Fatalf("%s must last over two days: %v", path, err)
		}
		traces = append(traces, trace{strings.TrimSuffix(filepath.Base(path), ".csv"), rates})
	}
	return traces
}

func simulateScaling(h *harness.Harness, plant simulate.Plant, rates []float64, output string) string {
	var text strings.Builder
	text.WriteString("time,requests_per_second\n")
	for step, rate := range rates {
		fmt.Fprintf(&text, "%.0f,%g\n", float64(step)*simulate.Step.Seconds(), rate)
	}
	return h.Exec(h.Bin("panaceactl"), "simulate", "scaling", h.WriteFile("trace.csv", text.String()),
		"--instance-rps", fmt.Sprint(plant.InstanceRate), "--boot", plant.Boot.String(), "--output", output)
}

// measurePlanner takes only the targets from the program, and replays them itself.
func measurePlanner(h *harness.Harness, plant simulate.Plant, rates []float64) simulate.Metrics {
	rows, err := csv.NewReader(strings.NewReader(simulateScaling(h, plant, rates, "csv"))).ReadAll()
	h.Must(err)
	column := slices.Index(rows[0], "target")
	return replayPolicy(plant, rates, func(step int, _ simulate.Row) int {
		target, err := strconv.Atoi(rows[1+step][column])
		h.Must(err)
		return target
	})
}

// scoreTraces prints a line for each plant and trace, and fails unless the planner beats the rule on the whole.
func scoreTraces(t *testing.T, traces []trace) {
	h := harness.New(t)
	for _, plant := range plants {
		fmt.Printf("--boot %v --instance-rps %v: times fewer late steps than the HPA rule at equal cost, and cost over the rule's at 80%%\n", plant.Boot, plant.InstanceRate)
		var gains, costs []float64
		for _, trace := range traces {
			rates := scaleRates(trace.rates, plant)
			ours := measurePlanner(h, plant, rates)
			gain, cost := compareWithHPA(plant, rates, ours)
			gains, costs = append(gains, gain), append(costs, cost)
			fmt.Printf("  %-14s %4.1f, %.2f (%.2f instances, %.2f%% late, %d changes)\n", trace.name, gain, cost, ours.Instances,
				100*ours.Late, ours.Changes)
		}
		gain := stat.GeometricMean(gains, nil)
		fmt.Printf("  geometric mean %4.2f, %.2f\n", gain, stat.GeometricMean(costs, nil))
		if gain <= 1 || math.IsNaN(gain) {
			t.Error("the planner is no better than the rule")
		}
	}
}

func TestPublicTraces(t *testing.T) { scoreTraces(t, loadPublicTraces(t)) }

func TestGeneratedTraces(t *testing.T) {
	var traces []trace
	for _, shape := range shapes {
		traces = append(traces, trace{shape.name, shape.generate(*seed)})
	}
	scoreTraces(t, traces)
}

func TestPolicies_Comparison(t *testing.T) {
	first, began := loadPublicTraces(t)[0], time.Now()
	table := simulateScaling(harness.New(t), plants[1], scaleRates(first.rates, plants[1]), "table")
	fmt.Printf("%s, in %.0f s:\n%s\n", first.name, time.Since(began).Seconds(), table)
}
