//go:build e2e

package sites_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"panacea/controller/federation/plan"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab"
	"panacea/predictor/training"
)

// A site has two instances, which serve 40 requests a second each.
type site struct {
	*harness.Site
	rate    atomic.Int64
	traffic *lab.Traffic
}

func startThreeSites(h *harness.Harness) (sites []*site) {
	var address string
	for _, name := range []string{"paris", "dublin", "oslo"} {
		s, listen := new(site), h.AllocateAddress()
		pools := fmt.Sprintf("pools: [{name: web, listen: %q, standby: 0, slo: 400ms, mode: observe, share: {send_to: [paris, dublin, oslo]}}]", listen)
		if address == "" {
			s.Site, address = h.StartFederatedSite(name, pools)
		} else {
			s.Site = sites[0].InviteSite(address, name, pools)
		}
		s.URL = "http://" + listen + "/"
		s.AddAgent("vm", fmt.Sprintf(
			"instances: [{pool: web, port: %d, count: 2, process: {command: [%q, serve, --name, %s, --service-time, 50ms, --workers, '2']}}]",
			h.AllocatePorts(2), h.Bin("panacea-lab"), name))
		sites = append(sites, s)
	}
	h.WaitForFederation(3, sites[0].Site, sites[1].Site, sites[2].Site)
	for _, s := range sites {
		h.WaitUntil(harness.DefaultTimeout, "two instances", func() bool { return s.Pool("web").Serving == 2 })
		s.rate.Store(30)
		s.traffic = h.StartLoad(lab.Load{URL: s.URL, Concurrency: 256, Rate: func(time.Duration) float64 {
			return float64(s.rate.Load())
		}})
	}
	return sites
}

func (s *site) countRemoteResponses() int {
	result := s.traffic.Result()
	return result.Sent - result.Failed - result.Instances[s.Name]
}

func TestFederation_ThreeSitesUnderLoad(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	sites := startThreeSites(h)
	paris, dublin, oslo := sites[0], sites[1], sites[2]

	oslo.rate.Store(110)
	h.WaitUntil(harness.DefaultTimeout, "excess load to be forwarded", func() bool { return oslo.countRemoteResponses() > 200 })
	t.Log(dublin.MustRunCtl("sites"))
	oslo.rate.Store(10)
	h.WaitUntil(harness.DefaultTimeout, "forwarding to end", func() bool { return len(oslo.Shares("web")) == 0 })

	dublin.MustRunCtl("sites", "evacuate", "oslo", "--wait", "--timeout", "1m")
	oslo.MustRunCtl("sites", "pin", "web", "dublin", "paris=25%")
	if output, code := oslo.RunCtl("sites", "pin", "web", "dublin", "rome=25%"); code == 0 ||
		!strings.Contains(output, `no site "rome"`) {
		t.Errorf("a pin to an unknown site gave %d: %s", code, output)
	}

	// The manager stops gracefully, as for an upgrade. The evacuation and the pin must persist.
	h.AssertNoFailedRequests(paris.traffic)
	paris.Controller.Signal(syscall.SIGTERM)
	h.WaitUntil(harness.DefaultTimeout, "paris to stop", func() bool { return !paris.Controller.Running() })
	h.WaitForFederation(3, dublin.Site, oslo.Site)
	paris.Controller = h.Restart(paris.Controller)
	paris.WaitForAPI()
	h.WaitForFederation(3, paris.Site, dublin.Site, oslo.Site)
	h.WaitUntil(harness.DefaultTimeout, "the pin", func() bool { return dublin.Shares("web")["paris"] == 0.25 })
	t.Log(paris.MustRunCtl("sites", "show"))
	h.WaitUntil(harness.DefaultTimeout, "the evacuation", func() bool {
		return plan.Shares(oslo.Shares("web")).RemoteShare() > 0.999
	})
	servedAtOslo := oslo.Pool("web").Instances[0].Requests

	paris.MustRunCtl("sites", "unpin", "web", "dublin")
	paris.MustRunCtl("sites", "restore", "oslo")
	h.WaitUntil(harness.DefaultTimeout, "oslo to serve", func() bool {
		return oslo.Pool("web").Instances[0].Requests > servedAtOslo
	})
	h.AssertNoFailedRequests(dublin.traffic)

	// All of Oslo's writes fail, as on a full disk, while an election requires it to store a new term.
	limitWrites := func(size uint64) {
		h.Must(unix.Prlimit(oslo.Controller.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil))
	}
	h.WaitUntil(harness.DefaultTimeout, "the shares to return", func() bool { return len(oslo.Shares("web")) == 0 })
	manager := h.WaitForFederation(3, paris.Site, dublin.Site, oslo.Site)
	limitWrites(0)
	survivors := slices.DeleteFunc([]*harness.Site{paris.Site, dublin.Site}, func(s *harness.Site) bool { return s == manager })
	if manager != oslo.Site {
		manager.Controller.Kill()
	}
	time.Sleep(4 * time.Second)
	limitWrites(unix.RLIM_INFINITY)
	h.WaitForFederation(3, append(survivors, oslo.Site)...)
	h.AssertNoFailedRequests(oslo.traffic)
	t.Log(oslo.MustRunCtl("events"))
}

