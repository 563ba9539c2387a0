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

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"panacea/internal/config"
	"panacea/internal/testutil"
)

// These tests write raw bytes, to send messages that an HTTP library would not.

func readHead(reader *bufio.Reader) (head string) {
	for !strings.HasSuffix(head, "\r\n\r\n") {
		line, err := reader.ReadString('\n')
		head += line
		if err != nil {
			break
		}
	}
	return head
}

// startScriptedInstance answers one request on each connection, and closes it.
func startScriptedInstance(t testing.TB, answer func(head string) string) string {
	return startRawInstance(t, func(conn *net.TCPConn) {
		if head := readHead(bufio.NewReader(conn)); head != "" {
			fmt.Fprint(conn, answer(head))
		}
	})
}

func TestMalformedRequest_IsRejectedAndClosesConnection(t *testing.T) {
	t.Parallel()
	var reached atomic.Int32
	r := newTestProxy(t, config.Forwarding{}, startInstance(t, func(_ http.ResponseWriter, q *http.Request) {
		if _, err := io.ReadAll(q.Body); err == nil {
			reached.Add(1)
		}
	}))
	const post, chunked = "POST / HTTP/1.1\r\nHost: a\r\n", "Transfer-Encoding: chunked\r\n"
	for request, status := range map[string]int{
		post + "Content-Length: 5\r\n" + chunked + "\r\n0\r\n\r\n":  400,
		post + chunked + "Content-Length: 5\r\n\r\n0\r\n\r\n":       400,
		post + chunked + chunked + "\r\n0\r\n\r\n":                  400,
		post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab":   400,
		post + "Content-Length: +1\r\n\r\na":                        400,
		post + "Content-Length: 1, 1\r\n\r\na":                      400,
		post + "Content-Length: 99999999999999999999\r\n\r\n":       400,
		post + "Content-Length : 1\r\n\r\na":                        400,
		post + "Transfer-Encoding: chunked, gzip\r\n\r\n0\r\n\r\n":  400,
		post + "Transfer-Encoding: identity\r\n\r\n":                400,
		post + "Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n":    400,
		post + "X: a\rContent-Length: 1\r\n\r\n":                    400,
		post + "X: a\x00\r\n\r\n":                                   400,
		post + "Host: b\r\n\r\n":                                    400,
		post + chunked + "\r\n1\na\r\n0\r\n\r\n":                    400,
		post + chunked + "\r\n1\r\nab\r\n0\r\n\r\n":                 400,
		post + chunked + "\r\n0x1\r\na\r\n0\r\n\r\n":                400,
		post + chunked + "\r\nffffffffffffffff\r\n":                 400,
		post + strings.Repeat("A: b\r\n", 1001) + "\r\n":            431,
		post + "A: " + strings.Repeat("b", 64<<10) + "\r\n\r\n":     431,
		"POST / HTTP/1.0\r\n" + chunked + "\r\n0\r\n\r\n":           400,
		"GET / HTTP/1.1\r\n\r\n":                                    400,
		"GET /a b HTTP/1.1\r\nHost: a\r\n\r\n":                      400,
		"GET / HTTP/3.0\r\nHost: a\r\n\r\n":                         505,
		"CONNECT shop.test:443 HTTP/1.1\r\nHost: shop.test\r\n\r\n": 405,
		"\x16\x03\x01": 400,
	} {
		reply := r.sendRaw(request + "GET /next HTTP/1.1\r\nHost: a\r\n\r\n")
		if !strings.HasPrefix(reply, fmt.Sprint("HTTP/1.1 ", status)) || strings.Count(reply, "\r\nDate: ") != 1 {
			t.Errorf("%.100q got %q, expected only a %d", request, reply, status)
		}
	}
	assertEqual(t, "whole requests at the instance", reached.Load(), 0)
}

func TestMalformedResponse_IsNotForwarded(t *testing.T) {
	t.Parallel()
	const ok = "HTTP/1.1 200 OK\r\n"
	for _, response := range []string{
		ok + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
		ok + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
		ok + "Content-Le",
		"HTTP/1.1 20 OK\r\n\r\n",
		"HTTP/1.1 101 Unasked\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
		"SSH-2.0\r\n\r\n",
	} {
		r := newTestProxy(t, config.Forwarding{}, startScriptedInstance(t, func(string) string { return response }))
		assertEqual(t, response, r.sendForStatus(http.MethodPost, ""), http.StatusBadGateway)
	}
}

func TestHeads_KeepOrderAndCaseWithoutHopByHop(t *testing.T) {
	t.Parallel()
	const kept = "x-lower: 1\r\nContent-Encoding: gzip\r\nX-LOWER: \xe9\r\nContent-Encoding: br\r\n"
	const hops = "Connection: close, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nProxy-Connection: x\r\nUpgrade: h2c\r\nTE: gzip\r\n"
	r := newTestProxy(t, config.Forwarding{}, startScriptedInstance(t,
		func(head string) string { return "HTTP/1.1 299 Fine by me\r\n" + hops + kept + "\r\n" + head }))
	assertEqual(t, "reply", r.sendRaw("GET http://shop/a|b HTTP/1.0\r\nHost: other\r\n"+hops+kept+"\r\n"),
		"HTTP/1.1 299 Fine by me\r\n"+kept+"Connection: close\r\n\r\n"+
			"GET /a|b HTTP/1.1\r\nHost: shop\r\n"+kept+"X-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Proto: http\r\nX-Forwarded-Host: shop\r\nVia: 1.0 panacea\r\n\r\n")
}

