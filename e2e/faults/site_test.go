//go:build e2e

// Package faults_test injects faults into real processes, disks and files under load.
package faults_test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
	"panacea/internal/lab/testenv"
)

// A site has one pool, web, on one agent. Each rejuvenation step lasts long enough to inject a fault into it.
type site struct {
	*harness.Site
	h     *harness.Harness
	agent *testenv.Process
}

func startSite(h *harness.Harness) *site {
	listen := h.AllocateAddress()
	s := &site{h: h, Site: h.StartController("site", fmt.Sprintf("pools: [{name: web, listen: %q, active: 1}]", listen))}
	s.URL = "http://" + listen
	common := fmt.Sprintf("pool: web, count: 2, stop_timeout: 2s, process: {command: [sh, %q]}, evidence: {command: [sh, %q]}",
		h.WriteFile("serve.sh", fmt.Sprintf("echo $PORT >>%q\nsleep 1\nexec %q serve --service-time 700ms",
			h.Path("starts"), h.Bin("panacea-lab"))),
		h.WriteFile("hook.sh", fmt.Sprintf("touch %q\nsleep 1", h.Path("in-hook"))))
	s.agent = s.AddAgent("vm",
		fmt.Sprintf("instances: [{name: web, port: %d, %s}, {name: spare, port: %d, on_demand: true, %[2]s}]",
			h.AllocatePorts(2), common, h.AllocatePorts(2)))
	s.waitUntilHealthy(1)
	return s
}

func (s *site) startLoad() *lab.Traffic {
	traffic := s.h.StartLoad(lab.Load{URL: s.URL, Rate: lab.Steady(10), Timeout: 2 * harness.DefaultTimeout})
	s.h.WaitUntil(harness.DefaultTimeout, "the first reply", func() bool { return traffic.Result().Sent > 0 })
	return traffic
}

// waitUntilHealthy waits until active instances serve, a standby is ready, and no operation is in progress.
func (s *site) waitUntilHealthy(active int) {
	s.h.T.Helper()
	s.h.WaitUntil(3*harness.DefaultTimeout, "the pool to be healthy", func() bool {
		pool := s.Pool("web")
		return pool.Serving == active && len(s.filterByState(pool, fleet.Active)) == active &&
			len(s.filterByState(pool, fleet.Standby)) > 0 &&
			!slices.ContainsFunc(pool.Instances, func(i api.InstanceStatus) bool {
				inService := i.State == fleet.Active || i.State == fleet.Standby
				return !i.Reporting || i.Request != nil || i.State != fleet.Stopped && (!inService || i.Health != fleet.Healthy)
			})
	})
}

func (s *site) filterByState(pool api.PoolStatus, state fleet.State) []api.InstanceStatus {
	return slices.DeleteFunc(slices.Clone(pool.Instances), func(i api.InstanceStatus) bool { return i.State != state })
}

func (s *site) fetchInstance(id string) api.InstanceStatus {
	return harness.Call(s.Site, api.GetExplanation, api.InstanceQuery{Instance: id}).Instance
}

// countStarts returns how many starts of inst the service itself has logged.
func (s *site) countStarts(inst api.InstanceStatus) int {
	data, err := os.ReadFile(s.h.Path("starts"))
	s.h.Must(err)
	return strings.Count(string(data), inst.Address[strings.LastIndex(inst.Address, ":")+1:]+"\n")
}

// restartController returns how long the new process took to forward its first request.
func (s *site) restartController() time.Duration {
	s.h.T.Helper()
	s.Controller.Kill()
	began := time.Now()
	s.Controller = s.h.Restart(s.Controller)
	for client := (&http.Client{Timeout: harness.DefaultTimeout}); time.Since(began) < harness.DefaultTimeout; time.Sleep(5 * time.Millisecond) {
		if response, err := client.Get(s.URL + "/health"); err == nil && response.Body.Close() == nil &&
			response.StatusCode == http.StatusOK {
			took := time.Since(began)
			s.WaitForAPI()
			return took
		}
	}
	s.h.T.Fatal("the restarted controller does not forward")
	return 0
}

// holdPool sets a hold whose reason begins with n. Once acknowledged, it must survive every fault.
func (s *site) holdPool(n int) (api.Affected, error) {
	return harness.TryCall(s.Site, api.Hold,
		api.Command{Target: "web", Seconds: 3600, Reason: strconv.Itoa(n) + strings.Repeat(".", 400)})
}

func (s *site) expectHold(n int) {
	s.h.T.Helper()
	if hold := s.Pool("web").Hold; hold == nil || !strings.HasPrefix(hold.Reason, strconv.Itoa(n)+".") {
		s.h.T.Errorf("hold %d was acknowledged, but the pool has %+v", n, hold)
	}
}

// expectNoPostRepeated is for faults that may fail requests.
func (s *site) expectNoPostRepeated(traffic *lab.Traffic) {
	s.h.T.Helper()
	result := traffic.Stop()
	audit, err := traffic.Audit(s.h.Ledger)
	s.h.Must(err)
	s.h.T.Log(result)
	if audit.RepeatedPosts+audit.Unrecorded > 0 || result.Sent == result.Failed {
		s.h.T.Errorf("%v; %+v", result, audit)
	}
}
