//go:build e2e

// Package runtimes_test protects stock runtimes that have no metrics endpoint, with no setting about them.
package runtimes_test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
)

const requestsPerSecond = 12

func newHarness(t *testing.T, programs ...string) *harness.Harness {
	t.Parallel()
	h := harness.New(t)
	h.RequirePrograms(programs...)
	h.Must(os.CopyFS(h.Dir, os.DirFS("testdata")))
	return h
}

// newJavaCommand compiles Service.java, and returns the command that runs it with arguments.
func newJavaCommand(h *harness.Harness, arguments string) []string {
	h.Exec("javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "Service.java")
	return append([]string{"java", "-XX:TieredStopAtLevel=1", "-cp", h.Dir}, strings.Fields(arguments)...)
}

func startLoad(h *harness.Harness, site *harness.Site) *lab.Traffic {
	return h.StartLoad(lab.Load{
		URL: site.URL, Rate: lab.Steady(requestsPerSecond), Mix: []lab.Kind{{Post: true}}, AnyService: true,
	})
}

func stopLoad(h *harness.Harness, traffic *lab.Traffic) lab.Result {
	h.T.Helper()
	result := traffic.Stop()
	if result.Sent == 0 || result.Failed > 0 {
		h.T.Errorf("expected no failed request, got %v", result)
	}
	return result
}

// assertProtected runs a leaking service through its first two lives, each of about lifeRequests.
func assertProtected(h *harness.Harness, site *harness.Site, cause fleet.Resource, lifeRequests int) {
	h.T.Helper()
	traffic := startLoad(h, site)
	site.WaitForRejuvenations("", 2, 4*time.Minute)
	if result := stopLoad(h, traffic); result.Sent < lifeRequests {
		h.T.Errorf("two runs served %d requests, expected at least half of their %d each", result.Sent, lifeRequests)
	}
	for _, event := range site.Events(fleet.EventDue) {
		if !strings.HasPrefix(event.Message, cause.String()) {
			h.T.Errorf("expected a forecast of %s, got: %s", cause, event.Message)
		}
	}
}

func TestTomcat_LeakingJSP(t *testing.T) {
	h := newHarness(t, "/usr/share/tomcat10/bin/catalina.sh")
	assertProtected(h, h.StartStandalone("--", "sh", "tomcat.sh"), fleet.Heap, 650)
}

func TestNodeCluster_LeakingWorkers(t *testing.T) {
	h := newHarness(t, "node")
	site := h.StartStandalone("--", "node", "--max-old-space-size=80", "cluster.js")
	assertProtected(h, site, fleet.Heap, 600)
}

func TestNodeCluster_WorkerAbortIsAFailure(t *testing.T) {
	h := newHarness(t, "node")
	site := h.StartStandalone("--", "sh", "-c", "ulimit -c 0; exec node cluster.js")
	h.WaitUntil(harness.DefaultTimeout, "the workers to be tracked", func() bool {
		return !slices.ContainsFunc(site.Pool("").Instances, func(i api.InstanceStatus) bool {
			return time.Since(i.StartedAt) < 8*time.Second
		})
	})
	response, err := http.Post(site.URL+"abort", "", nil)
	h.Must(err)
	response.Body.Close()
	h.WaitUntil(harness.DefaultTimeout, "the failure to be counted", func() bool { return site.Pool("").Crashes == 1 })
	if events := site.Events(fleet.EventCrashed); len(events) != 1 || !strings.Contains(events[0].Message, "SIGABRT") {
		t.Errorf("expected one event that names SIGABRT, got %+v", events)
	}
}

func TestGunicorn_WorkersLeakToTheirOwnLimit(t *testing.T) {
	h := newHarness(t, "gunicorn")
	site := h.StartStandalone("--", "sh", "-c", "ulimit -d 110000; exec gunicorn --workers 2 --bind 127.0.0.1:$PORT app:app")
	assertProtected(h, site, fleet.Memory, 550)
}

// A user with no name gets no hsperfdata file.
func TestJVM_InAContainerAsAnotherUser(t *testing.T) {
	h := newHarness(t, "java", "javac")
	h.Must(os.Chmod(h.Dir, 0o755))
	image, command := h.BuildImage(h.WriteFile("empty", "")), newJavaCommand(h, "-Xmx64m -XX:+UseParallelGC Service 80 9999999")
	listen, instances := h.AllocateAddress(), "instances:\n"
	for i := range 2 {
		port := h.AllocatePorts(1)
		arguments := []string{"--network", "host", "--user", "4242", "--tmpfs", "/tmp", "--env", fmt.Sprint("PORT=", port)}
		for _, directory := range []string{"/usr", "/lib", "/lib64", "/etc/alternatives", "/etc/java-17-openjdk"} {
			arguments = append(arguments, "--volume", directory+":"+directory+":ro")
		}
		instances += fmt.Sprintf("- {name: web-%d, pool: web, port: %d, docker: {container: %s}}\n",
			i, port, h.CreateContainer(slices.Concat(arguments, []string{image}, command)...))
	}
	site := h.StartController("site", fmt.Sprintf("pools: [{name: web, listen: %q}]", listen))
	site.URL = "http://" + listen + "/"
	t.Cleanup(site.AddAgent("vm", instances).Kill)
	site.WaitUntilSettled("web")
	assertProtected(h, site, fleet.Heap, 600)
	if notices := site.Events(fleet.EventNotice); len(notices) > 0 {
		t.Errorf("expected no notice, got %+v", notices)
	}
}

// The old generation fills with promoted garbage, and is too large to collect while it serves.
func TestJVM_LargeHeapOfGarbageIsKept(t *testing.T) {
	h := newHarness(t, "java", "javac")
	site := h.StartStandalone(append([]string{"--"},
		newJavaCommand(h, "-Xms640m -Xmx640m -Xmn32m -XX:+UseSerialGC Service 1000 40000")...)...)
	traffic := startLoad(h, site)
	h.WaitUntil(3*time.Minute, "the restart to be cancelled", func() bool {
		return slices.ContainsFunc(site.Events(fleet.EventCancelled), func(e fleet.Event) bool {
			return strings.Contains(e.Message, "garbage")
		})
	})
	stopLoad(h, traffic)
	if pool := site.Pool(""); pool.Rejuvenations+pool.Crashes > 0 {
		t.Errorf("expected no restart, got %+v", site.Events(""))
	}
}

func TestJVM_OptionsThatLimitMeasuring(t *testing.T) {
	for option, expectedNotice := range map[string]string{
		"-Xrs":                        "", // SIGQUIT would end it, and its attach socket exists from the start
		"-XX:+DisableAttachMechanism": "remove -XX:+DisableAttachMechanism",
		"-XX:+PerfDisableSharedMem":   "", // its counters are read from its memory
		"-XX:-UsePerfData":            "remove -XX:-UsePerfData",
	} {
		t.Run(option, func(t *testing.T) {
			h := newHarness(t, "java", "javac")
			site := h.StartStandalone(append([]string{"--"},
				newJavaCommand(h, option+" -Xmx64m -Xmn4m -XX:+UseSerialGC Service 200 16000")...)...)
			h.StartLoad(lab.Load{URL: site.URL, Rate: lab.Steady(requestsPerSecond), Mix: []lab.Kind{{Post: true}},
				AnyService: true, Requests: 150}).Wait()
			for _, command := range [][]string{{"status"}, {"leaks"}, {"explain", "app-1"}} {
				output := site.MustRunCtl(command...)
				if !strings.Contains(output, expectedNotice) || expectedNotice == "" && strings.Contains(output, "notice") {
					t.Errorf("%s: expected the notice %q in:\n%s", command[0], expectedNotice, output)
				}
			}
			if pool := site.Pool(""); pool.Rejuvenations+pool.Crashes > 0 {
				t.Errorf("expected no restart, got %+v", site.Events(""))
			}
		})
	}
}
