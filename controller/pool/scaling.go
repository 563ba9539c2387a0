package pool

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"panacea/controller/scaling"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/recording"
	"panacea/predictor/perf"
	"panacea/rejuvenation"
)

// Scaling is an immutable copy of a scaler's state.
type Scaling struct {
	Config   config.Scaling
	Settings scaling.Settings
	Decision scaling.Decision
	// Steps are the latest steps, oldest first.
	Steps  []ScalingStep
	Mix    perf.Mix
	Models *perf.Models
	// InstanceCapacity is the request rate of one serving instance at the latency objective, or zero if unknown.
	InstanceCapacity float64

	// desired is the counts of the latest decision that was not made in observe-only mode.
	desired perf.Counts
	// problemReported is set between the events for a problem's start and end.
	problemReported bool
}

// ScalingStep is the input and the decision of one step of a scaler.
type ScalingStep struct {
	Time                                   time.Time
	RequestsPerSecond, LatencyMs           fleet.Reading
	ServingCount, AgingCount, DesiredCount int
	ExpectedRate, Capacity                 float64
}

// IsObserveOnly reports whether a pool in the given mode ignores scaling decisions. s may be nil.
func (s *Scaling) IsObserveOnly(mode rejuvenation.Mode) bool {
	return mode == rejuvenation.Observe || s != nil && s.Config.Observe
}

func (s *Scaling) getProblem() string {
	if s == nil || !s.problemReported {
		return ""
	}
	return s.Decision.Problem
}

func (s *Scaling) getInstanceCapacity() float64 {
	if s == nil {
		return 0
	}
	return s.InstanceCapacity
}

// resolveType returns reported, or the first of scaling.types if reported is empty.
func (s *Scaling) resolveType(reported string) string {
	if s == nil || len(s.Settings.Types) == 0 {
		return reported
	}
	return cmp.Or(reported, s.Settings.Types[0].Name)
}

func (s *Scaling) findTypeIndex(name string) int {
	return slices.IndexFunc(s.Settings.Types, func(t scaling.Type) bool { return t.Name == name })
}

// replaceScaler stops p.scaler and creates its successor, unless c leaves it unchanged. The status is
// nil if c has no scaling. The caller starts the new scaler.
func (p *Pool) replaceScaler(c config.Pool, staging []perf.Sample) (status *Scaling, replaced bool) {
	old := p.scaler
	if current := p.Snapshot().Scaling; current != nil && c.Scaling != nil &&
		reflect.DeepEqual(current.Config, *c.Scaling) && current.Settings.Objective == c.SLO.Std() {
		return nil, false
	}
	p.stopScaler()
	if c.Scaling == nil {
		if old != nil {
			old.logStoreError(desiredCounts.Put(p.deps.Store, p.name, nil))
		}
		return nil, true
	}
	p.scaler = &scaler{
		poolName: p.name, documents: p.deps.Store, events: p.deps.Events, log: p.deps.Logger,
		getSnapshot: p.Snapshot, results: p.scalerResults,
		status: Scaling{Config: *c.Scaling, Settings: buildScalingSettings(c)}, sampler: scaling.NewSampler(c.SLO.Std()),
	}
	p.scaler.resume(staging)
	if old != nil {
		p.scaler.status.Steps = old.status.Steps
	}
	return new(p.scaler.status), true
}

// stopScaler returns once the scaler's state is stored.
func (p *Pool) stopScaler() {
	if p.scaler != nil {
		p.scaler.stop()
		p.scaler = nil
	}
}

// setScaling installs the initial status of a new scaler, or nil for none.
func (p *Pool) setScaling(status *Scaling) {
	p.scaling, p.routing.Classes, p.routed = status, nil, false
	if status != nil {
		for _, class := range status.Config.Classes {
			p.routing.Classes = append(p.routing.Classes, class.Path)
		}
	}
}

// ReadStaging returns the samples of the pool's load test, if c names one.
func ReadStaging(c config.Pool) (samples []perf.Sample, err error) {
	if c.Scaling == nil || c.Scaling.Staging == "" {
		return nil, nil
	}
	file, err := recording.ReadFile(c.Scaling.Staging)
	if err == nil {
		samples, err = scaling.Staging(file.Runs, buildScalingSettings(c))
	}
	if err != nil {
		return nil, fmt.Errorf("scaling.staging: %w", err)
	}
	return samples, nil
}

func buildScalingSettings(c config.Pool) scaling.Settings {
	sc := c.Scaling
	settings := scaling.Settings{
		Policy: scaling.Policy(sc.Policy), Learner: perf.Learner(sc.Model), Step: sc.Interval.Std(), Objective: c.SLO.Std(),
		Min: sc.Min, Max: sc.Max, Utilization: scaling.DefaultUtilization,
	}
	for _, t := range sc.Types {
		settings.Types = append(settings.Types, scaling.Type{Name: t.Name, Price: t.Price, Size: t.Size / sc.Types[0].Size, Max: t.Max})
	}
	for _, class := range sc.Classes {
		settings.Classes = append(settings.Classes, scaling.Class{Name: class.Name, Objective: class.SLO.Std()})
	}
	return settings
}

// computeDemand returns the arbiter's Demand, from the scaler's latest decision.
func (p *Pool) computeDemand() rejuvenation.Demand {
	s := p.scaling
	if s == nil || s.IsObserveOnly(p.policy.Mode) {
		demand := rejuvenation.Demand{Elastic: p.isProvisioning()}
		if s != nil && p.policy.Active > 0 && s.desired.Total() > p.policy.Active {
			demand.Active, demand.Reason = s.desired.Total(), "the scaler's last desired count"
		}
		return demand
	}
	d := s.Decision
	if d.Counts.Total() == 0 {
		size := s.Config.Min
		if p.config.Warm() {
			size = min(max(len(p.arbiter.Instances())-p.policy.Standby, size), s.Config.Max)
		}
		size = max(size, min(p.arbiter.CountServing(), s.Config.Max))
		return rejuvenation.Demand{Active: cmp.Or(p.policy.Active, size), Reason: "the load has not been measured yet"}
	}
	demand := rejuvenation.Demand{Active: d.Counts.Total(), Elastic: true, Reason: "by the scaler"}
	if d.Unmeasured {
		// The pool may have grown since the desired counts were stored, as it has after a restore.
		running := p.arbiter.CountServing() + max(p.arbiter.CountStandbys()-p.policy.Standby, 0)
		demand = rejuvenation.Demand{Active: max(demand.Active, min(running, s.Config.Max)), Reason: "the load has not been measured yet"}
	}
	if len(s.Settings.Types) > 1 {
		demand.ByType = s.Settings.Named(d.Counts)
	}
	return demand
}

// getWeight returns an instance's relative share of requests, or zero for the default.
func (p *Pool) getWeight(id string) float64 {
	if w := p.instances[id]; w != nil && p.scaling != nil {
		if i := p.scaling.findTypeIndex(w.Type); i >= 0 {
			return p.scaling.Settings.Types[i].Size
		}
	}
	return 0
}
