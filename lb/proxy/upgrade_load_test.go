package proxy_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"panacea/internal/config"
	"panacea/internal/testutil"
)

// Clients that keep opening HTTP/2 connections meet the handover at every stage of one.
func TestHandover_FailsNoRequestOnNewHTTP2Connections(t *testing.T) {
	t.Parallel()
	testutil.RetryOnStall(t, func(t testing.TB) {
		r := newTestProxy(t, config.Forwarding{}, startInstance(t, respondWithText("old")))
		url := r.url
		ctx, cancel := context.WithCancel(t.Context())
		var goroutines sync.WaitGroup
		defer goroutines.Wait()
		defer cancel()
		var requestCount atomic.Int64
		for index := range 8 {
			client := newClient(t, config.HTTP2)
			goroutines.Go(func() {
				defer client.CloseIdleConnections()
				for ; ctx.Err() == nil; requestCount.Add(1) {
					response, err := client.Post(url, "", strings.NewReader("x"))
					if err != nil {
						t.Error(err)
						return
					}
					if body := readBody(response); response.StatusCode != http.StatusOK || len(body) != 3 {
						t.Errorf("status %d, body %q", response.StatusCode, body)
					}
					if index%2 == 0 {
						client.CloseIdleConnections()
					}
				}
			})
		}
		for range 10 {
			previous, before := r.server, requestCount.Load()
			r.server = r.startSuccessor()
			r.server.TakeOver()
			goroutines.Go(func() { previous.Retire(ctx) })
			testutil.WaitUntil(t, testTimeout, "100 more requests", func() bool {
				return requestCount.Load() > before+100 || t.Failed()
			})
		}
	})
}
