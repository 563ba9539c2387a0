package proxy_test

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"panacea/internal/certtest"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/testutil"
	"panacea/lb"
	"panacea/lb/proxy"
)

// testCert serves for the balancer and for instances, and clients trust it.
var (
	testCert  config.ListenerTLS
	testRoots = x509.NewCertPool()
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "proxy")
	testCert = config.ListenerTLS{Cert: filepath.Join(dir, "cert"), Key: filepath.Join(dir, "key")}
	if err = errors.Join(err, certtest.Write(testCert.Cert, testCert.Key, "localhost")); err != nil {
		log.Fatal(err)
	}
	text, _ := os.ReadFile(testCert.Cert)
	testRoots.AppendCertsFromPEM(text)
	defer os.RemoveAll(dir)
	if m.Run() != 0 {
		return
	}
	// Each goleak.Find waits under a second, and net/http keeps an HTTP/2 connection for longer after its GOAWAY.
	for attemptCount := 1; goleak.Find() != nil; attemptCount++ {
		if attemptCount == 60 {
			panic(goleak.Find())
		}
	}
}

// newFastTLSConfig spares each handshake the cost of a post-quantum key.
func newFastTLSConfig() *tls.Config {
	return &tls.Config{RootCAs: testRoots, CurvePreferences: []tls.CurveID{tls.X25519}}
}

const testTimeout = time.Minute

// testProxy is a server with one pool.
type testProxy struct {
	t      testing.TB
	server *proxy.Server
	pool   *proxy.Pool
	// entry is the pool that clients reach first.
	entry   *proxy.Pool
	config  config.Forwarding
	routing lb.Routing
	client  *http.Client
	url     string
}

func newServer(t testing.TB, options proxy.Options) *proxy.Server {
	server := proxy.NewServer(options)
	t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		server.Shutdown(ctx)
	})
	return server
}

func newTestProxy(t testing.TB, f config.Forwarding, addresses ...string) *testProxy {
	t.Helper()
	f.Listen = "127.0.0.1:0"
	for _, limit := range []*config.Duration{&f.Limits.ConnectTimeout, &f.Limits.HeaderTimeout, &f.Health.Timeout} {
		*limit = cmp.Or(*limit, config.Duration(testTimeout)) // a busy machine is no failure
	}
	if f.SlowStart == nil {
		f.SlowStart = new(config.Duration)
	}
	r := &testProxy{t: t, server: newServer(t, proxy.Options{}), client: newClient(t, config.HTTP)}
	testutil.Must(t, r.server.Configure(map[string]config.Forwarding{"web": f}))
	r.pool = r.server.Pool("web")
	r.entry, r.config = r.pool, f
	r.url = "http://" + r.pool.Addr().String()
	r.routing = routeToTargets(t, r.pool, addresses...)
	return r
}

// routeToTargets routes to targets named 0, 1 and so on, and waits until they are healthy.
func routeToTargets(t testing.TB, pool *proxy.Pool, addresses ...string) (routing lb.Routing) {
	t.Helper()
	for i, address := range addresses {
		routing.Targets = append(routing.Targets, lb.Target{ID: fmt.Sprint(i), Address: address, Mode: lb.Serve})
	}
	routing.NoTargetTimeout = testTimeout
	pool.Route(routing)
	for _, target := range routing.Targets {
		testutil.WaitUntil(t, testTimeout, "a healthy target", func() bool {
			return pool.Observe().Targets[target.ID].Health == fleet.Healthy
		})
	}
	return routing
}

func (r *testProxy) setMode(i int, mode lb.Mode, deadline time.Time) {
	r.routing.Targets[i].Mode, r.routing.Targets[i].Deadline = mode, deadline
	r.pool.Route(r.routing)
}

func (r *testProxy) observeTarget(i int) lb.TargetObservation {
	return r.pool.Observe().Targets[fmt.Sprint(i)]
}

