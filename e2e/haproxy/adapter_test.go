//go:build e2e

package haproxy_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"panacea/e2e/harness"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/lb"
	"panacea/lb/haproxy"
	"panacea/lb/health"
)

// fixture has two instances, a and b. Their requests for /held block until release is closed.
type fixture struct {
	*harness.Harness
	servers  map[string]*httptest.Server
	held     chan string
	release  chan struct{}
	balancer *haproxy.Balancer
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	p := &fixture{
		Harness: harness.New(t), servers: map[string]*httptest.Server{}, held: make(chan string), release: make(chan struct{}),
	}
	for _, name := range []string{"a", "b"} {
		p.servers[name] = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/held" {
				p.held <- name
				select {
				case <-p.release:
				case <-t.Context().Done():
				}
			}
			pause, _ := time.ParseDuration(r.URL.Query().Get("pause"))
			time.Sleep(pause)
			w.Header().Set("Name", name)
		}))
		t.Cleanup(p.servers[name].Close)
	}
	return p
}

func (p *fixture) address(name string) string { return p.servers[name].Listener.Addr().String() }

// formatServerLines returns the two server lines, with NAME replaced in options.
func (p *fixture) formatServerLines(options string) (text string) {
	for name := range p.servers {
		text += fmt.Sprintf("  server %s %s %s\n", name, p.address(name), strings.ReplaceAll(options, "NAME", name))
	}
	return text
}

func (p *fixture) startBalancer(settings config.HAProxy) {
	settings.Backend = "web"
	checker := health.NewChecker(config.Forwarding{Health: config.HealthCheck{Interval: config.Duration(100 * time.Millisecond)}}, nil)
	var err error
	p.balancer, err = haproxy.New(haproxy.Options{HAProxy: settings, Checker: checker,
		Logger: slog.New(slog.NewTextHandler(p.T.Output(), &slog.HandlerOptions{Level: slog.LevelDebug}))})
	p.Must(err)
	p.T.Cleanup(func() { p.Must(p.balancer.Close()) })
}

func (p *fixture) newTarget(name string, mode lb.Mode) lb.Target {
	return lb.Target{
		ID: "vm/" + name, Address: p.address(name), Run: fleet.RunID{PID: 1}, Mode: mode, Deadline: time.Now().Add(time.Hour),
	}
}

func (p *fixture) setRouting(targets ...lb.Target) { p.balancer.Route(lb.Routing{Targets: targets}) }

func (p *fixture) observeTarget(name string) lb.TargetObservation {
	return p.balancer.Observe().Targets["vm/"+name]
}

func (p *fixture) waitUntil(description string, done func() bool) {
	p.T.Helper()
	p.WaitUntil(harness.DefaultTimeout, description, done)
}

func (p *fixture) waitForStatus(proxy *harness.HAProxy, server, status string) {
	p.T.Helper()
	p.waitUntil(server+" to be "+status, func() bool { return strings.HasPrefix(proxy.ReadStat(server, "status"), status) })
}

func (p *fixture) assertNotDrained(reason string) {
	p.T.Helper()
	for range 50 {
		time.Sleep(10 * time.Millisecond)
		if p.observeTarget("a").Drained {
			p.T.Fatal("drained although " + reason)
		}
	}
}

// fetchInstanceName returns the name of the instance that responded, or the error or HTTP status.
func fetchInstanceName(ctx context.Context, url string) string {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return response.Status
	}
	return response.Header.Get("Name")
}

// startBlockedRequest makes a the only server, and leaves a request in flight there.
func (p *fixture) startBlockedRequest(proxy *harness.HAProxy) <-chan string {
	p.setRouting(p.newTarget("a", lb.Serve), p.newTarget("b", lb.Reserve))
	p.waitForStatus(proxy, "b", "MAINT")
	result := make(chan string, 1)
	go func() { result <- fetchInstanceName(p.T.Context(), proxy.URL+"held") }()
	if name := <-p.held; name != "a" {
		p.T.Fatalf("the standby %s got a request", name)
	}
	return result
}

