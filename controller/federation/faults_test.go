package federation

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/controller/federation/plan"
)

var (
	clusterCount = flag.Int("clusters", 1, "fault schedules to run on real raft and the real overlay")
	clusterSize  = flag.Int("cluster-size", 0, "sites per schedule, instead of 3 to 8")
	firstSeed    = flag.Int("first-seed", 0, "seed of the first schedule")
)

func (w *cluster) injectFault(random *rand.Rand) {
	pick := func() string { return w.names[random.IntN(len(w.names))] }
	s := w.sites[pick()]
	if manager := w.runningSites()[0].reachableManager(); manager != "" && random.IntN(2) == 0 {
		s = w.sites[manager]
	}
	switch fault := random.IntN(7); {
	case s.Federation == nil:
		s.start()
	case fault == 0 && len(w.runningSites()) > 1:
		s.stopSite()
	case fault == 1:
		w.partition(s.name, pick())
	case fault == 2:
		w.network.CutOneWay(s.name, pick())
	case fault == 3:
		_ = s.Evacuate(w.t.Context(), api.SiteName{Site: pick()}) // it may have no manager
	case fault == 4:
		s.withLock(func() { s.demand = 350 * random.Float64() })
	default:
		w.network.Heal()
	}
}

// A planHistory holds each site's shares in each plan, as first observed at any site, and the manager of each
// term.
type planHistory struct {
	shares   map[string]plan.Shares
	managers map[uint64]string
}

func (l planHistory) check(w *cluster) {
	recordShares := func(version plan.Version, site string, shares plan.Shares) {
		key := fmt.Sprint(version, site)
		if first, seen := l.shares[key]; seen && !maps.Equal(first, shares) {
			w.t.Fatalf("plan %v has both %v and %v for %s", version, first, shares, site)
		}
		l.shares[key] = shares
	}
	for _, s := range w.runningSites() {
		replicated := s.replica.currentState().Plan
		for _, name := range w.names {
			recordShares(replicated.Version, name, replicated.Pools["web"][name])
		}
		s.mu.Lock()
		response := s.lastResponse
		s.mu.Unlock()
		recordShares(response.Version, s.name, response.Pools["web"].Shares)
		s.manager.mu.Lock()
		term := s.manager.term
		s.manager.mu.Unlock()
		if first, seen := l.managers[term]; seen && term > 0 && first != s.name {
			w.t.Fatalf("both %s and %s managed term %d", first, s.name, term)
		}
		l.managers[term] = s.name
	}
}

func TestCluster_ConvergesAfterRandomFaults(t *testing.T) {
	var slowest time.Duration
	for seed := *firstSeed; seed < *firstSeed+*clusterCount; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			withCluster(t, cmp.Or(*clusterSize, 3+seed%6), func(_ *testing.T, w *cluster) {
				random := rand.New(rand.NewPCG(uint64(seed), 6))
				seen := planHistory{map[string]plan.Shares{}, map[uint64]string{}}
				for range 12 {
					w.injectFault(random)
					for range 1 + random.IntN(40) {
						time.Sleep(100 * time.Millisecond)
						seen.check(w)
					}
				}
				w.network.Heal()
				for _, name := range w.names {
					if s := w.sites[name]; s.Federation == nil {
						s.start()
					}
				}
				slowest = max(slowest, w.waitForConvergence(10*time.Second))
				seen.check(w)
			})
		})
	}
	t.Log("maximum convergence time:", slowest)
}
