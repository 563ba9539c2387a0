//go:build bench

// Package agent measures the agent's CPU and memory use, compared with Prometheus' node_exporter.
package agent

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"panacea/agent/proc"
	"panacea/e2e/harness"
	"panacea/internal/lab"
)

const (
	warmUp = 20 * time.Second
	window = 60 * time.Second
)

// readCPUTime returns the CPU time of all threads of pid. schedstat has a finer resolution than stat.
func readCPUTime(pid int) (total time.Duration) {
	files, _ := filepath.Glob(proc.Path(pid, "task/*/schedstat"))
	for _, file := range files {
		nanoseconds, _ := new(proc.Reader).ReadNumber(file)
		total += time.Duration(nanoseconds)
	}
	return total
}

func TestBudget(t *testing.T) {
	h := harness.New(t)
	h.RequirePrograms("prometheus-node-exporter", "java", "javac")
	h.Exec("javac", "-d", ".", filepath.Join(filepath.Dir(harness.BinDir()), "e2e/runtimes/testdata/Service.java"))
	jvmListen := h.AllocateAddress()
	site := h.StartController("site", fmt.Sprintf("pools: [{name: web, listen: %q}, {name: jvm, listen: %q}]",
		h.AllocateAddress(), jvmListen))
	agent := func(name string, count int, overlay bool) int {
		return site.AddAgent(name,
			fmt.Sprintf("overlay: {off: %t}\ninstances: [{pool: web, port: %d, count: %d, process: {command: [%q, serve]}}]",
				!overlay, h.AllocatePorts(count), count, h.Bin("panacea-lab"))).PID()
	}
	metrics := h.AllocateAddress()
	subjects := []struct {
		name   string
		pid    int
		before time.Duration
	}{
		{name: "agent, 1 instance", pid: agent("one", 1, true)},
		{name: "agent, 10 instances", pid: agent("ten", 10, true)},
		{name: "agent, 1, no overlay", pid: agent("alone", 1, false)},
		{name: "agent, 1 JVM", pid: site.AddAgent("jvm", fmt.Sprintf(
			`instances: [{pool: jvm, port: %d, process: {command: [java, -Xmx512m, Service, "50", "20000"]}}]`,
			h.AllocatePorts(1))).PID()},
		{name: "node_exporter", pid: h.Start("exporter", "prometheus-node-exporter", "--web.listen-address", metrics).PID()},
	}
	// With these, each member of the overlay has its full four neighbors.
	agent("third", 1, true)
	agent("fourth", 1, true)
	h.WaitForListener(metrics)
	scrapeFor := func(d time.Duration) {
		ticks := time.Tick(time.Second)
		for range d / time.Second {
			response, err := http.Get("http://" + metrics + "/metrics")
			h.Must(err)
			_, err = io.Copy(io.Discard, response.Body)
			h.Must(err)
			response.Body.Close()
			<-ticks
		}
	}
	site.WaitUntilSettled("jvm")
	h.StartLoad(lab.Load{URL: "http://" + jvmListen, Rate: lab.Steady(20), AnyService: true})
	scrapeFor(warmUp)
	if n := len(site.WaitUntilSettled("web").Instances); n != 14 {
		t.Fatalf("%d instances are reported, expected 14", n)
	}
	for i, s := range subjects {
		subjects[i].before = readCPUTime(s.pid)
	}
	began := time.Now()
	scrapeFor(window)
	for _, s := range subjects {
		status, err := new(proc.Reader).Read(proc.Path(s.pid, "status"))
		h.Must(err)
		t.Logf("%-20s %.3f%% of a core; %.1f MB resident at its peak, %.1f MB of it private", s.name,
			100*float64(readCPUTime(s.pid)-s.before)/float64(time.Since(began)), status.Sum("VmHWM:")*1024/1e6,
			status.Sum("RssAnon:")*1024/1e6)
	}
}
