package perf

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"panacea/predictor/kriging"
	"panacea/predictor/training/regress"
)

// Learner is a kind of model.
type Learner string

// The learners.
const (
	// Combined is the queueing model, corrected by Kriging wherever Kriging's variance is low.
	Combined     Learner = "combined"
	Kriging      Learner = "kriging"
	QueueingOnly Learner = "queueing"
	Linear       Learner = "linear"
	M5           Learner = "m5"
	MARS         Learner = "mars"
)

// Learners lists every learner, the default first.
func Learners() []Learner { return []Learner{Combined, Kriging, QueueingOnly, Linear, M5, MARS} }

const (
	// maxLogStdDev is the Estimate.LogStdDev above which the combined model falls back to the queueing model.
	maxLogStdDev = 0.15
	// With fewer than minRegressionSamples samples, only the queueing model is fitted.
	minRegressionSamples = 12
	// maxShapeReuseCount is how many trainings may reuse one search for Kriging's hyperparameters.
	maxShapeReuseCount = 8
)

// Models is a pool's trained models. It never changes, so it is safe for concurrent use.
type Models struct {
	// Queueing and Latency are in the order of Spec.Objectives, and nil for a class not yet seen.
	Queueing   []*Queueing
	Latency    []Model
	Throughput Model
	// Samples are what the models were trained on.
	Samples []Sample

	shapes          map[int]kriging.Shape // by objective; -1 is throughput
	shapeReuseCount int
	learner         Learner
	spec            Spec
}

// Train fits a model to each objective and to throughput. previous may be nil.
func Train(learner Learner, spec Spec, samples []Sample, previous *Models) (*Models, error) {
	if !slices.Contains(Learners(), learner) {
		return nil, fmt.Errorf("unknown model %q: use one of %v", learner, Learners())
	}
	if len(samples) == 0 {
		return nil, errors.New("no samples to train on")
	}
	m := &Models{Samples: samples, shapes: map[int]kriging.Shape{}, learner: learner, spec: spec}
	if previous == nil {
		previous = &Models{Queueing: make([]*Queueing, len(spec.Objectives))}
	}
	change := float64(len(samples)) / float64(len(previous.Samples))
	if previous.shapeReuseCount < maxShapeReuseCount && change > 0.8 && change < 1.1 {
		m.shapeReuseCount = previous.shapeReuseCount + 1
	}
	for objective := range spec.Objectives {
		known := slices.DeleteFunc(slices.Clone(samples), func(s Sample) bool { return s.Latency[objective] == 0 })
		if len(known) == 0 {
			m.Queueing, m.Latency = append(m.Queueing, nil), append(m.Latency, nil)
			continue
		}
		q := fitQueueing(spec, objective, known, previous.Queueing[objective])
		m.Queueing = append(m.Queueing, q)
		m.Latency = append(m.Latency, m.fitMetric(known, previous, metric{
			key: objective, value: func(s Sample) float64 {
				return s.Latency[objective]
			}, analytic: q.Latency, ceiling: q.Ceiling,
		}))
	}
	q := m.Queueing[0]
	m.Throughput = m.fitMetric(samples, previous, metric{
		key: -1, value: func(s Sample) float64 { return s.Throughput }, ceiling: math.Inf(1),
		analytic: func(p Point) float64 {
			if p.Queue > 0 {
				return q.Supply(p.Counts, p.Mix)
			}
			return min(p.Rate, q.Supply(p.Counts, p.Mix))
		},
	})
	return m, nil
}

// A metric is a quantity to predict, with the queueing model's analytic value for it.
type metric struct {
	key      int
	value    func(Sample) float64
	analytic func(Point) float64
	ceiling  float64
}

// fitMetric fits the logarithm of target; for the combined model, of its ratio to the analytic value.
func (m *Models) fitMetric(samples []Sample, before *Models, target metric) Model {
	fallback := modelFunc(func(p Point) Estimate {
		return Estimate{Value: target.analytic(p), FellBack: m.learner != QueueingOnly}
	})
	if m.learner == QueueingOnly || len(samples) < minRegressionSamples {
		return fallback
	}
	base := func(Point) float64 { return 1 }
	if m.learner == Combined {
		base = func(p Point) float64 { return min(target.analytic(p), target.ceiling) }
	}
	var data regress.Data
	for _, s := range samples {
		data.X = append(data.X, m.spec.buildInputs(s.Point))
		data.Y = append(data.Y, math.Log(min(target.value(s), target.ceiling)/base(s.Point)))
	}
	predict, err := m.fitRegressor(data, target.key, before)
	if err != nil {
		return fallback
	}
	return modelFunc(func(p Point) Estimate {
		mean, variance := predict(m.spec.buildInputs(p))
		estimate := Estimate{Value: base(p) * math.Exp(min(mean, 30)), LogStdDev: math.Sqrt(variance)}
		if m.learner == Combined && (estimate.LogStdDev > maxLogStdDev || base(p) == target.ceiling) {
			estimate.Value, estimate.FellBack = target.analytic(p), true
		}
		return estimate
	})
}

func (m *Models) fitRegressor(data regress.Data, key int, before *Models) (func([]float64) (mean, variance float64),
	error) {
	var plain func([]float64) float64
	switch m.learner {
	case Linear:
		plain = regress.FitLinear(data).Predict
	case M5:
		plain = regress.FitM5P(data).Predict
	case MARS:
		plain = fitSplines(data).predict
	default:
		model, err := m.fitKriging(data, key, before)
		return model.Predict, err
	}
	return func(x []float64) (float64, float64) { return plain(x), 0 }, nil
}

func (m *Models) fitKriging(data regress.Data, key int, before *Models) (model *kriging.Model, err error) {
	trend := kriging.Ordinary
	if m.learner == Kriging {
		trend = kriging.Universal
	}
	if shape, known := before.shapes[key]; known && m.shapeReuseCount > 0 {
		model, err = kriging.FitShape(data.X, data.Y, trend, shape)
	} else {
		model, err = kriging.Fit(data.X, data.Y, trend)
	}
	if err == nil {
		m.shapes[key] = model.Shape()
	}
	return model, err
}
