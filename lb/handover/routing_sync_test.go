package handover

import (
	"encoding/json"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"panacea/internal/fleet"
	"panacea/lb"
)

// fakeBalancer is a balancer with one target, which drains once nothing is in flight.
type fakeBalancer struct {
	lb.Balancer
	mu       sync.Mutex
	mode     lb.Mode
	hold     time.Duration
	inFlight int
}

func (f *fakeBalancer) Route(r lb.Routing) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.mode, f.hold = r.Targets[0].Mode, r.NoTargetTimeout
}

func (f *fakeBalancer) Observe() lb.Observation {
	f.mu.Lock()
	defer f.mu.Unlock()
	return lb.Observation{Targets: map[string]lb.TargetObservation{
		"a": {Drained: f.mode == lb.Drain && f.inFlight == 0, Traffic: lb.Traffic{InFlight: f.inFlight}},
	}}
}

func newProcessPair(t *testing.T) (*Successor, *Predecessor) {
	older, newer := net.Pipe()
	p := newPredecessor(&channel{newer, json.NewDecoder(newer)})
	go p.runPollLoop()
	t.Cleanup(func() {
		older.Close()
		<-p.Gone()
	})
	return &Successor{channel: &channel{older, json.NewDecoder(older)}}, p
}

func assertDrainState(t *testing.T, when string, b lb.Balancer, drained bool, inFlight int) {
	t.Helper()
	if actual := b.Observe().Targets["a"]; actual.Drained != drained || actual.InFlight != inFlight {
		t.Errorf("%s: %+v, expected drained %t with %d in flight", when, actual, drained, inFlight)
	}
}

var drainRouting = lb.Routing{Targets: []lb.Target{{ID: "a", Mode: lb.Drain}}}

func TestDrain_WaitsForAllPredecessors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := &fakeBalancer{inFlight: 2}, &fakeBalancer{inFlight: 1}
		toSecond, fromFirst := newProcessPair(t)
		toThird, fromSecond := newProcessPair(t)
		go toSecond.Follow(map[string]lb.Balancer{"web": first}, nil)
		go toThird.Follow(map[string]lb.Balancer{"web": second}, fromFirst)
		web, added := fromSecond.Join("web", new(fakeBalancer)), fromSecond.Join("added", new(fakeBalancer))
		web.Route(drainRouting)
		added.Route(drainRouting)
		time.Sleep(time.Second)
		assertDrainState(t, "a pool that they never had", added, true, 0)
		assertDrainState(t, "both busy", web, false, 3)
		second.mu.Lock()
		second.inFlight = 0
		second.mu.Unlock()
		time.Sleep(time.Second)
		assertDrainState(t, "the first busy", web, false, 2)
		toSecond.Close()
		time.Sleep(time.Second)
		assertDrainState(t, "the first gone", web, true, 0)
	})
}

func TestDrain_TimesOutUnresponsivePredecessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, silent := newProcessPair(t)
		web := silent.Join("web", new(fakeBalancer))
		web.Route(drainRouting)
		assertDrainState(t, "before it has answered", web, false, 0)
		time.Sleep(stepTimeout + reportTimeout)
		assertDrainState(t, "after the timeout", web, true, 0)
	})
}

func TestFollow_NeverShortensHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := new(fakeBalancer)
		successor, predecessor := newProcessPair(t)
		go successor.Follow(map[string]lb.Balancer{"web": old}, nil)
		web := predecessor.Join("web", new(fakeBalancer))
		web.Route(lb.Routing{Targets: []lb.Target{{ID: "a", Mode: lb.Idle}}, NoTargetTimeout: time.Minute})
		synctest.Wait()
		web.Route(lb.Routing{Targets: []lb.Target{{ID: "a", Mode: lb.Serve}}, NoTargetTimeout: 2 * time.Second})
		synctest.Wait()
		if old.mode != lb.Serve || old.hold != time.Minute {
			t.Errorf("mode %d, hold %v", old.mode, old.hold)
		}
	})
}

// Version 1 messages must stay readable across releases.
func TestRoutingUpdates_DecodeVersion1(t *testing.T) {
	var actual routingUpdates
	err := json.Unmarshal([]byte(`{"web":{"hold_ns":5,"targets":[{"id":"vm/a","address":"h:1","run":{"pid":7},"mode":3,"weight":2,"deadline":"2030-01-01T00:00:00Z","verdict":"healthy"}]}}`), &actual)
	if err != nil {
		t.Fatal(err)
	}
	expected := lb.Target{ID: "vm/a", Address: "h:1", Mode: lb.Drain, Weight: 2,
		Deadline: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), InitialHealth: fleet.Healthy}
	expected.Run.PID = 7
	if r := actual["web"].decode(); r.NoTargetTimeout != 5 || r.Targets[0] != expected {
		t.Errorf("got %+v", r)
	}
}
