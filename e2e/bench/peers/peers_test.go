//go:build bench

// Package peers_test runs the same leaking service and load under Panacea and under common alternatives. Each
// setup has three worker processes, and all run concurrently.
package peers_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"panacea/e2e/harness"
	"panacea/internal/lab"
	"panacea/internal/lab/testenv"
)

var duration = flag.Duration("duration", 2*time.Minute, "how long the load lasts")

const (
	workers = 3
	rate    = 60
	// tunedLeak kills a worker after about 1,000 requests. The peers are tuned to restart it after about 800.
	tunedLeak = 112 << 10
)

// formatServeCommand returns the command line of one instance of the service.
func formatServeCommand(port string, workers int) string {
	return fmt.Sprintf("gunicorn --preload --workers %d --bind 127.0.0.1:%s --error-logfile gunicorn.log app:app", workers, port)
}

var setups = []struct {
	name  string
	start func(*harness.Harness) (url string)
}{
	{"Panacea", func(h *harness.Harness) string { return startPanacea(h, false) }},
	{"Panacea behind HAProxy", func(h *harness.Harness) string { return startPanacea(h, true) }},
	{"monit behind HAProxy", func(h *harness.Harness) string { return startMonit(h, false) }},
	{"monit with a drain script", func(h *harness.Harness) string { return startMonit(h, true) }},
	{"gunicorn max_requests", func(h *harness.Harness) string {
		return startGunicorn(h, "--max-requests 800 --max-requests-jitter 100")
	}},
	{"left to crash", func(h *harness.Harness) string { return startGunicorn(h, "") }},
}

func startGunicorn(h *harness.Harness, options string) string {
	port := h.AllocatePorts(1)
	h.Start("service", strings.Fields(formatServeCommand(fmt.Sprint(port), workers)+" "+options)...)
	return "http://" + testenv.Loopback(port)
}

func startHAProxy(h *harness.Harness, port int) *harness.HAProxy {
	backend := "  balance leastconn\n  retry-on conn-failure empty-response\n  http-request disable-l7-retry if METH_POST\n"
	return h.StartHAProxy("haproxy", backend+harness.FormatServerLines(port, workers, "check inter 500ms fall 1 rise 1"))
}

func startPanacea(h *harness.Harness, behindHAProxy bool) string {
	port, listen := h.AllocatePorts(workers), h.AllocateAddress()
	url, balancer := "http://"+listen, fmt.Sprintf("listen: %q", listen)
	if behindHAProxy {
		proxy := startHAProxy(h, port)
		url, balancer = proxy.URL, fmt.Sprintf("haproxy: {sockets: [%q]}", proxy.Master)
	}
	site := h.StartController("site", "pools: [{name: web, "+balancer+"}]")
	site.AddAgent("vm", fmt.Sprintf(
		"instances:\n- {pool: web, port: %d, count: %d, memory_limit: 128MiB, process: {command: [%s]}}",
		port, workers, `"`+strings.ReplaceAll(formatServeCommand("$(PORT)", 1), " ", `", "`)+`"`))
	site.WaitUntilSettled("web")
	return url
}

// startMonit checks each second, its shortest cycle, and stops gunicorn gracefully.
func startMonit(h *harness.Harness, drain bool) string {
	port := h.AllocatePorts(workers)
	proxy := startHAProxy(h, port)
	prelude := fmt.Sprintf("#!/bin/sh\ncd %s\nexport %s\ntell() { echo \"$1\" | socat - %s; }\n",
		h.Dir, strings.Join(h.Env, " "), proxy.Stats)
	start, stop := formatServeCommand("$1", 1)+" --daemon --pid $1.pid\n", "kill $(cat $1.pid)\n"
	if drain {
		stop = `tell "set server web/s$1 state drain"
until tell "show stat web 4 -1" | grep -q "^web,s$1,0,0,0,"; do sleep 0.05; done
` + stop
		start += "until socat /dev/null TCP:127.0.0.1:$1 2>/dev/null; do sleep 0.1; done\ntell \"set server web/s$1 state ready\"\n"
	}
	start, stop = h.WriteFile("start.sh", prelude+start), h.WriteFile("stop.sh", prelude+stop)
	control := fmt.Sprintf("set daemon 1\nset pidfile %[1]s/monit.pid\nset idfile %[1]s/monit.id\nset statefile %[1]s/monit.state\n", h.Dir)
	for p := port; p < port+workers; p++ {
		control += fmt.Sprintf(`check process s%[1]d with pidfile %[2]s/%[1]d.pid
  start program = "%[3]s %[1]d"
  stop program = "%[4]s %[1]d"
  if total memory > 120 MB then restart
`, p, h.Dir, start, stop)
	}
	h.Start("monit", "monit", "-I", "-c", h.WriteFile("monitrc", control))
	proxy.WaitForServersUp(workers)
	return proxy.URL
}

func countLogMatches(h *harness.Harness, text string) int {
	log, _ := os.ReadFile(h.Path("gunicorn.log"))
	return strings.Count(string(log), text)
}

func TestPeers_TunedLeakRate(t *testing.T) { compareSetups(t, tunedLeak) }

// A release leaks twice as much, and nobody changes a setting.
func TestPeers_DoubledLeakRate(t *testing.T) { compareSetups(t, 2*tunedLeak) }

type trial struct {
	*harness.Harness
	name, url string
	traffic   *lab.Traffic
}

func compareSetups(t *testing.T, leak int) {
	app, err := os.ReadFile("testdata/app.py")
	if err != nil {
		t.Fatal(err)
	}
	var trials []*trial
	for _, setup := range setups {
		h := harness.New(t)
		h.RequirePrograms("gunicorn", "monit", "socat")
		h.WriteFile("app.py", string(app))
		h.Env = append(h.Env, fmt.Sprint("LEAK_BYTES=", leak))
		trials = append(trials, &trial{Harness: h, name: setup.name, url: setup.start(h)})
	}
	for _, trial := range trials {
		trial.WaitUntil(harness.DefaultTimeout, "the workers", func() bool {
			return countLogMatches(trial.Harness, "Booting worker") >= workers
		})
	}
	for _, trial := range trials {
		trial.traffic = trial.StartLoad(lab.Load{URL: trial.url, Rate: lab.Steady(rate), Duration: *duration})
		time.Sleep(time.Second / rate / time.Duration(len(trials))) // so that no set-up is always first
	}
	table := tabwriter.NewWriter(t.Output(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "set-up\tsent\tfailed\trepeated\tcrashes\trestarts\tp50\tp99\tmax")
	for _, trial := range trials {
		result := trial.traffic.Wait()
		audit, err := trial.traffic.Audit(trial.Ledger)
		trial.Must(err)
		crashes := countLogMatches(trial.Harness, "out of memory")
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d ms\t%d ms\t%d ms\n", trial.name, result.Sent, result.Failed,
			audit.Repeated, crashes,
			countLogMatches(trial.Harness, "Booting worker")-workers-crashes, result.P50.Milliseconds(),
			result.P99.Milliseconds(), result.Max.Milliseconds())
		if strings.HasPrefix(trial.name, "Panacea") && (result.Failed+crashes > 0 || audit != lab.Audit{}) {
			t.Errorf("%s: %v; %d crashes; %+v", trial.name, result, crashes, audit)
		}
	}
	if err := table.Flush(); err != nil {
		t.Fatal(err)
	}
}
