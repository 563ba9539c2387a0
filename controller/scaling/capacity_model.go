package scaling

import (
	"cmp"
	"math"
	"slices"
	"time"

	"panacea/predictor/perf"
)

// Intervals, in steps.
const (
	minTrainingSamples = 3
	// The training interval grows while the models' predictions stay accurate.
	minTrainingInterval, maxTrainingInterval = 2, 480
	sampleRetentionSteps                     = 17280
	// changePointThreshold is the CUSUM value that signals a change in the service: that many consecutive
	// steps with large residuals of one sign.
	changePointThreshold = 6
)

// extrapolationLimit bounds capacity estimates to this multiple of maxVerifiedLoad, plus the load of one
// instance, so that higher loads are explored incrementally.
const extrapolationLimit = 1.1

// capacityModel estimates a pool's capacity from its performance samples.
type capacityModel struct {
	spec    perf.Spec
	learner perf.Learner
	samples perf.Samples
	models  *perf.Models
	// targetLatencies holds the latency to plan for, in seconds, by objective.
	targetLatencies []float64
	// maxVerifiedLoad is the highest load at which the objectives were met.
	maxVerifiedLoad float64
	// minTrainedLoad and maxTrainedLoad bound the loads of the training samples that met the objectives.
	minTrainedLoad, maxTrainedLoad float64
	// queueingObserved means that some sample's latency includes queueing delay.
	queueingObserved bool

	newSampleCount, trainingInterval int // training is due when the first reaches the second
	training                         bool
	drift                            driftDetector
	capacities                       map[perf.Counts]float64
	mix                              perf.Mix
}

// driftDetector is a two-sided cumulative sum (CUSUM) test of the samples' residuals against reference,
// the model in use when both sums were last zero.
type driftDetector struct {
	slowerSum, fasterSum float64
	since                time.Time
	reference            *perf.Queueing
}

func (c *capacityModel) addSample(s perf.Sample) {
	c.samples.Add(c.spec, s)
	c.newSampleCount++
}

func (c *capacityModel) observeSample(s perf.Sample, step time.Duration) {
	if !s.Valid() {
		return
	}
	c.samples.Forget(s.Time.Add(-sampleRetentionSteps * step))
	c.addSample(s)
	if c.models == nil {
		return
	}
	if c.detectChangePoint(s) {
		c.samples.Forget(c.drift.since)
		c.drift, c.trainingInterval = driftDetector{}, 0
	}
	// Residuals are capped at q.Ceiling, since latency is uninformative under a long queue. A large
	// residual or a new maximum load shortens trainingInterval.
	q, load := c.models.Queueing[0], c.spec.Load(s.Point)
	residual := q.Miss(min(s.Latency[0], q.Ceiling), min(q.Latency(s.Point), q.Ceiling))
	if math.Abs(residual) > max(4*q.BusyNoise, 0.15) {
		c.trainingInterval = min(c.trainingInterval, max(minTrainingInterval, c.trainingInterval/4))
	}
	if c.meetsObjectives(s) && load > c.maxVerifiedLoad {
		if load > 1.03*c.maxVerifiedLoad {
			c.trainingInterval = min(c.trainingInterval, minTrainingInterval)
		}
		c.maxVerifiedLoad = load
		clear(c.capacities)
	}
}

func (c *capacityModel) detectChangePoint(s perf.Sample) bool {
	d := &c.drift
	if d.slowerSum == 0 && d.fasterSum == 0 {
		d.since, d.reference = s.Time, c.models.Queueing[0]
	}
	// Near saturation, latency is very sensitive to load, so the residual allows for a load error of
	// factor.
	residual := func(factor float64) float64 {
		p := s.Point
		p.Rate, p.Queue = p.Rate*factor, p.Queue*factor
		return d.reference.Miss(s.Latency[0], d.reference.Latency(p)) / max(2*d.reference.Noise, 0.1)
	}
	// A residual outside the trained load range is extrapolation error, not a change in the service.
	load := c.spec.Load(s.Point)
	if c.maxTrainedLoad == 0 || load < 0.8*c.minTrainedLoad {
		return false
	}
	if load <= 1.03*c.maxTrainedLoad {
		d.slowerSum = max(0, d.slowerSum+min(max(residual(1.1), -1), 2)-1)
	}
	d.fasterSum = max(0, d.fasterSum+min(max(-residual(0.9), -1), 2)-1)
	return max(d.slowerSum, d.fasterSum) >= changePointThreshold
}

func (c *capacityModel) meetsObjectives(s perf.Sample) bool {
	return c.meetsLatencyTargets(s) && s.Throughput >= 0.95*s.Rate
}

func (c *capacityModel) meetsLatencyTargets(s perf.Sample) bool {
	for objective, limit := range c.targetLatencies {
		if s.Latency[objective] > max(limit, c.spec.Objectives[objective]) {
			return false
		}
	}
	return s.Queue == 0
}

