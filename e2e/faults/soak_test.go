//go:build e2e

package faults_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
)

var soak = flag.Duration("soak", 0, "how long TestSoak runs")

// TestSoak checks that a controller and an agent leak no resources while faults are injected repeatedly.
func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("run it with make soak")
	}
	h := harness.New(t)
	listen, agentAddress := h.AllocateAddress(), h.AllocateAddress()
	s := &site{
		h: h, Site: h.StartController("site", fmt.Sprintf("pools: [{name: web, listen: %q, active: 2, standby: 2}]", listen)),
	}
	s.URL = "http://" + listen
	instances := func() string {
		return fmt.Sprintf("instances: [{pool: web, port: %d, count: 2, stop_timeout: 2s, memory_limit: 128MiB, process: {command: [%q, serve,"+
			" --service-time, 20ms, --leak, memory, --per-request, 100KiB, --limit, 128MiB]}}]\n", h.AllocatePorts(2),
			h.Bin("panacea-lab"))
	}
	monitoredAgent := s.AddAgent("lasting",
		instances()+"metrics_listen: "+agentAddress+"\nmetrics_token_file: "+filepath.Join(s.DataDir, api.ReadOnlyTokenFile))
	s.agent = s.AddAgent("victim", instances())
	s.WaitUntilSettled("web")
	traffic := h.StartLoad(lab.Load{URL: s.URL, Rate: lab.Steady(40), Mix: lab.FullMix, Duration: *soak + 10*time.Minute})

	soakFaults := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.name == "kill the controller" })
	soakFaults = append(soakFaults,
		fault{name: "reload", inject: func(s *site, _ api.InstanceStatus) {
			s.Controller.Signal(syscall.SIGHUP)
			monitoredAgent.Signal(syscall.SIGHUP)
		}},
		fault{name: "freeze the monitored agent", inject: func(*site, api.InstanceStatus) { suspendProcess(monitoredAgent.PID()) }},
		fault{name: "operate", inject: func(s *site, inst api.InstanceStatus) {
			for _, command := range []string{
				"status", "export", "events", "explain " + inst.ID, "drain " + inst.ID, "release " + inst.ID, "rejuvenate " + inst.ID,
			} {
				s.RunCtl(strings.Fields(command)...) // the exit code is irrelevant here
			}
		}})
	controller, agent := &monitoredProcess{name: "controller"}, &monitoredProcess{name: "agent"}
	random, faultCount := rand.New(rand.NewPCG(1, 0)), 0
	for began := time.Now(); time.Since(began) < *soak; faultCount++ {
		all := s.Pool("web").Instances
		soakFaults[random.IntN(len(soakFaults))].inject(s, all[random.IntN(len(all))])
		time.Sleep(6 * time.Second)
		controller.sampleUsage(s, s.Controller.PID(), s.API)
		agent.sampleUsage(s, monitoredAgent.PID(), agentAddress)
	}
	s.waitUntilHealthy(2)
	pool := s.Pool("web")
	t.Logf("%d faults, %d rejuvenations, %d crashes, %d warnings of back-off", faultCount, pool.Rejuvenations, pool.Crashes,
		len(s.Events(fleet.EventBackoff)))
	s.expectNoPostRepeated(traffic)
	controller.expectNoGrowth(t)
	agent.expectNoGrowth(t)
}

// A monitoredProcess is a Panacea daemon with its resource usage samples.
type monitoredProcess struct {
	name                               string
	megabytes, goroutines, descriptors []float64
}

func (p *monitoredProcess) sampleUsage(s *site, pid int, address string) {
	token, err := os.ReadFile(filepath.Join(s.DataDir, api.ReadOnlyTokenFile))
	s.h.Must(err)
	request, err := http.NewRequest(http.MethodGet, "http://"+address+"/metrics", nil)
	s.h.Must(err)
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	response, err := (&http.Client{Timeout: harness.DefaultTimeout}).Do(request)
	s.h.Must(err)
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	s.h.Must(err)
	usage := s.h.ReadUsage(pid)
	p.goroutines = append(p.goroutines, families["go_goroutines"].GetMetric()[0].GetGauge().GetValue())
	p.megabytes, p.descriptors = append(p.megabytes, float64(usage.ResidentBytes)/1e6),
		append(p.descriptors, float64(usage.Descriptors))
}

// expectNoGrowth compares the baseline (10th percentile) of each third of the run: faults cause bursts of
// connections, but only a leak raises the baseline. The first third is warm-up.
func (p *monitoredProcess) expectNoGrowth(t *testing.T) {
	for name, readings := range map[string][]float64{
		"MB resident": p.megabytes, "goroutines": p.goroutines, "descriptors": p.descriptors,
	} {
		var baselines [3]float64
		for i := range baselines {
			third := slices.Sorted(slices.Values(readings[i*len(readings)/3 : (i+1)*len(readings)/3]))
			baselines[i] = third[len(third)/10]
		}
		t.Logf("%s, %s by thirds: %.1f", p.name, name, baselines)
		if baselines[2] > 1.1*baselines[1]+3 {
			t.Errorf("the %s's %s keep growing", p.name, name)
		}
	}
}
