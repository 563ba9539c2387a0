package proxy_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"

	"panacea/internal/config"
	"panacea/internal/testutil"
	"panacea/lb"
	"panacea/lb/proxy"
)

type halfCloser interface {
	io.Writer
	CloseWrite() error
}

// echoUntilEOF echoes reader to conn, and writes "bye" at EOF.
func echoUntilEOF(conn *net.TCPConn, reader io.Reader) {
	_, _ = io.Copy(struct{ io.Writer }{conn}, reader)
	fmt.Fprint(conn, "bye")
}

// openTunnel returns a connection to an echo instance, by a WebSocket handshake or as plain TCP.
func (e proxyVariant) openTunnel(t testing.TB) (*testProxy, halfCloser, *bufio.Reader) {
	if e.secure {
		e.TLS = &testCert
	}
	const agreed = "HTTP/1.1 101 Switching Protocols\r\nSec-WebSocket-Accept: k\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	r := newTestProxy(t, e.Forwarding, startRawInstance(t, func(conn *net.TCPConn) {
		reader := bufio.NewReader(conn)
		if e.Protocol == config.TCP {
			fmt.Fprint(conn, "hello\n")
		} else if q, err := http.ReadRequest(reader); err == nil &&
			q.Header.Get("Upgrade")+q.Header.Get("Connection") == "websocketUpgrade" {
			fmt.Fprint(conn, agreed+"hello\n")
		}
		echoUntilEOF(conn, reader)
	}))
	entry := r
	if e.remote {
		entry = newTestProxy(t, e.Forwarding)
		entry.pool.Route(lb.Routing{Remotes: []lb.Remote{newRemote(r)}})
	}
	raw, reader := entry.dial()
	var conn halfCloser = raw
	if e.secure {
		secure := tls.Client(raw, &tls.Config{RootCAs: testRoots, ServerName: "localhost"})
		conn, reader = secure, bufio.NewReader(secure)
	}
	if e.Protocol != config.TCP {
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n")
		assertEqual(t, "handshake", readHead(reader), agreed)
	}
	greeting, _ := reader.ReadString('\n')
	assertEqual(t, "greeting", greeting, "hello\n")
	return r, conn, reader
}

func TestTunnels(t *testing.T) {
	t.Parallel()
	for kind, protocol := range map[string]config.Protocol{"websocket": config.HTTP, "tcp": config.TCP} {
		for variant, e := range map[string]proxyVariant{"plain": {}, "tls": {secure: true}, "two sites": {remote: true}} {
			e.Protocol = protocol
			for name, check := range map[string]func(testing.TB, proxyVariant){"bytes pass": checkTunnelTransfer,
				"drain deadline": checkTunnelDrain, "idle timeout": checkTunnelTimeout} {
				t.Run(kind+", "+variant+", "+name, func(t *testing.T) {
					t.Parallel()
					e.withStallRetry(check)(t)
				})
			}
		}
	}
}

func checkTunnelTransfer(t testing.TB, e proxyVariant) {
	r, conn, reader := e.openTunnel(t)
	sent := randomBytes(1 << 20)
	go func() {
		_, _ = conn.Write(sent)
		_ = conn.CloseWrite()
	}()
	if actual, err := io.ReadAll(reader); err != nil || !bytes.Equal(actual, append(randomBytes(1<<20), "bye"...)) {
		t.Errorf("%d bytes came back as %d: %v", len(sent), len(actual), err)
	}
	testutil.WaitUntil(t, testTimeout, "exact counts", func() bool {
		o := r.observeTarget(0)
		return o.InFlight == 0 && o.Requests == 1 &&
			o.Failed == 0
	})
}

func checkTunnelDrain(t testing.TB, e proxyVariant) {
	r, conn, reader := e.openTunnel(t)
	r.routing.Targets = append(r.routing.Targets, lb.Target{ID: "1", Address: r.routing.Targets[0].Address, Mode: lb.Serve})
	r.setMode(0, lb.Drain, time.Now().Add(time.Hour))
	fmt.Fprintln(conn, "still here")
	line, _ := reader.ReadString('\n')
	assertEqual(t, "before the deadline", fmt.Sprint(line, r.observeTarget(0).Drained), "still here\nfalse")
	if e.Protocol == config.TCP {
		r.setMode(0, lb.Drain, time.Now())
	} else {
		r.setMode(1, lb.Idle, time.Time{}) // a WebSocket does not keep new requests waiting
	}
	_, err := reader.ReadByte()
	assertEqual(t, "closed by the balancer", err != nil && !os.IsTimeout(err), true)
	testutil.WaitUntil(t, testTimeout, "the cut to be counted", func() bool {
		o := r.observeTarget(0)
		return o.Drained && o.Cut == 1 &&
			o.Failed == 0
	})
}

