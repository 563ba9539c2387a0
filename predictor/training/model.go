// Package training trains models of the remaining time on recorded runs, and forecasts with them.
// Like predictor, it does no IO.
package training

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor"
)

const (
	formatName = "panacea-model"
	// Version is the version of the model files that this build writes, and the newest that it reads.
	Version = 1
	// MaxModelBytes is the size past which a model file is refused.
	MaxModelBytes = 16 << 20

	maxSignals = 300
)

// Bound says whose lower bound decides when to rejuvenate.
type Bound string

// The bounds. The median is the learner's under all of them.
const (
	UntrainedBound Bound = "untrained" // the untrained forecast's, with the model's Prior
	EarlierBound   Bound = "earlier"   // whichever of the two triggers a restart first
	LearnedBound   Bound = "learned"   // the learner's, calibrated
)

// Bounds lists them all.
var Bounds = []Bound{UntrainedBound, EarlierBound, LearnedBound}

// Model is the content of a model file. Once made it is only read, so forecasters can share it.
type Model struct {
	Format   string     `json:"format"`
	Version  int        `json:"version"`
	Learner  Learner    `json:"learner"`
	Features FeatureSet `json:"features"`
	Bound    Bound      `json:"bound"`
	// Runs and Failed count what it was trained on. Error is Errors.Late, or zero if too few runs failed to validate.
	Runs   int     `json:"runs"`
	Failed int     `json:"failed"`
	Error  float64 `json:"error"`

	Prior    predictor.Prior `json:"prior"`
	Response *Response       `json:"response,omitempty"`
	Window   time.Duration   `json:"window_ns"`
	Signals  []string        `json:"signals,omitempty"`
	// Limits are those of the training runs. Under other limits, the learned levels are invalid.
	Limits map[fleet.Resource]Range `json:"limits,omitempty"`
	// Cause and Ending are how most of the runs failed.
	Cause       fleet.Resource `json:"cause"`
	Ending      fleet.Ending   `json:"ending,omitempty"`
	Calibration Calibration    `json:"calibration,omitempty"`
	Fit         Fit            `json:"fit"`
}

// Encode returns the model file. Equal models give equal bytes.
func (m *Model) Encode() ([]byte, error) {
	data, err := json.Marshal(m)
	if err != nil {
		return nil, fmt.Errorf("encode the model: %w", err)
	}
	if len(data) >= MaxModelBytes {
		return nil, fmt.Errorf("the model is larger than %d MiB: use fewer features or another learner", MaxModelBytes>>20)
	}
	return append(data, '\n'), nil
}

// Decode reads a model file. Whatever it accepts is safe to forecast with.
func Decode(data []byte) (*Model, error) {
	if len(data) > MaxModelBytes {
		return nil, fmt.Errorf("not a model: it is larger than %d MiB", MaxModelBytes>>20)
	}
	var head struct {
		Format  string `json:"format"`
		Version int    `json:"version"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, fmt.Errorf("not a model from 'panaceactl train', or not the whole of one: %w", err)
	}
	if head.Format != formatName || head.Version < 1 {
		return nil, errors.New("not a model from 'panaceactl train'")
	}
	if head.Version > Version {
		return nil, fmt.Errorf("the model has version %d and this build reads up to %d: upgrade Panacea, or train again",
			head.Version, Version)
	}
	m := &Model{}
	err := json.Unmarshal(data, m)
	if err == nil {
		err = m.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("the model is corrupt: %w", err)
	}
	return m, nil
}

func (m *Model) validate() error {
	switch {
	case !slices.Contains(Learners, m.Learner):
		return fmt.Errorf("unknown learner %.40q", m.Learner)
	case !slices.Contains(Bounds, m.Bound):
		return fmt.Errorf("unknown bound %.40q", m.Bound)
	case m.Window <= 0:
		return errors.New("the window is not positive")
	case len(m.Signals) > maxSignals:
		return fmt.Errorf("it has more than %d signals", maxSignals)
	case m.Prior.BoundScale < 0 || slices.ContainsFunc(m.Prior.Ceilings, func(c predictor.Ceiling) bool {
		return c.Level <= 0
	}):
		return errors.New("a ceiling or the bound's scale is not positive")
	case m.Fit.isEmpty() != (m.Learner == Untrained):
		return fmt.Errorf("its fit is not that of learner %s", m.Learner)
	}
	for i, knot := range m.Calibration {
		if knot.Share < 0 || knot.Share > 1 || i > 0 && knot.Seconds <= m.Calibration[i-1].Seconds {
			return errors.New("the calibration is out of order or range")
		}
	}
	return m.Fit.validate(len(m.Signals))
}

// String describes the model in a few words.
func (m *Model) String() string {
	return fmt.Sprintf("%s, trained on %d runs of which %d failed", m.Learner, m.Runs, m.Failed)
}
