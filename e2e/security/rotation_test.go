//go:build e2e

package security_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/lab"
	"panacea/internal/lab/testenv"
)

func formatInstances(h *harness.Harness, count int) string {
	return fmt.Sprintf("instances: [{pool: web, port: %d, count: %d, process: {command: [%q, serve]}}]\n",
		h.AllocatePorts(count), count, h.Bin("panacea-lab"))
}

func readFile(h *harness.Harness, path ...string) string {
	h.T.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	h.Must(err)
	return strings.TrimSpace(string(data))
}

func findAgent(site *harness.Site, name string) (a api.Agent) {
	agents := harness.Call(site, api.GetAgents, api.None{}).Agents
	if i := slices.IndexFunc(agents, func(a api.Agent) bool { return a.Name == name }); i >= 0 {
		a = agents[i]
	}
	return a
}

// startCustomSite starts a controller whose config is settings after the keys site and data_dir.
func startCustomSite(h *harness.Harness, settings string) *harness.Site {
	site := h.StartController("main", "")
	site.Controller.Stop()
	h.WriteFile(filepath.Base(site.Config), fmt.Sprintf("site: main\ndata_dir: %q\n", site.DataDir)+
		strings.NewReplacer("API", site.API, "AGENTS", site.Agents).Replace(settings))
	site.Controller = h.Restart(site.Controller)
	site.WaitForAPI()
	return site
}

func startAgent(h *harness.Harness, name, settings string) *testenv.Process {
	config := h.WriteFile(name+".yaml", fmt.Sprintf("name: %s\ndata_dir: %q\n%s", name, h.Path(name), settings))
	return h.Start(name, h.Bin("panacea-agent"), "--config", config)
}

// rejuvenateInstance checks that an agent still receives commands and reports their results.
func rejuvenateInstance(h *harness.Harness, site *harness.Site, instance string) {
	h.T.Helper()
	h.WaitUntil(harness.DefaultTimeout, instance+" to report", func() bool {
		return slices.ContainsFunc(site.Pool("web").Instances, func(i api.InstanceStatus) bool {
			return i.ID == instance && i.Reporting
		})
	})
	site.MustRunCtl("rejuvenate", instance, "--wait", "--timeout", "1m")
}

func TestCertificates_RenewExpireAndRotateUnderLoad(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	listen := h.AllocateAddress()
	site := startCustomSite(h, fmt.Sprintf(
		"api: {listen: API}\nagents: {listen: AGENTS, certificate_lifetime: 8s}\npools: [{name: web, listen: %q}]", listen))
	remote := func(tokenFile string, arguments ...string) []string {
		return slices.Concat([]string{h.Bin("panaceactl")}, arguments, []string{"--api", site.API, "--token-file", tokenFile})
	}
	isAccepted := func(tokenFile string) bool { return h.Command(remote(tokenFile, "status")...).Run() == nil }
	old := h.WriteFile("old.token", readFile(h, site.DataDir, api.OperatorTokenFile))
	join := func(name string) *testenv.Process {
		token := h.WriteFile(name+".token", h.Exec(remote(old, "token")...))
		return startAgent(h, name, fmt.Sprintf("controller: %q\ntoken_file: %q\n%s", site.Agents, token, formatInstances(h, 2)))
	}
	_, absent := join("present"), join("absent")
	h.WaitUntil(harness.DefaultTimeout, "three instances", func() bool { return site.Pool("web").Serving == 3 })
	traffic := h.StartLoad(lab.Load{URL: "http://" + listen + "/", Rate: lab.Steady(40)})

	// One agent is stopped while its certificate expires and the CA is replaced. The other renews its certificate.
	absent.Stop()
	first := findAgent(site, "present").Expires
	h.WaitUntil(harness.DefaultTimeout, "the absent agent to disconnect", func() bool {
		return !findAgent(site, "absent").Connected
	})
	site.MustRunCtl("ca", "rotate")
	h.WaitUntil(harness.DefaultTimeout, "the old CA to be retired", func() bool {
		_, code := site.RunCtl("ca", "retire")
		return code == 0
	})
	time.Sleep(time.Until(findAgent(site, "absent").Expires.Add(time.Second)))
	h.WaitUntil(harness.DefaultTimeout, "renewals", func() bool {
		return findAgent(site, "present").Expires.Sub(first) > 6*time.Second
	})
	if listed := site.MustRunCtl("agents"); !strings.Contains(listed, "(expired)") {
		t.Errorf("no certificate is shown as expired:\n%s", listed)
	}
	rejuvenateInstance(h, site, "present/web-1")
	h.Must(os.Remove(h.Path("absent.token")))
	h.Restart(absent)
	h.WaitUntil(harness.DefaultTimeout, "the absent agent to catch up", func() bool {
		a := findAgent(site, "absent")
		return a.Connected && a.CA == 2
	})
	rejuvenateInstance(h, site, "absent/web-1")

	next := h.WriteFile("next.token", h.Exec(remote(old, "credentials", "rotate", "operator")...))
	if !isAccepted(old) || !isAccepted(next) {
		t.Error("a token fails within the grace")
	}
	last := h.WriteFile("last.token", site.MustRunCtl("credentials", "rotate", "operator", "--grace", "0s"))
	if isAccepted(old) || isAccepted(next) || !isAccepted(last) {
		t.Error("with no grace, only the newest token should work")
	}

	site.MustRunCtl("agents", "revoke", "absent")
	h.WaitUntil(harness.DefaultTimeout, "its instances to leave", func() bool { return len(site.Pool("web").Instances) == 2 })
	h.AssertNoFailedRequests(traffic)
	t.Log("\n" + site.MustRunCtl("agents") + "\n" + site.MustRunCtl("ca"))
}

