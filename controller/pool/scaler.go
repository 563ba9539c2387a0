package pool

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"panacea/controller/scaling"
	"panacea/controller/store"
	"panacea/internal/fleet"
	"panacea/predictor/perf"
	"panacea/rejuvenation"
)

// A scaler's learned state is large and stored rarely. Its desired counts are stored at each change,
// except in observe-only mode.
const (
	scalerStates  store.Bucket[json.RawMessage] = "scaler"
	desiredCounts store.Bucket[map[string]int]  = "scaler-wish"
)

const (
	stepsPerSave    = 40
	maxScalingSteps = 1440
	// A problem is reported once it has lasted problemStepCount steps, and cleared after as many without it.
	problemStepCount = 3
)

// A scaler runs a pool's planner in its own goroutine, so that no plan delays a failover. It reads
// the pool's snapshots and sends a copy of status to results after each step.
type scaler struct {
	poolName    string
	documents   store.Documents
	events      EventSink
	log         *slog.Logger
	getSnapshot func() *Snapshot
	results     chan<- *Scaling
	stop        func()

	// These belong to the scaler's goroutine.
	planner *scaling.Planner
	sampler *scaling.Sampler
	status  Scaling
	stored  perf.Counts
	// observedAt is Snapshot.ObservedAt of the last step.
	observedAt time.Time
	// mismatchCount is the number of consecutive steps that contradict status.problemReported.
	mismatchCount int
}

func (s *scaler) resume(staging []perf.Sample) {
	name := s.poolName
	s.planner = scaling.NewPlanner(s.status.Settings)
	saved, err := scalerStates.Get(s.documents, name)
	if saved != nil {
		err = s.planner.Restore(saved)
	}
	desired, desiredErr := desiredCounts.Get(s.documents, name)
	if err = cmp.Or(err, desiredErr); err != nil {
		s.events.Record(fleet.Event{Kind: fleet.EventScaling, Pool: name, Warning: true, Message: "cannot load the scaler's state, so it is discarded: " + err.Error()})
	}
	s.planner.AddSamples(staging, time.Now())
	s.status.Decision = s.planner.Resume(desired)
	s.stored, s.status.desired = s.planner.Desired(), s.planner.Desired()
}

func (s *scaler) run(ctx context.Context) {
	ticker := time.NewTicker(s.status.Settings.Step)
	defer ticker.Stop()
	trained := make(chan *perf.Models, 1)
	for steps := 1; ; {
		if train := s.planner.Training(); train != nil {
			go func() {
				models, err := train()
				if err != nil {
					s.log.Warn("training failed; the previous performance model is kept", "pool", s.poolName, "error", err)
				}
				trained <- models
			}()
		}
		select {
		case <-ctx.Done():
			s.storeState()
			return
		case models := <-trained:
			s.planner.Adopt(models)
		case <-ticker.C:
			s.step(ctx)
			steps++
			if steps%stepsPerSave == 0 {
				s.storeState()
			}
		}
	}
}

func (s *scaler) storeState() {
	saved, err := s.planner.Save()
	if err == nil {
		err = scalerStates.Put(s.documents, s.poolName, saved)
	}
	s.logStoreError(err)
}

// logStoreError only logs err: the pool's goroutine reports a failing store, and then suspends scaling in.
func (s *scaler) logStoreError(err error) {
	if err != nil {
		s.log.Warn("the scaler's state was not stored", "pool", s.poolName, "error", err)
	}
}

func (s *scaler) step(ctx context.Context) {
	snapshot := s.getSnapshot()
	if !snapshot.ObservedAt.After(s.observedAt) {
		return // the pool has not stepped since, so there is no interval to measure
	}
	s.observedAt = snapshot.ObservedAt
	reading := s.buildReading(snapshot)
	s.recordDecision(snapshot, reading, s.planner.Step(reading))
	select {
	case s.results <- new(s.status):
	case <-ctx.Done():
	}
	if desired := s.status.desired; desired != s.stored {
		err := desiredCounts.Put(s.documents, s.poolName, s.status.Settings.Named(desired))
		s.logStoreError(err)
		if err == nil {
			s.stored = desired
		}
	}
}

func (s *scaler) buildReading(snapshot *Snapshot) scaling.Reading {
	input := scaling.Snapshot{Time: snapshot.ObservedAt, Balancer: snapshot.Observation}
	for i := range snapshot.Instances {
		inst := &snapshot.Instances[i]
		input.Members = append(input.Members, s.buildMember(input.Time, inst, snapshot.Policy.Ramp))
		input.RestartIneffective = input.RestartIneffective || inst.RunState.Ineffective
	}
	r := s.sampler.Read(input)
	r.Overridden = s.status.IsObserveOnly(snapshot.Policy.Mode) || snapshot.Override.Active > 0
	if !snapshot.Config.Warm() {
		r.Available = perf.Counts{}
	}
	if snapshot.StartDurations[0] > 0 {
		r.Boot = snapshot.StartDurations[0] + snapshot.Policy.Ramp
	}
	if s.planner.Desired().Total() == 0 && snapshot.ServingCount < snapshot.DesiredCount && !snapshot.Settled {
		r.Missing = "instances are starting"
	}
	return r
}

