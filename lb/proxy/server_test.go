package proxy_test

import (
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"

	"panacea/internal/certtest"
	"panacea/internal/config"
	"panacea/internal/testutil"
	"panacea/lb"
	"panacea/lb/proxy"
)

const anyPort = "127.0.0.1:0"

func TestHosts_SelectPool(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{}, startInstance(t, respondWithText("web")))
	pools := map[string]config.Forwarding{
		"web":  r.config,
		"shop": {Listen: anyPort, Hosts: []string{"shop.example.com"}},
		"wild": {Listen: anyPort, Hosts: []string{"*.example.com"}},
	}
	testutil.Must(t, r.server.Configure(pools))
	routeToTargets(t, r.server.Pool("shop"), startInstance(t, respondWithText("shop")))
	routeToTargets(t, r.server.Pool("wild"), startInstance(t, respondWithText("wild")))
	ask := func(host string) string {
		request := r.newRequest(http.MethodGet, "/", nil)
		request.Host = host
		_, body := r.do(request)
		return body
	}
	for host, expected := range map[string]string{
		"shop.example.com": "shop", "SHOP.example.com.:80": "shop", "a.b.example.com": "wild", "example.com": "web", "notexample.com": "web", "[::1]:80": "web",
	} {
		assertEqual(t, host, ask(host), expected)
	}
	delete(pools, "web")
	testutil.Must(t, r.server.Configure(pools))
	assertEqual(t, "with no fallback", ask("example.com"), "no pool answers to this host name\n")
}

func TestCertificates_SelectBySNIAndReload(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	own := config.ListenerTLS{Cert: filepath.Join(dir, "cert"), Key: filepath.Join(dir, "key")}
	testutil.Must(t, certtest.Write(own.Cert, own.Key, "first"))
	r := newTestProxy(t, config.Forwarding{TLS: &testCert})
	testutil.Must(t, r.server.Configure(map[string]config.Forwarding{"web": r.config,
		"shop": {Listen: anyPort, Hosts: []string{"shop"}, TLS: &own}}))
	shown := func(name string) string {
		conn, err := tls.Dial("tcp", r.pool.Addr().String(), &tls.Config{ServerName: name, InsecureSkipVerify: true})
		testutil.Must(t, err)
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0].DNSNames[0]
	}
	testutil.Must(t, os.WriteFile(own.Key, []byte("half written"), 0o600))
	assertEqual(t, "certificates", shown("shop")+" "+shown("other"), "first localhost")
	testutil.Must(t, certtest.Write(own.Cert, own.Key, "renewed"))
	testutil.WaitUntil(t, testTimeout, "the new certificate", func() bool {
		time.Sleep(100 * time.Millisecond)
		return shown("shop") == "renewed"
	})
}

func TestInstanceTLS_VerifiesCertificate(t *testing.T) {
	t.Parallel()
	address := proxyVariant{secure: true, configureServer: func(s *http.Server) {
		s.TLSConfig.ClientAuth, s.TLSConfig.ClientCAs = tls.RequireAndVerifyClientCert, testRoots
	}}.startInstance(t, respondWithText("ok"))
	for name, status := range map[string]int{"localhost": http.StatusOK, "another": http.StatusServiceUnavailable} {
		r := newTestProxy(t, config.Forwarding{InstanceTLS: &config.InstanceTLS{CA: testCert.Cert, ServerName: name,
			Cert: testCert.Cert, Key: testCert.Key}}, address)
		r.pool.Route(lb.Routing{Targets: r.routing.Targets})
		assertEqual(t, name, r.sendForStatus(http.MethodGet, ""), status)
	}
}

func TestAccessLog_OmitsQueryAndReopensOnReload(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "access.log")
	r := newTestProxy(t, config.Forwarding{AccessLog: path}, startInstance(t, respondWithText("hello")))
	logged := func(expected string) func() bool {
		return func() bool { text, _ := os.ReadFile(path); return strings.Contains(string(text), expected) }
	}
	r.sendRaw("GET /a\"b?secret HTTP/1.0\r\nHost: shop\r\n\r\n")
	testutil.WaitUntil(t, testTimeout, "a line", logged(`"pool":"web","client":"127.0.0.1","method":"GET","host":"shop","path":"/a\"b","status":200,"target":"0","bytes":5,`))
	testutil.Must(t, os.Rename(path, path+".1"))
	testutil.Must(t, r.server.Configure(map[string]config.Forwarding{"web": r.config}))
	r.get("/later")
	testutil.WaitUntil(t, testTimeout, "a line in a new file", logged("/later"))
}

