package perf

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/optimize"
)

// Queueing models a pool as a multi-server queue. The waiting time is Sakasegawa's approximation.
type Queueing struct {
	// Service is the latency of an idle pool, in seconds.
	Service float64 `json:"service"`
	// Capacities is the rate that saturates one instance of each type.
	Capacities []float64 `json:"capacities"`
	// Workers is an instance's effective concurrency. The higher it is, the later and more sharply latency rises.
	Workers float64 `json:"workers"`
	// Sharing is 1 if all instances behave as if they shared one queue, and 0 if each has its own.
	Sharing float64 `json:"sharing"`
	// Costs is the logarithm of the work in a request of each class, over one in no class.
	Costs []float64 `json:"costs,omitempty"`
	// Noise is the standard deviation of the residual in log latency, and BusyNoise the same for samples in which
	// requests queue.
	Noise     float64 `json:"noise"`
	BusyNoise float64 `json:"busy_noise"`
	// Ceiling is the latency, far above the objective, beyond which errors are down-weighted.
	Ceiling float64 `json:"ceiling"`
}

// Supply is the rate that saturates the pool.
func (q *Queueing) Supply(counts Counts, mix Mix) float64 {
	work := 1.0
	for class, cost := range q.Costs {
		work += mix[class] * math.Expm1(cost)
	}
	return counts.Weigh(q.Capacities) / work
}

// Latency is the mean at p, in seconds.
func (q *Queueing) Latency(p Point) float64 {
	supply := q.Supply(p.Counts, p.Mix)
	utilization := p.Rate / supply
	wait := q.Ceiling * utilization // a saturated pool has no steady state
	if utilization < 1 {
		servers := q.Workers * math.Exp(q.Sharing*math.Log(float64(p.Counts.Total())))
		wait = min(wait, q.Service*math.Exp(math.Log(utilization)*(math.Sqrt(2*(servers+1))-1))/(servers*(1-utilization)))
	}
	return q.Service + wait + p.Queue/supply
}

// Miss returns the residual in log latency, down-weighted above Ceiling.
func (q *Queueing) Miss(measured, predicted float64) float64 {
	if measured <= q.Ceiling && predicted <= q.Ceiling {
		return math.Log(measured / predicted)
	}
	flatten := func(latency float64) float64 {
		over := math.Log(latency / q.Ceiling)
		return min(over, over/5)
	}
	return flatten(measured) - flatten(predicted)
}

// The priors of a fit. priorHeadroom is the capacity divided by the highest observed load.
const priorWorkers, priorHeadroom = 4, 1.7

// A queueingFit searches the logarithms of the service time, workers and capacities, the sharing,
// and the classes' costs.
type queueingFit struct {
	spec      Spec
	objective int
	samples   []Sample
	previous  *Queueing
	model     Queueing
	// The least latency and the highest load among the samples.
	minLatency, maxLoad float64
}

// fitQueueing needs at least one sample. Parameters that the samples do not determine stay near the previous
// model, which may be nil.
func fitQueueing(spec Spec, objective int, samples []Sample, before *Queueing) *Queueing {
	f := queueingFit{spec: spec, objective: objective, samples: samples, previous: before, minLatency: math.Inf(1)}
	for _, s := range samples {
		f.minLatency, f.maxLoad = min(f.minLatency, s.Latency[objective]), max(f.maxLoad, spec.Load(s.Point))
	}
	f.model = Queueing{
		Capacities: make([]float64, len(spec.Sizes)),
		Costs:      make([]float64, len(spec.Objectives)-1),
		Ceiling:    3 * max(spec.Objectives[objective], f.minLatency),
	}
	best, minLoss := f.minimize(f.findInitialParameters())
	// Samples that never exceed the objective also fit a pool that is just below saturation, which would then
	// never be given more load. So a second search starts from a model with headroom.
	if !slices.ContainsFunc(samples, func(s Sample) bool { return s.Latency[objective] > spec.Objectives[objective] }) {
		if withHeadroom, loss := f.minimize(encodeParameters(0.9*f.minLatency, priorWorkers, 0.5, spec.Sizes,
			priorHeadroom*f.maxLoad, make([]float64, len(f.model.Costs)))); loss < minLoss+1 {
			best = withHeadroom
		}
	}
	f.setParameters(best)
	f.measureNoise()
	return &f.model
}

func (f *queueingFit) minimize(x []float64) (_ []float64, loss float64) {
	settings := optimize.Settings{FuncEvaluations: 100 * len(x),
		Converger: &optimize.FunctionConverge{Absolute: 0.02, Iterations: 10 * len(x)}}
	if result, err := optimize.Minimize(optimize.Problem{Func: f.computeLoss}, x, &settings,
		&optimize.NelderMead{SimplexSize: 0.1}); err == nil {
		x = result.X
	}
	return x, f.computeLoss(x)
}

