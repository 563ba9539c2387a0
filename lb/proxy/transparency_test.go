package proxy_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"

	"panacea/internal/config"
	"panacea/internal/testutil"
)

func TestHalfClose_ResponseSurvivesProbes(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{}, startInstance(t, func(w http.ResponseWriter, _ *http.Request) {
		for _, data := range []string{"first ", "second"} {
			time.Sleep(1700 * time.Millisecond) // one probe falls before the head, and one between the chunks
			fmt.Fprint(w, data)
			w.(http.Flusher).Flush()
		}
	}))
	conn, reader := r.dial()
	fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	testutil.Must(t, conn.CloseWrite())
	response, err := http.ReadResponse(reader, nil)
	testutil.Must(t, err)
	assertEqual(t, "response", response.Proto+" "+readBody(response), "HTTP/1.1 first second")
	assertEqual(t, "Abandoned", r.observeTarget(0).Abandoned, 0)
}

func TestSlowReader_IsNotTimedOut(t *testing.T) {
	t.Parallel()
	const size = 16 << 20
	testutil.RetryOnStall(t, func(t testing.TB) {
		r := newTestProxy(t, config.Forwarding{Limits: config.ForwardingLimits{ClientTimeout: millis(1500)}},
			startInstance(t, func(w http.ResponseWriter, _ *http.Request) {
				_, _ = w.Write(make([]byte, size))
			}))
		conn, reader := r.dial()
		testutil.Must(t, conn.SetReadBuffer(64<<10))
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
		response, err := http.ReadResponse(reader, nil)
		testutil.Must(t, err)
		const pieceCount, pieceSize = 40, 20 << 10 // too slow to free a third of the send buffer in client_timeout
		for range pieceCount {
			time.Sleep(100 * time.Millisecond)
			_, err := io.CopyN(io.Discard, response.Body, pieceSize)
			testutil.Must(t, err)
		}
		assertEqual(t, "remaining bytes", len(readBody(response)), size-pieceCount*pieceSize)
	})
}

func TestStrayCRLF_DoesNotBeginARequest(t *testing.T) {
	t.Parallel()
	limits := config.ForwardingLimits{HeaderTimeout: millis(1000), IdleTimeout: millis(1500)}
	r := newTestProxy(t, config.Forwarding{Limits: limits}, startInstance(t, echo))
	assertEqual(t, "responses", strings.Count(r.sendRaw("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nx\r\n"), "HTTP/1.1 "), 1)
}

func TestResponseFields_WhitespaceIsRepaired(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{}, startScriptedInstance(t, func(string) string {
		return "HTTP/1.1 200 OK\r\nX-Legacy : 1\r\nX-Folded: a\r\n\tb\r\nContent-Length\t: 2\r\n\r\nok"
	}))
	assertEqual(t, "response", r.sendRaw("GET / HTTP/1.0\r\n\r\n"),
		"HTTP/1.1 200 OK\r\nX-Legacy: 1\r\nX-Folded: a b\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok")
}

func TestIntermediaryFields(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{}, startInstance(t,
		func(w http.ResponseWriter, q *http.Request) { fmt.Fprint(w, q.Header["Via"], q.Header["Max-Forwards"]) }))
	for request, expected := range map[string]string{
		"GET / HTTP/1.0\r\nMax-Forwards: 0":                       "[1.0 panacea] [0]",
		"OPTIONS / HTTP/1.0\r\nMax-Forwards: 3":                   "[1.0 panacea] [2]",
		"OPTIONS / HTTP/1.0\r\nMax-Forwards: 0":                   "the balancer answers",
		"TRACE / HTTP/1.0\r\nMax-Forwards: 0":                     "HTTP/1.1 501",
		"GET / HTTP/1.0\r\nAccept-Encoding: gzip":                 "[] []",
		"GET / HTTP/1.0\r\nAccept-Encoding: gzip\r\nVia: 1.1 cdn": "[1.1 cdn 1.0 panacea] []",
	} {
		assertContains(t, request, r.sendRaw(request+"\r\n\r\n"), expected)
	}
}

func TestConnectionAuth_IsNotShared(t *testing.T) {
	t.Parallel()
	respondWithAddress := func(w http.ResponseWriter, q *http.Request) { fmt.Fprint(w, q.RemoteAddr) }
	r := newTestProxy(t, config.Forwarding{}, startInstance(t, respondWithAddress), startInstance(t, respondWithAddress))
	conn, reader := r.dial()
	sendRequest := func(fields string) string {
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: a\r\n"+fields+"\r\n")
		response, err := http.ReadResponse(reader, nil)
		testutil.Must(t, err)
		return readBody(response)
	}
	authenticated := sendRequest("Authorization: Negotiate dGVzdA==\r\n")
	for range 4 {
		assertEqual(t, "another client used the connection", r.get("/") == authenticated, false)
		assertEqual(t, "the client's own connection", sendRequest(""), authenticated)
	}
}

