//go:build bench

// Package kriging measures Kriging against Debian's scikit-learn, the performance models against
// each other, and the time of a plan. Times are CPU time.
package kriging

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"gonum.org/v1/gonum/floats"

	"panacea/controller/scaling"
	"panacea/controller/scaling/simulate"
	"panacea/predictor/kriging"
	"panacea/predictor/perf"
)

var plant = simulate.Plant{InstanceRate: 100}

func readCPUClock() time.Time {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it cannot fail for these arguments
	return time.Unix(0, usage.Utime.Nano()+usage.Stime.Nano())
}

func measureCPUSeconds(work func()) float64 {
	start := readCPUClock()
	work()
	return readCPUClock().Sub(start).Seconds()
}

// generateSamples draws states of the simulated pool, a fifth of them with a backlog, with 5% of noise.
func generateSamples(n int, seed uint64, latency func(instances int, rate, backlog float64) float64) []perf.Sample {
	random := rand.New(rand.NewPCG(seed, 1))
	samples := make([]perf.Sample, n)
	for i := range samples {
		s := &samples[i]
		s.Counts[0] = 1 + random.IntN(30)
		supply := plant.InstanceRate * float64(s.Counts[0])
		s.Rate = supply * (0.1 + 0.89*math.Sqrt(random.Float64()))
		s.Throughput = s.Rate
		if i%5 == 0 {
			s.Queue, s.Throughput = supply*0.2*random.Float64(), supply
		}
		s.Latency[0] = latency(s.Counts[0], s.Rate, s.Queue) * math.Exp(0.05*random.NormFloat64())
	}
	return samples
}

func splitColumns(samples []perf.Sample) (x [][]float64, y []float64) {
	for _, s := range samples {
		n := float64(s.Counts[0])
		x, y = append(x, []float64{n, s.Rate / n, s.Queue / n}), append(y, math.Log(s.Latency[0]))
	}
	return x, y
}

type peerJob struct {
	X       [][]float64   `json:"x"`
	Y       []float64     `json:"y"`
	Queries [][]float64   `json:"queries"`
	Shape   kriging.Shape `json:"shape"`
}

type peerResults struct {
	Fit, Predict float64
	Means        []float64
	// These are with our hyper-parameters, and a process variance of one.
	SameMeans     []float64 `json:"same_means"`
	SameVariances []float64 `json:"same_variances"`
}

func runPeer(t *testing.T, job peerJob) (results peerResults) {
	t.Helper()
	input, err := json.Marshal(job)
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "/usr/bin/python3", "peer.py")
	// On one thread, no CPU time goes to spinning.
	cmd.Stdin, cmd.Stderr, cmd.Env = bytes.NewReader(input), os.Stderr,
		append(os.Environ(), "OPENBLAS_NUM_THREADS=1", "OMP_NUM_THREADS=1")
	output, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(output, &results)
	}
	if err != nil {
		t.Fatalf("this needs python3-sklearn: %v", err)
	}
	return results
}

func TestAgainstScikitLearn(t *testing.T) {
	queries, truth := splitColumns(generateSamples(1000, 2, plant.Latency))
	rmse := func(means []float64) float64 {
		return floats.Distance(means, truth, 2) / math.Sqrt(float64(len(truth)))
	}
	for _, n := range []int{655, 1553} {
		x, y := splitColumns(generateSamples(n, 1, plant.Latency))
		var model *kriging.Model
		var err error
		fit := measureCPUSeconds(func() { model, err = kriging.Fit(x, y, kriging.Ordinary) })
		if err != nil {
			t.Fatal(err)
		}
		means, variances := make([]float64, len(queries)), make([]float64, len(queries))
		predict := measureCPUSeconds(func() {
			for i, query := range queries {
				means[i], variances[i] = model.Predict(query)
			}
		}) / float64(len(queries))
		peer := runPeer(t, peerJob{x, y, queries, model.Shape()})
		floats.Scale(1/model.ProcessVariance(), variances)
		meansOff, variancesOff := floats.Distance(means, peer.SameMeans, math.Inf(1)),
			floats.Distance(variances, peer.SameVariances, math.Inf(1))
		fmt.Printf("%d samples, ours against scikit-learn: fit %.2f s, %.2f s; prediction %.3f ms, %.3f ms; held-out RMSE %.4f, %.4f; means differ by %.1g, variances by %.1g\n",
			n, fit, peer.Fit, 1000*predict, 1000*peer.Predict, rmse(means), rmse(peer.Means), meansOff, variancesOff)
		if meansOff > 1e-3 || variancesOff > 1e-4 || rmse(means) > 1.02*rmse(peer.Means) {
			t.Error("the models disagree, or ours is less accurate")
		}
	}
}

func TestModels(t *testing.T) {
	// Contention slows each request as the pool grows and as an instance fills, which no queue explains.
	contended := func(instances int, rate, backlog float64) float64 {
		busy := rate / plant.InstanceRate / float64(instances)
		return plant.Latency(instances, rate, backlog) + 0.03*busy*busy + 0.0008*float64(instances)
	}
	for i, latency := range []func(int, float64, float64) float64{plant.Latency, contended} {
		scores, err := perf.Compare(scaling.Settings{Objective: plant.Objective()}.Spec(), generateSamples(655, 1, latency), 10,
			readCPUClock)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Println([]string{"A pure queue:", "With contention:"}[i])
		for _, s := range scores {
			fmt.Printf("  %-9s MAE %5.2f ms, RMSE %5.2f ms, MAPE %4.1f%%, train %v, predict %v\n",
				s.Learner, 1000*s.MAE, 1000*s.RMSE, 100*s.MAPE, s.Train.Round(100*time.Microsecond), s.Predict)
		}
	}
}

// TestPlan times the first plan after a training, when nothing is cached.
func TestPlan(t *testing.T) {
	three := []scaling.Type{
		{Name: "s", Price: 1, Size: 1, Max: 60}, {Name: "m", Price: 1.9, Size: 2, Max: 60},
		{Name: "l", Price: 4.2, Size: 4, Max: 60},
	}
	for _, types := range [][]scaling.Type{three[:1], three} {
		planner := scaling.NewPlanner(scaling.Settings{
			Policy: scaling.Predictive, Learner: perf.Combined, Step: simulate.Step, Objective: plant.Objective(), Min: 1,
			Max: 60, Types: types,
		})
		now := time.Unix(0, 0)
		planner.AddSamples(generateSamples(655, 1, plant.Latency), now)
		models, err := planner.Training()()
		if err != nil {
			t.Fatal(err)
		}
		var times []float64
		ready := perf.Counts{50}
		for step := range 200 {
			planner.Adopt(models)
			now = now.Add(simulate.Step)
			reading := scaling.Reading{Time: now, Rate: 4800 + 600*math.Sin(float64(step)/20), Ready: ready, Boot: 2 * time.Minute}
			times = append(times, 1000*measureCPUSeconds(func() { ready = planner.Step(reading).Counts }))
		}
		slices.Sort(times)
		fmt.Printf("a plan for up to 60 instances of %d types: median %.2f ms, 99th percentile %.2f ms\n",
			len(types), times[100], times[197])
	}
}