func TestDrain_WaitsForOldWorkersAfterReloads(t *testing.T) {
	for _, kind := range []string{"master", "stats"} {
		t.Run(kind, func(t *testing.T) {
			p := newFixture(t)
			proxy := p.StartHAProxy("haproxy", p.formatServerLines("check"))
			p.startBalancer(config.HAProxy{Sockets: []string{map[string]string{"master": proxy.Master, "stats": proxy.Stats}[kind]}})
			result := p.startBlockedRequest(proxy)
			p.setRouting(p.newTarget("a", lb.Drain), p.newTarget("b", lb.Serve))
			p.waitForStatus(proxy, "a", "DRAIN")
			for range 2 {
				proxy.Reload(false)
				p.waitForStatus(proxy, "a", "MAINT")
				p.assertNotDrained("an old worker holds a request")
			}
			if name := fetchInstanceName(t.Context(), proxy.URL); name != "b" {
				t.Errorf("a new request went to %s", name)
			}
			close(p.release)
			if name := <-result; name != "a" {
				t.Errorf("the held request ended with %s", name)
			}
			p.waitUntil("the drain", func() bool { return p.observeTarget("a").Drained })
			p.waitUntil("the old workers to exit", func() bool { return strings.Count(proxy.Output(), "Former worker") == 2 })
		})
	}
}

func TestDrain_WaitsForEveryBalancer(t *testing.T) {
	p := newFixture(t)
	first, second := p.StartHAProxy("first", p.formatServerLines("check")), p.StartHAProxy("second", p.formatServerLines("check"))
	p.startBalancer(config.HAProxy{Sockets: []string{first.Master, second.Stats}})
	result := p.startBlockedRequest(second)
	p.setRouting(p.newTarget("a", lb.Drain), p.newTarget("b", lb.Serve))
	p.waitForStatus(first, "a", "MAINT")
	p.assertNotDrained("the second holds a request")
	first.Stop()
	close(p.release)
	<-result
	p.waitUntil("a problem", func() bool { return strings.Contains(p.balancer.Observe().Problem, first.Master) })
	p.assertNotDrained("the first cannot be read")
	p.Restart(first.Process)
	p.waitUntil("the drain", func() bool { return p.observeTarget("a").Drained && p.balancer.Observe().Problem == "" })
}

func TestDrain_DeadlineAbortsInFlightRequests(t *testing.T) {
	p := newFixture(t)
	proxy := p.StartHAProxy("haproxy", p.formatServerLines("check"))
	p.startBalancer(config.HAProxy{Sockets: []string{proxy.Master}})
	result := p.startBlockedRequest(proxy)
	a := p.newTarget("a", lb.Drain)
	a.Deadline = time.Now().Add(300 * time.Millisecond)
	p.setRouting(a, p.newTarget("b", lb.Serve))
	p.waitUntil("the drain", func() bool { return p.observeTarget("a").Drained })
	if name := <-result; name == "a" || p.observeTarget("a").Cut != 1 || time.Now().Before(a.Deadline) {
		t.Errorf("the held request ended with %s; %+v", name, p.observeTarget("a"))
	}
}

func TestDrain_KeepsCookieSessionsUntilDeadline(t *testing.T) {
	p := newFixture(t)
	proxy := p.StartHAProxy("haproxy", "  cookie S insert\n"+p.formatServerLines("check cookie NAME"))
	p.startBalancer(config.HAProxy{Sockets: []string{proxy.Master}})
	p.setRouting(p.newTarget("a", lb.Drain), p.newTarget("b", lb.Serve))
	p.waitForStatus(proxy, "a", "DRAIN")
	p.assertNotDrained("its sessions may send more requests")
}

func TestReserve_ReplacesFailedInstance(t *testing.T) {
	p := newFixture(t)
	proxy := p.StartHAProxy("haproxy", p.formatServerLines("check"))
	p.startBalancer(config.HAProxy{Sockets: []string{proxy.Master}})
	p.setRouting(p.newTarget("a", lb.Serve), p.newTarget("b", lb.Reserve))
	p.waitForStatus(proxy, "b", "MAINT")
	p.waitUntil("a to be healthy", func() bool { return p.observeTarget("a").Health == fleet.Healthy })
	p.servers["a"].Close()
	p.waitForStatus(proxy, "a", "MAINT")
	if name := fetchInstanceName(t.Context(), proxy.URL); name != "b" {
		t.Errorf("got %s", name)
	}
}