// Training returns a training job if one is due, or else nil. The job shares no mutable state with the
// planner. No other job is returned until Adopt is called.
func (p *Planner) Training() func() (*perf.Models, error) {
	c := &p.model
	if c.training || c.newSampleCount < max(c.trainingInterval, 1) ||
		c.models == nil && len(c.samples.All) < minTrainingSamples {
		return nil
	}
	c.training, c.newSampleCount = true, 0
	c.trainingInterval = min(max(c.trainingInterval*3/2, minTrainingInterval), maxTrainingInterval)
	learner, spec, samples, before := c.learner, c.spec, slices.Clone(c.samples.All), c.models
	return func() (*perf.Models, error) { return perf.Train(learner, spec, samples, before) }
}

// Adopt installs the result of a training job. models is nil if the job failed.
func (p *Planner) Adopt(models *perf.Models) {
	c := &p.model
	c.training = false
	if models == nil {
		return
	}
	c.models, c.capacities = models, map[perf.Counts]float64{}
	for objective, q := range models.Queueing {
		if q == nil {
			continue
		}
		// The target is below the objective by a noise margin. If the service time alone is near the
		// objective, scaling out cannot help, and the target only bounds the queueing delay.
		limit := c.spec.Objectives[objective]
		floor := q.Service * min(max(1.3*q.Service/limit, 1.15), 2)
		c.targetLatencies[objective] = max(limit*math.Exp(-min(2*q.BusyNoise, 0.5)), floor)
	}
	q := models.Queueing[0]
	c.queueingObserved = slices.ContainsFunc(c.samples.All, func(s perf.Sample) bool {
		return min(s.Latency[0], q.Latency(s.Point)) > 1.3*q.Service
	})
	c.minTrainedLoad, c.maxTrainedLoad = c.findVerifiedLoadRange(models.Samples)
	_, c.maxVerifiedLoad = c.findVerifiedLoadRange(c.samples.All)
	p.candidates = listCandidates(p.types, p.settings.Max, q.Capacities)
}

// findVerifiedLoadRange returns the range of the loads at which the objectives were met, or zeros.
func (c *capacityModel) findVerifiedLoadRange(samples []perf.Sample) (minLoad, maxLoad float64) {
	for _, s := range samples {
		if load := c.spec.Load(s.Point); c.meetsObjectives(s) {
			minLoad, maxLoad = min(cmp.Or(minLoad, load), load), max(maxLoad, load)
		}
	}
	return minLoad, maxLoad
}

// observeMix stores mix if any class's share has changed by more than 0.02.
func (c *capacityModel) observeMix(mix perf.Mix) {
	for class, share := range mix {
		if math.Abs(share-c.mix[class]) > 0.02 {
			c.mix = mix
			clear(c.capacities)
		}
	}
}

// computeSaturationRate returns the request rate that saturates counts.
func (c *capacityModel) computeSaturationRate(counts perf.Counts) float64 {
	return c.models.Queueing[0].Supply(counts, c.mix)
}

// computeUpperBound returns an upper bound on estimateCapacity(counts) that is cheap to compute.
func (c *capacityModel) computeUpperBound(counts perf.Counts) float64 {
	bound := c.computeSaturationRate(counts)
	if c.learner != perf.Combined && c.learner != perf.QueueingOnly {
		bound *= 2
	}
	if c.maxVerifiedLoad == 0 {
		return bound
	}
	// Any instance sustains 50% utilization at a concurrency of one.
	n := float64(counts.Total())
	extrapolated := c.maxVerifiedLoad * counts.Weigh(c.spec.Sizes) * extrapolationLimit * (n + 1) / n
	return min(bound, max(extrapolated, n/2/c.models.Queueing[0].Service))
}

// estimateCapacity returns the highest rate at which counts meets every objective, by bisection.
func (c *capacityModel) estimateCapacity(counts perf.Counts) float64 {
	capacity, known := c.capacities[counts]
	if known || counts.Total() == 0 {
		return capacity
	}
	for step := c.computeUpperBound(counts) / 2; step > c.computeUpperBound(counts)/1500; step /= 2 {
		if c.predictsWithinTargets(perf.Point{Counts: counts, Rate: capacity + step, Mix: c.mix}) {
			capacity += step
		}
	}
	c.capacities[counts] = capacity
	return capacity
}

func (c *capacityModel) predictsWithinTargets(p perf.Point) bool {
	for objective, model := range c.models.Latency {
		if model == nil || objective > 0 && p.Mix[objective-1] == 0 {
			continue
		}
		// With negligible queueing delay, scaling out cannot reduce the latency that model predicts.
		if q := c.models.Queueing[objective]; p.Rate < q.Supply(p.Counts, p.Mix)/2 && q.Latency(p) < 1.05*q.Service {
			continue
		}
		estimate := model.Predict(p)
		if !estimate.FellBack {
			estimate.Value *= math.Exp(estimate.LogStdDev)
		}
		if estimate.Value > c.targetLatencies[objective] {
			return false
		}
	}
	return true
}
