//go:build e2e

package upgrade_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
)

// supervisor stands in for systemd: it is each controller's parent, and receives MAINPID notifications.
type supervisor struct {
	*harness.Harness
	notifySocket net.PacketConn
}

func newSupervisor(t *testing.T) supervisor {
	h := harness.New(t)
	notices, err := net.ListenPacket("unixgram", h.Path("notify"))
	h.Must(err)
	t.Cleanup(func() { notices.Close() })
	h.Env = append(h.Env, "NOTIFY_SOCKET="+h.Path("notify"))
	return supervisor{h, notices}
}

// upgradeController returns the new main process.
func (s supervisor) upgradeController(pid int) int {
	s.Must(syscall.Kill(pid, syscall.SIGUSR2))
	return s.waitForMainPID()
}

func (s supervisor) waitForMainPID() (pid int) {
	s.Must(s.notifySocket.SetReadDeadline(time.Now().Add(2 * harness.DefaultTimeout)))
	for notice := make([]byte, 256); ; {
		n, _, err := s.notifySocket.ReadFrom(notice)
		s.Must(err)
		if _, err := fmt.Sscanf(string(notice[:n]), "MAINPID=%d", &pid); err == nil {
			return pid
		}
	}
}

// restartViaSymlink restarts the controller through a symlink. install replaces the symlink with a script that
// runs command and then the controller.
func (s supervisor) restartViaSymlink(site *harness.Site) (install func(command string)) {
	site.Controller.Stop()
	binary := s.Path("controller")
	s.Must(os.Symlink(s.Bin("panacea-controller"), binary))
	site.Controller = s.Start(site.Name, binary, "--config", site.Config)
	site.WaitForAPI()
	return func(command string) {
		s.Must(os.Remove(binary))
		s.WriteFile("controller", fmt.Sprintf("#!/bin/sh\n%s\nexec %q \"$@\"\n", command, s.Bin("panacea-controller")))
	}
}

func (s supervisor) waitForExit(pid int) {
	var status syscall.WaitStatus
	s.WaitUntil(2*harness.DefaultTimeout, "a controller to end", func() bool {
		ended, err := syscall.Wait4(pid, &status, syscall.WNOHANG, nil)
		s.Must(err)
		return ended == pid
	})
	if status != 0 {
		s.T.Errorf("a controller ended with status %#x", status)
	}
}

func (s supervisor) startInstances(site *harness.Site) {
	site.AddAgent("vm", fmt.Sprintf("instances: [{pool: web, port: %d, count: 2, process: {command: [%q, serve, --name, %s]}}]",
		s.AllocatePorts(2), s.Bin("panacea-lab"), site.Name))
	s.WaitUntil(harness.DefaultTimeout, "two instances", func() bool { return len(site.Pool("web").Instances) == 2 })
	site.WaitUntilSettled("web")
}

// waitForEvent waits for a controller event that contains text. It retries calls that an upgrade interrupts.
func (s supervisor) waitForEvent(site *harness.Site, text string) {
	s.WaitUntil(harness.DefaultTimeout, "the event "+text, func() bool {
		page, _ := harness.TryCall(site, api.GetEvents, api.EventQuery{Kind: fleet.EventController})
		return slices.ContainsFunc(page.Events, func(e fleet.Event) bool { return strings.Contains(e.Message, text) })
	})
}

