//go:build e2e

// Package drivers tests the agent against a real Docker engine, a real systemd and the kernel.
package drivers

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
)

const (
	mib         = 1 << 20
	memoryLimit = 64 * mib
	threadLimit = 100
)

// A pool has one instance, which is only restarted on the test's command.
type pool struct {
	*harness.Harness
	site *harness.Site
	url  string
	port int
}

func newPool(t *testing.T) *pool {
	t.Parallel()
	h := harness.New(t)
	listen := h.AllocateAddress()
	site := h.StartController("site", fmt.Sprintf("pools: [{name: web, listen: %q, mode: observe, standby: 0}]", listen))
	return &pool{h, site, "http://" + listen + "/", h.AllocatePorts(1)}
}

// formatInstances returns the agent's instances key for the given driver settings.
func (p *pool) formatInstances(driver string) string {
	return fmt.Sprintf("instances: [{pool: web, port: %d, %s}]", p.port, driver)
}

func (p *pool) waitForInstance(description string, matches func(api.InstanceStatus) bool) (found api.InstanceStatus) {
	p.T.Helper()
	p.WaitUntil(2*harness.DefaultTimeout, description, func() bool {
		instances := p.site.Pool("web").Instances
		if len(instances) == 0 {
			return false
		}
		found = instances[0]
		return matches(found)
	})
	return found
}

func (p *pool) waitForNewRun(previous api.InstanceStatus) api.InstanceStatus {
	p.T.Helper()
	return p.waitForInstance("a new run to serve", func(i api.InstanceStatus) bool {
		return i.Run != previous.Run && i.State == fleet.Active && i.Use[fleet.Memory].Used.Known
	})
}

func (p *pool) waitForOOMKill() {
	p.T.Helper()
	p.WaitUntil(harness.DefaultTimeout, "a crash", func() bool { return len(p.site.Events(fleet.EventCrashed)) > 0 })
	if crash := p.site.Events(fleet.EventCrashed)[0]; !strings.Contains(crash.Message, "lack of memory") {
		p.T.Errorf("the crash is reported as %q", crash.Message)
	}
}

// leakyCommand returns the command of a leaking service whose own limit is above the cgroup's.
func (p *pool) leakyCommand() []string {
	return []string{p.Bin("panacea-lab"), "serve", "--leak", "memory", "--per-request", "512KiB", "--limit", "256MiB"}
}

// buildEmptyImageArguments returns the last `docker create` arguments for an empty image with the project's
// binaries mounted. Pages of binaries in the image would be charged to the container, which could then thrash
// for minutes before the OOM kill.
func (p *pool) buildEmptyImageArguments(command ...string) []string {
	return append([]string{"--volume", harness.BinDir() + ":" + harness.BinDir() + ":ro",
		p.BuildImage(p.WriteFile("empty", ""))}, command...)
}

// checkDriverContract checks the behavior required of every driver, for a leaking service with cgroup limits.
func (p *pool) checkDriverContract(killAndRestartAgent func()) {
	first := p.waitForNewRun(api.InstanceStatus{})
	for resource, expected := range map[fleet.Resource]float64{fleet.Memory: memoryLimit, fleet.Threads: threadLimit} {
		use := first.Use[resource]
		if use.Limit.Value < 0.9*expected || use.Limit.Value > 1.1*expected || !strings.HasPrefix(use.Source, "cgroup") {
			p.T.Errorf("%s is %+v, expected a cgroup's limit of %.0f", resource, use, expected)
		}
	}

	traffic := p.StartLoad(lab.Load{URL: p.url, Rate: lab.Steady(10), Requests: 60})
	harness.Call(p.site, api.Rejuvenate, api.Command{Target: first.ID})
	second := p.waitForNewRun(first)
	killAndRestartAgent()
	harness.Call(p.site, api.Rejuvenate, api.Command{Target: first.ID})
	p.waitForNewRun(second)
	p.AssertNoFailedRequests(traffic)
	if status := p.site.Pool("web"); status.Rejuvenations != 2 || status.Crashes != 0 {
		p.T.Fatalf("%d rejuvenations and %d crashes, expected 2 and 0", status.Rejuvenations, status.Crashes)
	}

	last := p.waitForInstance("its status", func(api.InstanceStatus) bool { return true })
	traffic = p.StartLoad(lab.Load{URL: p.url, Rate: lab.Steady(100), Requests: 1000})
	p.waitForOOMKill()
	traffic.Stop()
	p.waitForNewRun(last)
}

// mountHostPrograms returns the arguments that mount programs of this machine, and their libraries, in a container.
func (p *pool) mountHostPrograms(programs ...string) (arguments []string) {
	p.RequirePrograms(programs...)
	var files []string
	for _, program := range programs {
		path, err := exec.LookPath(program)
		p.Must(err)
		files = append(append(files, path), regexp.MustCompile(`/\S+`).FindAllString(p.Exec("ldd", path), -1)...)
	}
	slices.Sort(files)
	for _, file := range slices.Compact(files) {
		_, err := os.ReadFile(file) // fills the page cache, so that the container is not charged for it
		p.Must(err)
		arguments = append(arguments, "--volume", file+":"+file+":ro")
	}
	return arguments
}

// createLimitedContainer creates a container with the tests' limits, that serves on the pool's port.
func (p *pool) createLimitedContainer(arguments ...string) string {
	return p.CreateContainer(slices.Concat([]string{
		"--network", "host", "--env", fmt.Sprint("PORT=", p.port), "--pids-limit", fmt.Sprint(threadLimit),
		"--memory", fmt.Sprint(memoryLimit), "--memory-swap", fmt.Sprint(memoryLimit),
	}, arguments)...)
}

func TestDocker(t *testing.T) {
	p := newPool(t)
	container := p.createLimitedContainer(p.buildEmptyImageArguments(p.leakyCommand()...)...)
	agent := p.site.AddAgent("vm", p.formatInstances("docker: {container: "+container+"}"))
	p.checkDriverContract(func() {
		agent.Kill()
		p.Restart(agent)
	})
}
