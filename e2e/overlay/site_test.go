//go:build e2e

// Package overlay tests a site whose controller and agents are on machines of their own.
package overlay

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
	"panacea/internal/lab/testenv"
	"panacea/internal/pki"
	"panacea/internal/testutil"
	overlay "panacea/overlay/site"
)

const servicePort = 9000

type site struct {
	*harness.Site
	h          *harness.Harness
	network    *harness.Network
	controller *harness.Machine
	machines   map[string]*harness.Machine
	agents     map[string]*testenv.Process
}

// startSite leaves every port at its default, and puts 2 ms between the controller and each agent.
func startSite(t testing.TB, pool string) *site {
	h := harness.New(t)
	s := &site{h: h, network: h.StartNetwork(), machines: map[string]*harness.Machine{}, agents: map[string]*testenv.Process{}}
	s.controller = s.network.AddMachine()
	listen := s.controller.AllocateAddress()
	s.Site = s.controller.StartController("paris", fmt.Sprintf("pools: [{name: web, listen: %q, %s}]", listen, pool))
	s.URL = "http://" + listen + "/"
	return s
}

func (s *site) addMachine(name string) *harness.Machine {
	s.machines[name] = s.network.AddMachine()
	s.network.SetDelay(s.controller.Machine, s.machines[name].Machine, 2*time.Millisecond)
	return s.machines[name]
}

func (s *site) formatInstance(settings string, flags ...string) string {
	command, _ := json.Marshal(append([]string{s.h.Bin("panacea-lab"), "serve", "--host", "0.0.0.0"}, flags...))
	return fmt.Sprintf("instances: [{pool: web, port: %d, process: {command: %s}, %s}]\n", servicePort, command, settings)
}

func (s *site) addAgent(name, instance string) {
	s.agents[name] = s.addMachine(name).StartAgent(s.Site, name, fmt.Sprintf("controller: %s\n%s", s.controller.IP, instance))
}

// addAgents starts the named agents, and returns once the overlay has the expected number of links.
func (s *site) addAgents(names ...string) {
	for _, name := range names {
		s.addAgent(name, s.formatInstance(""))
	}
	s.h.WaitUntil(harness.DefaultTimeout, "the agents to report and link up", func() bool {
		members := len(s.agents) + 1
		return len(s.Pool("").Instances) == len(s.agents) && len(s.fetchOverlay().Links) == members*min(members-1, 4)/2
	})
	s.WaitUntilSettled("")
}

func (s *site) fetchOverlay() api.Overlay { return harness.Call(s.Site, api.GetOverlay, api.None{}) }

func (s *site) findMember(name string) api.OverlayMember {
	for _, m := range s.fetchOverlay().Members {
		if m.Name == name {
			return m
		}
	}
	return api.OverlayMember{}
}

func findInstance(pool api.PoolStatus, agent string) api.InstanceStatus {
	for _, inst := range pool.Instances {
		if inst.ID == fleet.InstanceID(agent, "web") {
			return inst
		}
	}
	return api.InstanceStatus{}
}

func (s *site) logCtlOutput(arguments ...string) {
	s.h.T.Helper()
	s.h.T.Logf("$ panaceactl %s\n%s", strings.Join(arguments, " "), s.MustRunCtl(arguments...))
}

func TestRelay_PartitionedAgentKeepsReporting(t *testing.T) {
	t.Parallel()
	testutil.RetryOnStall(t, testRelayPartitionedAgentKeepsReporting)
}