// startSlowPost begins a request that lasts until the returned function is called.
func startSlowPost(t *testing.T, url string) (finish func()) {
	reader, writer := io.Pipe()
	t.Cleanup(func() { writer.Close() })
	result := make(chan string, 1)
	go func() {
		client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
		response, err := client.Post(url, "", io.MultiReader(strings.NewReader("begun "), reader))
		if err != nil {
			result <- err.Error()
			return
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		result <- string(body)
	}()
	return func() {
		fmt.Fprint(writer, "and ended")
		writer.Close()
		if got := <-result; !strings.Contains(got, "begun and ended") {
			t.Errorf("the slow request got %q", got)
		}
	}
}

// waitForBusyInstance waits for the pool's only request, and returns a function that fetches its instance's
// status.
func (s supervisor) waitForBusyInstance(site *harness.Site) (fetchInstance func() api.InstanceStatus) {
	var busy api.InstanceStatus
	s.WaitUntil(harness.DefaultTimeout, "the slow request", func() bool {
		busy = slices.MaxFunc(site.Pool("web").Instances, func(a, b api.InstanceStatus) int { return a.InFlight - b.InFlight })
		return busy.InFlight == 1
	})
	return func() api.InstanceStatus {
		instances := site.Pool("web").Instances
		return instances[slices.IndexFunc(instances, func(i api.InstanceStatus) bool { return i.ID == busy.ID })]
	}
}

const poolTemplate = "pools: [{name: web, listen: %q, drain_timeout: 10m, limits: {idle_timeout: 20s, client_timeout: 10m}, %s}]\n"

func TestUpgrade_WithReloadFailsNoRequest(t *testing.T) {
	t.Parallel()
	s := newSupervisor(t)
	listen := s.AllocateAddress()
	url := "http://" + listen + "/"
	site := s.StartController("paris", fmt.Sprintf(poolTemplate, listen, ""))
	install := s.restartViaSymlink(site)
	first := site.Controller
	s.startInstances(site)

	finish := startSlowPost(t, url)
	fetchInstance := s.waitForBusyInstance(site)
	traffic := s.StartLoad(lab.Load{URL: url, Rate: lab.Steady(100), Mix: lab.FullMix})
	waitForTraffic := func() {
		before := traffic.Result().Sent
		s.WaitUntil(harness.DefaultTimeout, "more traffic", func() bool { return traffic.Result().Sent > before+150 })
	}
	harness.Call(site, api.Rejuvenate, api.Command{Target: fetchInstance().ID})
	s.WaitUntil(harness.DefaultTimeout, "the drain", func() bool { return fetchInstance().State == fleet.Draining })

	s.Must(site.WriteConfig(fmt.Sprintf(poolTemplate, listen, "algorithm: round_robin")))
	first.Signal(syscall.SIGHUP)
	s.waitForEvent(site, "the config was reloaded")

	install("echo the new release runs")
	second := s.upgradeController(first.PID())
	waitForTraffic()
	third := s.upgradeController(second)
	s.WaitUntil(harness.DefaultTimeout, "the agent to reconnect", func() bool { return fetchInstance().Reporting })
	waitForTraffic()
	got := fetchInstance()
	if got.State != fleet.Draining || got.Drained || got.InFlight != 1 ||
		!strings.Contains(first.Output(), "the new release runs") {
		t.Fatalf("with a request still in the first process: %+v", got)
	}
	finish()
	site.WaitForRejuvenations("web", 1, harness.DefaultTimeout)
	site.WaitUntilSettled("web")
	waitForTraffic()
	s.AssertNoFailedRequests(traffic)
	s.waitForExit(second)
	s.Must(syscall.Kill(third, syscall.SIGTERM))
	s.waitForExit(third)
	if code := first.ExitCode(); code != 0 {
		t.Errorf("the first controller ended with status %d", code)
	}
}

// A drain that leaves no instance serving is limited to a third of hold_requests. A new process must not apply
// that limit just because it has no reports yet.
func TestUpgrade_LateInDrainAbortsNoRequest(t *testing.T) {
	t.Parallel()
	s := newSupervisor(t)
	listen := s.AllocateAddress()
	site := s.StartController("paris", fmt.Sprintf(poolTemplate, listen, "slow_start: 0s, hold_requests: 15s"))
	s.startInstances(site)
	finish := startSlowPost(t, "http://"+listen)
	fetchInstance := s.waitForBusyInstance(site)
	harness.Call(site, api.Rejuvenate, api.Command{Target: fetchInstance().ID})
	s.WaitUntil(harness.DefaultTimeout, "the drain to last 5 s", func() bool {
		got := fetchInstance()
		return got.State == fleet.Draining && time.Since(got.Since) > 5*time.Second
	})
	s.upgradeController(site.Controller.PID())
	s.WaitUntil(harness.DefaultTimeout, "the agent to reconnect", func() bool { return fetchInstance().Reporting })
	finish()
	site.WaitForRejuvenations("web", 1, harness.DefaultTimeout)
}

func TestUpgrade_ForwardsSignalsToNewProcess(t *testing.T) {
	t.Parallel()
	s := newSupervisor(t)
	site := s.StartController("paris", fmt.Sprintf(poolTemplate, s.AllocateAddress(), ""))
	install := s.restartViaSymlink(site)
	install(fmt.Sprintf("kill -HUP %d; kill -USR2 %[1]d", site.Controller.PID()))
	s.upgradeController(site.Controller.PID())
	s.waitForMainPID()
	s.waitForEvent(site, "the config was reloaded")
}

func TestUpgrade_FailureKeepsOldProcessServing(t *testing.T) {
	t.Parallel()
	s := newSupervisor(t)
	listen := s.AllocateAddress()
	good := fmt.Sprintf(poolTemplate, listen, "")
	site := s.StartController("paris", good)
	s.startInstances(site)
	traffic := s.StartLoad(lab.Load{URL: "http://" + listen + "/", Rate: lab.Steady(100), Mix: lab.FullMix})
	// The first fails before the data directory is released, and the second after.
	for _, c := range []struct{ settings, problem string }{{"nonsense: 1", "nonsense"},
		{"tls: {cert: missing.pem, key: missing.pem}", "missing.pem"}} {
		s.Must(site.WriteConfig(fmt.Sprintf(poolTemplate, listen, c.settings)))
		site.Controller.Signal(syscall.SIGUSR2)
		s.waitForEvent(site, c.problem)
	}
	s.WaitUntil(harness.DefaultTimeout, "the agent to reconnect", func() bool { return site.Pool("web").Instances[0].Reporting })
	harness.Call(site, api.Rejuvenate, api.Command{Target: "web"})
	site.WaitForRejuvenations("web", 1, harness.DefaultTimeout)
	s.Must(site.WriteConfig(good))
	s.upgradeController(site.Controller.PID())
	before := traffic.Result().Sent
	s.WaitUntil(harness.DefaultTimeout, "more traffic", func() bool { return traffic.Result().Sent > before+100 })
	s.AssertNoFailedRequests(traffic)
}

func TestUpgrade_FailsNoCrossSiteRequest(t *testing.T) {
	t.Parallel()
	s := newSupervisor(t)
	const shared = "share: {send_to: [paris, dublin]}"
	listen := s.AllocateAddress()
	paris, address := s.StartFederatedSite("paris", fmt.Sprintf(poolTemplate, listen, shared))
	dublin := paris.InviteSite(address, "dublin", fmt.Sprintf(poolTemplate, s.AllocateAddress(), shared))
	s.startInstances(paris)
	s.startInstances(dublin)
	s.WaitUntil(harness.DefaultTimeout, "a pin", func() bool {
		_, code := paris.RunCtl("sites", "pin", "web", "paris", "dublin=50%")
		return code == 0
	})
	traffic := s.StartLoad(lab.Load{URL: "http://" + listen + "/", Rate: lab.Steady(50), Mix: lab.FullMix})
	waitForRemoteTraffic := func() {
		before := traffic.Result().Instances["dublin"]
		s.WaitUntil(harness.DefaultTimeout, "cross-site requests", func() bool {
			return traffic.Result().Instances["dublin"] > before+50
		})
	}
	for _, site := range []*harness.Site{dublin, paris} {
		waitForRemoteTraffic()
		s.upgradeController(site.Controller.PID())
	}
	waitForRemoteTraffic()
	s.AssertNoFailedRequests(traffic)
}

func TestUpgrade_SiteWithoutInstancesFailsNoRequest(t *testing.T) {
	t.Parallel()
	s := newSupervisor(t)
	const shared = "share: {send_to: [paris, dublin]}"
	listen := s.AllocateAddress()
	paris, address := s.StartFederatedSite("paris", fmt.Sprintf(poolTemplate, listen, shared))
	s.startInstances(paris.InviteSite(address, "dublin", fmt.Sprintf(poolTemplate, s.AllocateAddress(), shared)))
	url := "http://" + listen + "/"
	s.WaitUntil(harness.DefaultTimeout, "a response from the other site", func() bool {
		response, err := http.Get(url)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	traffic := s.StartLoad(lab.Load{URL: url, Rate: lab.Steady(50), Mix: lab.FullMix})
	waitForTraffic := func() {
		before := traffic.Result().Instances["dublin"]
		s.WaitUntil(harness.DefaultTimeout, "100 more responses", func() bool {
			return traffic.Result().Instances["dublin"] > before+100
		})
	}
	waitForTraffic()
	s.upgradeController(paris.Controller.PID())
	waitForTraffic()
	s.AssertNoFailedRequests(traffic)
}
