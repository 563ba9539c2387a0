package scaling

import (
	"math"
	"testing"
	"time"

	"panacea/lb"
)

func TestSampler_ExcludesWarmingAgingAndOutlierInstances(t *testing.T) {
	for name, modify := range map[string]func(*Snapshot){
		"warming":       func(s *Snapshot) { s.Members[0].Warming = true },
		"aging limited": func(s *Snapshot) { s.Members[0].AgingLimited = true },
		"slow from the start": func(s *Snapshot) {
			target := s.Balancer.Targets["1"]
			target.Latency *= 3
			s.Balancer.Targets["1"] = target
		},
	} {
		p := newTestPool(t, testSettings(), 4)
		var r Reading
		for range 4 {
			s := p.serveStep(200)
			modify(&s)
			r = p.sampler.Read(s)
		}
		if r.Rate != 200 || r.Ready[0] != 4 || r.Sample.Counts[0] != 3 || math.Abs(r.Sample.Rate-150) > 1 ||
			r.Sample.Latency[0] > 0.05 {
			t.Errorf("%s: %+v", name, r)
		}
	}
}

func TestSampler_IncludesNoisyHealthyInstances(t *testing.T) {
	p := newTestPool(t, testSettings(), 6)
	p.noise = 0.15
	agingCount := 0
	for step := range 2000 {
		agingCount += p.sampler.Read(p.serveStep(330 + 200*math.Sin(float64(step)/100))).Aging
	}
	if share := float64(agingCount) / (6 * 2000); share > 0.1 {
		t.Errorf("healthy instances were left out of %.0f%% of the samples", 100*share)
	}
}

func TestSampler_KeepsBaselinesNearSaturation(t *testing.T) {
	p := newTestPool(t, testSettings(), 4)
	p.slowdownPerStep = 0.01
	for range 90 {
		p.sampler.Read(p.serveStep(180))
	}
	if r := p.sampler.Read(p.serveStep(195)); r.Aging != 4 {
		t.Errorf("after a little more load: %+v", r)
	}
}

func TestSampler_ExcludesAgedStandby(t *testing.T) {
	p := newTestPool(t, testSettings(), 4)
	p.slowdownPerStep = 0.01
	for range 80 {
		p.sampler.Read(p.serveStep(100))
	}
	p.instances = p.instances[1:]
	p.startInstance(0, -80)
	for range 10 {
		if r := p.sampler.Read(p.serveStep(100)); r.Sample.Valid() {
			t.Fatalf("an instance of twice the service time was sampled: %+v", r)
		}
	}
}

func TestSampler_DistinguishesBacklogFromStreams(t *testing.T) {
	p := newTestPool(t, testSettings(), 2)
	p.sampler.Read(p.serveStep(100))
	s := p.serveStep(100)
	target := s.Balancer.Targets["1"]
	target.InFlight += 5000
	s.Balancer.Targets["1"] = target
	if r := p.sampler.Read(s); r.Queue != 0 {
		t.Errorf("streams count as a queue of %.0f", r.Queue)
	}
	p.sampler.Read(p.serveStep(100))
	if r := p.sampler.Read(p.serveStep(240)); math.Abs(r.Queue-600) > 30 || r.Sample.Throughput != 200 {
		t.Errorf("40 too many a second for 15 s: %+v", r)
	}
}

func TestSampler_CountsOnlyLocalLoad(t *testing.T) {
	g, start := NewSampler(testObjective), time.Unix(0, 0)
	read := func(seconds int, o lb.Observation) Reading {
		return g.Read(Snapshot{Time: start.Add(time.Duration(seconds) * time.Second), Balancer: o})
	}
	if r := read(0, lb.Observation{Arrived: 500}); r.Missing == "" {
		t.Error("the first reading is not missing")
	}
	if r := read(10, lb.Observation{Arrived: 1500, Remotes: map[string]lb.Traffic{"b": {Requests: 300}}}); r.Rate != 70 {
		t.Errorf("the rate is %v, expected 70", r.Rate)
	}
	for _, o := range []lb.Observation{{Arrived: 3}, {Arrived: 9, Problem: "no socket"}, {Arrived: 20}} {
		start = start.Add(time.Minute)
		if r := read(0, o); r.Missing == "" {
			t.Errorf("%+v is not missing", o)
		}
	}
}

func TestSampler_IgnoresOpenStreams(t *testing.T) {
	readWithStreams := func(streamsPerStep int) (reading Reading) {
		p := newTestPool(t, testSettings(), 4)
		for step := range 4 {
			s := p.serveStep(200)
			target := s.Balancer.Targets["1"]
			target.Streams = step * streamsPerStep
			target.InFlight += target.Streams
			s.Balancer.Targets["1"] = target
			reading = p.sampler.Read(s)
		}
		return reading
	}
	if actual, expected := readWithStreams(1000).Sample, readWithStreams(0).Sample; actual != expected {
		t.Errorf("sample %+v, expected %+v", actual, expected)
	}
}