func TestLocalhost_TriesBothLoopbackAddresses(t *testing.T) {
	t.Parallel()
	// Holding the port on 127.0.0.1, without listening, keeps it from other tests.
	held, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	testutil.Must(t, err)
	defer unix.Close(held)
	testutil.Must(t, unix.Bind(held, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := unix.Getsockname(held)
	testutil.Must(t, err)
	port := bound.(*unix.SockaddrInet4).Port
	listener, err := net.Listen("tcp6", fmt.Sprint("[::1]:", port))
	testutil.RequirePrerequisite(t, err)
	server := &http.Server{Handler: respondWithText("six")}
	defer server.Close()
	go server.Serve(listener) //nolint:errcheck // returns only once closed
	assertEqual(t, "answer", newTestProxy(t, config.Forwarding{}, fmt.Sprint("localhost:", port)).get("/"), "six")
}

func TestReload_FailureChangesNothing(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{}, startInstance(t, respondWithText("ok")))
	err := r.server.Configure(map[string]config.Forwarding{"a": {Listen: "localhost:0"},
		"b": {Listen: listen(t).Addr().String()}})
	assertContains(t, "error", fmt.Sprint(err), "pool b: listen tcp")
	assertEqual(t, "the old pool", r.get("/"), "ok")
}

func TestRemote_ReachesReaddedPool(t *testing.T) {
	t.Parallel()
	remoteSide, localSide := newTestProxy(t, config.Forwarding{},
		startInstance(t, respondWithText("old"))), newTestProxy(t, config.Forwarding{})
	localSide.pool.Route(lb.Routing{NoTargetTimeout: testTimeout, Remotes: []lb.Remote{newRemote(remoteSide)}})
	assertEqual(t, "before", localSide.get("/"), "old")
	testutil.Must(t, remoteSide.server.Configure(nil))
	testutil.Must(t, remoteSide.server.Configure(map[string]config.Forwarding{"web": remoteSide.config}))
	routeToTargets(t, remoteSide.server.Pool("web"), startInstance(t, respondWithText("new")))
	localSide.get("/") // the kept connection may carry one last request
	assertEqual(t, "after", localSide.get("/"), "new")
}

// startSuccessor inherits r's listener, and responds with "new".
func (r *testProxy) startSuccessor() *proxy.Server {
	files, err := r.server.Listeners()
	testutil.Must(r.t, err)
	next := newServer(r.t, proxy.Options{Inherited: files})
	testutil.Must(r.t, next.Configure(map[string]config.Forwarding{"web": r.config}))
	routeToTargets(r.t, next.Pool("web"), startInstance(r.t, respondWithText("new")))
	return next
}

func TestSuccessor_AcceptsOnlyAfterTakeOver(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{}, startInstance(t, respondWithText("old")))
	r.startSuccessor()
	for range 50 {
		assertContains(t, "answer", r.sendRaw("GET / HTTP/1.0\r\n\r\n"), "\r\n\r\nold")
	}
}

func TestSuccessor_InheritsListenerWithoutFailures(t *testing.T) {
	t.Parallel()
	testutil.RetryOnStall(t, func(t testing.TB) {
		for _, protocol := range []config.Protocol{config.HTTP, config.HTTP2} {
			finish := make(chan struct{})
			r := proxyVariant{downstreamProtocol: protocol}.start(t, func(w http.ResponseWriter, q *http.Request) {
				if q.URL.Path == "/stream" {
					blockAfterHead(finish)(w, q)
				}
			})
			stream := r.openResponse("/stream")
			r.get("/") // leaves an idle connection
			r.startSuccessor().TakeOver()
			retired := make(chan struct{})
			go func() {
				defer close(retired)
				r.server.Retire(t.Context())
			}()
			testutil.WaitUntil(t, testTimeout, "the client to move", func() bool {
				response, body := r.do(r.newRequest(http.MethodPost, "/", strings.NewReader("x")))
				assertEqual(t, "status", response.StatusCode, http.StatusOK)
				return body == "new"
			})
			close(finish)
			assertEqual(t, "the stream", readBody(stream), "done")
			r.client.CloseIdleConnections()
			<-retired
		}
	})
}

func TestHTTP2_ServesRequestRacingGoAway(t *testing.T) {
	t.Parallel()
	r := newTestProxy(t, config.Forwarding{}, startInstance(t, respondWithText("served")))
	conn, reader := r.dial()
	framer := http2.NewFramer(conn, reader)
	next := func(kind http2.FrameType) http2.Frame {
		for {
			frame, err := framer.ReadFrame()
			testutil.Must(t, err)
			if frame.Header().Type == kind {
				return frame
			}
		}
	}
	fmt.Fprint(conn, http2.ClientPreface)
	testutil.Must(t, framer.WriteSettings())
	next(http2.FrameSettings)
	go r.server.Retire(t.Context())
	assertEqual(t, "last stream", next(http2.FrameGoAway).(*http2.GoAwayFrame).LastStreamID, math.MaxInt32)
	const get = "\x82\x86\x84\x01\x01a" // GET http://a/, in HPACK
	testutil.Must(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte(get), EndHeaders: true,
		EndStream: true}))
	assertEqual(t, "answer", string(next(http2.FrameData).(*http2.DataFrame).Data()), "served")

	go r.server.Shutdown(t.Context()) // whose notice is short
	assertEqual(t, "last stream in the end", next(http2.FrameGoAway).(*http2.GoAwayFrame).LastStreamID, 1)
}
