package proxy_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"panacea/internal/config"
	"panacea/internal/testutil"
	"panacea/lb"
)

var conformance = map[string]func(testing.TB, proxyVariant){
	"targets pass unchanged":                       checkRequestTargets,
	"fields pass unchanged":                        checkHeaderFields,
	"forwarded fields are replaced":                checkForwardedReplaced,
	"forwarded fields of a trusted proxy are kept": checkForwardedTrusted,
	"bodiless responses":                           checkBodilessResponses,
	"ranges":                                       checkRanges,
	"bodies of every size":                         checkBodySizes,
	"trailers both ways":                           checkTrailers,
	"1xx responses":                                checkInterimResponses,
	"a refused expectation":                        checkRejectedExpect,
	"events are flushed at once":                   checkEventFlushing,
	"streams flow both ways at once":               checkDuplex,
	"small duplex body":                            checkSmallDuplexBody,
	"stalled bodies are counted":                   checkStalledBodyCounters,
	"client disconnect":                            checkClientDisconnect,
	"client disconnect during a stream":            checkStreamDisconnect,
	"truncated response":                           checkTruncatedResponse,
	"truncated upload":                             checkTruncatedUpload,
	"a slow instance":                              checkResponseTimeout,
	"a stalled upload":                             checkStalledUpload,
	"a stalled download":                           checkStalledDownload,
	"oversized heads":                              checkOversizedHeads,
	"only safe requests are retried":               checkOnlySafeRetries,
	"a dead instance is skipped":                   checkDeadInstance,
	"a drain waits for streams":                    checkDrainWaits,
	"a drain aborts at its deadline":               checkDrainDeadline,
	"an outage keeps new event streams":            checkOutageKeepsNewStreams,
	"sessions stay through a drain":                checkStickyDrain,
	"a change does not affect other instances":     checkOtherInstancesUnaffected,
	"an instance closes idle connections":          checkIdleCloseRace,
	"some are ejected, never all":                  checkEjection,
	"unanswered requests are counted":              checkUnansweredCounters,
	"1,000 header fields":                          checkMaxHeaderFields,
	"both ends see what they see directly":         checkDifferential,
	"overload":                                     checkOverload,
	"drains and reloads lose nothing":              checkRoutingChurn,
}

// proxyVariant is one combination of protocols and topology. A check may change its settings before start.
type proxyVariant struct {
	config.Forwarding
	downstreamProtocol config.Protocol
	// secure has TLS on both sides, and remote has the client come in at another site.
	secure, remote  bool
	configureServer func(*http.Server)
}

// Every check must pass for every pair of downstream and upstream protocols.
func TestConformance(t *testing.T) {
	for name, check := range conformance {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var all sync.WaitGroup // checks mostly wait, so more run at once than -parallel allows
			for _, front := range []config.Protocol{config.HTTP, config.HTTP2} {
				for _, upstreamProtocol := range []config.Protocol{config.HTTP, config.HTTP2} {
					for variant, e := range map[string]proxyVariant{"plain": {}, "tls": {secure: true},
						"two sites": {remote: true}} {
						e.downstreamProtocol, e.Protocol = front, upstreamProtocol
						all.Go(func() {
							t.Run(fmt.Sprint(front, " to ", upstreamProtocol, ", ", variant),
								e.withStallRetry(check))
						})
					}
				}
			}
			all.Wait()
		})
	}
}

// withStallRetry allows for stalls, since net/http's timeouts for HTTP/2 are constants of a second or two.
func (e proxyVariant) withStallRetry(check func(testing.TB, proxyVariant)) func(*testing.T) {
	return func(t *testing.T) { testutil.RetryOnStall(t, func(t testing.TB) { check(t, e) }) }
}

// start starts the proxy with one instance for each handler.
func (e proxyVariant) start(t testing.TB, handlers ...http.HandlerFunc) *testProxy {
	if e.secure {
		e.TLS, e.InstanceTLS = &testCert, &config.InstanceTLS{CA: testCert.Cert}
	}
	var addresses []string
	for _, handler := range handlers {
		addresses = append(addresses, e.startInstance(t, handler))
	}
	r := newTestProxy(t, e.Forwarding, addresses...)
	if e.remote {
		localSide := newTestProxy(t, e.Forwarding)
		localSide.pool.Route(lb.Routing{NoTargetTimeout: testTimeout, Remotes: []lb.Remote{newRemote(r)}})
		r.url, r.entry = localSide.url, localSide.pool
	}
	if e.secure {
		r.url = strings.Replace(r.url, "http", "https", 1)
	}
	r.client = newClient(t, e.downstreamProtocol)
	return r
}

func newRemote(remoteSide *testProxy) lb.Remote {
	remoteAddress := startRawInstance(remoteSide.t,
		func(conn *net.TCPConn) { remoteSide.server.Pool("web").ServeRemote(conn) })
	return lb.Remote{Site: "far", Share: 1, Dial: func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", remoteAddress)
	}}
}
