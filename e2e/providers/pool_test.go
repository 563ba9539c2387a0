//go:build e2e

package providers

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
)

// An instanceSource supplies a pool's instances.
type instanceSource struct {
	site *harness.Site
	// countRunning counts the running machines or processes.
	countRunning func() int
	// waitUntilCallInProgress runs begin, and returns while the provider call that it causes is in progress.
	waitUntilCallInProgress func(begin func())
}

func countStartedInstances(site *harness.Site) (n int) {
	for _, instance := range site.Pool("web").Instances {
		if !instance.StartedAt.IsZero() {
			n++
		}
	}
	return n
}

func newWarmPoolSource(h *harness.Harness, pool string) instanceSource {
	site := h.StartController("site", pool)
	site.AddAgent("vm", fmt.Sprintf(
		"instances: [{pool: web, port: %d, count: 5, on_demand: true, process: {command: [%q, serve]}}]",
		h.AllocatePorts(5), h.Bin("panacea-lab")))
	return instanceSource{site, func() int { return countStartedInstances(site) }, func(begin func()) { begin() }}
}

func newDockerSource(h *harness.Harness, pool string) instanceSource {
	e := newEngine(h)
	return instanceSource{e.startSite(pool), func() int { return len(e.listContainers()) }, func(begin func()) {
		before := len(e.listContainers())
		begin()
		h.WaitUntil(harness.DefaultTimeout, "a container", func() bool { return len(e.listContainers()) > before })
	}}
}

func newPluginSource(h *harness.Harness, pool string) instanceSource {
	site, root := h.StartController("site", "pools: []"), filepath.Dir(h.WriteFile("machines/other", ""))
	self, err := os.Executable()
	h.Must(err)
	h.Must(site.WriteConfig(fmt.Sprintf(`%s
  provider:
    plugin: {command: [env, PROCESSES_PLUGIN=1, %q], settings: {root: %q, agent: %q}}
    agent:
      controller: %s
      instances: [{port: %d, process: {command: [%q, serve, --host, HOST]}}]
`, pool, self, root, h.Bin("panacea-agent"), site.Agents, h.AllocatePorts(1), h.Bin("panacea-lab"))))
	site.Controller.Stop()
	site.Controller = h.Restart(site.Controller)
	site.WaitForAPI()
	count := func() int {
		dirs, _ := filepath.Glob(filepath.Join(root, "web-*"))
		return len(dirs)
	}
	return instanceSource{site, count, func(begin func()) {
		hang := h.WriteFile("machines/"+hangFile, "")
		begin()
		h.WaitUntil(harness.DefaultTimeout, "a call to hang", func() bool {
			_, err := os.Stat(hang)
			return err != nil
		})
	}}
}

// TestPool_ConvergesToDesiredSize is one test for every source of instances.
func TestPool_ConvergesToDesiredSize(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*harness.Harness, string) instanceSource{
		"warm pool": newWarmPoolSource, "docker": newDockerSource, "plug-in": newPluginSource,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			listen := h.AllocateAddress()
			s := open(h, fmt.Sprintf(
				"pools:\n- name: web\n  listen: %s\n  slo: 10s\n  scaling: {max: 3, policy: fixed, interval: 1s}", listen))
			site := s.site
			scale := func(n int) { harness.Call(site, api.Scale, api.Command{Target: "web", Active: n, Seconds: 3600}) }
			waitForPoolSize := func(active int) {
				t.Helper()
				h.WaitUntil(2*harness.DefaultTimeout, fmt.Sprint(active, " active, one standby and nothing else"), func() bool {
					return site.WaitUntilSettled("web").Serving == active && countStartedInstances(site) == active+1 &&
						s.countRunning() == active+1
				})
			}
			waitForPoolSize(1)
			s.waitUntilCallInProgress(func() { scale(3) })
			site.Controller.Kill()
			site.Controller = h.Restart(site.Controller)
			site.WaitForAPI()
			waitForPoolSize(3)
			traffic := h.StartLoad(lab.Load{URL: "http://" + listen + "/", Rate: lab.Steady(20)})
			scale(1)
			waitForPoolSize(1)
			h.AssertNoFailedRequests(traffic)
			if name != "warm pool" {
				checkMembers(h, site)
			}
		})
	}
}

// checkMembers expects the machines that are left, and only those, to be members under keys of their own.
func checkMembers(h *harness.Harness, site *harness.Site) {
	for _, event := range site.Events(fleet.EventProvider) {
		h.T.Log(event.Time.Format("04:05.0"), event.Message)
	}
	// A machine's membership is removed only after the provider confirms that it is destroyed.
	h.WaitUntil(harness.DefaultTimeout, "the members to be the pool's machines", func() bool {
		members := harness.Call(site, api.GetAgents, api.None{}).Agents
		return slices.EqualFunc(members, site.Pool("web").Instances, func(m api.Agent, i api.InstanceStatus) bool {
			return strings.HasPrefix(i.ID, m.Name+"/")
		})
	})
	if crashes := site.Events(fleet.EventCrashed); len(crashes) > 0 {
		h.T.Errorf("crashes: %v", crashes)
	}
}
