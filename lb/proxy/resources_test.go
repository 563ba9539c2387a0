package proxy_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"panacea/internal/config"
	"panacea/internal/testutil"
	"panacea/lb"
	"panacea/lb/proxy"
)

func TestPostBursts_ConnectionsFollowConcurrency(t *testing.T) {
	t.Parallel()
	const concurrency = 10
	var openCount atomic.Int32
	var arrived sync.WaitGroup
	e := proxyVariant{downstreamProtocol: config.HTTP, configureServer: func(s *http.Server) {
		s.ConnState = func(_ net.Conn, state http.ConnState) {
			openCount.Add(map[http.ConnState]int32{http.StateNew: 1, http.StateClosed: -1}[state])
		}
	}}
	r := e.start(t, func(http.ResponseWriter, *http.Request) {
		arrived.Done()
		arrived.Wait()
	})
	for range 3 {
		var burst sync.WaitGroup
		arrived.Add(concurrency)
		for range concurrency {
			burst.Go(func() { assertEqual(t, "status", r.sendForStatus(http.MethodPost, "x"), http.StatusOK) })
		}
		burst.Wait()
		time.Sleep(700 * time.Millisecond) // too long for a POST to reuse a connection
	}
	if count := openCount.Load(); count > concurrency+concurrency/2 {
		t.Errorf("%d connections are open after bursts of %d", count, concurrency)
	}
}

func newLimitedProxy(t testing.TB, limits proxy.ResourceLimits, handler http.HandlerFunc) (*testProxy, *atomic.Int32) {
	r, warningCount := &testProxy{t: t, server: newServer(t, proxy.Options{Limits: limits})}, new(atomic.Int32)
	r.server.OnExhaustion(func(string) { warningCount.Add(1) })
	testutil.Must(t, r.server.Configure(map[string]config.Forwarding{"web": {Listen: anyPort}}))
	r.pool = r.server.Pool("web")
	r.url, r.routing = "http://"+r.pool.Addr().String(), routeToTargets(t, r.pool, startInstance(t, handler))
	return r, warningCount
}

func TestClientLimit_EvictsNewIdleClients(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]proxy.ResourceLimits{
		"descriptors": {Descriptors: 64, MemoryBytes: 1 << 40},
		"memory":      {Descriptors: 1 << 20, MemoryBytes: 2 << 20},
	} {
		testutil.RetryOnStall(t, func(t testing.TB) {
			r, warningCount := newLimitedProxy(t, limits, respondWithText("ok"))
			post := func(conn net.Conn, reader *bufio.Reader) {
				fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n")
				response, err := http.ReadResponse(reader, nil)
				testutil.Must(t, err)
				assertEqual(t, name+": body", readBody(response), "ok")
			}
			established, reader := r.dial()
			post(established, reader)
			started := time.Now()
			for range 60 {
				post(r.dial())
			}
			post(established, reader)
			assertEqual(t, name+": warnings, Failed, waited for idle_timeout",
				fmt.Sprint(warningCount.Load(), r.observeTarget(0).Failed, time.Since(started) > 50*time.Second), "1 0 false")
		})
	}
}

func TestDescriptorExhaustion_IsNotBlamedOnInstance(t *testing.T) {
	t.Parallel()
	r, warningCount := newLimitedProxy(t, proxy.ResourceLimits{Descriptors: 32, MemoryBytes: 1 << 40}, blockAfterHead(nil))
	r.client = newClient(t, config.HTTP2) // whose streams each need a connection to the instance
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	status := http.StatusOK
	for count := 0; status == http.StatusOK && count < 32; count++ {
		response, err := r.client.Do(r.newRequest(http.MethodGet, "/", nil).WithContext(ctx))
		testutil.Must(t, err)
		defer response.Body.Close()
		status = response.StatusCode
	}
	o := r.observeTarget(0)
	assertEqual(t, "status, warnings, Failed, UnansweredFor",
		fmt.Sprint(status, warningCount.Load(), o.Failed, o.UnansweredFor), "503 1 0 0s")
}

func TestTCPDrain_ClosesEachConnectionWhenIdle(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	address := startRawInstance(t, func(conn *net.TCPConn) {
		for lines := bufio.NewScanner(conn); lines.Scan(); fmt.Fprintln(conn, "done") {
			if lines.Text() == "slow" {
				<-release
			}
		}
	})
	r := newTestProxy(t, config.Forwarding{Protocol: config.TCP}, address)
	busy, busyReader := r.dial()
	fmt.Fprintln(busy, "slow")
	idle, idleReader := r.dial()
	fmt.Fprintln(idle, "quick")
	testutil.WaitUntil(t, testTimeout, "both connections", func() bool { return r.observeTarget(0).Streams == 2 })
	r.routing.Targets = append(r.routing.Targets, lb.Target{ID: "1", Address: address, Mode: lb.Serve})
	r.setMode(0, lb.Drain, time.Now().Add(time.Hour))
	data, err := io.ReadAll(idleReader)
	assertEqual(t, "the idle connection", fmt.Sprint(string(data), err), "done\n<nil>")
	time.Sleep(200 * time.Millisecond)
	close(release)
	data, err = io.ReadAll(busyReader)
	assertEqual(t, "the busy connection", fmt.Sprint(string(data), err), "done\n<nil>")
	testutil.WaitUntil(t, testTimeout, "the drain", func() bool {
		o := r.observeTarget(0)
		return o.Drained && o.Cut == 0 && o.Failed == 0
	})
}
