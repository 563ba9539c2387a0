package training

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"panacea/internal/fleet"
	"panacea/predictor/online"
	"panacea/predictor/training/regress"
)

// runParallel runs jobs on all cores.
func (t *trainer) runParallel(ctx context.Context, jobs int, job func(i int) (step string)) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range jobs {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			step := job(i)
			t.mu.Lock()
			defer t.mu.Unlock()
			t.done++
			if t.Options.Progress != nil {
				t.Options.Progress(t.done, t.steps, step)
			}
			return nil
		})
	}
	return group.Wait()
}

func (t *trainer) measureDuration(work func()) time.Duration {
	if t.Options.Now == nil {
		work()
		return 0
	}
	start := t.Options.Now()
	work()
	return t.Options.Now().Sub(start)
}

func (t *trainer) validate(ctx context.Context) error {
	for _, learner := range Learners {
		for _, features := range FeatureSets {
			isRequested := cmp.Or(t.Options.Learner, learner) == learner && cmp.Or(t.Options.Features, features) == features
			if learner == Untrained && features == AllFeatures || learner != Untrained && isRequested {
				t.Candidates = append(t.Candidates, &Candidate{Learner: learner, Features: features})
			}
		}
	}
	t.steps = t.Folds + len(t.Candidates)
	if err := t.replayRuns(ctx); err != nil {
		return err
	}
	sets, err := t.buildTrainingSets()
	if err != nil {
		return err
	}
	return t.runParallel(ctx, len(t.Candidates), func(i int) string {
		c := t.Candidates[i]
		t.crossValidate(c, sets)
		return fmt.Sprintf("%s on %s features", c.Learner, c.Features)
	})
}

// replayRuns replays each run with a prior that was learned without it.
func (t *trainer) replayRuns(ctx context.Context) error {
	samples, folds := 0, assignFolds(t.runs, t.Folds)
	for _, run := range t.runs {
		samples += len(run.Samples)
	}
	stride := 1 + samples/min(maxRows, maxCells/len(t.Model.Signals))
	t.replayed = make([]*replayedRun, len(t.runs))
	return t.runParallel(ctx, t.Folds, func(fold int) string {
		var others []fleet.Run
		for i, run := range t.runs {
			if folds[i] != fold {
				others = append(others, run)
			}
		}
		prior := online.Learn(others)
		for i, run := range t.runs {
			if folds[i] == fold {
				t.replayed[i] = new(replayRun(t.Model, prior, run, stride))
				t.replayed[i].fold = fold
			}
		}
		return fmt.Sprintf("windows of fold %d", fold+1)
	})
}

// buildTrainingSets returns one for each fold, without that fold's runs, and last one with every run. The
// Lasso's penalty is the largest whose error on unseen runs is within 2% of the least.
func (t *trainer) buildTrainingSets() ([]*trainingSet, error) {
	t.Features = featureNames(t.Model.Signals)
	all := make([]int, len(t.Features))
	for i := range all {
		all[i] = i
	}
	var sets []*trainingSet
	var absErrors []float64
	for fold := range t.Folds + 1 {
		s := &trainingSet{all: all, runs: slices.DeleteFunc(slices.Clone(t.replayed),
			func(r *replayedRun) bool { return r.fold == fold })}
		t.Windows = buildMatrix(collectExamples(s.runs, true, true), all)
		if len(t.Windows.Y) == 0 {
			return nil, fmt.Errorf("too few failed runs measure all of these at the same time: %s",
				strings.Join(t.Model.Signals, ", "))
		}
		s.path, sets = regress.LassoPath(t.Windows), append(sets, s)
		if absErrors == nil {
			absErrors = make([]float64, len(s.path))
		}
		for _, e := range collectExamples(slices.DeleteFunc(slices.Clone(t.replayed),
			func(r *replayedRun) bool { return r.fold != fold }), true, true) {
			for step := range s.path {
				absErrors[step] += math.Abs(max(s.path[step].Model.Predict(e.features), 0) - e.target)
			}
		}
	}
	// The first step keeps no feature.
	least := slices.Min(absErrors[1:])
	t.Path, t.Step = sets[t.Folds].path, 1+slices.IndexFunc(absErrors[1:], func(absError float64) bool {
		return !(absError > 1.02*least)
	})
	for _, s := range sets {
		s.step, s.selected = t.Step, s.path[t.Step].Kept()
	}
	return sets, nil
}

func (t *trainer) crossValidate(c *Candidate, sets []*trainingSet) {
	c.predictions = make([][]float64, len(t.replayed))
	for fold, s := range sets[:t.Folds] {
		fit := s.fit(c.Learner, c.Features)
		c.Validation += t.measureDuration(func() {
			for i, run := range t.replayed {
				for j := 0; run.fold == fold && j < len(run.rows); j++ {
					c.predictions[i] = append(c.predictions[i], fit.predict(&run.rows[j].observation))
				}
			}
		})
	}
	c.Training = t.measureDuration(func() { c.fit = sets[t.Folds].fit(c.Learner, c.Features) })
	c.Errors = computeErrors(t.replayed, c.predictions)
	for i, run := range t.replayed {
		for j := 0; run.hasFailed() && j < len(run.rows); j++ {
			c.True, c.Predicted = append(c.True, run.rows[j].remaining), append(c.Predicted, c.predictions[i][j])
		}
	}
}
