//go:build e2e

package haproxy_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
)

const serverOptions = "check slowstart 2s"

func TestRejuvenation_BehindTwoReloadingHAProxies(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	port := h.AllocatePorts(3)
	first, second := h.StartHAProxy("first", harness.FormatServerLines(port, 3, serverOptions)),
		h.StartHAProxy("second", harness.FormatServerLines(port, 3, serverOptions))
	pools := fmt.Sprintf("pools: [{name: web, haproxy: {sockets: [%q, %q]}}]", first.Master, second.Stats)
	site := h.StartController("site", pools)
	site.AddAgent("vm", fmt.Sprintf(`
instances:
- pool: web
  port: %d
  count: 3
  memory_limit: 64MiB
  process:
    command: [%q, serve, --leak, memory, --per-request, 100KiB, --limit, 64MiB, --service-time, 1s]
`, port, h.Bin("panacea-lab")))
	site.WaitUntilSettled("web")
	var loads []*lab.Traffic
	for _, proxy := range []*harness.HAProxy{first, second} {
		proxy.WaitForServersUp(2)
		loads = append(loads, h.StartLoad(lab.Load{URL: proxy.URL, Rate: lab.Steady(20)}))
	}
	for drains := range 2 {
		h.WaitUntil(2*time.Minute, "a drain", func() bool { return len(site.Events(fleet.EventDraining)) > drains })
		first.Reload(true)
		second.Reload(true)
	}
	h.Must(site.WriteConfig(strings.Replace(pools, "name: web", "name: web, health: {path: /health}", 1)))
	site.Controller.Signal(syscall.SIGHUP)
	site.WaitForRejuvenations("web", 4, 2*time.Minute)
	h.WaitUntil(harness.DefaultTimeout, "no problem, and a latency near 1 s", func() bool {
		pool := site.Pool("web")
		return len(pool.Problems) == 0 && pool.LatencyMs.Value >= 500
	})
	for _, load := range loads {
		h.AssertNoFailedRequests(load)
	}
}

func TestRejuvenation_SingleInstanceIsNotRestarted(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	port := h.AllocatePorts(1)
	proxy := h.StartHAProxy("haproxy", harness.FormatServerLines(port, 1, serverOptions))
	site := h.StartController("site", fmt.Sprintf("pools: [{name: web, haproxy: {sockets: [%q]}}]", proxy.Master))
	site.AddAgent("vm", fmt.Sprintf("instances: [{pool: web, port: %d, process: {command: [%q, serve]}}]",
		port, h.Bin("panacea-lab")))
	site.WaitUntilSettled("web")
	harness.Call(site, api.Rejuvenate, api.Command{Target: "web"})
	h.WaitUntil(harness.DefaultTimeout, "the request to wait for a standby", func() bool {
		request := site.Pool("web").Instances[0].Request
		return request != nil && strings.Contains(request.Waiting, "add a standby")
	})
}
