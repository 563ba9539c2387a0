package proxy_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"panacea/internal/config"
	"panacea/internal/testutil"
)

func checkUnansweredCounters(t testing.TB, e proxyVariant) {
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		if q.URL.Path == "/hang" {
			<-q.Context().Done()
		}
		w.WriteHeader(http.StatusInternalServerError)
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go r.do(r.newRequest(http.MethodGet, "/hang", nil).WithContext(ctx))
	testutil.WaitUntil(t, testTimeout, "UnansweredFor to pass 1s", func() bool {
		return r.observeTarget(0).UnansweredFor > time.Second
	})
	cancel()
	testutil.WaitUntil(t, testTimeout, "the request to be released", func() bool {
		return r.observeTarget(0).InFlight == 0
	})
	o := r.observeTarget(0)
	assertEqual(t, "Abandoned, Requests, Failed, UnansweredFor > 1s",
		fmt.Sprint(o.Abandoned, o.Requests, o.Failed, o.UnansweredFor > time.Second), "1 0 0 true")
	r.get("/")
	o = r.observeTarget(0)
	assertEqual(t, "ServerErrors, Requests, UnansweredFor", fmt.Sprint(o.ServerErrors, o.Requests, o.UnansweredFor), "1 1 0s")
}

func checkMaxHeaderFields(t testing.TB, e proxyVariant) {
	const fieldCount = 990 // the client and the balancer add the rest of the 1,000
	e.configureServer = func(s *http.Server) { s.MaxHeaderValueCount = 2 * fieldCount }
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) { fmt.Fprint(w, len(q.Header["X"])) })
	request := r.newRequest(http.MethodGet, "/", nil)
	request.Header["X"] = make([]string, fieldCount)
	_, body := r.do(request)
	assertEqual(t, "fields received", body, fmt.Sprint(fieldCount))
}

func TestTCP_UnansweredForCountsFirstRequest(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{Protocol: config.TCP}, startRawInstance(t, func(conn *net.TCPConn) {
		if line, _ := bufio.NewReader(conn).ReadString('\n'); line == "ping\n" {
			fmt.Fprintln(conn, "pong")
		}
		_, _ = io.Copy(io.Discard, conn)
	}))
	ping := func() {
		conn, reader := r.dial()
		fmt.Fprintln(conn, "ping")
		_, err := reader.ReadString('\n')
		testutil.Must(t, err)
	}
	ping()
	testutil.WaitUntil(t, testTimeout, "UnansweredFor to grow", func() bool {
		conn, _ := r.dial()
		fmt.Fprintln(conn, "ignored")
		time.Sleep(50 * time.Millisecond)
		return r.observeTarget(0).UnansweredFor > 0
	})
	time.Sleep(time.Second)
	ping()
	testutil.WaitUntil(t, testTimeout, "UnansweredFor to restart", func() bool {
		return r.observeTarget(0).UnansweredFor < time.Second
	})
}

func checkStalledBodyCounters(t testing.TB, e proxyVariant) {
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		for name, values := range q.URL.Query() {
			w.Header()[name] = values
		}
		fmt.Fprint(w, "start")
		blockAfterHead(nil)(w, q)
	})
	responses := []*http.Response{r.openResponse("/"), r.openResponse("/?Content-Type=text/event-stream")}
	expectedCount := uint64(1)
	// A second site learns of an HTTP/1 client's close only from the first site's probes, which start
	// after a second and need a chunked body.
	if !e.remote || e.downstreamProtocol == config.HTTP2 {
		r.openResponse("/").Body.Close() // before the body has stalled
		responses, expectedCount = append(responses, r.openResponse("/?Content-Length=100")), 2
	}
	time.Sleep(1500 * time.Millisecond)
	for _, response := range responses {
		response.Body.Close()
	}
	testutil.WaitUntil(t, testTimeout, "all requests to be counted", func() bool {
		return r.observeTarget(0).Requests+r.observeTarget(0).Abandoned == 2*expectedCount
	})
	o := r.observeTarget(0)
	assertEqual(t, "Abandoned, Requests, Failed", fmt.Sprint(o.Abandoned, o.Requests, o.Failed),
		fmt.Sprint(expectedCount, expectedCount, 0))
}

func TestStreamTimeout_CountsStalledBodyAsAbandoned(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{Limits: config.ForwardingLimits{StreamTimeout: millis(1100)}},
		startInstance(t, blockAfterHead(nil)))
	assertContains(t, "body", r.get("/"), "error")
	testutil.WaitUntil(t, testTimeout, "the request to be released", func() bool {
		return r.observeTarget(0).InFlight == 0
	})
	o := r.observeTarget(0)
	assertEqual(t, "Abandoned, Requests, Failed", fmt.Sprint(o.Abandoned, o.Requests, o.Failed), "1 0 0")
}