func checkTunnelTimeout(t testing.TB, e proxyVariant) {
	e.Limits.StreamTimeout = millis(1000)
	r, _, _ := e.openTunnel(t)
	testutil.WaitUntil(t, testTimeout, "the end", func() bool { return r.observeTarget(0).InFlight == 0 })
}

func TestShutdown_ClosesHalfClosedTunnel(t *testing.T) {
	t.Parallel()
	receivedEnd := make(chan struct{})
	r := newTestProxy(t, config.Forwarding{}, startRawInstance(t, func(conn *net.TCPConn) {
		if reader := bufio.NewReader(conn); readHead(reader) != "" {
			fmt.Fprint(conn, "HTTP/1.1 101 Agreed\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n")
			_, _ = io.Copy(io.Discard, reader)
			close(receivedEnd)
			<-t.Context().Done()
		}
	}))
	conn, reader := r.dial()
	fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n")
	readHead(reader)
	testutil.Must(t, conn.CloseWrite())
	<-receivedEnd
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	r.server.Shutdown(ctx)
	assertEqual(t, "in flight", r.pool.Observe().Served.InFlight, 0)
}

func TestShutdown_LogsClosedConnections(t *testing.T) {
	t.Parallel()
	var logged strings.Builder
	server := proxy.NewServer(proxy.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
	slow := config.Duration(testTimeout)
	f := config.Forwarding{Listen: "127.0.0.1:0", Protocol: config.TCP, Health: config.HealthCheck{Timeout: slow}}
	f.Limits.ConnectTimeout = slow
	testutil.Must(t, server.Configure(map[string]config.Forwarding{"web": f}))
	routeToTargets(t, server.Pool("web"), startRawInstance(t, func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }))
	conn, err := net.Dial("tcp", server.Pool("web").Addr().String())
	testutil.Must(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "x")
	_, err = conn.Read(make([]byte, 1))
	testutil.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	server.Shutdown(ctx)
	assertContains(t, "log", logged.String(), "connections=1")
}

func TestProxyProtocol(t *testing.T) {
	t.Parallel()
	from, to := &net.TCPAddr{IP: net.IPv4(192, 0, 2, 7), Port: 5}, &net.TCPAddr{IP: net.IPv4(192, 0, 2, 8), Port: 80}
	accepting := config.Forwarding{AcceptProxyProtocol: true, TrustedProxies: []string{"127.0.0.1"}}
	respondWithForwardedFor := startInstance(t,
		func(w http.ResponseWriter, q *http.Request) { w.Header().Set("From", q.Header.Get("X-Forwarded-For")) })
	web, untrusted := newTestProxy(t, accepting, respondWithForwardedFor), newTestProxy(t,
		config.Forwarding{AcceptProxyProtocol: true, TrustedProxies: []string{"192.0.2.0/24"}}, respondWithForwardedFor)
	accepting.Protocol, accepting.SendProxyProtocol = config.TCP, true
	tcp := newTestProxy(t, accepting, startRawInstance(t, func(conn *net.TCPConn) {
		if header, err := proxyproto.Read(bufio.NewReader(conn)); err == nil {
			fmt.Fprint(conn, header.SourceAddr, " ", header.DestinationAddr)
		}
	}))
	const request = "GET / HTTP/1.0\r\n\r\n"
	for _, version := range []byte{1, 2} {
		header, err := proxyproto.HeaderProxyFromAddrs(version, from, to).Format()
		testutil.Must(t, err)
		assertContains(t, "HTTP", web.sendRaw(string(header)+request), "From: 192.0.2.7\r\n")
		assertContains(t, "from an untrusted peer", untrusted.sendRaw(string(header)+request), "HTTP/1.1 400")
		assertEqual(t, "TCP", tcp.sendRaw(string(header)), "192.0.2.7:5 192.0.2.8:80")
	}
	assertEqual(t, "with the header missing", web.sendRaw(request), "")
}

func TestUpgrade_WithRequestBody(t *testing.T) {
	t.Parallel()
	const accepted = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"
	r := newTestProxy(t, config.Forwarding{}, startRawInstance(t, func(conn *net.TCPConn) {
		reader := bufio.NewReader(conn)
		if strings.Contains(readHead(reader), "Upgrade: tcp") {
			fmt.Fprint(conn, accepted)
			echoUntilEOF(conn, reader)
		}
	}))
	for framing, body := range map[string]string{"Content-Length: 2": "ab",
		"Transfer-Encoding: chunked": "2\r\nab\r\n0\r\n\r\n"} {
		conn, reader := r.dial()
		fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"+framing+"\r\n\r\n"+body)
		assertEqual(t, framing+": handshake", readHead(reader), accepted)
		fmt.Fprint(conn, "data")
		testutil.Must(t, conn.CloseWrite())
		echoed, _ := io.ReadAll(reader)
		assertEqual(t, framing+": echoed bytes", string(echoed), body+"databye")
	}
}
