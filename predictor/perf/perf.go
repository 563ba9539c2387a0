// Package perf learns how a pool performs: its latency and throughput, from its instances, load
// and queue. It has no IO.
package perf

import (
	"math"
	"slices"
	"time"
)

// The most instance types and request classes that a pool may have.
const (
	MaxTypes   = 4
	MaxClasses = 4
)

// Counts is a number of instances of each type.
type Counts [MaxTypes]int

// Total is the number of instances of all types.
func (c Counts) Total() (n int) {
	for _, count := range c {
		n += count
	}
	return n
}

// MostCommon returns the index of the type with the highest count.
func (c Counts) MostCommon() int { return slices.Index(c[:], slices.Max(c[:])) }

// Weigh adds up the instances, each at its type's weight.
func (c Counts) Weigh(weights []float64) (sum float64) {
	for i, weight := range weights {
		sum += float64(c[i]) * weight
	}
	return sum
}

// Mix is each request class's share of the load. What is left over is in no class.
type Mix [MaxClasses]float64

// Point is a state of a pool.
type Point struct {
	Counts Counts `json:"counts"`
	// Rate is in requests per second, and Queue in requests.
	Rate  float64 `json:"rate"`
	Queue float64 `json:"queue,omitempty"`
	Mix   Mix     `json:"mix,omitzero"`
}

// Sample is how a pool performed at a point.
type Sample struct {
	Point
	Time time.Time `json:"time"`
	// Latency is the mean in seconds of all requests, and then of each class. Zero is unknown.
	Latency    [1 + MaxClasses]float64 `json:"latency"`
	Throughput float64                 `json:"throughput"`
}

// Spec is what is known of a pool without measuring it.
type Spec struct {
	// Sizes is the initial estimate of each instance type's relative capacity.
	Sizes []float64
	// Objectives are in seconds, in the order of Sample.Latency.
	Objectives []float64
}

// Load is the rate for each instance of size one.
func (s Spec) Load(p Point) float64 { return p.Rate / p.Counts.Weigh(s.Sizes) }

// buildInputs are the point as regressors see it. Rate and queue are taken per instance, so that what
// is learned at one size of pool carries over to the next.
func (s Spec) buildInputs(p Point) []float64 {
	size := p.Counts.Weigh(s.Sizes)
	x := make([]float64, 0, 1+len(s.Sizes)+len(s.Objectives))
	x = append(x, p.Rate/size, math.Log1p(p.Queue/size))
	for _, count := range p.Counts[:len(s.Sizes)] {
		x = append(x, math.Log1p(float64(count)))
	}
	return append(x, p.Mix[:len(s.Objectives)-1]...)
}

// Estimate is a prediction of a latency or a throughput.
type Estimate struct {
	Value float64
	// LogStdDev is the standard deviation of the value's logarithm, or zero if the model gives none.
	LogStdDev float64
	// FellBack means that Kriging's variance was too high, and the value is the queueing model's.
	FellBack bool
}

// Model predicts one metric of a pool.
type Model interface {
	Predict(Point) Estimate
}

type modelFunc func(Point) Estimate

func (f modelFunc) Predict(p Point) Estimate { return f(p) }
