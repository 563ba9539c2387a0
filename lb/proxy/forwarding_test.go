package proxy_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"panacea/internal/config"
	"panacea/internal/testutil"
)

func checkRequestTargets(t testing.TB, e proxyVariant) {
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) { fmt.Fprint(w, q.Method, " ", q.Host, " ", q.RequestURI) })
	for _, target := range []string{"/", "/a%2Fb/%7e/../c;v=1", "//twice//x%2f", "/?", "/p?a=1&a=2;b=%zz+%20", "/caf%C3%A9"} {
		request := r.newRequest("PURGE", target, nil)
		request.Host = "Shop.Example:81"
		_, body := r.do(request)
		assertEqual(t, target, body, "PURGE Shop.Example:81 "+target)
	}
}

func checkHeaderFields(t testing.TB, e proxyVariant) {
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		w.Header()["Content-Type"], w.Header()["Date"] = nil, nil
		w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Set("Proxy-Authenticate", "Basic")
		for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "Via"} {
			q.Header.Del(name)
		}
		fmt.Fprint(w, "<html>", q.Header)
	})
	request := r.newRequest(http.MethodGet, "/", nil)
	request.Header = http.Header{"X-Twice": {"b", "a"}, "Cookie": {"a=1; b=2"}, "X-Empty": {""}, "User-Agent": nil,
		"Proxy-Authorization": {"x"}}
	response, body := r.do(request)
	assertEqual(t, "request", body, "<html>map[Cookie:[a=1; b=2] X-Empty:[] X-Twice:[b a]]")
	assertEqual(t, "response", fmt.Sprint(response.Header),
		fmt.Sprintf("map[Content-Encoding:[gzip] Content-Length:[%d] Set-Cookie:[a=1 b=2]]", len(body)))
}

func checkForwardedReplaced(t testing.TB, e proxyVariant) {
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		q.Header.Del("User-Agent")
		q.Header.Del("Via")
		fmt.Fprint(w, q.Header)
	})
	request := r.newRequest(http.MethodGet, "/", nil)
	request.Host = "shop"
	for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Port", "X_forwarded_for",
		"Forwarded", "X-Real-Ip"} {
		request.Header[name] = []string{"made-up"}
	}
	_, body := r.do(request)
	assertEqual(t, "fields", body, "map[X-Forwarded-For:[127.0.0.1] X-Forwarded-Host:[shop] X-Forwarded-Proto:["+request.URL.Scheme+"]]")
}

