//go:build bench

// Package endurance_test runs 200 forecast-triggered rejuvenations under full mixed load, on a service that
// drops its in-flight requests when it is stopped.
package endurance_test

import (
	"fmt"
	"testing"
	"time"

	"panacea/e2e/harness"
	"panacea/internal/lab"
)

const (
	active, instances = 40, 60
	rejuvenations     = 200
	timeout           = 10 * time.Minute
)

// This service also closes idle connections after two seconds.
func TestBuiltInBalancer(t *testing.T) {
	h := harness.New(t)
	listen := h.AllocateAddress()
	site := startSite(h, h.AllocatePorts(instances), fmt.Sprintf("listen: %q", listen), "2s")
	runRejuvenations(h, site, "http://"+listen, func() {})
}

func TestHAProxy_WithReloads(t *testing.T) {
	h := harness.New(t)
	port := h.AllocatePorts(instances)
	proxy := h.StartHAProxy("haproxy", harness.FormatServerLines(port, instances, "check slowstart 2s"))
	site := startSite(h, port, fmt.Sprintf("haproxy: {sockets: [%q]}", proxy.Master), "0s")
	proxy.WaitForServersUp(active)
	runRejuvenations(h, site, proxy.URL, func() { proxy.Reload(true) })
}

func startSite(h *harness.Harness, port int, balancer, idleTimeout string) *harness.Site {
	site := h.StartController("site", fmt.Sprintf(
		"pools: [{name: web, %s, active: %d, standby: %d, health: {path: /health}}]", balancer, active, instances-active))
	site.AddAgent("vm", fmt.Sprintf(`
instances:
- pool: web
  port: %d
  count: %d
  memory_limit: 64MiB
  process:
    command: [%q, serve, --leak, memory, --per-request, 40KiB, --limit, 64MiB, --service-time, 5ms, --idle-timeout, %s]
`, port, instances, h.Bin("panacea-lab"), idleTimeout))
	site.WaitUntilSettled("web")
	return site
}

// runRejuvenations calls disturb after every tenth of the rejuvenations.
func runRejuvenations(h *harness.Harness, site *harness.Site, url string, disturb func()) {
	began := time.Now()
	traffic := h.StartLoad(lab.Load{
		URL: url, Rate: lab.Steady(50 * active), Mix: lab.FullMix, BodySize: 16 << 10, Concurrency: 256, Duration: timeout,
	})
	for n := uint64(rejuvenations / 10); n <= rejuvenations; n += rejuvenations / 10 {
		site.WaitForRejuvenations("web", n, timeout-time.Since(began))
		disturb()
	}
	h.AssertNoFailedRequests(traffic)
	h.T.Logf("%d rejuvenations in %v", site.Pool("web").Rejuvenations, time.Since(began).Round(time.Second))
}
