package scaling

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"panacea/controller/scaling/demand"
	"panacea/predictor/perf"
)

const stateVersion = 1

// storedState is the planner state that persists across restarts. Models are retrained, not stored.
type storedState struct {
	Version int `json:"version"`
	// Layout names the types and classes in the order that Samples and Spending index them.
	Layout    []string          `json:"layout"`
	Samples   []perf.Sample     `json:"samples"`
	Step      time.Duration     `json:"step_ns"`
	ShortTerm demand.Forecaster `json:"soon"`
	LongTerm  demand.Forecaster `json:"later"`
	Delays    [8]time.Duration  `json:"delays_ns"`
	Spending  costAverages      `json:"spending"`
}

func (p *Planner) describeLayout() (names []string) {
	for _, t := range p.types {
		names = append(names, "type "+t.Name)
	}
	for _, class := range p.settings.Classes {
		names = append(names, "class "+class.Name)
	}
	return names
}

// Save serializes the planner's learned state, for Restore.
func (p *Planner) Save() ([]byte, error) {
	return json.Marshal(storedState{
		Version: stateVersion, Layout: p.describeLayout(), Samples: p.model.samples.All, Step: p.settings.Step,
		ShortTerm: p.shortTerm, LongTerm: p.longTerm, Delays: p.starts.delays, Spending: p.costs,
	})
}

// Restore loads the output of Save into a new planner, except for the parts that a change of settings has
// invalidated. After an error the planner is unchanged.
func (p *Planner) Restore(saved []byte) error {
	var m storedState
	err := json.Unmarshal(saved, &m)
	if m.Version > stateVersion {
		return fmt.Errorf("the scaler's state has version %d, and this release reads up to %d: upgrade Panacea",
			m.Version, stateVersion)
	}
	if err != nil {
		return fmt.Errorf("read the scaler's state: %w", err)
	}
	p.starts.delays = m.Delays
	if m.Step == p.settings.Step {
		p.shortTerm, p.longTerm = m.ShortTerm, m.LongTerm
	}
	if slices.Equal(m.Layout, p.describeLayout()) {
		p.costs = m.Spending
		for _, sample := range m.Samples {
			p.model.addSample(sample)
		}
	}
	return nil
}

// AddSamples seeds the planner with samples from a load test, unless it already has samples.
func (p *Planner) AddSamples(samples []perf.Sample, now time.Time) {
	if len(p.model.samples.All) > 0 {
		return
	}
	for _, sample := range samples {
		sample.Time = now
		p.model.addSample(sample)
	}
}

// Resume restores a previous planner's last counts, by type name, clamped to the current limits.
func (p *Planner) Resume(named map[string]int) Decision {
	for name, count := range named {
		p.desired[max(slices.IndexFunc(p.types, func(t Type) bool { return t.Name == name }), 0)] += count
	}
	if p.desired.Total() > 0 {
		p.desired = p.clampCounts(p.desired, Reading{})
	}
	return Decision{Counts: p.desired, Reason: "the load has not been measured yet", Unmeasured: true}
}

// Desired is the latest decision's counts, which are zero before the first.
func (p *Planner) Desired() perf.Counts { return p.desired }
