//go:build bench

package balancer

import (
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"

	"panacea/internal/lab/testenv"
)

const hugeBody = 5 << 30

// startFileServer has nginx answer /small with 1 KiB and /large with 1 MiB.
func (s *fixture) startFileServer() {
	s.WriteFile("large", strings.Repeat("x", 1<<20))
	s.startNginx("instances", 1, `server { `+s.formatPerInstance("listen ADDRESS backlog=4096;")+`
  location /small { return 200 "`+strings.Repeat("x", 1<<10)+`"; }
  location /large { root .; sendfile on; }
}`)
	s.WaitForListener(testenv.Loopback(s.firstPort))
}

func (s *fixture) startSink() {
	server := &http.Server{Handler: http.HandlerFunc(handleSinkRequest), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	s.T.Cleanup(func() { server.Close() })
	for i := range s.instances {
		listener, err := net.Listen("tcp", testenv.Loopback(s.firstPort+i))
		s.Must(err)
		go func() { _ = server.Serve(listener) }()
	}
}

func handleSinkRequest(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/bench.Echo/Say":
		message, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		w.Header()["Content-Length"] = nil
		_, _ = w.Write(message)
	case "/huge":
		w.Header().Set("Content-Length", strconv.Itoa(hugeBody))
		_, _ = io.CopyN(w, infiniteReader{}, hugeBody)
	default:
		_, _ = io.WriteString(w, strconv.FormatInt(discardBody(r.Body), 10))
	}
}

// infiniteReader never returns EOF, and leaves the buffer unchanged.
type infiniteReader struct{}

func (infiniteReader) Read(p []byte) (int, error) { return len(p), nil }

// discardBody reads in larger chunks than io.Discard would, so that the proxy is the bottleneck.
func discardBody(r io.Reader) int64 {
	n, _ := io.Copy(struct{ io.Writer }{io.Discard}, r)
	return n
}
