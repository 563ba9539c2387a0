//go:build e2e

package providers

import (
	"fmt"
	"testing"
	"time"

	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
)

// hourlyRates is a load in requests per second, by hour. An instance serves 20 at most.
var hourlyRates = [24]float64{8, 7, 7, 8, 10, 14, 20, 27, 34, 40, 45, 48, 48, 47, 45, 42, 37, 31, 24, 18, 13, 10, 8, 8}

// stepDuration is the real time that one simulated hour takes.
const stepDuration = 3 * time.Second

func rateAt(elapsed time.Duration) float64 {
	h := min(int(elapsed/stepDuration), len(hourlyRates)-1)
	current, next := hourlyRates[h], hourlyRates[min(h+1, len(hourlyRates)-1)]
	return current + (next-current)*float64(elapsed%stepDuration)/float64(stepDuration)
}

func TestLeakyContainers_ScaleWithDailyLoad(t *testing.T) {
	t.Parallel()
	e := newEngine(harness.New(t))
	listen := e.AllocateAddress()
	// The kernel would kill each run after about 45 s.
	site := e.startSite(fmt.Sprintf("pools:\n- name: web\n  listen: %s\n  slo: 150ms\n  scaling: {max: 5, interval: 1s}", listen),
		"--service-time, 50ms, --workers, 1, --leak, memory, --per-request, 16KiB, --per-second, 1750KiB, --limit, 1GiB")
	e.WaitUntil(2*harness.DefaultTimeout, "an instance and a standby", func() bool {
		return len(site.WaitUntilSettled("web").Instances) == 2
	})

	traffic, began := e.StartLoad(lab.Load{URL: "http://" + listen + "/", Rate: rateAt, Concurrency: 256}), time.Now()
	maxInstanceCount, loggedAt := 0, time.Time{}
	e.WaitUntil(24*stepDuration+2*harness.DefaultTimeout, "the pool to grow, and shrink again", func() bool {
		status := site.Pool("web")
		maxInstanceCount = max(maxInstanceCount, len(status.Instances))
		if time.Since(loggedAt) >= 2*stepDuration {
			loggedAt = time.Now()
			t.Logf("%3.0f s: %2.0f requests/s, %3.0f ms; %d desired, %d serving, %d containers; %d rejuvenations",
				time.Since(began).Seconds(),
				rateAt(time.Since(began)), status.LatencyMs.Value, status.Desired, status.Serving, len(status.Instances),
				status.Rejuvenations)
		}
		return time.Since(began) > 24*stepDuration && len(status.Instances) <= 3 &&
			len(e.listContainers()) == len(status.Instances)
	})
	e.AssertNoFailedRequests(traffic)
	if status := site.Pool("web"); maxInstanceCount < 4 || status.Rejuvenations == 0 || status.Crashes > 0 {
		t.Errorf("%d containers at most, %d rejuvenations, crashes: %v", maxInstanceCount, status.Rejuvenations,
			site.Events(fleet.EventCrashed))
	}
}
