package health

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"

	"panacea/internal/config"
	"panacea/internal/loopback"
)

// LivenessProbe returns an error unless the HTTP server at address is responsive. status is zero if the server closed
// the connection or sent an invalid response, or if this process lacked the resources to send the request.
type LivenessProbe func(ctx context.Context, address string) (status int, err error)

// NewLivenessProbe returns a service-independent probe. It sends `OPTIONS /`, a safe method, on a new connection.
// Every status but 502, 503 and 504 passes. tlsConfig is nil for plain-text instances.
func NewLivenessProbe(f config.Forwarding, tlsConfig *tls.Config) LivenessProbe {
	send := newRequester(f, &http.Transport{DialContext: loopback.Dial, TLSClientConfig: tlsConfig.Clone()})
	return func(ctx context.Context, address string) (int, error) {
		var connected atomic.Bool
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
		response, err := send(ctx, http.MethodOptions, address, "/")
		switch {
		case err != nil && connected.Load() && ctx.Err() == nil, isLocalExhaustion(err):
			return 0, nil
		case err != nil:
			return 0, err
		case response.StatusCode >= http.StatusBadGateway && response.StatusCode <= http.StatusGatewayTimeout:
			return response.StatusCode, fmt.Errorf("OPTIONS /: %s", response.Status)
		}
		return response.StatusCode, nil
	}
}