func TestAddServers_RestoredAfterReloadAndRemovedWithInstance(t *testing.T) {
	p := newFixture(t)
	proxy := p.StartHAProxy("haproxy", "  balance leastconn")
	p.startBalancer(config.HAProxy{Sockets: []string{proxy.Stats}, AddServers: true, ServerOptions: "check"})
	a, b := p.newTarget("a", lb.Serve), p.newTarget("b", lb.Serve)
	b.Weight, b.Address = 4, strings.Replace(b.Address, "127.0.0.1", "localhost", 1)
	p.setRouting(a, b)
	p.waitForStatus(proxy, "panacea.vm.a", "UP")
	proxy.Reload(false)
	p.waitForStatus(proxy, "panacea.vm.b", "UP")
	p.waitUntil("weights", func() bool {
		return proxy.ReadStat("panacea.vm.a", "weight") == "64" && proxy.ReadStat("panacea.vm.b", "weight") == "256"
	})
	p.setRouting(b)
	p.waitUntil("a's server to be removed", func() bool { return proxy.ReadStat("panacea.vm.a", "status") == "" })
	if name := fetchInstanceName(t.Context(), proxy.URL); name != "b" {
		t.Errorf("got %s", name)
	}
}

func TestObserve_ReadsLoadAndLatencyFromStats(t *testing.T) {
	p := newFixture(t)
	proxy := p.StartHAProxy("haproxy", p.formatServerLines("check"))
	p.startBalancer(config.HAProxy{Sockets: []string{proxy.Master}})
	p.setRouting(p.newTarget("a", lb.Serve), p.newTarget("b", lb.Idle))
	for round := range uint64(2) {
		p.waitForStatus(proxy, "b", "MAINT")
		for range 10 {
			fetchInstanceName(t.Context(), proxy.URL+"?pause=30ms")
		}
		p.waitUntil("the counts", func() bool {
			return p.observeTarget("a").Requests == 10*(round+1) && p.balancer.Observe().Arrived == 10*(round+1)
		})
		proxy.Reload(false)
	}
	if mean := p.observeTarget("a").Latency / 20; mean < 25*time.Millisecond {
		t.Errorf("mean latency %v, for requests that take 30ms", mean)
	}
}

func TestAgentCheck(t *testing.T) {
	p := newFixture(t)
	const token = "0123456789abcdef"
	port := p.AllocatePorts(1)
	proxy := p.StartHAProxy("haproxy", p.formatServerLines(fmt.Sprintf(
		`check agent-check agent-port %d agent-inter 100ms agent-send "%s vm/NAME\n"`, port, token)))
	address := fmt.Sprint("127.0.0.1:", port)
	p.startBalancer(config.HAProxy{AgentCheck: address, AgentTokenFile: config.TokenFile(p.WriteFile("token", token))})
	p.setRouting(p.newTarget("a", lb.Serve), p.newTarget("b", lb.Reserve))
	p.waitForStatus(proxy, "b", "MAINT")
	for _, query := range []string{"vm/b", " vm/b", token[1:] + " vm/b"} {
		conn, err := net.Dial("tcp", address)
		p.Must(err)
		fmt.Fprintln(conn, query)
		if reply, _ := io.ReadAll(conn); len(reply) > 0 {
			t.Errorf("%q was answered with %q", query, reply)
		}
		conn.Close()
	}
	a := p.newTarget("a", lb.Drain)
	p.setRouting(a, p.newTarget("b", lb.Serve))
	p.waitForStatus(proxy, "a", "DRAIN")
	if name := fetchInstanceName(t.Context(), proxy.URL); name != "b" {
		t.Errorf("got %s", name)
	}
	p.assertNotDrained("an agent check cannot count requests")
	a.Deadline = time.Now()
	p.setRouting(a, p.newTarget("b", lb.Serve))
	p.waitUntil("the drain", func() bool { return p.observeTarget("a").Drained })
	p.waitForStatus(proxy, "a", "MAINT")
	p.setRouting(p.newTarget("a", lb.Serve), p.newTarget("b", lb.Serve))
	p.waitForStatus(proxy, "a", "UP")
}
