package dispatch

import (
	"testing"
	"testing/synctest"
	"time"

	"panacea/lb"
)

func TestStreams_DoNotCountTowardsPerTarget(t *testing.T) {
	withPool(t, Policy{MaxPerTarget: 1}, 1, func(p *testPool) {
		p.startCall(KindStream, time.Minute)
		p.startCall(KindUnknown, time.Minute)
		idle := newCall()
		go p.Do(idle, attemptFunc(func(*Target[noopConnPool]) Outcome { //nolint:errcheck // Streams shows that it was admitted
			idle.SetBodyIdle(true)
			time.Sleep(time.Minute)
			return Served
		}))
		synctest.Wait()
		p.assertEqual("requests admitted beside a response", p.sendCalls(1, "", Served)["0"], 0)
		synctest.Sleep(minIdleBody)
		p.assertEqual("Streams", p.Observe().Targets["0"].Streams, 3)
		p.assertEqual("requests admitted beside an idle response", p.sendCalls(1, "", Served)["0"], 1)
		synctest.Sleep(time.Minute)
		p.assertEqual("Streams at the end", p.Observe().Targets["0"].Streams, 0)
	})
}

func TestSoleTargetDrain_ServesWhileStreamsProlongIt(t *testing.T) {
	withPool(t, Policy{}, 1, func(p *testPool) {
		p.routing.NoTargetTimeout = time.Minute
		stream := p.startCall(KindUnknown, 20*time.Second)
		p.setMode(0, lb.Drain, 30*time.Second)
		synctest.Sleep(2 * time.Second)
		started := time.Now()
		p.assertEqual("the request's error", <-p.startRequest(time.Millisecond), nil)
		p.assertEqual("its duration", time.Since(started), time.Millisecond)
		p.assertEqual("the stream's error", <-stream, nil)
		p.assertEqual("Drained", p.Observe().Targets["0"].Drained, true)
		p.assertEqual("a request after the drain", <-p.startRequest(time.Millisecond), ErrNoTarget)
	})
}

func TestUnansweredClock_PausesAfterEarlyCancellation(t *testing.T) {
	var clock unansweredClock
	start := time.Now()
	clock.addWaiter(start)
	clock.removeWaiter(start.Add(time.Millisecond), false)
	clock.addWaiter(start.Add(time.Hour))
	if elapsed := clock.read(start.Add(time.Hour + time.Millisecond)); elapsed != 2*time.Millisecond {
		t.Errorf("elapsed is %v, expected 2ms", elapsed)
	}
}

func TestServerErrors_Exclude501And505(t *testing.T) {
	withPool(t, Policy{}, 1, func(p *testPool) {
		for _, status := range []int{500, 501, 503, 505} {
			p.RecordResponseHead(p.targets[0], newCall(), "/", status, time.Millisecond, time.Now())
		}
		p.assertEqual("ServerErrors", p.Observe().Served.ServerErrors, 2)
	})
}