func TestPipelining_KeepsResponseOrder(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{}, startInstance(t, echo))
	large := strings.Repeat("3", 100_000)
	requests := []string{
		"POST / HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: 1\r\n\r\n1\r\n",
		"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1;note=x\r\n2\r\n0\r\n\r\n",
		"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 100000\r\n\r\n" + large,
		"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n4",
	}
	conn, reader := r.dial()
	go fmt.Fprint(conn, strings.Join(requests, ""))
	for _, expected := range []string{"1", "2", large, "4"} {
		response, err := http.ReadResponse(reader, nil)
		testutil.Must(t, err)
		assertEqual(t, "body", readBody(response), expected)
	}
}

func TestTrailingBytes_DoNotReachNextClient(t *testing.T) {
	t.Parallel()
	const reply = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n"
	r := newTestProxy(t, config.Forwarding{}, startRawInstance(t, func(conn *net.TCPConn) {
		for reader := bufio.NewReader(conn); readHead(reader) != ""; {
			fmt.Fprint(conn, reply+"mine"+reply+"more")
		}
	}))
	assertEqual(t, "bodies", r.get("/")+r.get("/"), "minemine")
}

func TestTruncatedResponse_ResetsHTTP10Client(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{}, startScriptedInstance(t,
		func(string) string { return "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n" }))
	conn, reader := r.dial()
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	if reply, err := io.ReadAll(reader); err == nil {
		t.Errorf("%q ended as if complete", reply)
	}
}

func TestClientTimeouts_CloseConnection(t *testing.T) {
	t.Parallel()
	testutil.RetryOnStall(t, func(t testing.TB) {
		slow := newTestProxy(t, config.Forwarding{Limits: config.ForwardingLimits{HeaderTimeout: millis(1000)}})
		assertEqual(t, "a silent client", slow.sendRaw(""), "")
		assertEqual(t, "half a head", fmt.Sprintf("%.12s", slow.sendRaw("GET / HTTP/1.1\r\nHo")), "HTTP/1.1 408")
		idle := newTestProxy(t, config.Forwarding{Limits: config.ForwardingLimits{IdleTimeout: millis(20)}},
			startInstance(t, respondWithText("bye")))
		conn, reader := idle.dial()
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
		readHead(reader)
		body, err := io.ReadAll(reader)
		assertEqual(t, "an idle client", fmt.Sprint(string(body), " ", err), "bye <nil>")
	})
}

// A gRPC call that fails at once is answered by one HEADERS frame, and clients refuse any other shape.
func TestGRPC_TrailersOnlyResponseStaysOneFrame(t *testing.T) {
	t.Parallel()
	testutil.RetryOnStall(t, func(t testing.TB) {
		r := newTestProxy(t, config.Forwarding{Protocol: config.HTTP2},
			startInstance(t, func(w http.ResponseWriter, q *http.Request) {
				w.Header()["Content-Length"], w.Header()["Date"] = nil, nil
				w.Header().Set("Grpc-Status", "12")
				w.Header().Set("Grpc-Message", q.Header.Get("Te"))
			}))
		conn, reader := r.dial()
		var block bytes.Buffer
		encoder := hpack.NewEncoder(&block)
		for _, field := range [][2]string{{":method", "POST"}, {":scheme", "http"}, {":authority", "a"},
			{":path", "/a.B/C"}, {"te", "trailers"}} {
			testutil.Must(t, encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}))
		}
		fmt.Fprint(conn, http2.ClientPreface)
		framer := http2.NewFramer(conn, reader)
		framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
		testutil.Must(t, framer.WriteSettings())
		testutil.Must(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true}))
		for {
			frame, err := framer.ReadFrame()
			testutil.Must(t, err)
			if head, ok := frame.(*http2.MetaHeadersFrame); ok {
				assertEqual(t, "the stream ends", head.StreamEnded(), true)
				assertEqual(t, "fields", fmt.Sprint(head.RegularFields()),
					`[header field "grpc-message" = "trailers" header field "grpc-status" = "12"]`)
				return
			}
		}
	})
}

func TestHigherMinorVersion_IsForwardedAsHTTP11(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{}, startInstance(t,
		func(w http.ResponseWriter, q *http.Request) { fmt.Fprint(w, q.Proto) }))
	assertContains(t, "response", r.sendRaw("GET / HTTP/1.2\r\nHost: a\r\nConnection: close\r\n\r\n"), "\r\n\r\nHTTP/1.1")
}