func serveDigits(w http.ResponseWriter, q *http.Request) {
	if q.Method == http.MethodDelete {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	w.Header().Set("Etag", `"v1"`)
	http.ServeContent(w, q, "", time.Time{}, strings.NewReader("0123456789"))
}

func checkBodilessResponses(t testing.TB, e proxyVariant) {
	r := e.start(t, serveDigits)
	response, body := r.do(r.newRequest(http.MethodHead, "/", nil))
	assertEqual(t, "HEAD", fmt.Sprint(response.StatusCode, response.ContentLength, body), "200 10")
	response, body = r.do(r.newRequest(http.MethodDelete, "/", nil))
	assertEqual(t, "204", fmt.Sprint(response.StatusCode, response.Header["Content-Length"], body), "204 []")
	request := r.newRequest(http.MethodGet, "/", nil)
	request.Header.Set("If-None-Match", `"v1"`)
	response, body = r.do(request)
	assertEqual(t, "304", fmt.Sprint(response.StatusCode, response.Header["Content-Length"], body), "304 []")
	assertEqual(t, "next request", r.get("/"), "0123456789")
}

func checkRanges(t testing.TB, e proxyVariant) {
	r := e.start(t, serveDigits)
	request := r.newRequest(http.MethodGet, "/", nil)
	request.Header.Set("Range", "bytes=2-4")
	response, body := r.do(request)
	assertEqual(t, "range", fmt.Sprint(response.StatusCode, " ", response.Header.Get("Content-Range"), " ", body),
		"206 bytes 2-4/10 234")
}

func randomBytes(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(b)
	return b
}

func echo(w http.ResponseWriter, q *http.Request) {
	body, _ := io.ReadAll(q.Body)
	if q.ContentLength >= 0 {
		w.Header().Set("Content-Length", fmt.Sprint(len(body)))
	}
	_, _ = w.Write(body)
}

func checkBodySizes(t testing.TB, e proxyVariant) {
	r := e.start(t, echo)
	for _, size := range []int{0, 1, 32 << 10, 32<<10 + 1, 1<<20 + 7} {
		sent := randomBytes(size)
		for _, reader := range []io.Reader{bytes.NewReader(sent), io.MultiReader(bytes.NewReader(sent))} {
			if _, body := r.do(r.newRequest(http.MethodPost, "/", reader)); body != string(sent) {
				t.Errorf("%d bytes from a %T came back as %d: %.80q", size, reader, len(body), body)
			}
		}
	}
	testutil.WaitUntil(t, testTimeout, "an end to the requests", func() bool { return r.observeTarget(0).InFlight == 0 })
	// net/http may close an idle HTTP/2 connection just as it is picked. That attempt sends nothing, and is made again.
	var unsent uint64
	if e.Protocol == config.HTTP2 {
		unsent = r.pool.Observe().Retried
	}
	if o := r.observeTarget(0); o.Requests != 10 || o.Failed != unsent {
		t.Errorf("ten requests were counted as %+v", o)
	}
}

func checkTrailers(t testing.TB, e proxyVariant) {
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		_, _ = io.Copy(io.Discard, q.Body)
		w.Header().Set("Trailer", "Grpc-Status")
		fmt.Fprint(w, q.Trailer.Get("Digest"), " ", q.Header.Get("Te"))
		w.(http.Flusher).Flush()
		w.Header().Set("Grpc-Status", "5")
		w.Header().Set(http.TrailerPrefix+"Unannounced", "yes")
	})
	request := r.newRequest(http.MethodPost, "/", io.MultiReader(strings.NewReader("x")))
	request.Header.Set("Te", "trailers")
	request.Trailer = http.Header{"Digest": {"abc"}}
	response, body := r.do(request)
	assertEqual(t, "request's", body, "abc trailers")
	assertEqual(t, "response's", fmt.Sprint(response.Trailer), "map[Grpc-Status:[5] Unannounced:[yes]]")
}

func checkInterimResponses(t testing.TB, e proxyVariant) {
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		body, _ := io.ReadAll(q.Body)
		w.Header().Set("Link", "</a.css>")
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Del("Link")
		_, _ = w.Write(body)
	})
	var hint atomic.Value
	request := r.newRequest(http.MethodPost, "/", strings.NewReader("after the 100"))
	request.Header.Set("Expect", "100-continue")
	response, body := r.do(request.WithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
			if status == http.StatusEarlyHints {
				hint.Store(header.Get("Link"))
			}
			return nil
		},
	})))
	assertEqual(t, "body", body, "after the 100")
	assertEqual(t, "hint", fmt.Sprint(hint.Load()), "</a.css>")
	assertEqual(t, "hint in the final response", response.Header.Get("Link"), "")
}

func checkRejectedExpect(t testing.TB, e proxyVariant) {
	r := e.start(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestEntityTooLarge) })
	request := r.newRequest(http.MethodPost, "/", bytes.NewReader(randomBytes(100_000)))
	request.Header.Set("Expect", "100-continue")
	response, _ := r.do(request)
	assertEqual(t, "status", response.StatusCode, http.StatusRequestEntityTooLarge)
	testutil.WaitUntil(t, testTimeout, "nothing in flight", func() bool { return r.observeTarget(0).InFlight == 0 })
}

