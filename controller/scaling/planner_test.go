package scaling

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"panacea/predictor/perf"
)

// One test instance meets the objective up to about 88 requests a second.
const trueCapacity = 88

func TestPlanner_LearnsCapacity(t *testing.T) {
	for _, policy := range []Policy{Predictive, Lazy} {
		for _, start := range []int{1, 14} {
			settings := testSettings()
			settings.Policy = policy
			p := newTestPool(t, settings, start)
			p.runSteps(120, 600)
			maxCount, violationCount := p.runSteps(30, 600)
			if maxCount < 7 || maxCount > 8 || violationCount > 0 {
				t.Errorf("%s from %d: %d instances and %d late steps, expected 7 or 8 and none: %s",
					policy, start, maxCount, violationCount, p.decision.Reason)
			}
			if each := p.planner.InstanceCapacity(p.decision.Counts); math.Abs(each/trueCapacity-1) > 0.12 {
				t.Errorf("%s from %d: InstanceCapacity is %.0f/s, expected about %d", policy, start, each, trueCapacity)
			}
		}
	}
}

func TestPlanner_MeetsObjectiveWithEveryLearner(t *testing.T) {
	// Five instances suffice. Kriging and MARS underestimate capacity on this pool, and overprovision.
	extraCounts := map[perf.Learner]int{"kriging": 1, "mars": 4}
	for _, learner := range perf.Learners() {
		settings := testSettings()
		settings.Learner = learner
		p := newTestPool(t, settings, 2)
		p.runSteps(80, 400)
		limit := 5 + extraCounts[learner]
		if maxCount, violationCount := p.runSteps(20, 400); maxCount < 5 || maxCount > limit || violationCount > 0 {
			t.Errorf("%s: %d instances and %d late steps, expected 5 to %d and none", learner, maxCount, violationCount, limit)
		}
	}
}

func TestPlanner_IsStableUnderNoisyLoad(t *testing.T) {
	p := newTestPool(t, testSettings(), 8)
	changes := 0
	for step := range 500 {
		before := p.decision.Counts
		p.runSteps(1, 600*(1+0.04*p.random.NormFloat64()))
		if step >= 200 && p.decision.Counts != before {
			changes++
		}
	}
	if changes > 8 {
		t.Errorf("%d changes in 300 steps of a constant load", changes)
	}
}

func TestPlanner_DoesNotScaleOutForLeak(t *testing.T) {
	for name, c := range map[string]struct {
		rate, noise float64
		life        int
	}{
		"quick":           {130, 0.04, 40},
		"hidden by noise": {180, 0.08, 40},
		"to saturation":   {180, 0.06, 250},
	} {
		settings := testSettings()
		settings.Min = 4
		p := newTestPool(t, settings, 4)
		// Without aging, three instances suffice. Each run ends at or above the objective.
		p.noise, p.slowdownPerStep, p.lifetimeSteps = c.noise, min(1.1, 340/c.rate-1)/float64(c.life), c.life
		p.random, p.standby = rand.New(rand.NewPCG(uint64(c.life), 3)), 1
		walk := rand.New(rand.NewPCG(5, 5))
		for step := range c.life + 80 {
			before := p.decision.Counts.Total()
			// In the first 20 steps, the forecast is too uncertain to plan without headroom.
			if desired, _ := p.runSteps(1, c.rate*(1+0.03*walk.NormFloat64())); desired > before && step >= 20 {
				t.Errorf("%s: at step %d the pool grew: %s", name, step, p.decision.Reason)
			}
		}
	}
}

func TestPlanner_ScalesOutAgingPoolWithLoad(t *testing.T) {
	p := newTestPool(t, testSettings(), 4)
	p.slowdownPerStep, p.lifetimeSteps = 0.005, 80
	p.runSteps(70, 200)
	for step := range 60 {
		p.runSteps(1, 200+5*float64(step))
	}
	if maxCount, _ := p.runSteps(1, 500); maxCount < 7 {
		t.Errorf("%d instances: %s", maxCount, p.decision.Reason)
	}
}

func TestPlanner_DoesNotScaleOutUnderConstantLoad(t *testing.T) {
	settings := testSettings()
	settings.Min = 4
	p := newTestPool(t, settings, 4)
	p.standby = 1
	p.runSteps(8, 0)
	p.runSteps(40, 130)
	if maxCount, _ := p.runSteps(300, 130); maxCount > 4 {
		t.Errorf("the pool grew to %d", maxCount)
	}
}

func TestPlanner_AgingBlocksScaleIn(t *testing.T) {
	p := newTestPool(t, testSettings(), 6)
	p.runSteps(60, 450)
	p.slowdownPerStep = 0.01
	for _, inst := range p.instances {
		inst.age = 1
	}
	for step := range 70 {
		p.runSteps(1, 450-3*float64(step))
	}
	// Three instances without aging would suffice, but these are 70% slower.
	if maxCount, _ := p.runSteps(1, 240); maxCount < 5 {
		t.Errorf("%d instances: %s", maxCount, p.decision.Reason)
	}
}