func encodeParameters(service, workers, sharing float64, capacities []float64, scale float64, costs []float64) []float64 {
	x := []float64{math.Log(service), math.Log(workers), sharing}
	for _, capacity := range capacities {
		x = append(x, math.Log(capacity*scale))
	}
	return append(x, costs...)
}

// findInitialParameters returns the best of a coarse grid and the previous model.
func (f *queueingFit) findInitialParameters() (best []float64) {
	minLoss := math.Inf(1)
	try := func(service, workers, sharing float64, capacities []float64, scale float64, costs []float64) {
		x := encodeParameters(service, workers, sharing, capacities, scale, costs)
		if loss := f.computeLoss(x); loss < minLoss || best == nil {
			best, minLoss = x, loss
		}
	}
	if b := f.previous; b != nil {
		try(b.Service, b.Workers, b.Sharing, b.Capacities, 1, b.Costs)
		try(f.minLatency, b.Workers, b.Sharing, b.Capacities, b.Service/f.minLatency, b.Costs)
	}
	none := make([]float64, len(f.model.Costs))
	for _, service := range []float64{f.minLatency * 1.05, min(f.minLatency, f.spec.Objectives[f.objective]) / 2} {
		for _, workers := range []float64{1.5, 8} {
			for _, scale := range []float64{0.3, 0.5, 0.7, 0.85, 0.95, 1.05, 1.2, 1.6, 3} {
				try(service, workers, 0.7, f.spec.Sizes, f.maxLoad*scale, none)
			}
		}
	}
	return best
}

func (f *queueingFit) setParameters(x []float64) {
	m := &f.model
	m.Service, m.Workers, m.Sharing = math.Exp(x[0]), math.Exp(min(max(x[1], 0), 7)), min(max(x[2], 0), 1)
	for i := range m.Capacities {
		m.Capacities[i] = math.Exp(x[3+i])
	}
	copy(m.Costs, x[3+len(m.Capacities):])
}

// computeLoss is a negative log posterior, with Laplace errors so that an outlier has little influence.
func (f *queueingFit) computeLoss(x []float64) float64 {
	f.setParameters(x)
	var sum float64
	for i := range f.samples {
		s := &f.samples[i]
		residual := math.Abs(f.model.Miss(s.Latency[f.objective], f.model.Latency(s.Point)))
		if s.Queue > 0 { // a pool with a backlog shows its capacity directly
			residual = residual/4 + math.Abs(math.Log(s.Throughput/f.model.Supply(s.Counts, s.Mix)))
		}
		sum += residual
	}
	const minError, maxEffectiveSamples = 0.003, 60
	n := float64(len(f.samples))
	return min(n, maxEffectiveSamples)*math.Log(sum/n+minError) + f.computePriorPenalty(x)
}

func (f *queueingFit) computePriorPenalty(x []float64) float64 {
	penalty := func(distance, deviation float64) float64 { return distance * distance / (2 * deviation * deviation) }
	m := &f.model
	// The prior assumes that the objective is attainable, and that a pool with no queueing delay has headroom.
	capacity := priorHeadroom * f.maxLoad
	if b := f.previous; b != nil {
		capacity = max(capacity, b.Capacities[0]/f.spec.Sizes[0]*b.Service/m.Service)
	}
	base := x[3] - math.Log(f.spec.Sizes[0])
	tight := math.Log(2 * m.Service / f.spec.Objectives[f.objective])
	sum := penalty(max(tight, 0), 0.25) + penalty(min(tight, 0), 3) +
		penalty(base-math.Log(capacity), 1) + penalty(x[1]-math.Log(priorWorkers), 1.5) + penalty(x[2]-0.7, 0.7)
	for i, size := range f.spec.Sizes {
		sum += penalty(x[3+i]-math.Log(size)-base, 0.5)
	}
	for _, cost := range m.Costs {
		sum += penalty(cost, 1)
	}
	return sum
}

func (f *queueingFit) measureNoise() {
	m := &f.model
	var all, busy []float64
	for _, s := range f.samples {
		predicted := m.Latency(s.Point)
		residual := math.Abs(m.Miss(s.Latency[f.objective], predicted))
		all = append(all, residual)
		if predicted > 1.2*m.Service && predicted < m.Ceiling && s.Queue == 0 {
			busy = append(busy, residual)
		}
	}
	m.Noise = estimateStdDev(all)
	m.BusyNoise = max(m.Noise, estimateStdDev(busy))
}

// estimateStdDev estimates a standard deviation from absolute errors, robustly against outliers.
func estimateStdDev(residuals []float64) float64 {
	if len(residuals) < 5 {
		return 0
	}
	slices.Sort(residuals)
	return residuals[len(residuals)*68/100]
}
