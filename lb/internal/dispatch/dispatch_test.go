package dispatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/lb"
	"panacea/lb/health"
)

type noopConnPool struct{}

func (noopConnPool) CloseIdle() {}
func (noopConnPool) Close()     {}

type attemptFunc func(*Target[noopConnPool]) Outcome

func (a attemptFunc) Attempt(t *Target[noopConnPool]) Outcome { return a(t) }

type interruptFunc func()

func (i interruptFunc) Interrupt() { i() }

// testPool is a dispatcher whose targets are named 0, 1 and so on.
type testPool struct {
	*Dispatcher[noopConnPool]
	*testing.T
	routing lb.Routing
	// checkErrors maps an address to the result of its health checks.
	checkErrors sync.Map
}

func withPool(t *testing.T, policy Policy, size int, test func(*testPool)) {
	synctest.Test(t, func(t *testing.T) {
		p := &testPool{T: t}
		if policy.MaxPerTarget == 0 {
			policy.MaxPerTarget, policy.MaxQueued = 1000, 1000
		}
		policy.Checker = &health.Checker{HealthCheck: config.Forwarding{}.WithDefaults().Health,
			Probe: func(_ context.Context, address string) error {
				found, _ := p.checkErrors.Load(address)
				err, _ := found.(error)
				return err
			}}
		p.Dispatcher = New(policy, func(*Target[noopConnPool]) noopConnPool { return noopConnPool{} },
			slog.New(slog.DiscardHandler))
		defer p.Close()
		for i := range size {
			p.routing.Targets = append(p.routing.Targets,
				lb.Target{ID: fmt.Sprint(i), Address: fmt.Sprint(i), Mode: lb.Serve})
		}
		p.applyRouting()
		test(p)
	})
}

func (p *testPool) applyRouting() {
	p.Route(p.routing)
	synctest.Wait()
}

func (p *testPool) setMode(i int, mode lb.Mode, within time.Duration) {
	p.routing.Targets[i].Mode, p.routing.Targets[i].Deadline = mode, time.Now().Add(within)
	p.applyRouting()
}

func newCall() *Call {
	c := new(Call)
	c.Reset(time.Now())
	return c
}

// sendCalls sends n sequential calls, and returns their count by target ID.
func (p *testPool) sendCalls(n int, session string, outcome Outcome) map[string]int {
	counts := map[string]int{}
	for range n {
		c := newCall()
		c.Session = session
		_ = p.Do(c, attemptFunc(func(t *Target[noopConnPool]) Outcome { counts[t.ID]++; return outcome }))
	}
	return counts
}

// startRequest starts a call that lasts for length unless it is aborted.
func (p *testPool) startRequest(length time.Duration) <-chan error {
	return p.startCall(KindRequest, length)
}

func (p *testPool) startCall(kind CallKind, length time.Duration) <-chan error {
	result, c := make(chan error, 1), newCall()
	go func() {
		result <- p.Do(c, attemptFunc(func(t *Target[noopConnPool]) Outcome {
			t.Classify(c, kind)
			aborted := make(chan struct{})
			c.AddInterrupter(interruptFunc(func() { close(aborted) }))
			select {
			case <-aborted:
				return Failed
			case <-time.After(length):
				return Served
			}
		}))
	}()
	synctest.Wait()
	return result
}

func (p *testPool) assertEqual(description string, actual, desired any) {
	p.Helper()
	if fmt.Sprint(actual) != fmt.Sprint(desired) {
		p.Errorf("%s: got %v, expected %v", description, actual, desired)
	}
}

func (p *testPool) assertNear(description string, actual int, desired, tolerance float64) {
	p.Helper()
	if math.Abs(float64(actual)-desired) > tolerance {
		p.Errorf("%s: got %d, expected %.0f ± %.0f", description, actual, desired, tolerance)
	}
}

func TestPick_SharesFollowWeights(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		withPool(t, Policy{LeastRequests: seed%2 == 0}, 2+random.IntN(6), func(p *testPool) {
			total := 0.0
			for i := range p.routing.Targets {
				p.routing.Targets[i].Weight = 0.2 + 4*random.Float64()
				total += p.routing.Targets[i].Weight
			}
			p.applyRouting()
			counts := p.sendCalls(1000, "", Served)
			for _, target := range p.routing.Targets {
				p.assertNear(fmt.Sprint("seed ", seed, ", target ", target.ID), counts[target.ID],
					1000*target.Weight/total, 4)
			}
		})
	}
}

