// Package scaling decides how many instances a pool needs to hold its latency objective. It does
// no IO and reads no clock, so the controller and the simulator run the same code.
//
// Once per step, the caller must:
//
//  1. Call Step with the latest Reading, and apply the Decision.
//  2. If Training returns a job, run it on any goroutine, and later pass its result to Adopt.
package scaling

import (
	"fmt"
	"strings"
	"time"

	"panacea/predictor/perf"
)

// DefaultUtilization is the Rule policy's target in a live pool.
const DefaultUtilization = 0.8

// Policy is an algorithm that selects the instance counts.
type Policy string

// The policies.
const (
	// Predictive plans for the forecast load and queue, one start-up delay ahead.
	Predictive Policy = "predictive"
	// Lazy plans for the current load.
	Lazy Policy = "lazy"
	// Rule keeps utilization near a target, by the rule of Kubernetes' HorizontalPodAutoscaler.
	Rule Policy = "rule"
	// Fixed keeps the minimum.
	Fixed Policy = "fixed"
)

// Policies lists every policy, the default first.
func Policies() []Policy { return []Policy{Predictive, Lazy, Rule, Fixed} }

// Type is a kind of instance.
type Type struct {
	Name string
	// Price is in any unit. Size is the initial estimate of the capacity relative to other types.
	Price, Size float64
	Max         int
}

// Class is a kind of request with an objective of its own.
type Class struct {
	Name      string
	Objective time.Duration
}

// Settings configure a pool's planner. All are required except Classes, and Types, which defaults to one
// type.
type Settings struct {
	Policy    Policy
	Learner   perf.Learner
	Step      time.Duration
	Objective time.Duration
	Min, Max  int
	Types     []Type
	Classes   []Class
	// Utilization is the Rule policy's target, from 0 to 1.
	Utilization float64
}

// Spec converts the settings for the performance models.
func (s Settings) Spec() perf.Spec {
	spec := perf.Spec{Objectives: []float64{s.Objective.Seconds()}}
	for _, t := range s.types() {
		spec.Sizes = append(spec.Sizes, t.Size)
	}
	for _, class := range s.Classes {
		spec.Objectives = append(spec.Objectives, class.Objective.Seconds())
	}
	return spec
}

func (s Settings) types() []Type {
	if len(s.Types) == 0 {
		return []Type{{Price: 1, Size: 1, Max: s.Max}}
	}
	return s.Types
}

// Named returns counts by the name of their type, which is empty where there are no types.
func (s Settings) Named(counts perf.Counts) map[string]int {
	named := map[string]int{}
	for i, t := range s.types() {
		named[t.Name] = counts[i]
	}
	return named
}

// Describe formats counts for messages, such as "2 small and 1 large".
func (s Settings) Describe(counts perf.Counts) string {
	var parts []string
	for i, t := range s.types() {
		if counts[i] > 0 {
			parts = append(parts, strings.TrimSpace(fmt.Sprint(counts[i], " ", t.Name)))
		}
	}
	return strings.Join(parts, " and ")
}

// Reading holds the measurements of a pool for one step.
type Reading struct {
	Time time.Time
	// Missing, if set, is why the measurements are invalid. The pool then keeps its size.
	Missing string
	// Partial, if set, is why the measurements are incomplete. The pool may then scale out, but not in.
	Partial string
	// Overridden means that decisions are not being applied.
	Overridden bool
	// Aging is the number of instances excluded from Sample as slowed by aging or AgingLimited.
	Aging int
	// SlowdownRatio is the mean relative latency increase caused by aging: 0.5 means 50%.
	SlowdownRatio float64
	// Rate is the requests that arrived per second, and Queue those still waiting.
	Rate, Queue float64
	Mix         perf.Mix
	// Ready counts the serving instances, and Standby those that can be promoted immediately.
	Ready, Standby perf.Counts
	// Available, if nonzero, counts all instances that can be made to serve.
	Available perf.Counts
	// Boot is a known lower bound on the start-up delay.
	Boot time.Duration
	// Sample is the performance of the instances that are neither warming nor aging, if any.
	Sample perf.Sample
}

// Decision holds the desired instance counts and the reason for them.
type Decision struct {
	Counts perf.Counts
	Reason string
	// Unmeasured means that Counts are zero or resumed from a previous planner, and must not cause a
	// scale-in.
	Unmeasured bool
	// Expected is the load planned for, and Capacity the most that Counts can serve within the
	// objective, both in requests per second. They are zero until the pool has been measured.
	Expected, Capacity float64
	// Ahead is the forecast horizon of Expected, or zero if the policy makes no forecast. High is the 90th
	// percentile of the load at that horizon.
	Ahead time.Duration
	High  float64
	// Problem, if set, is why no allowed instance count meets the objective.
	Problem string
}
