// Package eightsites runs a federation of eight sites in network namespaces, in three regions with real
// latency between them, and injects faults under continuous load. Its tests use limits that tolerate a busy
// machine; e2e/bench/eightsites runs the same scenarios against the target limits.
package eightsites

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"panacea/controller/api"
	"panacea/controller/federation/plan/plantest"
	"panacea/e2e/harness"
	"panacea/internal/lab"
)

const (
	pool       = "web"
	voterCount = 5
)

var siteNames = [plantest.Sites]string{"paris", "dublin", "oslo", "boston", "dallas", "toronto", "tokyo", "sydney"}

// setup gives each site four instances that serve 20 requests a second each, at no cost in CPU time.
var setup = plantest.Setup{
	Objective: 250 * time.Millisecond, Service: 100 * time.Millisecond, Workers: 2, MinLoad: 0.5, MaxLoad: 0.5,
}

// Limits are the thresholds that the federation must meet.
type Limits struct {
	// Election is the maximum time from killing the manager until all other sites follow a new one.
	Election time.Duration
	// Detection is the time after a fault during which new requests may fail.
	Detection time.Duration
	// Recovery is the maximum time from the end of a partition until all sites are connected.
	Recovery time.Duration
	// LatencyMargin is added to the latency objective of real requests, but not to that of the baselines.
	LatencyMargin time.Duration
	// OscillationCount is how often the affected site's remote share may reverse by more than 0.1.
	OscillationCount int
}

// Cluster is a running federation.
type Cluster struct {
	h       *harness.Harness
	limits  Limits
	network *harness.Network
	sites   []*site

	mu       sync.Mutex
	outcomes []outcome
}

type site struct {
	*harness.Site
	machine *harness.Machine
	rate    atomic.Int64
	traffic *lab.Traffic
}

type outcome struct {
	lab.Outcome
	from *site
}

// Start returns once all sites have joined the federation and each has a light load.
func Start(h *harness.Harness, limits Limits) *Cluster {
	w := &Cluster{h: h, limits: limits, network: h.StartNetwork()}
	for i := range siteNames {
		s := &site{machine: w.network.AddMachine()}
		for j, other := range w.sites {
			w.network.SetDelay(s.machine.Machine, other.machine.Machine, plantest.RoundTrip(i, j)/2)
		}
		w.sites = append(w.sites, s)
		w.startSite(s, siteNames[i])
	}
	for _, s := range w.sites {
		h.WaitUntil(harness.DefaultTimeout, "the instances of "+s.Name, func() bool {
			return s.Pool(pool).Serving == plantest.Instances
		})
	}
	w.waitForFederation()
	for _, s := range w.sites {
		s.rate.Store(5)
		s.traffic = h.StartLoad(lab.Load{URL: s.URL, Concurrency: 512, BodySize: 256, Rate: s.newPoissonRate(),
			Observe: func(o lab.Outcome) {
				w.mu.Lock()
				defer w.mu.Unlock()
				w.outcomes = append(w.outcomes, outcome{o, s})
			}})
	}
	return w
}

func (w *Cluster) startSite(s *site, name string) {
	federation, listen := "{}", s.machine.AllocateAddress()
	if first := w.sites[0]; s != first {
		w.h.WaitUntil(harness.DefaultTimeout, "a token for "+name, func() bool {
			token, err := harness.TryCall(first.Site, api.InviteSite, api.Invitation{Name: name})
			federation = fmt.Sprintf("{join: %s, token: %s}", first.machine.IP, token.Token)
			return err == nil
		})
	}
	s.Site = s.machine.StartController(name, fmt.Sprintf(
		"federation: %s\npools: [{name: %s, listen: %q, standby: 0, budget: 3, slo: %s, mode: approve, share: {send_to: [%s]}}]",
		federation, pool, listen, setup.Objective, strings.Join(siteNames[:], ", ")))
	s.URL = "http://" + listen + "/"
	s.machine.StartAgent(s.Site, "vm", fmt.Sprintf(
		"controller: 127.0.0.1\ninstances: [{pool: %s, port: 9000, count: %d, process: {command: [%q, serve, --name, %s, --service-time, %s, --workers, '%d']}}]",
		pool, plantest.Instances, w.h.Bin("panacea-lab"), name, setup.Service, setup.Workers))
}

// newPoissonRate returns a rate function with exponential inter-arrival times, as from independent clients.
func (s *site) newPoissonRate() func(time.Duration) float64 {
	random := rand.New(rand.NewPCG(uint64(slices.Index(siteNames[:], s.Name)), 0))
	var next, gap time.Duration
	return func(elapsed time.Duration) float64 {
		if elapsed >= next-time.Microsecond {
			gap = 10*time.Microsecond + time.Duration(random.ExpFloat64()/float64(s.rate.Load())*float64(time.Second))
			next = elapsed + gap
		}
		return 1 / gap.Seconds()
	}
}

func (w *Cluster) findSite(name string) *site { return w.sites[slices.Index(siteNames[:], name)] }

func (w *Cluster) listSitesExcept(some ...*site) []*site {
	return slices.DeleteFunc(slices.Clone(w.sites), func(s *site) bool { return slices.Contains(some, s) })
}

func (w *Cluster) waitForFederation() (manager *site) {
	w.h.T.Helper()
	var all []*harness.Site
	for _, s := range w.sites {
		all = append(all, s.Site)
	}
	return w.findSite(w.h.WaitForFederation(voterCount, all...).Name)
}

// listOutcomes returns the finished requests that were scheduled in [from, until).
func (w *Cluster) listOutcomes(from, until time.Time) (found []outcome) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, o := range w.outcomes {
		if !o.Due.Before(from) && o.Due.Before(until) {
			found = append(found, o)
		}
	}
	return found
}

// assertWithinLimit fails the test if took exceeds limit.
func (w *Cluster) assertWithinLimit(limit, took time.Duration, description string) {
	w.h.T.Helper()
	took = took.Round(10 * time.Millisecond)
	w.h.T.Logf("%s after %v", description, took)
	if took > limit {
		w.h.T.Errorf("%s after %v, expected at most %v", description, took, limit)
	}
}