func TestLeastRequests_AvoidsBusyTarget(t *testing.T) {
	withPool(t, Policy{LeastRequests: true}, 2, func(p *testPool) {
		p.setMode(1, lb.Idle, 0)
		slow := p.startRequest(time.Second)
		p.setMode(1, lb.Serve, 0)
		p.assertEqual("calls", p.sendCalls(10, "", Served), "map[1:10]")
		p.assertEqual("the slow call's error", <-slow, nil)
	})
}

func TestSlowStart_RampsUpNewTargets(t *testing.T) {
	withPool(t, Policy{SlowStart: 10 * time.Second}, 2, func(p *testPool) {
		p.assertNear("at the first routing", p.sendCalls(1000, "", Served)["1"], 500, 2)
		p.routing.Targets[1].Run.PID++
		p.applyRouting()
		for _, weight := range []float64{minSlowStartFactor, 0.5, 1, 1} {
			p.assertNear("a new run", p.sendCalls(1000, "", Served)["1"], 1000*weight/(1+weight), 3)
			time.Sleep(5 * time.Second)
		}
	})
}

func TestFailover(t *testing.T) {
	withPool(t, Policy{}, 3, func(p *testPool) {
		p.setMode(1, lb.Reserve, 0)
		p.setMode(2, lb.Idle, 0)
		setCheckError := func(address string, err error) map[string]int {
			p.checkErrors.Store(address, err)
			time.Sleep(10 * time.Second)
			return p.sendCalls(3, "", Served)
		}
		p.assertEqual("all healthy", setCheckError("0", nil), "map[0:3]")
		p.assertEqual("failover to the reserve", setCheckError("0", errors.New("503")), "map[1:3]")
		p.assertEqual("all checks failing", setCheckError("1", errors.New("503")), "map[0:3]")
		p.assertEqual("connection refused", setCheckError("0", syscall.ECONNREFUSED), "map[]")
		p.assertEqual("recovery", setCheckError("0", nil), "map[0:3]")
	})
}

func TestRetry_AttemptsByOutcome(t *testing.T) {
	for _, c := range []struct {
		outcome      Outcome
		safe, unsafe int
	}{{Unsent, 4, 4}, {NoResponse, maxSends, 1}, {StaleConn, maxSends, 1}, {Failed, 1, 1}, {ServerError, 1,
		1}, {Abandoned, 1, 1}} {
		for repeatable, desired := range map[bool]int{true: c.safe, false: c.unsafe} {
			withPool(t, Policy{}, 6, func(p *testPool) {
				call, attempts := newCall(), 0
				call.Retryable = repeatable
				_ = p.Do(call, attemptFunc(func(*Target[noopConnPool]) Outcome { attempts++; return c.outcome }))
				p.assertEqual(fmt.Sprint("outcome ", c.outcome, ", repeatable ", repeatable), attempts, desired)
			})
		}
	}
}

func TestRetry_IsLimitedByBudget(t *testing.T) {
	withPool(t, Policy{}, 6, func(p *testPool) {
		for range 2000 {
			c := newCall()
			c.Retryable = true
			_ = p.Do(c, attemptFunc(func(*Target[noopConnPool]) Outcome { return NoResponse }))
		}
		p.assertNear("retries", int(p.Observe().Retried), 200+2000/5, 2)
	})
}

func TestEjection_KeepsHalfAndExpires(t *testing.T) {
	for size := 1; size <= 6; size++ {
		withPool(t, Policy{}, size, func(p *testPool) {
			p.sendCalls(100, "", ServerError)
			p.assertEqual("targets left", len(p.sendCalls(100, "", Served)), (size+1)/2)
			time.Sleep(minEjectionTime)
			synctest.Wait()
			p.assertEqual("targets later", len(p.sendCalls(100, "", Served)), size)
		})
	}
}

func TestQueue_LimitsLengthAndWait(t *testing.T) {
	withPool(t, Policy{MaxPerTarget: 1, MaxQueued: 2, QueueTimeout: time.Second}, 1, func(p *testPool) {
		began := time.Now()
		first, second, third := p.startRequest(time.Second/2), p.startRequest(time.Minute), p.startRequest(0)
		p.assertEqual("queue full", fmt.Sprint(<-p.startRequest(0), time.Since(began)),
			fmt.Sprint(ErrOverloaded, time.Duration(0)))
		p.assertEqual("queue timeout", fmt.Sprint(<-third, time.Since(began)), fmt.Sprint(ErrOverloaded, time.Second))
		p.assertEqual("the others", errors.Join(<-first, <-second), nil)
		p.assertEqual("refused", p.Observe().Refused, 2)
	})
}

