package handover

import (
	"encoding/json"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"panacea/lb"
)

// stubBalancer has one target, "a", with a settable observation.
type stubBalancer struct {
	lb.Balancer
	target atomic.Pointer[lb.TargetObservation]
}

func newStubBalancer(target lb.TargetObservation) *stubBalancer {
	stub := new(stubBalancer)
	stub.target.Store(&target)
	return stub
}

func (*stubBalancer) Route(lb.Routing) {}

func (s *stubBalancer) Observe() lb.Observation {
	return lb.Observation{Targets: map[string]lb.TargetObservation{"a": *s.target.Load()}}
}

func TestJoin_AddsPredecessorCounters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		older, newer := newStubBalancer(lb.TargetObservation{Traffic: lb.Traffic{Requests: 100}}), newStubBalancer(lb.TargetObservation{})
		successor, predecessor := newProcessPair(t)
		go successor.Follow(map[string]lb.Balancer{"web": older}, nil)
		web := predecessor.Join("web", newer)
		web.Route(drainRouting)
		assertTarget := func(step string, expected lb.Traffic, unansweredFor time.Duration) {
			t.Helper()
			synctest.Sleep(time.Second)
			web.Observe()
			synctest.Sleep(5 * time.Second)
			if actual := web.Observe().Targets["a"]; actual.Traffic != expected || actual.UnansweredFor != unansweredFor {
				t.Errorf("%s: got %+v, expected %+v and UnansweredFor %v", step, actual, expected, unansweredFor)
			}
		}
		assertTarget("requests before the upgrade", lb.Traffic{}, 0)
		older.target.Store(&lb.TargetObservation{UnansweredFor: 3 * time.Second,
			Traffic: lb.Traffic{Requests: 103, ServerErrors: 2, Abandoned: 1}})
		assertTarget("requests after it", lb.Traffic{Requests: 3, ServerErrors: 2, Abandoned: 1}, 3*time.Second)
		newer.target.Store(&lb.TargetObservation{Traffic: lb.Traffic{Requests: 1}})
		if actual := web.Observe().Targets["a"].UnansweredFor; actual != 0 {
			t.Errorf("UnansweredFor is %v after a response to the successor", actual)
		}
		successor.Close()
		assertTarget("after the predecessor exited", lb.Traffic{Requests: 4, ServerErrors: 2, Abandoned: 1}, 0)
	})
}

func TestReports_KeepVersion1Format(t *testing.T) {
	const encoded = `{"web":{"a":2}}`
	observation := lb.Observation{Targets: map[string]lb.TargetObservation{"a": {Traffic: lb.Traffic{InFlight: 2}},
		"b": {Drained: true}}}
	if actual, err := json.Marshal(poolReports{"web": buildReport(lb.Observation{}, observation,
		false)}); string(actual) != encoded {
		t.Errorf("encoded as %s, error %v", actual, err)
	}
	var decoded poolReports
	if err := json.Unmarshal([]byte(encoded), &decoded); err != nil || decoded["web"]["a"] != (targetReport{InFlight: 2}) {
		t.Errorf("decoded as %+v, error %v", decoded, err)
	}
}
