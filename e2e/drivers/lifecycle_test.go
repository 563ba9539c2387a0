//go:build e2e

package drivers

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"panacea/agent/driver"
	"panacea/agent/proc"
	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/config"
	"panacea/internal/fleet"
)

func newWorkerPool(t *testing.T) *pool {
	t.Parallel()
	h := harness.New(t)
	return &pool{Harness: h, site: h.StartController("site", "pools: [{name: web, worker: true, mode: observe, standby: 0}]")}
}

// startShellContainer starts a container that runs script, and returns its driver and run.
func startShellContainer(p *pool, script string) (string, driver.Driver, driver.Service) {
	name := p.createLimitedContainer(slices.Concat(p.mountHostPrograms("/bin/sh", "sleep", "tail"),
		[]string{"--volume", "/dev/zero:/zero"}, p.buildEmptyImageArguments("/bin/sh", "-c", script))...)
	d := driver.New(config.Instance{Docker: &config.Docker{Container: name, Socket: config.DockerSocket}}, p.Dir)
	service, err := d.Start(p.T.Context(), proc.ID{})
	p.Must(err)
	return name, d, service
}

func TestDocker_AutoRemoveContainerSurvives(t *testing.T) {
	p := newPool(t)
	container := p.createLimitedContainer(append([]string{"--rm"}, p.buildEmptyImageArguments(p.leakyCommand()...)...)...)
	p.site.AddAgent("vm", p.formatInstances("docker: {container: "+container+"}"))
	first := p.waitForNewRun(api.InstanceStatus{})
	harness.Call(p.site, api.Rejuvenate, api.Command{Target: first.ID})
	if second := p.waitForNewRun(first); !strings.Contains(second.Problem, "--rm") {
		t.Errorf("problem = %q, expected a warning about --rm", second.Problem)
	}
	d := driver.New(config.Instance{Docker: &config.Docker{Container: container, Socket: config.DockerSocket}}, p.Dir)
	service, err := d.Find(t.Context(), proc.ID{})
	p.Must(err)
	if _, err := d.Stop(t.Context(), driver.StopRequest{Main: service.Main}); err == nil || !service.Main.Alive() {
		t.Errorf("Stop returned %v, expected a refusal", err)
	}
}

func TestDocker_ExternalRestartIsNotACrash(t *testing.T) {
	p := newPool(t)
	container := p.createLimitedContainer(p.buildEmptyImageArguments(p.leakyCommand()...)...)
	p.site.AddAgent("vm", p.formatInstances("docker: {container: "+container+"}"))
	first := p.waitForNewRun(api.InstanceStatus{})
	p.Exec("docker", "restart", container)
	p.waitForNewRun(first)
	if crashes := p.site.Events(fleet.EventCrashed); len(crashes) > 0 {
		t.Errorf("crash events: %v", crashes)
	}
}

func TestDocker_ChildOOMKillIsNotTheExitCause(t *testing.T) {
	p := newPool(t)
	name, d, service := startShellContainer(p,
		`trap 'exit 143' TERM; tail /zero; echo "child status $?"; while sleep 0.1; do :; done`)
	p.WaitUntil(harness.DefaultTimeout, "the OOM kill", func() bool {
		return strings.Contains(p.Exec("docker", "logs", name), "child status 137")
	})
	p.Exec("docker", "stop", name)
	if exit := d.Exit(t.Context(), service.Main); !exit.Graceful() || exit.Status != 143 {
		t.Errorf("exit = %#v", exit)
	}
}

func TestDocker_ChildOOMKillWhileStoppingIsAWarning(t *testing.T) {
	p := newWorkerPool(t)
	name, _, _ := startShellContainer(p, `trap 'tail /zero; sleep 1; exit 0' TERM; while sleep 0.1; do :; done`)
	p.site.AddAgent("vm", "instances: [{pool: web, worker: true, docker: {container: "+name+"}}]")
	first := p.waitForNewRun(api.InstanceStatus{})
	harness.Call(p.site, api.Rejuvenate, api.Command{Target: first.ID})
	p.waitForNewRun(first)
	events := p.site.Events("")
	if !slices.ContainsFunc(events, func(e fleet.Event) bool {
		return e.Warning && strings.Contains(e.Message, "OOM-killed while stopping")
	}) {
		t.Errorf("no warning of the OOM kill in %v", events)
	}
}

func TestDocker_StopReportsTimeout(t *testing.T) {
	p := newPool(t)
	_, d, service := startShellContainer(p, "while sleep 0.1; do :; done") // pid 1 ignores SIGTERM by default
	if timedOut, err := d.Stop(t.Context(),
		driver.StopRequest{Main: service.Main, Timeout: time.Second}); err != nil || !timedOut {
		t.Errorf("Stop = %t, %v", timedOut, err)
	}
}

func TestSystemd_RestartsDependentUnits(t *testing.T) {
	p := newPool(t)
	const sleep = "[Service]\nExecStart=/usr/bin/sleep 1000"
	systemctl := p.bootSystemd(p.formatInstances("systemd: {unit: web}"), map[string]string{
		"web.service":         fmt.Sprintf("[Service]\nEnvironment=PORT=%d\nExecStart=%s serve", p.port, p.Bin("panacea-lab")),
		`side\x2dcar.service`: "Requires=web.service\n" + sleep,
		"indirect.service":    `PartOf=side\x2dcar.service` + "\n" + sleep,
		"inactive.service":    "PartOf=web.service\n" + sleep,
	})
	first := p.waitForNewRun(api.InstanceStatus{})
	systemctl("start", `side\x2dcar`, "indirect")
	getPID := func(unit string) string { return systemctl("show", "--value", "--property=MainPID", unit) }
	oldPID := getPID("indirect")
	harness.Call(p.site, api.Rejuvenate, api.Command{Target: first.ID})
	p.waitForNewRun(first)
	p.WaitUntil(harness.DefaultTimeout, "the dependent units to restart", func() bool {
		return getPID(`side\x2dcar`) != "0" && !slices.Contains([]string{"0", oldPID}, getPID("indirect"))
	})
	if pid := getPID("inactive"); pid != "0" {
		t.Errorf("inactive.service was started as process %s", pid)
	}
}

// The job takes longer than TimeoutStopSec, and would die of the unit's default KillMode.
func TestSystemd_WorkerFinishesJob(t *testing.T) {
	p := newWorkerPool(t)
	script := p.WriteFile("worker.sh", `trap 'stopping=1' TERM
until [ "$stopping" ]; do sleep 4 && echo done || echo lost; done >>`+p.WriteFile("results", ""))
	p.bootSystemd("instances: [{pool: web, worker: true, systemd: {unit: web}}]", map[string]string{
		"web.service": "[Service]\nTimeoutStopSec=100ms\nExecStart=/bin/sh " + script,
	})
	first := p.waitForNewRun(api.InstanceStatus{})
	harness.Call(p.site, api.Rejuvenate, api.Command{Target: first.ID})
	p.waitForNewRun(first)
	results, err := os.ReadFile(filepath.Join(p.Dir, "results"))
	if err != nil || !strings.Contains(string(results), "done") || strings.Contains(string(results), "lost") {
		t.Errorf("results = %q, %v", results, err)
	}
}