func TestHold_QueuesCallsDuringRestart(t *testing.T) {
	withPool(t, Policy{QueueTimeout: time.Second}, 1, func(p *testPool) {
		p.routing.NoTargetTimeout = time.Minute
		p.setMode(0, lb.Drain, 0)
		early := p.startRequest(0)
		time.Sleep(30 * time.Second)
		late := p.startRequest(0)
		p.assertEqual("after the hold timeout", <-early, ErrNoTarget)
		p.routing.Targets[0].Run.PID++
		p.setMode(0, lb.Serve, 0)
		p.assertEqual("within the hold timeout", <-late, nil)
	})
}

func TestDrain_AbortsGraduallyAtDeadline(t *testing.T) {
	withPool(t, Policy{}, 1, func(p *testPool) {
		for range 100 {
			p.startRequest(time.Hour)
		}
		p.setMode(0, lb.Drain, time.Minute)
		time.Sleep(time.Minute - time.Millisecond)
		for _, desired := range []float64{100, 50, 0} {
			p.assertNear("streams", p.Observe().Served.InFlight, desired, 0)
			time.Sleep(abortWindow / 2)
		}
		o := p.Observe().Targets["0"]
		p.assertEqual("drained, cut, failed", fmt.Sprint(o.Drained, o.Cut, o.Failed), "true 100 0")
	})
}

func TestDrain_SkipsStreamsAndSessionsDuringOutage(t *testing.T) {
	withPool(t, Policy{Sticky: true}, 2, func(p *testPool) {
		p.setMode(1, lb.Reserve, 0)
		oldConnection, oldRequest := p.startCall(KindUnknown, time.Hour), p.startRequest(time.Minute+3*time.Second)
		time.Sleep(time.Minute)
		socket, newConnection := p.startCall(KindStream, time.Hour), p.startCall(KindUnknown, 2*time.Second)
		p.setMode(0, lb.Drain, 20*time.Second)
		time.Sleep(time.Second)
		p.assertEqual("open while another serves", p.Observe().Served.InFlight, 4)
		p.setMode(1, lb.Idle, 0)
		began := time.Now()
		p.assertEqual("streams", fmt.Sprint(<-socket, <-oldConnection, time.Since(began)),
			fmt.Sprint(ErrDrained, ErrDrained, time.Duration(0)))
		p.assertEqual("what may be requests", errors.Join(<-newConnection, <-oldRequest), nil)
		p.assertEqual("drained after", fmt.Sprint(p.Observe().Targets["0"].Drained, time.Since(began)), "true 2s")
	})
}

func TestDrain_MovesSessionsGradually(t *testing.T) {
	withPool(t, Policy{Sticky: true}, 2, func(p *testPool) {
		p.RecordResponseHead(p.targets[0], newCall(), "/", 200, time.Millisecond, time.Now())
		p.setMode(0, lb.Drain, time.Minute)
		time.Sleep(time.Minute - 2*sessionMargin)
		for _, c := range []struct{ stay, slack float64 }{{999, 1}, {500, 150}, {0, 0}} {
			p.assertNear("sessions that stay", p.sendCalls(1000, computeSessionID("0"), Served)["0"], c.stay, c.slack)
			p.assertEqual("drained", p.Observe().Targets["0"].Drained, c.stay == 0)
			time.Sleep(sessionMargin / 2)
		}
	})
}

func TestRemotes_ReceiveShareAndDoNotForward(t *testing.T) {
	withPool(t, Policy{}, 1, func(p *testPool) {
		p.routing.Remotes = []lb.Remote{{Site: "far", Share: 0.25}}
		p.applyRouting()
		p.assertNear("sent to the remote", p.sendCalls(2000, "", Served)["far"], 500, 150)
		p.sendCalls(200, "", ServerError)
		p.assertEqual("with the site ejected", p.sendCalls(20, "", Served), "map[0:20]")
		p.setMode(0, lb.Idle, 0)
		p.assertEqual("with nothing else", p.sendCalls(20, "", Served), "map[far:20]")
		remoteCall := newCall()
		remoteCall.FromRemote = true
		p.assertEqual("call from another site",
			p.Do(remoteCall, attemptFunc(func(*Target[noopConnPool]) Outcome { return Served })), ErrNoTarget)
	})
}

