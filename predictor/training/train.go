package training

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"panacea/internal/fleet"
	"panacea/predictor/online"
	"panacea/predictor/training/regress"
)

// DefaultWindow is the length of the windows that samples are aggregated into.
const DefaultWindow = 15 * time.Second

// Options configure training. In the zero value, cross-validation makes every choice.
type Options struct {
	Learner  Learner
	Features FeatureSet
	Bound    Bound
	Window   time.Duration
	// Lead is the lead time at which decisions are evaluated. Zero means a twentieth of the median lifetime.
	Lead time.Duration
	// Progress, if set, is called after each finished step, from one goroutine at a time.
	Progress func(done, total int, step string)
	// Now, if set, is the clock that learners are timed by.
	Now func() time.Time
}

// Result is a model, and the evidence for it.
type Result struct {
	Model *Model
	// Notes are what the user should know about the data and the choices made.
	Notes []string
	// Signals are the columns that vary and that every failed run has, or every run if none failed.
	Signals []string
	// Candidates are best first. They and the fields below are empty where too few runs failed to validate.
	Candidates []*Candidate
	Chosen     *Candidate
	Folds      int
	Lead       time.Duration
	// Decisions has an entry for each of Bounds.
	Decisions []Decisions
	// Features names the columns of Windows and Path. The Lasso's choice is Path[Step].
	Features []string
	Windows  regress.Data
	Path     []regress.LassoStep
	Step     int
}

// Decided returns the decisions under the model's own bound. There must be candidates.
func (r *Result) Decided() Decisions { return r.Decisions[slices.Index(Bounds, r.Model.Bound)] }

// Candidate is a learner on a set of features.
type Candidate struct {
	Learner  Learner
	Features FeatureSet
	Errors   Errors
	// Training is the time to fit all runs once, and Validation the time to forecast every row.
	Training, Validation time.Duration
	// True and Predicted are the remaining seconds on the rows of failed runs, from models that had not seen them.
	True, Predicted []float64

	fit         *Fit
	predictions [][]float64
}

// Train learns a model from runs. Censored runs are never treated as failures.
func Train(ctx context.Context, runs []fleet.Run, options Options) (*Result, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	t := &trainer{Options: options, Result: &Result{}}
	t.runs = slices.DeleteFunc(slices.Clone(runs), func(run fleet.Run) bool {
		return len(run.Samples) < 2 || computeLifetime(run) <= 0
	})
	if len(t.runs) == 0 {
		return nil, errors.New("no run has samples at two different times")
	}
	if short := len(runs) - len(t.runs); short > 0 {
		t.addNote("Runs with only one sample were left out: %d.", short)
	}
	t.Model = &Model{
		Format: formatName, Version: Version, Learner: Untrained, Features: AllFeatures, Bound: UntrainedBound,
		Runs: len(t.runs), Window: cmp.Or(options.Window, DefaultWindow), Response: fitResponse(t.runs),
	}
	t.fillLatency()
	t.Model.Prior = online.Learn(t.runs)
	if reason := t.prepareSignals(); reason != "" {
		if cmp.Or(options.Learner, Untrained) != Untrained || cmp.Or(options.Bound, UntrainedBound) != UntrainedBound {
			return nil, errors.New(reason)
		}
		t.addNote("No learner was trained: %s. "+
			"The model holds only what the untrained forecast can learn: ceilings and warm-up.", reason)
		return t.Result, nil
	}
	if err := t.validate(ctx); err != nil {
		return nil, err
	}
	t.finalizeModel()
	return t.Result, nil
}

func (o Options) validate() error {
	if o.Window < 0 || o.Lead < 0 {
		return errors.New("the window and the lead cannot be negative")
	}
	return errors.Join(validateChoice("learner", o.Learner, Learners), validateChoice("bound", o.Bound, Bounds),
		validateChoice("feature set", o.Features, FeatureSets))
}

func validateChoice[T ~string](kind string, value T, choices []T) error {
	if value != "" && !slices.Contains(choices, value) {
		return fmt.Errorf("unknown %s %.40q: use one of %v", kind, value, choices)
	}
	return nil
}

type trainer struct {
	Options Options
	*Result
	runs     []fleet.Run
	replayed []*replayedRun

	mu          sync.Mutex
	done, steps int
}

func (t *trainer) addNote(format string, args ...any) {
	t.Notes = append(t.Notes, fmt.Sprintf(format, args...))
}

// fillLatency estimates latency from generation time for runs that did not measure it.
func (t *trainer) fillLatency() {
	if t.Model.Response == nil {
		return
	}
	for i := range t.runs {
		samples := slices.Clone(t.runs[i].Samples)
		for j := range samples {
			t.Model.Response.fillLatency(&samples[j], gapBefore(samples, j))
		}
		t.runs[i].Samples = samples
	}
}

// prepareSignals chooses the signals, or says why no learner can be validated.
func (t *trainer) prepareSignals() (reason string) {
	m := t.Model
	failed := slices.DeleteFunc(slices.Clone(t.runs), func(run fleet.Run) bool { return !hasFailed(run) })
	m.Failed = len(failed)
	if m.Failed == 0 {
		t.Signals, _ = chooseSignals(t.runs, nil)
		return "no run failed (a failed run has crash or slo in the event column of its last row)"
	}
	limits := computeLimitRanges(failed)
	signals, partial := chooseSignals(failed, limits)
	t.Signals = signals[:min(len(signals), maxSignals)]
	if len(partial) > 0 {
		t.addNote("Columns that some failed runs lack were left out: %s.", strings.Join(partial, ", "))
	}
	switch {
	case m.Failed == 1:
		return "only one run failed, and validating a learner takes at least two"
	case !slices.ContainsFunc(signals, func(signal string) bool {
		return signal != loadSignal && signal != fleet.GenerationTime
	}):
		return "apart from load and generation time, no measurement that varies is common to all the failed runs"
	}
	m.Signals, m.Limits, t.Folds = t.Signals, limits, min(m.Failed, maxFolds)
	return ""
}
