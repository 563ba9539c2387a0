package scaling

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/testutil"
	"panacea/lb"
	"panacea/predictor/perf"
)

const (
	testStep      = 15 * time.Second
	testObjective = 100 * time.Millisecond
)

func testSettings() Settings {
	return Settings{
		Policy: Predictive, Learner: perf.Combined, Step: testStep, Objective: testObjective,
		Min: 1, Max: 30, Utilization: DefaultUtilization,
	}
}

// A testPool is instances with queues of their own behind a balancer's counters. With the
// service time at 40 ms, one of size 1 is saturated at 100 requests a second.
type testPool struct {
	t           *testing.T
	planner     *Planner
	sampler     *Sampler
	random      *rand.Rand
	now         time.Time
	bootSteps   int
	standby     int
	serviceTime float64
	sizes       []float64
	noise       float64
	// slowdownPerStep is the relative increase in service time per step, and lifetimeSteps the age at
	// which a run is rejuvenated.
	slowdownPerStep float64
	lifetimeSteps   int

	instances []*testInstance
	started   int
	arrived   float64
	served    uint64
	latency   float64
	decision  Decision
}

type testInstance struct {
	id             string
	typeIndex, age int // age is negative while it starts
	backlog        float64
	observation    lb.TargetObservation
}

func newTestPool(t *testing.T, settings Settings, instances int) *testPool {
	p := &testPool{
		t: t, planner: NewPlanner(settings), sampler: NewSampler(settings.Objective),
		random: rand.New(rand.NewPCG(1, 2)),
		now:    time.Unix(1e9, 0), bootSteps: 4, serviceTime: 0.04, sizes: []float64{1}, noise: 0.03,
	}
	for range instances {
		p.startInstance(0, 0)
	}
	return p
}

func (p *testPool) startInstance(typeIndex, delay int) {
	p.started++
	observation := lb.TargetObservation{Run: fleet.RunID{PID: p.started}, Health: fleet.Healthy}
	inst := &testInstance{id: fmt.Sprint(p.started), typeIndex: typeIndex, age: -delay, observation: observation}
	p.instances = append(p.instances, inst)
}

// runSteps simulates steps at rate. It returns the maximum desired count, and the number of steps that
// missed the objective.
func (p *testPool) runSteps(steps int, rate float64) (maxCount, violationCount int) {
	for range steps {
		p.applyDecision(p.sampler.Read(p.serveStep(rate)))
		maxCount = max(maxCount, p.decision.Counts.Total())
		if p.latency > testObjective.Seconds() {
			violationCount++
		}
	}
	return maxCount, violationCount
}

func (p *testPool) serveStep(rate float64) Snapshot {
	p.now, p.arrived, p.latency = p.now.Add(testStep), p.arrived+rate*testStep.Seconds(), 0
	s := Snapshot{Time: p.now}
	s.Balancer = lb.Observation{Arrived: uint64(p.arrived), Targets: map[string]lb.TargetObservation{}}
	var size float64
	for _, inst := range p.instances {
		inst.age++
		if inst.age > 0 {
			size += p.sizes[inst.typeIndex]
		}
	}
	for _, inst := range p.instances {
		m := Member{ID: inst.id, Type: inst.typeIndex, Role: Startable}
		if inst.age > 0 {
			m.Role = Serving
			p.latency += p.serveRequests(inst, rate*p.sizes[inst.typeIndex]/size) * p.sizes[inst.typeIndex] / size
		}
		s.Members, s.Balancer.Targets[inst.id] = append(s.Members, m), inst.observation
	}
	s.Balancer.Served.Requests = p.served
	return s
}

func (p *testPool) serveRequests(inst *testInstance, rate float64) (latency float64) {
	service, workers := p.serviceTime*(1+p.slowdownPerStep*float64(inst.age)), 4*p.sizes[inst.typeIndex]
	supply, seconds := workers/service, testStep.Seconds()
	answered := min(supply*seconds, rate*seconds+inst.backlog)
	inst.backlog = min(inst.backlog+rate*seconds-answered, 10*supply)
	busy := min(rate/supply, 0.99)
	latency = service + service*math.Pow(busy, math.Sqrt(2*(workers+1))-1)/(workers*(1-busy)) + inst.backlog/supply
	p.served += uint64(math.Round(answered))
	inst.observation.Requests += uint64(math.Round(answered))
	inst.observation.Latency += time.Duration(math.Round(answered) * latency * math.Exp(p.noise*p.random.NormFloat64()) * 1e9)
	inst.observation.InFlight = int(inst.backlog + service*rate)
	return latency
}

func (p *testPool) applyDecision(r Reading) {
	r.Available, r.Standby[0], r.Boot = perf.Counts{}, p.standby, time.Duration(p.bootSteps)*testStep
	p.decision = p.planner.Step(r)
	trainIfDue(p.t, p.planner)
	if p.decision.Counts.Total() == 0 {
		return
	}
	var actual perf.Counts
	slices.Reverse(p.instances) // the oldest go first
	p.instances = slices.DeleteFunc(p.instances, func(inst *testInstance) bool {
		actual[inst.typeIndex]++
		return actual[inst.typeIndex] > p.decision.Counts[inst.typeIndex]
	})
	slices.Reverse(p.instances)
	for typeIndex, desired := range p.decision.Counts {
		for i := range desired - actual[typeIndex] {
			if i < p.standby {
				p.startInstance(typeIndex, 0)
			} else {
				p.startInstance(typeIndex, p.bootSteps)
			}
		}
	}
	if oldest := p.instances[0]; p.lifetimeSteps > 0 && oldest.age >= p.lifetimeSteps {
		p.instances = p.instances[1:]
		p.startInstance(oldest.typeIndex, 0)
	}
}

func trainIfDue(t testing.TB, p *Planner) {
	if job := p.Training(); job != nil {
		models, err := job()
		testutil.Must(t, err)
		p.Adopt(models)
	}
}