func newClient(t testing.TB, protocol config.Protocol) *http.Client {
	transport := &http.Transport{DisableCompression: true, Protocols: new(http.Protocols), MaxIdleConnsPerHost: 64,
		ExpectContinueTimeout: testTimeout}
	transport.Protocols.SetHTTP1(protocol == config.HTTP)
	transport.TLSClientConfig = newFastTLSConfig()
	transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 256 << 10}
	transport.Protocols.SetHTTP2(protocol == config.HTTP2)
	transport.Protocols.SetUnencryptedHTTP2(protocol == config.HTTP2)
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: testTimeout}
}

func (r *testProxy) newRequest(method, path string, body io.Reader) *http.Request {
	request, err := http.NewRequest(method, r.url+path, body)
	testutil.Must(r.t, err)
	return request
}

// do returns the response with its body read, or an error in place of the body.
func (r *testProxy) do(request *http.Request) (*http.Response, string) {
	response, err := r.client.Do(request)
	if err != nil {
		return &http.Response{}, "error: " + err.Error()
	}
	return response, readBody(response)
}

func readBody(response *http.Response) string {
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "error: " + err.Error()
	}
	return string(body)
}

// openResponse returns once the response has begun.
func (r *testProxy) openResponse(path string) *http.Response {
	response, err := r.client.Do(r.newRequest(http.MethodGet, path, nil))
	testutil.Must(r.t, err)
	r.t.Cleanup(func() { response.Body.Close() })
	return response
}

func (r *testProxy) get(path string) string {
	_, body := r.do(r.newRequest(http.MethodGet, path, nil))
	return body
}

func (r *testProxy) sendForStatus(method, body string) int {
	response, _ := r.do(r.newRequest(method, "/", strings.NewReader(body)))
	return response.StatusCode
}

func (r *testProxy) dial() (*net.TCPConn, *bufio.Reader) {
	conn, err := net.Dial("tcp", r.pool.Addr().String())
	testutil.Must(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	testutil.Must(r.t, conn.SetDeadline(time.Now().Add(testTimeout)))
	return conn.(*net.TCPConn), bufio.NewReader(conn)
}

// sendRaw sends bytes and returns all that comes back before the connection ends.
func (r *testProxy) sendRaw(text string) string {
	conn, reader := r.dial()
	_, _ = io.WriteString(conn, text)
	reply, _ := io.ReadAll(reader)
	return string(reply)
}

func listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// startInstance serves HTTP/1.1 and HTTP/2.
func (e proxyVariant) startInstance(t testing.TB, handler http.HandlerFunc) string {
	listener := listen(t)
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols), DisableGeneralOptionsHandler: true,
		TLSConfig: newFastTLSConfig()}
	server.ErrorLog = log.New(io.Discard, "", 0) // health checks hang up before a handshake
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	if e.configureServer != nil {
		e.configureServer(server)
	}
	go func() {
		if e.secure {
			_ = server.ServeTLS(listener, testCert.Cert, testCert.Key)
		} else {
			_ = server.Serve(listener)
		}
	}()
	t.Cleanup(func() { server.Close() })
	return listener.Addr().String()
}

func startInstance(t testing.TB, handler http.HandlerFunc) string {
	return proxyVariant{}.startInstance(t, handler)
}

func respondWithText(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
}

// blockAfterHead begins a response, and ends it with "done" when told to.
func blockAfterHead(finish chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, q *http.Request) {
		w.(http.Flusher).Flush()
		waitForSignal(q, finish)
		fmt.Fprint(w, "done")
	}
}

func waitForSignal(q *http.Request, signal chan struct{}) {
	select {
	case <-signal:
	case <-q.Context().Done():
	}
}

func startRawInstance(t testing.TB, handle func(*net.TCPConn)) string {
	listener := listen(t)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn.(*net.TCPConn))
			}()
		}
	}()
	return listener.Addr().String()
}

func assertEqual[T comparable](t testing.TB, description string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s: got %.300v, expected %.300v", description, fmt.Sprint(actual), fmt.Sprint(expected))
	}
}

func millis(n int) config.Duration { return config.Duration(time.Duration(n) * time.Millisecond) }

func assertContains(t testing.TB, description, actual, expected string) {
	t.Helper()
	if !strings.Contains(actual, expected) {
		t.Errorf("%s: got %.300q, expected it to contain %q", description, actual, expected)
	}
}