func TestExternalNATS_SurvivesRollingRestart(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	const server, password = "/usr/sbin/nats-server", "not-for-the-logs"
	h.RequirePrograms(server)
	port, listen := h.AllocatePorts(6), h.AllocateAddress()
	var nodes []*testenv.Process
	var urls []string
	for i := range 3 {
		config := h.WriteFile(fmt.Sprint("nats", i, ".conf"), fmt.Sprintf(
			"listen: %q\nauthorization {user: panacea, password: %q}\ncluster {name: c, listen: %q, routes: [nats://%s, nats://%s]}\n", testenv.Loopback(port+i),
			password, testenv.Loopback(port+3+i), testenv.Loopback(port+3+(i+1)%3), testenv.Loopback(port+3+(i+2)%3)))
		nodes = append(nodes, h.Start(fmt.Sprint("nats", i), server, "-c", config))
		urls = append(urls, fmt.Sprintf("'nats://panacea:%s@%s'", password, testenv.Loopback(port+i)))
	}
	cluster := "nats: {urls: [" + strings.Join(urls, ", ") + "]}"
	site := startCustomSite(h, fmt.Sprintf("api: {listen: API}\nagents: {%s}\npools: [{name: web, listen: %q}]", cluster, listen))
	processes := []*testenv.Process{site.Controller}
	for _, name := range []string{"vm1", "vm2", "vm3"} {
		processes = append(processes, startAgent(h, name,
			fmt.Sprintf("%s\nhost: 127.0.0.1\ntoken: %s\n%s", cluster, site.MustRunCtl("token"), formatInstances(h, 1))))
	}
	h.WaitUntil(harness.DefaultTimeout, "three instances", func() bool { return len(site.Pool("web").Instances) == 3 })
	site.WaitUntilSettled("web")
	traffic := h.StartLoad(lab.Load{URL: "http://" + listen + "/", Rate: lab.Steady(40)})

	// Each node gets a different signal while a rejuvenation is in progress.
	for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGSTOP} {
		site.MustRunCtl("rejuvenate", fmt.Sprint("vm", i+1))
		nodes[i].Signal(signal)
		began := time.Now()
		site.WaitForRejuvenations("web", uint64(i+1), harness.DefaultTimeout)
		h.WaitUntil(harness.DefaultTimeout, "every agent to report", func() bool {
			return !slices.ContainsFunc(site.WaitUntilSettled("web").Instances, func(i api.InstanceStatus) bool {
				return !i.Reporting
			})
		})
		t.Logf("with a node %v, a rejuvenation took %.1f s", signal, time.Since(began).Seconds())
		nodes[i].Kill()
		nodes[i] = h.Restart(nodes[i])
		h.WaitForListener(testenv.Loopback(port + i))
	}
	h.AssertNoFailedRequests(traffic)
	if pool := site.Pool("web"); pool.Rejuvenations != 3 || pool.Crashes > 0 {
		t.Errorf("%d rejuvenations and %d crashes, expected 3 and 0", pool.Rejuvenations, pool.Crashes)
	}
	for _, p := range processes {
		if strings.Contains(p.Output(), password) {
			t.Errorf("the log of %s has the cluster's password", p.Name)
		}
	}
}