// Two sites and a witness. Paris's service leaks with each request, faster than it can be
// rejuvenated, and only Dublin's config names a model.
func TestFederation_AgingSharedModelAndWitness(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	model, err := (&training.Model{
		Format: "panacea-model", Version: training.Version, Learner: training.Untrained, Bound: training.UntrainedBound,
		Window: training.DefaultWindow, Runs: 7, Failed: 7,
	}).Encode()
	h.Must(err)
	listen := h.AllocateAddress()
	const pool = "pools: [{name: web, listen: %q, share: {send_to: [paris, dublin], capacity: 100}, %s}]"
	dublin, address := h.StartFederatedSite("dublin",
		fmt.Sprintf(pool, h.AllocateAddress(), "model: "+h.WriteFile("web.model", string(model))))
	paris := dublin.InviteSite(address, "paris", fmt.Sprintf(pool, listen, "slow_start: 15s"))
	tokenFile := h.WriteFile("token", dublin.MustRunCtl("sites", "token"))
	witness := h.StartController("witness", fmt.Sprintf("federation: {listen: %q, join: %q, token_file: %q, witness: true}",
		h.AllocateAddress(), address, tokenFile))
	const agent = "instances: [{pool: web, port: %d, count: 2, memory_limit: 128MiB, process: {command: [%q, serve, %s]}}]"
	dublin.AddAgent("vm", fmt.Sprintf(agent, h.AllocatePorts(2), h.Bin("panacea-lab"), "--name, dublin"))
	paris.AddAgent("vm", fmt.Sprintf(agent, h.AllocatePorts(2), h.Bin("panacea-lab"),
		"--name, paris, --leak, memory, --per-request, 128KiB, --limit, 512MiB"))
	h.WaitForFederation(3, dublin, paris, witness)
	dublin.WaitUntilSettled("web")
	paris.WaitUntilSettled("web")

	hasEvent := func(kind fleet.EventKind, text string) func() bool {
		return func() bool {
			return slices.ContainsFunc(paris.Events(kind), func(e fleet.Event) bool { return strings.Contains(e.Message, text) })
		}
	}
	h.WaitUntil(harness.DefaultTimeout, "the model", hasEvent(fleet.EventModel, "trained on 7 runs"))
	h.WaitUntil(harness.DefaultTimeout, "local service", func() bool { return len(paris.Shares("web")) == 0 })
	traffic := h.StartLoad(lab.Load{URL: "http://" + listen + "/", Rate: lab.Steady(50)})
	h.WaitUntil(2*time.Minute, "load to leave the aging site", hasEvent(fleet.EventShares, "aging faster"))
	h.WaitUntil(harness.DefaultTimeout, "dublin to serve", func() bool { return traffic.Result().Instances["dublin"] > 50 })
	t.Log(witness.MustRunCtl("sites"))
	h.AssertNoFailedRequests(traffic)

	dublin.Controller.Signal(syscall.SIGKILL)
	h.WaitUntil(harness.DefaultTimeout, "paris to manage", func() bool { return witness.Sites().Manager == "paris" })
	witness.MustRunCtl("sites", "remove", "dublin")
	h.WaitForFederation(1, paris, witness)
}
