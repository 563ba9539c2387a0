package proxy_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"panacea/internal/config"
	"panacea/internal/testutil"
	"panacea/lb"
)

func checkOnlySafeRetries(t testing.TB, e proxyVariant) {
	var sent atomic.Int32
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		_, _ = io.ReadAll(q.Body)
		if q.URL.Path == "/" && sent.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, "ok")
	})
	for method, expected := range map[string]string{"GET": "200 2", "POST": "502 1", "PUT": "502 1", "DELETE": "502 1"} {
		for _, body := range []string{"", "payload"} {
			assertEqual(t, "warming a connection", r.get("/warm"), "ok")
			sent.Store(0)
			assertEqual(t, method+" "+body, fmt.Sprint(r.sendForStatus(method, body), sent.Load()), expected)
		}
	}
}

func checkDrainDeadline(t testing.TB, e proxyVariant) {
	r := e.start(t, blockAfterHead(nil))
	response := r.openResponse("/stream")
	deadline := time.Now().Add(100 * time.Millisecond)
	r.setMode(0, lb.Drain, deadline)
	if _, err := io.ReadAll(response.Body); err == nil || time.Now().Before(deadline) {
		t.Errorf("the stream ended with error %v, %v before the deadline", err, time.Until(deadline))
	}
	testutil.WaitUntil(t, testTimeout, "the drain", func() bool { return r.observeTarget(0).Drained })
	assertEqual(t, "cut and failed", fmt.Sprint(r.observeTarget(0).Cut, r.observeTarget(0).Failed), "1 0")
}

func checkOutageKeepsNewStreams(t testing.TB, e proxyVariant) {
	finish := make(chan struct{})
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		blockAfterHead(finish)(w, q)
	})
	subscription := r.openResponse("/")
	reply, err := r.client.Do(r.newRequest(http.MethodPost, "/", nil))
	testutil.Must(t, err)
	r.setMode(0, lb.Drain, time.Now().Add(time.Hour))
	assertEqual(t, "drained under them", r.observeTarget(0).Drained, false)
	close(finish)
	assertEqual(t, "events that end in time", readBody(subscription), "done")
	assertEqual(t, "the reply to a POST", readBody(reply), "done")
	testutil.WaitUntil(t, testTimeout, "the drain", func() bool {
		o := r.observeTarget(0)
		return o.Drained && o.Cut == 0 && o.Failed == 0
	})
}

func checkDrainWaits(t testing.TB, e proxyVariant) {
	finish := make(chan struct{})
	r := e.start(t, blockAfterHead(finish), respondWithText("new"))
	r.setMode(1, lb.Idle, time.Time{})
	response := r.openResponse("/stream")
	r.setMode(1, lb.Serve, time.Time{})
	r.setMode(0, lb.Drain, time.Now().Add(time.Hour))
	for range 4 {
		assertEqual(t, "who answers", r.get("/"), "new")
	}
	assertEqual(t, "drained under a stream", r.observeTarget(0).Drained, false)
	close(finish)
	assertEqual(t, "the stream", readBody(response), "done")
	testutil.WaitUntil(t, testTimeout, "the drain", func() bool { return r.observeTarget(0).Drained })
	assertEqual(t, "cut", r.observeTarget(0).Cut, 0)
}

func checkStickyDrain(t testing.TB, e proxyVariant) {
	e.Sticky = "seat"
	r := e.start(t, respondWithText("old"), respondWithText("new"))
	r.setMode(1, lb.Idle, time.Time{})
	extraClient := *r.client
	r.client.Jar, _ = cookiejar.New(nil)
	assertEqual(t, "first visit", r.get("/"), "old")
	r.setMode(1, lb.Serve, time.Time{})
	r.setMode(0, lb.Drain, time.Now().Add(time.Hour))
	for range 4 {
		assertEqual(t, "during the drain", r.get("/"), "old")
	}
	response, err := extraClient.Get(r.url)
	testutil.Must(t, err)
	assertEqual(t, "a new client", readBody(response), "new")
	assertEqual(t, "drained with sessions left", r.observeTarget(0).Drained, false)
	r.setMode(0, lb.Drain, time.Now())
	assertEqual(t, "after the deadline", r.get("/"), "new")
	testutil.WaitUntil(t, testTimeout, "the drain", func() bool { return r.observeTarget(0).Drained })
	r.setMode(0, lb.Serve, time.Time{})
	for range 4 {
		assertEqual(t, "once moved", r.get("/"), "new")
	}
}

func checkOtherInstancesUnaffected(t testing.TB, e proxyVariant) {
	finish := make(chan struct{})
	var conns atomic.Int32
	e.configureServer = func(s *http.Server) {
		s.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conns.Add(1))
		}
	}
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		if q.URL.Path == "/stream" {
			blockAfterHead(finish)(w, q)
		} else {
			fmt.Fprint(w, q.Context().Value(connKey{}))
		}
	}, respondWithText("other"))
	r.setMode(1, lb.Idle, time.Time{})
	stream, conn := r.openResponse("/stream"), r.get("/")
	testutil.WaitUntil(t, testTimeout, "the connection to be kept", func() bool { return r.observeTarget(0).InFlight == 1 })
	r.setMode(1, lb.Drain, time.Now())
	r.routing.Targets[1].Run.PID++
	r.setMode(1, lb.Serve, time.Time{})
	r.pool.Route(lb.Routing{Targets: r.routing.Targets[:1]})
	assertEqual(t, "the connection used", r.get("/"), conn)
	close(finish)
	assertEqual(t, "the stream", readBody(stream), "done")
}