func (s *scaler) buildMember(now time.Time, inst *Instance, ramp time.Duration) scaling.Member {
	m := scaling.Member{ID: inst.ID, Type: max(s.status.findTypeIndex(inst.Type), 0), Warming: now.Sub(inst.Since) < ramp}
	// In the last quarter of its life, a run may be collecting garbage or swapping.
	crash := inst.Forecast.Crash
	m.AgingLimited = crash.Predicted && !crash.Unproven && crash.Median < now.Sub(inst.RunState.StartedAt)/3
	healthy, leaving := inst.Health == fleet.Healthy, inst.Operation.Goal == rejuvenation.Standby || inst.Operation.Goal == rejuvenation.Stop
	switch {
	case inst.Operation.Goal == rejuvenation.Cordon:
	case healthy && inst.State == fleet.Active && inst.Operation.Successor == "":
		m.Role, m.Silent = scaling.Serving, !inst.Measured
	case healthy && (inst.State == fleet.Standby || inst.State == fleet.Draining && leaving):
		m.Role = scaling.Standby
	// An active but unreachable instance still counts, or the pool would shrink when it reconnects.
	case inst.Fresh || inst.Health == fleet.Unchecked || inst.State == fleet.Active:
		m.Role = scaling.Startable
	}
	return m
}

// recordDecision updates s.status, and records events for changed counts and problems.
func (s *scaler) recordDecision(snapshot *Snapshot, r scaling.Reading, d scaling.Decision) {
	status := &s.status
	if d.Counts != status.Decision.Counts {
		s.events.Record(fleet.Event{Kind: fleet.EventScaling, Pool: s.poolName, Message: s.describeChange(snapshot, d)})
	}
	d.Problem = cmp.Or(d.Problem, s.describeUnknownType(snapshot))
	s.mismatchCount++
	if status.problemReported == (d.Problem != "") {
		s.mismatchCount = 0
	} else if s.mismatchCount >= problemStepCount {
		status.problemReported, s.mismatchCount = !status.problemReported, 0
		message := cmp.Or(d.Problem, "the scaler's problem is resolved")
		s.events.Record(fleet.Event{Kind: fleet.EventScaling, Pool: s.poolName, Warning: status.problemReported, Message: message})
	}
	step := ScalingStep{
		Time: r.Time, ServingCount: r.Ready.Total(), AgingCount: r.Aging, DesiredCount: d.Counts.Total(),
		ExpectedRate: d.Expected, Capacity: d.Capacity,
	}
	if r.Missing == "" {
		step.RequestsPerSecond = fleet.Known(r.Rate)
	}
	if r.Sample.Valid() {
		step.LatencyMs = fleet.Known(1000 * r.Sample.Latency[0])
	}
	// append writes only past the end of the slices that earlier copies hold.
	status.Steps = append(status.Steps[max(len(status.Steps)+1-maxScalingSteps, 0):], step)
	status.Decision, status.Mix, status.Models = d, r.Mix, s.planner.Models()
	status.InstanceCapacity = s.planner.InstanceCapacity(r.Ready)
	if !status.IsObserveOnly(snapshot.Policy.Mode) {
		status.desired = d.Counts
	}
}

func (s *scaler) describeChange(snapshot *Snapshot, d scaling.Decision) string {
	verb := "scaling"
	switch {
	case s.status.IsObserveOnly(snapshot.Policy.Mode):
		verb = "observe only: would scale"
	case snapshot.Override.Active > 0:
		verb = "overridden by an operator: would scale"
	}
	if before := s.status.Decision.Counts; before.Total() > 0 {
		verb += " from " + s.status.Settings.Describe(before)
	}
	return fmt.Sprintf("%s to %s: %s", verb, s.status.Settings.Describe(d.Counts), d.Reason)
}

func (s *scaler) describeUnknownType(snapshot *Snapshot) string {
	for i := range snapshot.Instances {
		inst := &snapshot.Instances[i]
		if inst.Type != "" && len(s.status.Settings.Types) > 0 && s.status.findTypeIndex(inst.Type) < 0 {
			return fmt.Sprintf("%s has the type %q, which is not among scaling.types", inst.ID, inst.Type)
		}
	}
	return ""
}
