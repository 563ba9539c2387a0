//go:build e2e

package scaling_test

import (
	"fmt"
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

const waitTimeout = 90 * time.Second

// warmPool is a pool of stopped instances. Each worker of one serves five requests a second.
type warmPool struct {
	*harness.Site
	h      *harness.Harness
	listen string
}

func (w *warmPool) formatConfig(scaling string) string {
	return fmt.Sprintf("pools:\n  - {name: web, listen: %q, slo: 700ms, scaling: {interval: 1s, %s}}\n", w.listen, scaling)
}

func (w *warmPool) formatInstances(kind string, count, workers int) string {
	return fmt.Sprintf("  - {pool: web, name: %s, type: %[1]s, port: %d, count: %d, on_demand: true, process: {command: [%q, serve, --service-time, 200ms, --workers, '%d']}}\n",
		kind, w.h.AllocatePorts(count), count, w.h.Bin("panacea-lab"), workers)
}

func newWarmPool(t *testing.T, scaling string) *warmPool {
	t.Parallel()
	w := &warmPool{h: harness.New(t)}
	w.listen = w.h.AllocateAddress()
	w.Site = w.h.StartController("main", w.formatConfig(scaling))
	return w
}

func (w *warmPool) startLoad(rate float64) *lab.Traffic {
	return w.h.StartLoad(lab.Load{
		URL: "http://" + w.listen + "/", Duration: 4 * time.Minute, Rate: lab.Steady(rate), Concurrency: 100,
	})
}

func (w *warmPool) fetchScaling() api.Scaling {
	return harness.Call(w.Site, api.GetScaling, api.PoolQuery{})
}

func (w *warmPool) countInstances(matches func(api.InstanceStatus) bool) int {
	return len(slices.DeleteFunc(w.Pool("").Instances, func(i api.InstanceStatus) bool { return !matches(i) }))
}

func (w *warmPool) hasScalingEvent(text string) bool {
	return slices.ContainsFunc(w.Events(fleet.EventScaling), func(e fleet.Event) bool {
		return strings.Contains(e.Message, text)
	})
}

func TestWarmPool_ScalesWithLoad(t *testing.T) {
	w := newWarmPool(t, "max: 5, observe: true")
	w.AddAgent("a", "instances:\n"+w.formatInstances("any", 6, 4))
	w.h.Must(w.WriteConfig(w.formatConfig("max: 5, classes: [{name: all, path: /, slo: 700ms}]")))
	w.h.WaitUntil(waitTimeout, "an observer's event", func() bool { return w.hasScalingEvent("observe only: would scale") })
	w.Controller.Signal(syscall.SIGHUP)
	w.h.WaitUntil(waitTimeout, "one instance and a standby", func() bool {
		return !w.fetchScaling().ObserveOnly && w.Pool("").Serving == 1 && w.countInstances(func(i api.InstanceStatus) bool {
			return i.State == fleet.Stopped
		}) == 4
	})

	traffic := w.startLoad(45)
	w.h.WaitUntil(waitTimeout, "three or more instances that meet the objective", func() bool {
		steps := w.fetchScaling().Steps
		last := steps[len(steps)-1]
		return last.Serving >= 3 && last.Desired >= 3 && last.LatencyMs.Known && last.LatencyMs.Value < 700
	})
	s := w.fetchScaling()
	if s.Surface == nil || len(s.Surface.Cells) != len(s.Surface.Instances) || !w.hasScalingEvent("can serve") {
		t.Errorf("no surface, or no event with a reason: %+v", s.Decision)
	}
	w.h.AssertNoFailedRequests(traffic)

	w.Controller.Stop()
	w.Controller = w.h.Restart(w.Controller)
	w.WaitForAPI()
	if s := w.fetchScaling(); s.Decision.Desired == 0 {
		t.Errorf("after a restart the decision is %+v", s.Decision)
	}
	w.h.WaitUntil(waitTimeout, "the model from before the restart", func() bool { return w.fetchScaling().Surface != nil })

	traffic = w.startLoad(6)
	w.h.WaitUntil(waitTimeout, "instances to be stopped", func() bool {
		return w.countInstances(func(i api.InstanceStatus) bool { return i.State == fleet.Stopped }) >= 3
	})
	if output, code := w.RunCtl("scale", "web", "5", "--for", "10m", "--reason", "a launch"); code != 0 {
		t.Fatal(output)
	}
	w.h.WaitUntil(waitTimeout, "the operator's number", func() bool { return w.Pool("").Serving == 5 })
	w.h.AssertNoFailedRequests(traffic)
}

func TestWarmPool_SelectsMostCostEffectiveType(t *testing.T) {
	w := newWarmPool(t, "max: 6, types: [{name: small, price: 1, size: 1}, {name: large, price: 1.5, size: 4}]")
	w.AddAgent("a", "instances:\n"+w.formatInstances("small", 4, 2)+w.formatInstances("large", 3, 8))
	w.h.WaitUntil(waitTimeout, "an instance", func() bool { return w.Pool("").Serving > 0 })
	traffic := w.startLoad(30)
	w.h.WaitUntil(waitTimeout, "a large instance to serve, and at most one small", func() bool {
		active := func(kind string) int {
			return w.countInstances(func(i api.InstanceStatus) bool { return i.State == fleet.Active && i.Type == kind })
		}
		return w.fetchScaling().Decision.ByType["large"] > 0 && active("large") > 0 && active("small") <= 1
	})
	w.h.AssertNoFailedRequests(traffic)
}
