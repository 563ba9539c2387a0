package training

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"

	"panacea/predictor"
	"panacea/predictor/training/regress"
)

// Learner names a way to learn the remaining time.
type Learner string

// The learners. Untrained is the forecast that needs no model, given what Prior holds.
const (
	Untrained   Learner = "untrained"
	WearLearner Learner = "wear"
	Linear      Learner = "linear"
	Lasso       Learner = "lasso"
	M5P         Learner = "m5p"
	REPTree     Learner = "reptree"
	SVR         Learner = "svr"
	LSSVM       Learner = "lssvm"
)

// Learners lists them all.
var Learners = []Learner{Untrained, WearLearner, Linear, Lasso, M5P, REPTree, SVR, LSSVM}

// FeatureSet says which features a learner is given.
type FeatureSet string

// The feature sets.
const (
	AllFeatures   FeatureSet = "all"
	LassoFeatures FeatureSet = "lasso"
)

// FeatureSets lists them both.
var FeatureSets = []FeatureSet{AllFeatures, LassoFeatures}

// Fit is what a learner has learned. With no model in it, it repeats the untrained forecast.
type Fit struct {
	// Columns are the features that Linear, Tree and Kernel take.
	Columns []int           `json:"columns,omitempty"`
	Linear  *regress.Linear `json:"linear,omitempty"`
	Tree    *regress.Tree   `json:"tree,omitempty"`
	Kernel  *regress.Kernel `json:"kernel,omitempty"`
	Wear    *Wear           `json:"wear,omitempty"`
}

func (f *Fit) regressor() regress.Model {
	switch {
	case f.Linear != nil:
		return f.Linear
	case f.Tree != nil:
		return f.Tree
	case f.Kernel != nil:
		return f.Kernel
	}
	return nil
}

func (f *Fit) isEmpty() bool { return f.Wear == nil && f.regressor() == nil }

// predict returns the remaining seconds, or infinity if no failure is predicted.
func (f *Fit) predict(m *observation) float64 {
	seconds := math.NaN()
	switch {
	case m.features == nil || f.isEmpty():
	case f.Wear != nil:
		seconds = f.Wear.predict(m)
	default:
		seconds = max(f.regressor().Predict(selectColumns(m.features, f.Columns)), 0)
	}
	if math.IsNaN(seconds) {
		return untrainedSeconds(m.untrained)
	}
	return seconds
}

func untrainedSeconds(f predictor.Forecast) float64 {
	if soonest := f.Soonest(); soonest.Predicted {
		return soonest.Median.Seconds()
	}
	return math.Inf(1)
}

func selectColumns(features []float64, columns []int) []float64 {
	if len(columns) == len(features) {
		return features
	}
	picked := make([]float64, len(columns))
	for i, column := range columns {
		picked[i] = features[column]
	}
	return picked
}

func (f *Fit) validate(signals int) error {
	if slices.ContainsFunc(f.Columns, func(c int) bool { return c < 0 || c >= 2*signals }) {
		return errors.New("the columns do not match the signals")
	}
	if f.Wear != nil {
		return f.Wear.validate(signals)
	}
	if model := f.regressor(); model != nil {
		return model.Check(len(f.Columns))
	}
	return nil
}

func buildMatrix(set []example, columns []int) regress.Data {
	var data regress.Data
	for _, e := range set {
		data.X, data.Y = append(data.X, selectColumns(e.features, columns)), append(data.Y, e.target)
	}
	return data
}

// trainingSet is the runs to learn from, and the Lasso's selection among their features.
type trainingSet struct {
	runs []*replayedRun
	// all lists every feature, and selected those with a nonzero weight at path[step].
	all, selected []int
	step          int
	path          []regress.LassoStep
}

// fit trains learner on the failed runs. A row of a censored run counts only if the run outlasted its forecast;
// its target is imputed by imputeCensored, and the fit is repeated.
func (s *trainingSet) fit(learner Learner, features FeatureSet) *Fit {
	if learner == Untrained {
		return &Fit{}
	}
	columns := s.all
	if features == LassoFeatures {
		columns = s.selected
	}
	set := collectExamples(s.runs, true, learner != WearLearner)
	fit := s.fitExamples(learner, set, columns)
	if survivors := imputeCensored(fit, set, collectExamples(s.runs, false, learner != WearLearner)); len(survivors) > 0 {
		return s.fitExamples(learner, append(set, survivors...), columns)
	}
	return fit
}

func (s *trainingSet) fitExamples(learner Learner, set []example, columns []int) *Fit {
	if learner == WearLearner {
		return &Fit{Wear: fitWear(set, columns)}
	}
	fit, data := &Fit{Columns: columns}, buildMatrix(set, columns)
	switch learner {
	case Linear:
		fit.Linear = regress.FitLinear(data)
	case Lasso:
		fit.Linear = &regress.LassoPath(data)[s.step].Model
	case M5P:
		fit.Tree = regress.FitM5P(data)
	case REPTree:
		fit.Tree = regress.FitREPTree(data)
	case SVR:
		fit.Kernel = regress.FitSVR(data)
	case LSSVM:
		fit.Kernel = regress.FitLSSVM(data)
	default:
		panic(fmt.Sprintf("unchecked learner %q", learner))
	}
	return fit
}

// imputeCensored is one step of Buckley and James's method, on the median.
func imputeCensored(fit *Fit, failed, censored []example) []example {
	if len(censored) == 0 {
		return nil
	}
	var excesses []float64
	for _, e := range failed {
		if excess := e.remaining - fit.predict(&e.observation); excess > 0 {
			excesses = append(excesses, excess)
		}
	}
	slices.Sort(excesses)
	var survivors []example
	for _, e := range censored {
		predicted := fit.predict(&e.observation)
		if e.remaining <= predicted {
			continue
		}
		e.target = math.Nextafter(e.remaining, math.Inf(1))
		if longer := excesses[sort.SearchFloat64s(excesses, e.remaining-predicted):]; len(longer) > 0 {
			e.target = max(e.target, predicted+longer[len(longer)/2])
		}
		survivors = append(survivors, e)
	}
	return survivors
}