func checkDuplex(t testing.TB, e proxyVariant) {
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.(http.Flusher).Flush()
		for lines := bufio.NewScanner(q.Body); lines.Scan(); w.(http.Flusher).Flush() {
			fmt.Fprintln(w, "got", lines.Text())
		}
	})
	reader, writer := io.Pipe()
	defer writer.Close()
	response, err := r.client.Do(r.newRequest(http.MethodPost, "/", reader))
	testutil.Must(t, err)
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	for i := range 3 {
		fmt.Fprintln(writer, i)
		lines.Scan()
		assertEqual(t, "line", lines.Text(), fmt.Sprint("got ", i))
	}
}

func checkClientDisconnect(t testing.TB, e proxyVariant) {
	ctx, leave := context.WithCancel(t.Context())
	var cancelled atomic.Bool
	r := e.start(t, func(_ http.ResponseWriter, q *http.Request) {
		leave()
		<-q.Context().Done()
		cancelled.Store(true)
	})
	r.do(r.newRequest(http.MethodGet, "/", nil).WithContext(ctx))
	testutil.WaitUntil(t, testTimeout, "the cancellation", func() bool {
		return cancelled.Load() && r.observeTarget(0).InFlight == 0
	})
	assertEqual(t, "the instance's Failed count", r.observeTarget(0).Failed, 0)
}

func checkTruncatedResponse(t testing.TB, e proxyVariant) {
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		if q.URL.Path == "/sized" {
			w.Header().Set("Content-Length", "200000")
		}
		_, _ = w.Write(randomBytes(100_000))
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	for _, path := range []string{"/sized", "/chunked"} {
		if response, body := r.do(r.newRequest(http.MethodPost, path, nil)); response.StatusCode == http.StatusOK &&
			!strings.HasPrefix(body, "error") {
			t.Errorf("%s was delivered as complete", path)
		}
	}
}

func checkTruncatedUpload(t testing.TB, e proxyVariant) {
	reader, writer := io.Pipe()
	defer writer.Close()
	result := make(chan error, 1)
	r := e.start(t, func(_ http.ResponseWriter, q *http.Request) {
		writer.CloseWithError(io.ErrClosedPipe)
		_, err := io.ReadAll(q.Body)
		result <- err
	})
	r.do(r.newRequest(http.MethodPost, "/", io.MultiReader(strings.NewReader("half"), reader)))
	testutil.WaitUntil(t, testTimeout, "the upload to end", func() bool { return len(result) > 0 })
	assertEqual(t, "the instance took half an upload for the whole", <-result == nil, false)
}

func checkResponseTimeout(t testing.TB, e proxyVariant) {
	e.Limits.ResponseTimeout = millis(50)
	r := e.start(t, func(_ http.ResponseWriter, q *http.Request) {
		_, _ = io.ReadAll(q.Body)
		<-q.Context().Done()
	})
	assertEqual(t, "GET", r.sendForStatus(http.MethodGet, ""), http.StatusGatewayTimeout)
	response, _ := r.do(r.newRequest(http.MethodPost, "/", io.MultiReader(strings.NewReader("streamed"))))
	assertEqual(t, "POST", response.StatusCode, http.StatusGatewayTimeout)
}

func checkForwardedTrusted(t testing.TB, e proxyVariant) {
	e.TrustedProxies = []string{"127.0.0.0/8"}
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		fmt.Fprint(w, q.Header["X-Forwarded-For"], q.Header["X-Forwarded-Proto"], q.Header["X-Forwarded-Host"])
	})
	request := r.newRequest(http.MethodGet, "/", nil)
	request.Header = http.Header{"X-Forwarded-For": {"192.0.2.1", "192.0.2.2"}, "X-Forwarded-Proto": {"wss"},
		"X-Forwarded-Host": {"outer"}}
	_, body := r.do(request)
	assertEqual(t, "fields", body, "[192.0.2.1, 192.0.2.2, 127.0.0.1] [wss] [outer]")
}

