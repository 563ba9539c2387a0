//go:build bench

// Package scale measures one controller with a large fleet.
package scale

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
)

var (
	sizes  = flag.String("agents", "100,1000", "the fleets' sizes")
	steady = flag.Duration("steady", 10*time.Minute,
		"how long to measure the steady state; history is at its bound after 9 minutes")
	profiles = flag.String("profiles", "", "a directory to write the controller's profiles to")
)

const waitTimeout = 5 * time.Minute

func TestScale(t *testing.T) {
	for size := range strings.SplitSeq(*sizes, ",") {
		n, err := strconv.Atoi(size)
		if err != nil {
			t.Fatal(err)
		}
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			h := harness.New(t)
			listen := h.AllocateAddress()
			site := h.StartController("large", fmt.Sprintf("pools: [{name: web, listen: %q, standby: %d}]", listen, n/50))
			site.URL = "http://" + listen
			began := time.Now()
			agents := startFleet(h, site, n)
			waitForAllAgents(h, site, n)
			t.Logf("%-28s %v", "all joined and healthy", time.Since(began).Round(100*time.Millisecond))
			measureSteadyState(h, site)
			measureCommands(h, site)
			measureCrashDetection(h, site, agents[0])
			measureControllerRestart(h, site, n)
			t.Logf("%-28s %.1f MB", "on disk", float64(measureDirectorySize(h, site.DataDir))/1e6)
		})
	}
}

func waitForAllAgents(h *harness.Harness, site *harness.Site, n int) {
	h.WaitUntil(waitTimeout, "every agent to report", func() bool {
		// Polling more often would add measurable load.
		time.Sleep(time.Duration(n) * 200 * time.Microsecond)
		instances := site.Pool("").Instances
		return len(instances) == n && !slices.ContainsFunc(instances, func(i api.InstanceStatus) bool {
			return !i.Reporting || i.Health != fleet.Healthy && !i.StartedAt.IsZero()
		})
	})
}

func measureSteadyState(h *harness.Harness, site *harness.Site) {
	time.Sleep(5 * time.Second)
	before, began := h.ReadUsage(site.Controller.PID()), time.Now()
	time.Sleep(*steady)
	after := h.ReadUsage(site.Controller.PID())
	h.T.Logf("%-28s %.1f%% of a core, %d MB resident", "steady",
		100*(after.CPU-before.CPU).Seconds()/time.Since(began).Seconds(), after.ResidentBytes/1e6)
	if *profiles == "" {
		return
	}
	client, err := api.NewClient(api.Access{DataDir: site.DataDir})
	h.Must(err)
	for _, kind := range []string{"cpu", "heap"} {
		var profile bytes.Buffer
		h.Must(api.Fetch(h.T.Context(), client, api.TakeProfile, api.ProfileQuery{Kind: kind}, &profile))
		h.Must(os.WriteFile(filepath.Join(*profiles, kind+".pprof"), profile.Bytes(), 0o644))
	}
}

func measureCommands(h *harness.Harness, site *harness.Site) {
	for _, command := range []string{
		"status", "status --output json", "explain vm-00001", "events", "hold vm-00001", "release vm-00001",
		"rejuvenate vm-00002", "export",
	} {
		var times []time.Duration
		for range 3 {
			began := time.Now()
			if output, code := site.RunCtl(strings.Fields(command)...); code != 0 {
				h.T.Fatalf("%s: exit status %d: %s", command, code, output)
			}
			times = append(times, time.Since(began))
		}
		slices.Sort(times)
		h.T.Logf("%-28s %v", "panaceactl "+command, times[1].Round(time.Millisecond))
	}
}

// measureCrashDetection stops timing at the state change. The routing is updated in the same step.
func measureCrashDetection(h *harness.Harness, site *harness.Site, a *mockAgent) {
	began := time.Now()
	a.reportCrash()
	for harness.Call(site, api.GetExplanation, api.InstanceQuery{Instance: a.name}).Instance.State != fleet.Starting {
		time.Sleep(5 * time.Millisecond)
		if time.Since(began) > waitTimeout {
			h.T.Fatal("the crash was not detected")
		}
	}
	h.T.Logf("%-28s %v", "a crash is known", time.Since(began).Round(time.Millisecond))
}

func measureControllerRestart(h *harness.Harness, site *harness.Site, n int) {
	site.Controller.Kill()
	began := time.Now()
	site.Controller = h.Restart(site.Controller)
	for client := (&http.Client{Timeout: waitTimeout}); time.Since(began) < waitTimeout; time.Sleep(5 * time.Millisecond) {
		if response, err := client.Get(site.URL); err == nil && response.Body.Close() == nil &&
			response.StatusCode == http.StatusOK {
			break
		}
	}
	h.T.Logf("%-28s %v", "forwards after kill -9", time.Since(began).Round(10*time.Millisecond))
	site.WaitForAPI()
	waitForAllAgents(h, site, n)
	h.T.Logf("%-28s %v, %v of processor time", "all reconnected", time.Since(began).Round(100*time.Millisecond),
		h.ReadUsage(site.Controller.PID()).CPU)
}

func measureDirectorySize(h *harness.Harness, dir string) (total int64) {
	h.Must(filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			total += info.Size()
		}
		return err
	}))
	return total
}
