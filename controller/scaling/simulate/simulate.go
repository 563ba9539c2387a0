// Package simulate runs the scaling planner against a simulated pool.
package simulate

import (
	"context"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"panacea/controller/scaling"
	"panacea/internal/recording"
	"panacea/predictor/perf"
)

const (
	// Step is the interval between decisions.
	Step = 15 * time.Second
	// MaxDuration bounds a trace.
	MaxDuration = 400 * 24 * time.Hour
	workers     = 4
)

// Plant is a simulated pool. Its instances share one queue, which holds up to 10 s of work.
type Plant struct {
	// InstanceRate is the requests per second that saturate an instance. The planner must estimate it.
	InstanceRate float64
	// Boot is the delay from the end of the step that requests an instance until it serves.
	Boot time.Duration
	// Noise is the standard deviation of the logarithm of each measured latency.
	Noise float64
}

// Objective is two and a half service times.
func (p Plant) Objective() time.Duration {
	return time.Duration(2.5 * workers / p.InstanceRate * float64(time.Second))
}

// Latency is the mean in seconds: the service time, the M/M/c wait and the backlog's.
func (p Plant) Latency(instances int, rate, backlog float64) float64 {
	service, supply, servers := workers/p.InstanceRate, p.InstanceRate*float64(instances), float64(workers*instances)
	wait := 1.0
	if busy := rate / supply; busy < 1 {
		wait = min(wait, service*math.Pow(busy, math.Sqrt(2*(servers+1))-1)/(servers*(1-busy)))
	}
	return service + wait + backlog/supply
}

// Row is one step.
type Row struct {
	Rate, Backlog, Throughput float64
	// Latency is in seconds.
	Latency                 float64
	Ready, Starting, Target int
	// Expected and Capacity are the planner's estimates, and Reason is given when Target changes.
	Expected, Capacity float64
	Reason             string
}

// Rates resamples trace to one rate per Step. The last row lasts as long as the one before it.
func Rates(trace []recording.Load) ([]float64, error) {
	last := trace[len(trace)-1].At
	if last > MaxDuration {
		return nil, fmt.Errorf("the trace spans %.0f days, and at most %.0f can be simulated: are its times in seconds?",
			last.Hours()/24, MaxDuration.Hours()/24)
	}
	end := last + time.Minute
	if len(trace) > 1 {
		end = 2*last - trace[len(trace)-2].At
	}
	rates := make([]float64, (end+Step-1)/Step)
	row := 0
	for i := range rates {
		for row+1 < len(trace) && trace[row+1].At <= time.Duration(i)*Step {
			row++
		}
		rates[i] = trace[row].RequestsPerSecond
	}
	return rates, nil
}

// Run replays the rates through a planner. It sets the settings' step and objective.
func (p Plant) Run(ctx context.Context, rates []float64, settings scaling.Settings) ([]Row, error) {
	settings.Step, settings.Objective = Step, p.Objective()
	if settings.Policy == scaling.Rule || settings.Policy == scaling.Fixed {
		settings.Learner = perf.QueueingOnly // they consult no other model
	}
	planner := scaling.NewPlanner(settings)
	var rows []Row
	for step, row := range p.Replay(rates, settings.Max) {
		before := planner.Desired()
		d := planner.Step(row.toReading(time.Unix(0, 0).Add(time.Duration(step) * Step)))
		if train := planner.Training(); train != nil {
			models, err := train()
			if err != nil {
				return nil, err
			}
			planner.Adopt(models)
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if d.Counts != before {
			row.Reason = d.Reason
		}
		row.Target, row.Expected, row.Capacity = d.Counts.Total(), d.Expected, d.Capacity
		rows = append(rows, *row)
	}
	return rows, nil
}

// Replay yields a Row for each rate, and then applies the Target that the caller has set in it. The pool
// starts at 70% utilization, with at most maxCount instances.
func (p Plant) Replay(rates []float64, maxCount int) iter.Seq2[int, *Row] {
	return func(yield func(int, *Row) bool) {
		random := rand.New(rand.NewPCG(1, 1))
		ready, backlog := int(min(max(1, math.Ceil(rates[0]/p.InstanceRate/0.7)), float64(maxCount))), 0.0
		var starting []int // the step at which each is due
		for i, rate := range rates {
			for len(starting) > 0 && starting[0] == i {
				ready, starting = ready+1, starting[1:]
			}
			supply := p.InstanceRate * float64(ready)
			row := Row{Rate: rate, Ready: ready, Starting: len(starting)}
			row.Throughput = min(supply, rate+backlog/Step.Seconds())
			backlog = min(max(0, backlog+(rate-supply)*Step.Seconds()), 10*supply)
			row.Backlog, row.Latency = backlog, p.Latency(ready, rate, backlog)*math.Exp(p.Noise*random.NormFloat64())
			if !yield(i, &row) {
				return
			}
			missing := max(0, row.Target-ready)
			readyStep := i + 1 + int(p.Boot/Step)
			starting = append(starting, slices.Repeat([]int{readyStep}, max(0, missing-len(starting)))...)[:missing]
			ready = min(ready, row.Target)
		}
	}
}

// toReading returns the measurements that a balancer would report for the step.
func (r Row) toReading(now time.Time) scaling.Reading {
	sample := perf.Sample{Counts: perf.Counts{r.Ready}, Rate: r.Rate, Queue: r.Backlog, Time: now, Throughput: r.Throughput}
	sample.Latency[0] = r.Latency
	return scaling.Reading{Time: now, Rate: r.Rate, Queue: r.Backlog, Ready: sample.Counts, Sample: sample}
}

// Metrics summarize a run.
type Metrics struct {
	// Instances is the mean number paid for.
	Instances float64 `json:"mean_instances"`
	// Late is the share of steps over the objective, and Excess their mean excess in seconds.
	Late   float64 `json:"late_share"`
	Excess float64 `json:"mean_excess_seconds"`
	// Cost is Instances plus the price of violations times Late times Excess.
	Cost    float64 `json:"total_cost"`
	Changes int     `json:"changes"`
}

// Measure summarizes rows, which must not be empty.
func (p Plant) Measure(rows []Row, violationPrice float64) Metrics {
	var m Metrics
	var paid, late int
	for i, row := range rows {
		paid += row.Ready + row.Starting
		if excess := row.Latency - p.Objective().Seconds(); excess > 0 {
			late++
			m.Excess += (excess - m.Excess) / float64(late)
		}
		if i > 0 && row.Target != rows[i-1].Target {
			m.Changes++
		}
	}
	m.Instances, m.Late = float64(paid)/float64(len(rows)), float64(late)/float64(len(rows))
	m.Cost = m.Instances + violationPrice*m.Late*m.Excess
	return m
}

// Enough returns the smallest count from minCount to maxCount that meets the objective at the peak of
// rates.
func (p Plant) Enough(rates []float64, minCount, maxCount int) int {
	peak := slices.Max(rates)
	for minCount < maxCount &&
		(peak >= p.InstanceRate*float64(minCount) || p.Latency(minCount, peak, 0) > p.Objective().Seconds()) {
		minCount++
	}
	return minCount
}
