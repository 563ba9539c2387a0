package health

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"panacea/internal/config"
)

func TestLivenessProbe(t *testing.T) {
	respondWith := func(status int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
	}
	for _, test := range []struct {
		name           string
		handler        http.HandlerFunc
		expectedStatus int
		isAlive        bool
	}{
		{"not found", respondWith(404), 404, true},
		{"internal error", respondWith(500), 500, true},
		{"unknown method", respondWith(501), 501, true},
		{"bad gateway", respondWith(502), 502, false},
		{"unavailable", respondWith(503), 503, false},
		{"gateway timeout", respondWith(504), 504, false},
		{"closed connection", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, 0, true},
		{"hang", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, 0, false},
		{"endless body", func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}, 200, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method != http.MethodOptions || !r.Close {
					t.Errorf("method %s with Close=%t, expected OPTIONS with Close=true", r.Method, r.Close)
				}
				test.handler(w, r)
			}))
			defer server.Close()
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			defer cancel()
			status, err := NewLivenessProbe(config.Forwarding{}, nil)(ctx, server.Listener.Addr().String())
			if status != test.expectedStatus || (err == nil) != test.isAlive {
				t.Errorf("status %d and error %v, expected status %d and isAlive=%t", status, err,
					test.expectedStatus, test.isAlive)
			}
		})
	}
}