// startFramedInstance calls handle for each frame that an HTTP/2 instance receives.
func startFramedInstance(t testing.TB, handle func(*http2.Framer, http2.Frame)) string {
	return startRawInstance(t, func(conn *net.TCPConn) {
		reader := bufio.NewReader(conn)
		_, err := reader.Discard(len(http2.ClientPreface))
		framer := http2.NewFramer(conn, reader)
		_ = framer.WriteSettings()
		for err == nil {
			var frame http2.Frame
			if frame, err = framer.ReadFrame(); err == nil {
				handle(framer, frame)
			}
		}
	})
}

func writeStatus200(framer *http2.Framer, streamID uint32) {
	const status200 = "\x88" // in HPACK
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: streamID, BlockFragment: []byte(status200),
		EndHeaders: true, EndStream: true})
}

func TestHTTP2_UnprocessedPostIsRetried(t *testing.T) {
	t.Parallel()
	for name, refuse := range map[string]func(*http2.Framer, uint32) error{
		"REFUSED_STREAM": func(f *http2.Framer, id uint32) error { return f.WriteRSTStream(id, http2.ErrCodeRefusedStream) },
		"GOAWAY":         func(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeNo, nil) },
	} {
		var requestCount atomic.Int32
		r := newTestProxy(t, config.Forwarding{Protocol: config.HTTP2},
			startFramedInstance(t, func(framer *http2.Framer, frame http2.Frame) {
				if header := frame.Header(); header.Type == http2.FrameHeaders && requestCount.Add(1) == 1 {
					_ = refuse(framer, header.StreamID)
				} else if header.Type == http2.FrameHeaders {
					writeStatus200(framer, header.StreamID)
				}
			}))
		assertEqual(t, name+": status, retries",
			fmt.Sprint(r.sendForStatus(http.MethodPost, "x"), r.pool.Observe().Retried), "200 1")
	}
}

func TestHTTP2_UploadContinuesAfterResponseEnds(t *testing.T) {
	t.Parallel()
	const size = 1 << 20
	var receivedSize atomic.Int64
	r := newTestProxy(t, config.Forwarding{Protocol: config.HTTP2},
		startFramedInstance(t, func(framer *http2.Framer, frame http2.Frame) {
			if header := frame.Header(); header.Type == http2.FrameHeaders {
				writeStatus200(framer, header.StreamID)
			} else if header.Type == http2.FrameData && header.Length > 0 {
				receivedSize.Add(int64(header.Length))
				_, _ = framer.WriteWindowUpdate(0, header.Length), framer.WriteWindowUpdate(header.StreamID, header.Length)
			}
		}))
	conn, reader := r.dial()
	fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n", size)
	assertEqual(t, "response", readHead(reader), "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
	_, err := io.Copy(conn, bytes.NewReader(randomBytes(size)))
	testutil.Must(t, err)
	testutil.WaitUntil(t, testTimeout, "the whole upload", func() bool {
		return receivedSize.Load() == size && r.observeTarget(0).InFlight == 0
	})
}

func TestRetire_SendsGoAwayOnlyWithNoStreamOpen(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{}, startInstance(t,
		func(http.ResponseWriter, *http.Request) { time.Sleep(1500 * time.Millisecond) }))
	conn, reader := r.dial()
	framer := http2.NewFramer(conn, reader)
	fmt.Fprint(conn, http2.ClientPreface)
	testutil.Must(t, framer.WriteSettings())
	const get = "\x82\x86\x84\x01\x01a" // GET http://a/ with no User-Agent, in HPACK
	testutil.Must(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte(get), EndHeaders: true,
		EndStream: true}))
	testutil.WaitUntil(t, testTimeout, "the request", func() bool { return r.pool.Observe().Arrived == 1 })
	go r.server.Retire(t.Context())
	for responded := false; ; {
		frame, err := framer.ReadFrame()
		testutil.Must(t, err)
		responded = responded || frame.Header().Type == http2.FrameHeaders
		if frame.Header().Type == http2.FrameGoAway {
			assertEqual(t, "the response came before the GOAWAY", responded, true)
			return
		}
	}
}

func TestReload_ChangesToOverlappingAddress(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{}, startInstance(t, respondWithText("ok")))
	r.config.Listen = fmt.Sprint("localhost:", r.pool.Addr().(*net.TCPAddr).Port)
	testutil.Must(t, r.server.Configure(map[string]config.Forwarding{"web": r.config}))
	assertEqual(t, "response", r.get("/"), "ok")
	files, err := r.server.Listeners()
	testutil.Must(t, err)
	defer files[r.config.Listen].Close()
	raw, err := files[r.config.Listen].SyscallConn()
	testutil.Must(t, err)
	testutil.Must(t, raw.Control(func(fd uintptr) {
		value, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT)
		assertEqual(t, "SO_REUSEPORT", value, 0)
	}))
}