type connKey struct{}

// Worst case: the instance's close of an idle connection always races with the next request.
func checkIdleCloseRace(t testing.TB, e proxyVariant) {
	const idleLimit = 2 * time.Second
	e.configureServer = func(s *http.Server) {
		s.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, new(atomic.Pointer[time.Time]))
		}
	}
	var all sync.WaitGroup
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		r := e.start(t, func(_ http.ResponseWriter, q *http.Request) {
			if last := q.Context().Value(connKey{}).(*atomic.Pointer[time.Time]).Swap(new(time.Now())); last != nil &&
				time.Since(*last) >= idleLimit {
				panic(http.ErrAbortHandler)
			}
		})
		all.Go(func() {
			assertEqual(t, method, r.sendForStatus(method, "x"), http.StatusOK)
			time.Sleep(idleLimit)
			assertEqual(t, method+" after a pause", r.sendForStatus(method, "x"), http.StatusOK)
		})
	}
	all.Wait()
}

func checkDeadInstance(t testing.TB, e proxyVariant) {
	var servers []*http.Server
	e.configureServer = func(s *http.Server) { servers = append(servers, s) }
	e.Health.Interval = config.Duration(time.Hour)
	r := e.start(t, echo, echo)
	// What is left of this connection keeps the port from another test's instance.
	response, err := r.client.Get(r.url[:strings.Index(r.url, "//")+2] + r.routing.Targets[0].Address)
	testutil.Must(t, err)
	readBody(response)
	servers[0].Close()
	for range 4 {
		_, body := r.do(r.newRequest(http.MethodPost, "/", io.MultiReader(strings.NewReader("streamed"))))
		assertEqual(t, "body", body, "streamed")
	}
}

func checkEjection(t testing.TB, e proxyVariant) {
	var allFail atomic.Bool
	fail := func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "own", http.StatusInternalServerError) }
	e.Algorithm = config.RoundRobin
	r := e.start(t, fail, func(w http.ResponseWriter, q *http.Request) {
		if allFail.Load() {
			fail(w, q)
		}
	})
	var answers []string
	testutil.WaitUntil(t, testTimeout, "two good answers in a row", func() bool {
		answers = append(answers, r.get("/"))
		return len(answers) > 2 && answers[len(answers)-1]+answers[len(answers)-2] == ""
	})
	assertContains(t, "before the ejection", strings.Join(answers, ""), strings.Repeat("own\n", 5))
	allFail.Store(true)
	for range 12 {
		assertEqual(t, "with every instance failing", r.get("/"), "own\n")
	}
}

func checkOverload(t testing.TB, e proxyVariant) {
	e.Limits = config.ForwardingLimits{InstanceRequests: 1, Queue: 1, QueueTimeout: config.Duration(time.Hour)}
	finish := make(chan struct{})
	r := e.start(t, blockAfterHead(finish))
	first, second := r.openResponse("/"), make(chan string, 1)
	go func() { second <- r.get("/") }()
	testutil.WaitUntil(t, testTimeout, "a queue", func() bool { return r.pool.Observe().Queued == 1 })
	response, _ := r.do(r.newRequest(http.MethodGet, "/", nil))
	assertEqual(t, "past the queue", fmt.Sprint(response.StatusCode, response.Header["Retry-After"]), "503 [1]")
	close(finish)
	assertEqual(t, "the others", readBody(first)+<-second, "donedone")
	testutil.WaitUntil(t, testTimeout, "exact counts", func() bool {
		o := r.pool.Observe()
		return o.Arrived == 3 && o.Refused == 1 && o.Latencies.Count == 2 && o.Responses == [6]uint64{2: 2, 5: 1}
	})
}

// Instances take turns to drain and come back as new runs, with reloads between, under load.
func checkRoutingChurn(t testing.TB, e proxyVariant) {
	var resting [2]atomic.Bool
	var served atomic.Int64
	handler := func(i int) http.HandlerFunc {
		return func(w http.ResponseWriter, q *http.Request) {
			if resting[i].Load() {
				t.Error("a drained instance got a request")
			}
			served.Add(1)
			echo(w, q)
		}
	}
	r := e.start(t, handler(0), handler(1))
	var stop atomic.Bool
	var sent atomic.Int64
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop.Store(true)
	for range 3 {
		clients.Go(func() {
			for ; !stop.Load(); time.Sleep(5 * time.Millisecond) {
				expected := fmt.Sprint(sent.Add(1))
				_, body := r.do(r.newRequest(http.MethodPost, "/", strings.NewReader(expected)))
				assertEqual(t, "body", body, expected)
			}
		})
	}
	for turn := range 6 {
		i, before := turn%2, served.Load()
		r.setMode(i, lb.Drain, time.Now().Add(time.Hour))
		testutil.WaitUntil(t, testTimeout, "the drain", func() bool { return r.observeTarget(i).Drained })
		resting[i].Store(true)
		testutil.Must(t, r.server.Configure(map[string]config.Forwarding{"web": r.config}))
		testutil.WaitUntil(t, testTimeout, "traffic", func() bool { return served.Load() > before+3 })
		resting[i].Store(false)
		r.routing.Targets[i].Run.PID++
		r.setMode(i, lb.Serve, time.Time{})
	}
	stop.Store(true)
	clients.Wait()
	assertEqual(t, "requests served", served.Load(), sent.Load())
}