func testRelayPartitionedAgentKeepsReporting(t testing.TB) {
	s := startSite(t, "")
	s.addAgents("a", "b", "c", "d", "e", "f")
	traffic := s.h.StartLoad(lab.Load{URL: s.URL, Rate: lab.Steady(20)})
	before := findInstance(s.Pool(""), "a").Run

	s.network.Cut(s.controller.Machine, s.machines["a"].Machine, servicePort)
	s.network.CutOneWay(s.controller.Machine, s.machines["b"].Machine, servicePort)
	cut := time.Now()
	s.h.WaitUntil(harness.DefaultTimeout, "a and b to be relayed", func() bool {
		a, b := s.findMember("a"), s.findMember("b")
		return a.Relayed && b.Relayed && len(a.Path) > 2 && len(b.Path) > 2
	})
	t.Logf("relayed %v after the cut", time.Since(cut).Round(time.Millisecond))
	s.logCtlOutput("overlay")
	s.logCtlOutput("overlay", "rotate-key")
	for _, m := range s.fetchOverlay().Members {
		if m.KeyGeneration == 0 {
			s.h.T.Errorf("%s has the old gossip key", m.Name)
		}
	}
	s.h.WaitUntil(harness.DefaultTimeout, "the command to be accepted", func() bool {
		_, code := s.RunCtl("rejuvenate", "a")
		return code == 0
	})
	s.WaitForRejuvenations("", 1, harness.DefaultTimeout)
	if a := findInstance(s.WaitUntilSettled(""), "a"); a.Run == before || !a.Reporting {
		s.h.T.Errorf("the command was not delivered: %+v", a)
	}

	// By now the old key is refused, and memberlist has had time to suspect anyone who lacks the new.
	time.Sleep(time.Until(cut.Add(25 * time.Second)))
	if members := s.fetchOverlay().Members; len(members) != 7 || !findInstance(s.Pool(""), "b").Reporting {
		s.h.T.Errorf("a member was lost: %+v", members)
	}
	s.network.Heal()
	s.h.WaitUntil(harness.DefaultTimeout, "the direct paths to be used again", func() bool {
		return !slices.ContainsFunc(s.fetchOverlay().Members, func(m api.OverlayMember) bool { return m.Relayed })
	})
	s.h.AssertNoFailedRequests(traffic)
	if pool := s.Pool(""); pool.Crashes > 0 || pool.Rejuvenations != 1 || len(s.Events(fleet.EventLeft)) > 0 {
		s.h.T.Errorf("a partitioned agent was marked as dead: %v", s.Events(""))
	}
	t.Logf("events about agents: %v", s.Events(fleet.EventAgent))
}

func TestRelay_ReplacesSlowDirectPath(t *testing.T) {
	t.Parallel()
	testutil.RetryOnStall(t, testRelayReplacesSlowDirectPath)
}

func testRelayReplacesSlowDirectPath(t testing.TB) {
	s := startSite(t, "")
	s.addAgents("a", "b")
	s.network.SetDelay(s.controller.Machine, s.machines["a"].Machine, 120*time.Millisecond)
	s.h.WaitUntil(2*harness.DefaultTimeout, "a to report through b", func() bool {
		a := s.findMember("a")
		return a.Relayed && len(a.Path) == 3
	})
	s.network.SetDelay(s.controller.Machine, s.machines["a"].Machine, 2*time.Millisecond)
	s.h.WaitUntil(2*harness.DefaultTimeout, "the direct path to be used again", func() bool { return !s.findMember("a").Relayed })
	if left := s.Events(fleet.EventLeft); len(left) > 0 {
		s.h.T.Errorf("an agent was marked as dead: %v", left)
	}
}

func TestDiscovery_FindsControllerFromAnySeed(t *testing.T) {
	t.Parallel()
	testutil.RetryOnStall(t, testDiscoveryFindsControllerFromAnySeed)
}

func testDiscoveryFindsControllerFromAnySeed(t testing.TB) {
	s := startSite(t, "")
	s.addAgents("a", "b")
	join := func(name, seed string) {
		s.machines[name].StartAgent(s.Site, name, fmt.Sprintf("overlay: {seeds: [%q]}\n%s", seed, s.formatInstance("")))
		s.h.WaitUntil(harness.DefaultTimeout, name+" to serve", func() bool {
			return findInstance(s.Pool(""), name).Health == fleet.Healthy
		})
	}
	s.addMachine("by-agent")
	join("by-agent", s.machines["b"].IP.String())
	s.addMachine("by-controller")
	join("by-controller", s.controller.IP.String()+":7401")
	s.network.Cut(s.controller.Machine, s.addMachine("isolated").Machine, servicePort)
	join("isolated", s.machines["by-agent"].IP.String()+":7402")
	s.h.WaitUntil(harness.DefaultTimeout, "only the isolated agent to be relayed", func() bool {
		return !slices.ContainsFunc(s.fetchOverlay().Members, func(m api.OverlayMember) bool {
			return m.Relayed != (m.Name == "isolated")
		})
	})
}

func TestControllerDown_AgentsServeStatusAndRestartServices(t *testing.T) {
	t.Parallel()
	testutil.RetryOnStall(t, testControllerDownAgentsServeStatusAndRestartServices)
}

