package training

import (
	"cmp"
	"slices"
	"time"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"

	"panacea/internal/fleet"
)

// finalizeModel completes the model from the candidate and the bound that validation supports.
func (t *trainer) finalizeModel() {
	t.Chosen = t.selectCandidate()
	m, c := t.Model, t.Chosen
	m.Learner, m.Features, m.Error, m.Fit = c.Learner, c.Features, c.Errors.Late, *c.fit
	m.Calibration = calibrate(t.replayed, c.predictions)

	var lifetimes []float64
	var causes [fleet.Resources]int
	slow := 0
	for _, run := range t.replayed {
		if !run.hasFailed() {
			continue
		}
		lifetimes = append(lifetimes, run.lifetime)
		if run.ending == fleet.TooSlow {
			slow++
		}
		if last := run.rows[len(run.rows)-1].untrained.Soonest(); last.Predicted {
			causes[last.Cause]++
		}
	}
	m.Cause, m.Ending = fleet.Resource(slices.Index(causes[:], slices.Max(causes[:]))), fleet.Crashed
	if 2*slow > m.Failed {
		m.Ending = fleet.TooSlow
		if causes[m.Cause] == 0 {
			m.Cause = fleet.Latency
		}
	}
	t.Lead = cmp.Or(t.Options.Lead, max(toDuration(quantile(lifetimes, 0.5)/20).Round(time.Second), time.Second))
	for _, bound := range Bounds {
		t.Decisions = append(t.Decisions, simulateDecisions(*m, bound, t.Lead, t.replayed, c.predictions))
	}
	m.Bound = cmp.Or(t.Options.Bound, selectBound(m.Failed, t.Decisions[0], t.Decisions[1]))
	if c.Learner == Untrained {
		m.Signals, m.Limits, m.Calibration, m.Bound = nil, nil, nil, UntrainedBound
	}
	if m.Failed < maxFolds {
		t.addNote("Only %d runs failed, so these estimates are imprecise.", m.Failed)
	}
}

// selectCandidate ranks the candidates and returns one. With many candidates and few runs the lowest error is
// often due to chance, so WearLearner, which has the fewest parameters, is kept unless another is significantly
// better.
func (t *trainer) selectCandidate() *Candidate {
	slices.SortStableFunc(t.Candidates, func(a, b *Candidate) int { return cmp.Compare(a.Errors.Late, b.Errors.Late) })
	defaultIndex := slices.IndexFunc(t.Candidates, func(c *Candidate) bool {
		return c.Learner == cmp.Or(t.Options.Learner, WearLearner)
	})
	if t.Options.Learner != "" {
		return t.Candidates[defaultIndex]
	}
	for _, c := range t.Candidates[:defaultIndex] {
		if t.isSignificantlyBetter(c, t.Candidates[defaultIndex]) {
			return c
		}
	}
	if defaultIndex > 0 {
		t.addNote("The advantage of %s over %s is not significant on %d failed runs, so the simpler %[2]s was kept.",
			t.Candidates[0].Learner, WearLearner, t.Model.Failed)
	}
	return t.Candidates[defaultIndex]
}

// isSignificantlyBetter is a paired t-test over the failed runs.
func (t *trainer) isSignificantlyBetter(candidate, baseline *Candidate) bool {
	const confidence = 0.995
	var gains []float64
	for i, run := range t.replayed {
		if run.hasFailed() {
			alone := t.replayed[i : i+1]
			gains = append(gains, computeErrors(alone, baseline.predictions[i:]).Late-computeErrors(alone,
				candidate.predictions[i:]).Late)
		}
	}
	mean, deviation := stat.MeanStdDev(gains, nil)
	n := float64(len(gains))
	return mean > distuv.StudentsT{Sigma: 1, Nu: n - 1}.Quantile(confidence)*stat.StdErr(deviation, n)
}

// selectBound lets the learner trigger restarts only where the untrained forecast misses most failures. A few runs
// can show that a learner prevents more failures, but not that it is as safe, so it never delays a restart.
func selectBound(failed int, untrained, earlier Decisions) Bound {
	const minGain, maxWasted = 3, 0.3
	if 2*untrained.Saved < failed && earlier.Saved >= untrained.Saved+minGain &&
		earlier.Needless <= untrained.Needless && earlier.Wasted <= maxWasted {
		return EarlierBound
	}
	return UntrainedBound
}