func TestPlanner_AdaptsToServiceTimeChange(t *testing.T) {
	p := newTestPool(t, testSettings(), 6)
	p.runSteps(80, 400)
	p.serviceTime = 0.06
	p.runSteps(40, 400)
	if maxCount, violationCount := p.runSteps(40, 400); maxCount < 8 || maxCount > 11 || violationCount > 0 {
		t.Errorf("slower: %d instances and %d late steps, expected about 8 and none: %s",
			maxCount, violationCount, p.decision.Reason)
	}
	p.serviceTime = 0.02
	p.runSteps(120, 400)
	if maxCount, violationCount := p.runSteps(20, 400); maxCount > 3 || violationCount > 0 {
		t.Errorf("faster: %d instances and %d late steps, expected 3 and none: %s", maxCount, violationCount, p.decision.Reason)
	}
}

func TestPlanner_ReportsUnreachableObjective(t *testing.T) {
	p := newTestPool(t, testSettings(), 4)
	p.serviceTime = 0.15
	p.runSteps(100, 30)
	if maxCount, _ := p.runSteps(20, 30); maxCount > 4 ||
		!strings.Contains(p.decision.Problem, "more instances cannot meet the objective") {
		t.Errorf("a slow service has %d instances, and the problem %q", maxCount, p.decision.Problem)
	}
	p = newTestPool(t, testSettings(), 4)
	if maxCount, _ := p.runSteps(60, 4000); maxCount != 30 ||
		!strings.Contains(p.decision.Problem, "the pool's maximum of 30") {
		t.Errorf("an overloaded pool has %d instances, and the problem %q", maxCount, p.decision.Problem)
	}
}

func TestPlanner_NeverScalesInOnMissingData(t *testing.T) {
	for _, policy := range []Policy{Predictive, Lazy, Rule} {
		for _, modify := range []func(*Reading){
			func(r *Reading) { r.Missing = "no data" },
			func(r *Reading) { r.Partial = "no data" },
		} {
			settings := testSettings()
			settings.Policy = policy
			p := newTestPool(t, settings, 8)
			p.runSteps(30, 600)
			before := p.decision.Counts.Total()
			for range 40 {
				r := p.sampler.Read(p.serveStep(0))
				modify(&r)
				p.applyDecision(r)
			}
			if d := p.decision; d.Counts.Total() < before || !strings.Contains(d.Reason, "no data") {
				t.Errorf("%s: from %d to %d instances: %s", policy, before, d.Counts.Total(), d.Reason)
			}
			p.runSteps(200, 0)
			if p.decision.Counts.Total() != 1 {
				t.Errorf("%s: with no load there are still %d instances: %s",
					policy, p.decision.Counts.Total(), p.decision.Reason)
			}
		}
	}
}

func TestPlanner_SelectsCheapestTypePerCapacity(t *testing.T) {
	for price, expected := range map[float64]int{2: 1, 9: 0} {
		settings := testSettings()
		settings.Types = []Type{
			{Name: "small", Price: 1, Size: 1, Max: 30},
			{Name: "large", Price: price, Size: 4, Max: 30},
		}
		p := newTestPool(t, settings, 8)
		p.sizes = []float64{1, 4}
		p.runSteps(120, 1000)
		if _, violationCount := p.runSteps(30, 1000); p.decision.Counts.MostCommon() != expected || violationCount > 0 {
			t.Errorf("large at %v: %s, with %d late steps", price, settings.Describe(p.decision.Counts), violationCount)
		}
	}
}

func TestPlanner_UsesMeasuredStartDelay(t *testing.T) {
	p := newTestPool(t, testSettings(), 2)
	p.bootSteps = 11
	for step := range 100 {
		p.runSteps(1, 100+10*float64(step))
	}
	if actual := p.planner.starts.estimateDelay(); actual != 12*testStep {
		t.Errorf("the delay is %v, expected %v", actual, 12*testStep)
	}
	var violationCount int
	for step := range 60 {
		_, n := p.runSteps(1, 1100+10*float64(step))
		violationCount += n
	}
	if violationCount > 0 {
		t.Errorf("%d late steps on a steady rise", violationCount)
	}
}

func TestPlanner_StandbysReduceHeadroom(t *testing.T) {
	var paid [2]int
	for i, standby := range []int{0, 3} {
		p := newTestPool(t, testSettings(), 8)
		p.standby, p.bootSteps = standby, 12
		walk, rate := rand.New(rand.NewPCG(3, 3)), 600.0
		for range 300 {
			rate += 15*walk.NormFloat64() + (600-rate)/50
			maxCount, _ := p.runSteps(1, rate)
			paid[i] += maxCount
		}
	}
	if paid[1] > paid[0]-100 {
		t.Errorf("%d active instance steps with standbys, and %d without", paid[1], paid[0])
	}
}

func TestPlanner_SizesForStrictestClass(t *testing.T) {
	var sizes []int
	for _, objective := range []time.Duration{100 * time.Millisecond, 50 * time.Millisecond} {
		settings := testSettings()
		settings.Classes = []Class{{Name: "search", Objective: objective}}
		p := newTestPool(t, settings, 6)
		for range 120 {
			r := p.sampler.Read(p.serveStep(600))
			r.Mix[0], r.Sample.Mix[0], r.Sample.Latency[1] = 0.3, 0.3, r.Sample.Latency[0]
			p.applyDecision(r)
		}
		sizes = append(sizes, p.decision.Counts.Total())
		if p.latency > objective.Seconds() {
			t.Errorf("latency is %.3f s, against %v", p.latency, objective)
		}
	}
	if sizes[1] <= sizes[0] {
		t.Errorf("the sizes are %v: the tighter class should need more", sizes)
	}
}