func TestLatency_CountsByBucketAndClass(t *testing.T) {
	withPool(t, Policy{}, 1, func(p *testPool) {
		p.routing.Classes = []string{"/api", "/"}
		p.applyRouting()
		p.RecordResponseHead(p.targets[0], newCall(), "/api/x", 200, time.Millisecond, time.Now())
		p.RecordResponseHead(p.targets[0], newCall(), "/", 200, time.Minute, time.Now())
		o := p.Observe()
		p.assertEqual("histogram", o.Latencies, "{2 60.001 [0 1 1 1 1 1 1 1 1 1 1 1 1 1 1]}")
		p.assertEqual("classes", fmt.Sprint(o.Classes[0].Latency, o.Classes[1].Latency), "1ms 1m0s")
	})
}

// Under random routing changes, a drained target gets no call until it serves again, no target exceeds MaxPerTarget,
// every call is counted, and counters are monotonic.
func TestRandomRouting_KeepsInvariants(t *testing.T) {
	for seed := range uint64(10) {
		withPool(t, Policy{LeastRequests: true, Sticky: seed%2 == 0, MaxPerTarget: 3, MaxQueued: 4,
			QueueTimeout: time.Second}, 3, func(p *testPool) {
			var drainedTargets sync.Map
			var ended atomic.Uint64
			var clients sync.WaitGroup
			for client := range uint64(12) {
				clients.Go(func() {
					for random := rand.New(rand.NewPCG(seed, client)); ended.Load() < 600; ended.Add(1) {
						p.sendRandomCall(random, &drainedTargets)
					}
				})
			}
			var before lb.Observation
			for random := rand.New(rand.NewPCG(seed, 99)); ended.Load() < 600; time.Sleep(10 * time.Millisecond) {
				o := p.Observe()
				p.assertEqual("counters grow", o.Served.Requests >= before.Served.Requests &&
					o.Served.Failed >= before.Served.Failed, true)
				before = o
				target := &p.routing.Targets[random.IntN(3)]
				drainedTargets.Store(target.ID, o.Targets[target.ID].Drained)
				if random.IntN(3) == 0 {
					drainedTargets.Delete(target.ID)
					target.Run.PID += random.IntN(2)
					target.Mode, target.Deadline = []lb.Mode{lb.Serve, lb.Serve, lb.Reserve,
						lb.Drain}[random.IntN(4)], time.Now().Add(50*time.Millisecond)
					p.Route(p.routing)
				}
			}
			clients.Wait()
			o := p.Observe()
			p.assertEqual("arrived, in flight, queued", fmt.Sprint(o.Arrived, o.Served.InFlight, o.Queued),
				fmt.Sprint(ended.Load(), 0, 0))
		})
	}
}

func (p *testPool) sendRandomCall(random *rand.Rand, drainedTargets *sync.Map) {
	time.Sleep(10 * time.Millisecond)
	c, sends := newCall(), 0
	c.Retryable, c.Session = random.IntN(2) == 0, computeSessionID(fmt.Sprint(random.IntN(6)))
	_ = p.Do(c, attemptFunc(func(t *Target[noopConnPool]) Outcome {
		p.assertEqual("within the limit", t.load.Load() <= 3, true)
		if drained, _ := drainedTargets.Load(t.ID); drained == true {
			p.Errorf("target %s got a call once drained", t.ID)
		}
		time.Sleep(time.Duration(random.IntN(4)) * 10 * time.Millisecond)
		outcome := []Outcome{Served, Served, Served, ServerError, Unsent, NoResponse, StaleConn}[random.IntN(7)]
		if outcome != Unsent {
			sends++
		}
		if outcome <= ServerError {
			p.RecordResponseHead(t, newCall(), "/", 200, time.Millisecond, time.Now())
		}
		return outcome
	}))
	p.assertEqual("sent only as often as is safe", sends <= 1 || c.Retryable && sends <= maxSends, true)
}

func TestInitialHealth_AppliesUntilFirstCheck(t *testing.T) {
	for _, inherited := range []fleet.Health{fleet.Healthy, fleet.Unhealthy} {
		withPool(t, Policy{}, 0, func(p *testPool) {
			blockingProbe := func(ctx context.Context, _ string) error { <-ctx.Done(); return ctx.Err() }
			p.SetPolicy(Policy{MaxPerTarget: 1,
				Checker: &health.Checker{HealthCheck: p.policy.Checker.HealthCheck, Probe: blockingProbe}})
			p.routing.Targets = []lb.Target{{ID: "0", Mode: lb.Serve, InitialHealth: inherited}}
			p.applyRouting()
			p.assertEqual("health", p.Observe().Targets["0"].Health, inherited)
			p.assertEqual("calls to an instance that was "+string(inherited), p.sendCalls(1, "", Served)["0"], 1)
		})
	}
}