func testControllerDownAgentsServeStatusAndRestartServices(t testing.TB) {
	s := startSite(t, "")
	s.addAgents("a", "b", "c")
	last := s.Pool("")
	fetchPool := func(from *harness.Machine, flags ...string) (pool api.PoolStatus) {
		var status api.Status
		if output, code := from.RunCtl(append([]string{"status", "-o", "json"}, flags...)...); code != 0 ||
			json.Unmarshal([]byte(output), &status) != nil {
			t.Log(output)
			return pool
		}
		return status.Pools[0]
	}
	matchesLastStatus := func(pool api.PoolStatus) bool {
		return pool.Serving == last.Serving && slices.EqualFunc(pool.Instances, last.Instances, func(a, b api.InstanceStatus) bool {
			return a.ID == b.ID && a.State == b.State && a.Run == b.Run
		})
	}
	localFlags, workstation := []string{"--data-dir", s.h.Path("paris-b")}, s.network.AddMachine()
	from := func(agent string) []string {
		return []string{"--agent", s.machines[agent].IP.String(), "--ca-file", pki.BundleFile(pki.Dir(s.DataDir)), "--token-file"}
	}
	for _, agent := range []string{"a", "b", "c"} {
		s.h.WaitUntil(harness.DefaultTimeout, "the state to spread to "+agent, func() bool {
			contacts, _ := overlay.ReadContacts(s.DataDir)
			return len(contacts.Neighbors) > 0 &&
				matchesLastStatus(fetchPool(workstation, append(from(agent), s.h.Path("paris", api.ReadOnlyTokenFile))...))
		})
	}
	s.Controller.Kill()

	remote := from("c")
	for location, pool := range map[string]api.PoolStatus{
		"an agent's machine":       fetchPool(s.machines["b"], localFlags...),
		"the controller's machine": fetchPool(s.controller, "--data-dir", s.DataDir),
		"another machine":          fetchPool(workstation, append(remote, s.h.Path("paris", api.ReadOnlyTokenFile))...),
	} {
		if !matchesLastStatus(pool) || len(pool.Problems) == 0 {
			s.h.T.Errorf("on %s the status is %+v", location, pool)
		}
	}
	if output, code := workstation.RunCtl(slices.Concat([]string{"status"}, remote,
		[]string{s.h.WriteFile("wrong.token", "not-the-right-token")})...); code == 0 {
		s.h.T.Errorf("a wrong token was given the state: %s", output)
	}

	crashed := findInstance(last, "a").Run
	s.h.Must(syscall.Kill(crashed.PID, syscall.SIGKILL))
	s.h.WaitUntil(harness.DefaultTimeout, "b to learn that a has restarted its service", func() bool {
		a := findInstance(fetchPool(s.machines["b"], localFlags...), "a")
		return a.Run != crashed && !a.StartedAt.IsZero()
	})
	output, code := s.machines["b"].RunCtl(append([]string{"status", "--check"}, localFlags...)...)
	t.Log(output)
	if code != 4 || !strings.Contains(output, "unreachable") {
		s.h.T.Errorf("status --check exited with %d", code)
	}

	s.Controller = s.h.Restart(s.Controller)
	s.WaitForAPI()
	s.addAgents()
}

func TestRelay_AvoidsMachinePredictedToFail(t *testing.T) {
	t.Parallel()
	testutil.RetryOnStall(t, testRelayAvoidsMachinePredictedToFail)
}

func testRelayAvoidsMachinePredictedToFail(t testing.TB) {
	s := startSite(t, "mode: observe, lead: 5m, standby: 0")
	s.addAgents("far", "cut")
	s.addAgent("aging", s.formatInstance("memory_limit: 256MiB", "--leak", "memory", "--per-second", "512KiB",
		"--limit", "256MiB"))
	s.network.SetDelay(s.controller.Machine, s.machines["far"].Machine, 40*time.Millisecond)
	s.network.Cut(s.controller.Machine, s.machines["cut"].Machine, servicePort)
	s.h.WaitUntil(2*harness.DefaultTimeout, "the slower relay to be used", func() bool {
		cut := s.findMember("cut")
		return s.findMember("aging").Avoided && cut.Relayed && slices.Contains(cut.Path, "far")
	})
	s.logCtlOutput("overlay")
}
