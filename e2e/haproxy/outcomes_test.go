//go:build e2e

package haproxy_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"panacea/internal/config"
	"panacea/lb"
)

func TestRefusedCommand_DoesNotBlockDrain(t *testing.T) {
	p := newFixture(t)
	// A static algorithm refuses both weights and added servers.
	proxy := p.StartHAProxy("haproxy", "  balance source\n"+p.formatServerLines("check"))
	p.startBalancer(config.HAProxy{Sockets: []string{proxy.Master}, AddServers: true})
	routeWeighted := func(modeA, modeB lb.Mode) {
		a, b, absent := p.newTarget("a", modeA), p.newTarget("b", modeB), p.newTarget("a", lb.Reserve)
		a.Weight, b.Weight = 1, 3
		absent.ID, absent.Address = "vm/0", p.AllocateAddress()
		p.setRouting(a, b, absent)
	}
	routeWeighted(lb.Serve, lb.Reserve)
	p.waitForStatus(proxy, "b", "MAINT")
	routeWeighted(lb.Drain, lb.Serve)
	p.waitUntil("the drain", func() bool { return p.observeTarget("a").Drained })
	if name := fetchInstanceName(t.Context(), proxy.URL); name != "b" {
		t.Errorf("the response came from %s, expected b", name)
	}
}

func TestObserve_ReportsRequestOutcomes(t *testing.T) {
	p := newFixture(t)
	p.servers["a"] = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/error":
			w.WriteHeader(http.StatusInternalServerError)
		case "/stream":
			_ = http.NewResponseController(w).Flush()
			<-t.Context().Done()
		case "/hang":
			<-t.Context().Done()
		}
	}))
	t.Cleanup(p.servers["a"].Close)
	proxy := p.StartHAProxy("haproxy", p.formatServerLines("check"))
	p.startBalancer(config.HAProxy{Sockets: []string{proxy.Master}})
	p.setRouting(p.newTarget("a", lb.Serve), p.newTarget("b", lb.Reserve))
	p.waitForStatus(proxy, "b", "MAINT")

	for _, path := range []string{"error", "", "error"} {
		fetchInstanceName(t.Context(), proxy.URL+path)
	}
	p.waitUntil("2 server errors in 3 requests", func() bool {
		return p.observeTarget("a").Requests == 3 && p.observeTarget("a").ServerErrors == 2
	})

	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, proxy.URL+"stream", nil)
	stream, err := http.DefaultClient.Do(request)
	p.Must(err)
	defer stream.Body.Close()
	p.waitUntil("an open stream that counts as answered", func() bool {
		return p.observeTarget("a").InFlight == 1 && p.observeTarget("a").UnansweredFor == 0
	})

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go fetchInstanceName(ctx, proxy.URL+"hang")
	p.waitUntil("an unanswered request", func() bool { return p.observeTarget("a").UnansweredFor > time.Second })
	cancel()
	p.waitUntil("it to stay unanswered after its client left", func() bool {
		return p.observeTarget("a").UnansweredFor > 2*time.Second
	})
	fetchInstanceName(t.Context(), proxy.URL)
	p.waitUntil("a response to reset UnansweredFor", func() bool { return p.observeTarget("a").UnansweredFor == 0 })
}
