//go:build e2e

// Package site_test protects real services, which all crash about half a minute into their load.
package site_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
	"panacea/internal/lab/testenv"
)

const (
	rejuvenationCount = 20
	// Four instances age together, at ten requests a second each, and share two standbys.
	activeCount, instanceCount = 4, 6
	requestRate                = 10 * activeCount
)

func copyTestdata(h *harness.Harness, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	h.Must(err)
	return h.WriteFile(name, string(text))
}

// formatInstances returns the agent's entry for instanceCount instances, followed by lines.
func formatInstances(h *harness.Harness, lines string) string {
	return fmt.Sprintf("- pool: web\n  port: %d\n  count: %d%s", h.AllocatePorts(instanceCount), instanceCount, lines)
}

func startPool(h *harness.Harness, entries string) *harness.Site {
	listen := h.AllocateAddress()
	site := h.StartController("site", fmt.Sprintf("pools: [{name: web, listen: %q, active: %d, standby: %d}]",
		listen, activeCount, instanceCount-activeCount))
	site.URL = "http://" + listen + "/"
	h.T.Cleanup(site.AddAgent("vm", "instances:\n"+entries).Kill) // or it would restart containers as they are removed
	site.WaitUntilSettled("web")
	return site
}

func assertProtected(h *harness.Harness, site *harness.Site, cause fleet.Resource) {
	h.T.Helper()
	traffic := h.StartLoad(lab.Load{URL: site.URL, Rate: lab.Steady(requestRate)})
	site.WaitForRejuvenations("", rejuvenationCount, 6*time.Minute)
	result := h.AssertNoFailedRequests(traffic)
	checkDueEventCause(h, site, cause)
	// Restarting continuously would lose no request either, so check the run length. A run lasts at least 300
	// requests.
	if served := result.Sent / rejuvenationCount; served < 150 {
		h.T.Errorf("only %d requests were served for each rejuvenation", served)
	}
}

func checkDueEventCause(h *harness.Harness, site *harness.Site, cause fleet.Resource) {
	h.T.Helper()
	for _, event := range site.Events(fleet.EventDue) {
		if !strings.HasPrefix(event.Message, cause.String()) {
			h.T.Errorf("expected a forecast of %s, got: %s", cause, event.Message)
		}
	}
}

func TestNode_UnderRunCommand(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.RequirePrograms("node")
	const limit = "134217728"
	site := h.StartStandalone("--active", fmt.Sprint(activeCount), "--standby", fmt.Sprint(instanceCount-activeCount),
		"--memory-limit", limit,
		"--", "node", copyTestdata(h, "server.js"), limit)
	assertProtected(h, site, fleet.Memory)
	if code := site.Controller.Stop(); code != 0 {
		t.Errorf("run exited with status %d", code)
	}
}

func TestJVMHeap(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.RequirePrograms("java", "javac")
	h.Exec("javac", "-J-XX:TieredStopAtLevel=1", copyTestdata(h, "Server.java"))
	assertProtected(h, startPool(h, formatInstances(h, `
  heap_metrics: /metrics
  process:
    command: [java, -Xmx96m, -XX:+UseSerialGC, -XX:TieredStopAtLevel=1, -XX:-UsePerfData, -XX:+ExitOnOutOfMemoryError, Server]
`)), fleet.Heap)
}

// Added up, the resident sizes of the master and its workers are over the limit from the start.
func TestGunicorn_PreforkedBehindShell(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.RequirePrograms("gunicorn")
	copyTestdata(h, "app.py")
	h.WriteFile("start.sh", "#!/bin/sh\ngunicorn --preload --workers 3 --bind 127.0.0.1:$PORT app:app\nexit $?\n")
	assertProtected(h, startPool(h, formatInstances(h, `
  memory_limit: 192MiB
  process: {command: [./start.sh]}
`)), fleet.Memory)
}

// createContainer creates a leaking service whose own limit is far above the cgroup's, which the agent must
// detect.
func createContainer(h *harness.Harness, image string, port int) string {
	return h.CreateContainer("--memory", "64m", "--memory-swap", "64m", "--network", "host", image,
		"/panacea-lab", "serve", "--port", fmt.Sprint(port), "--service-time", "100ms",
		"--leak", "memory", "--per-request", "180KiB", "--limit", "256MiB")
}

func TestContainer_WithMemoryLimit(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	image := h.BuildImage(h.Bin("panacea-lab"))

	port := h.AllocatePorts(1)
	unprotected := createContainer(h, image, port)
	h.Exec("docker", "start", unprotected)
	h.WaitForListener(testenv.Loopback(port))
	result := h.StartLoad(lab.Load{URL: "http://" + testenv.Loopback(port), Requests: 500, Concurrency: 20}).Wait()
	if result.Failed == 0 {
		t.Fatalf("without Panacea, the container survived: %v", result)
	}
	if code := h.Exec("docker", "wait", unprotected); code != "137" {
		t.Fatalf("without Panacea, the container ended with status %s, and not by the kernel's SIGKILL", code)
	}

	entries := ""
	for i := range instanceCount {
		port := h.AllocatePorts(1)
		entries += fmt.Sprintf("- {name: web-%d, pool: web, port: %d, docker: {container: %s}}\n",
			i, port, createContainer(h, image, port))
	}
	assertProtected(h, startPool(h, entries), fleet.Memory)
}

func TestHealthyService_IsNeverRestarted(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	site := h.StartStandalone("--memory-limit", "128MiB", "--slo", "2s", "--health", "/health", "--",
		h.Bin("panacea-lab"), "serve", "--leak", "warm-up", "--per-request", "80KiB", "--limit", "128MiB")
	traffic := h.StartLoad(lab.Load{URL: site.URL, Rate: lab.Steady(requestRate), Duration: 90 * time.Second})
	traffic.Wait()
	h.AssertNoFailedRequests(traffic)
	pool, serving := site.Pool(""), api.InstanceStatus{}
	for _, instance := range pool.Instances {
		if instance.State == fleet.Active {
			serving = instance
		}
	}
	if pool.Rejuvenations+pool.Crashes > 0 || serving.Use[fleet.Memory].Used.Value < 64<<20 {
		t.Errorf("expected a warm cache and no restart, got %+v", pool)
	}
}
