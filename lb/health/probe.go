package health

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/pires/go-proxyproto"

	"panacea/internal/config"
	"panacea/internal/loopback"
)

// NewChecker returns the checker that f configures. tlsConfig is nil for plain-text instances.
func NewChecker(f config.Forwarding, tlsConfig *tls.Config) *Checker {
	f = f.WithDefaults()
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := loopback.Dial(ctx, network, address)
		if err == nil && f.SendProxyProtocol {
			// A failed write shows in whatever follows it.
			_, _ = proxyproto.HeaderProxyFromAddrs(2, conn.LocalAddr(), conn.RemoteAddr()).WriteTo(conn)
		}
		return conn, err
	}
	if f.Health.Path != "" {
		return &Checker{HealthCheck: f.Health, Probe: newPathProbe(f,
			&http.Transport{DialContext: dial, TLSClientConfig: tlsConfig.Clone()})}
	}
	return &Checker{HealthCheck: f.Health, Probe: func(ctx context.Context, address string) error {
		conn, err := dial(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}}
}

func newPathProbe(f config.Forwarding, transport *http.Transport) Probe {
	send := newRequester(f, transport)
	return func(ctx context.Context, address string) error {
		response, err := send(ctx, http.MethodGet, address, f.Health.Path)
		if err == nil && response.StatusCode >= http.StatusBadRequest {
			return fmt.Errorf("GET %s: %s", f.Health.Path, response.Status)
		}
		return err
	}
}

const bodyTimeout = 500 * time.Millisecond

// A requester sends one request, and returns the response with its body closed.
type requester func(ctx context.Context, method, address, path string) (*http.Response, error)

func newRequester(f config.Forwarding, transport *http.Transport) requester {
	scheme := "http://"
	if transport.TLSClientConfig != nil {
		scheme = "https://"
	}
	// A reused connection would pass while the port refuses new ones, and would occupy a small server's worker.
	transport.DisableKeepAlives, transport.DisableCompression = true, true
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetHTTP1(f.Protocol != config.HTTP2)
	transport.Protocols.SetHTTP2(f.Protocol == config.HTTP2)
	transport.Protocols.SetUnencryptedHTTP2(f.Protocol == config.HTTP2)
	return func(ctx context.Context, method, address, path string) (*http.Response, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		request, err := http.NewRequestWithContext(ctx, method, scheme+address+path, nil)
		if err != nil {
			return nil, err
		}
		request.Header.Set("User-Agent", "panacea-health")
		if len(f.Hosts) > 0 {
			request.Host = strings.TrimPrefix(f.Hosts[0], "*.")
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		// Reading the body prevents EPIPE in the instance. A streamed body must not delay the result.
		defer time.AfterFunc(bodyTimeout, cancel).Stop()
		_, _ = io.CopyN(io.Discard, response.Body, 64<<10)
		return response, nil
	}
}