// The instance sends each event only once the client has had the one before.
func checkEventFlushing(t testing.TB, e proxyVariant) {
	received := make(chan struct{}, 3)
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		for i := range cap(received) {
			fmt.Fprintf(w, "data: %d\n", i)
			w.(http.Flusher).Flush()
			waitForSignal(q, received)
		}
	})
	lines := bufio.NewScanner(r.openResponse("/").Body)
	for i := range cap(received) {
		lines.Scan()
		assertEqual(t, "event", lines.Text(), fmt.Sprint("data: ", i))
		received <- struct{}{}
	}
}

func checkStreamDisconnect(t testing.TB, e proxyVariant) {
	r := e.start(t, blockAfterHead(nil))
	r.openResponse("/stream").Body.Close()
	testutil.WaitUntil(t, testTimeout, "the cancellation", func() bool { return r.observeTarget(0).InFlight == 0 })
	assertEqual(t, "the instance's Failed count", r.observeTarget(0).Failed, 0)
}

func checkStalledUpload(t testing.TB, e proxyVariant) {
	e.Limits.ClientTimeout = millis(300)
	r := e.start(t, func(_ http.ResponseWriter, q *http.Request) {
		if _, err := io.ReadAll(q.Body); err == nil {
			t.Error("the instance read a truncated body as complete")
		}
	})
	reader, writer := io.Pipe()
	defer writer.Close()
	go fmt.Fprint(writer, "some")
	request := r.newRequest(http.MethodPost, "/", reader)
	request.ContentLength = 100
	go r.do(request)
	testutil.WaitUntil(t, testTimeout, "a 408", func() bool { return r.entry.Observe().Responses[4] == 1 })
	assertEqual(t, "the instance's Failed count", r.observeTarget(0).Failed, 0)
}

func checkSmallDuplexBody(t testing.TB, e proxyVariant) {
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		_, _ = io.CopyN(w, q.Body, 4)
		w.(http.Flusher).Flush()
		_, _ = io.Copy(w, q.Body)
	})
	reader, writer := io.Pipe()
	defer writer.Close()
	go fmt.Fprint(writer, "ping")
	request := r.newRequest(http.MethodPost, "/", reader)
	request.ContentLength = 8
	response, err := r.client.Do(request)
	testutil.Must(t, err)
	fmt.Fprint(writer, "pong")
	writer.Close()
	assertEqual(t, "body", readBody(response), "pingpong")
}

func checkStalledDownload(t testing.TB, e proxyVariant) {
	e.Limits.ClientTimeout = millis(500)
	r := e.start(t, func(w http.ResponseWriter, _ *http.Request) {
		for data, err := make([]byte, 64<<10), error(nil); err == nil; {
			_, err = w.Write(data)
		}
	})
	r.openResponse("/")
	testutil.WaitUntil(t, testTimeout, "the client to be dropped", func() bool { return r.observeTarget(0).InFlight == 0 })
	assertEqual(t, "the instance's Failed count", r.observeTarget(0).Failed, 0)
}

func checkOversizedHeads(t testing.TB, e proxyVariant) {
	e.Limits.HeaderSize = 8 << 10
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		w.Header().Set("X-Big", strings.Repeat("x", 1000*len(q.URL.RawQuery)))
	})
	ask := func(query string, kilobytes int) int {
		request := r.newRequest(http.MethodGet, "/?"+query, nil)
		request.Header["X-Big"] = slices.Repeat([]string{strings.Repeat("x", 1000)}, kilobytes)
		response, _ := r.do(request)
		return response.StatusCode
	}
	assertEqual(t, "within the limit", ask("1234567", 7), http.StatusOK)
	// An HTTP/2 client has been told the limit, and does not send the request.
	if status := ask("", 9); status != http.StatusRequestHeaderFieldsTooLarge &&
		(status != 0 || e.downstreamProtocol != config.HTTP2) {
		t.Errorf("a large request got %d", status)
	}
	assertEqual(t, "a large response", ask("123456789", 0), http.StatusBadGateway)
}
