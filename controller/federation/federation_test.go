package federation

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"panacea/controller/api"
	"panacea/controller/federation/plan"
	"panacea/internal/config"
	"panacea/internal/testutil"
)

func withCluster(t *testing.T, size int, test func(t *testing.T, w *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		// Sleeping goroutines must exit before the synctest bubble can end.
		t.Cleanup(func() { time.Sleep(time.Minute) })
		test(t, newCluster(t, size))
	})
}

func approxEqual(a, b float64) bool { return math.Abs(a-b) < 0.03 }

func TestShares_SurgeSpillsToNearestSiteAndReturns(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, w *cluster) {
		c := w.sites["c"]
		time.Sleep(3 * time.Second)
		if shares := c.shares(); len(shares) > 0 {
			t.Fatalf("a site with spare capacity sends %v", shares)
		}
		c.withLock(func() { c.demand = 250 })
		w.waitUntil(2*time.Second, "a spill", func() bool { return approxEqual(c.shares()["b"], 0.2) })
		if got := c.queryRemote(); got != "b" {
			t.Errorf("%q answered", got)
		}
		w.sites["b"].stopSite()
		w.waitUntil(time.Second, "the spill to move", func() bool {
			return c.shares()["b"] == 0 && approxEqual(c.shares()["a"], 0.2)
		})
		c.withLock(func() { c.demand = 100 })
		w.waitUntil(15*time.Second, "the spill to end", func() bool { return len(c.shares()) == 0 })
	})
}

func TestCommands_SurviveManagerFailover(t *testing.T) {
	withCluster(t, 6, func(t *testing.T, w *cluster) {
		if voters := w.voters(); len(voters) != maxVoters {
			t.Fatalf("voters = %v", voters)
		}
		e, f := w.sites["e"], w.sites["f"]
		testutil.Must(t, f.Evacuate(t.Context(), api.SiteName{Site: "e"}))
		testutil.Must(t, e.Pin(t.Context(), api.Pin{Pool: "web", Site: "f", Shares: map[string]float64{"c": 0.3}}))
		isApplied := func() bool {
			return approxEqual(e.shares().RemoteShare(), 1) && maps.Equal(f.shares(), plan.Shares{"c": 0.3})
		}
		w.waitUntil(10*time.Second, "the commands to take effect", isApplied)

		w.partition("a")
		took := w.waitUntil(3*time.Second, "a new manager", func() bool {
			m := commonManager(w.runningSites()[1:])
			return m != "" && m != "a"
		})
		t.Log("a partitioned manager was replaced in", took)
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			if !isApplied() {
				t.Fatalf("e sends %v, and f %v", e.shares(), f.shares())
			}
		}
		w.waitUntil(voterTimeout, "a new voter", func() bool {
			return slices.Equal(listVoters(f.consensus.Load().servers()), w.names[1:])
		})
		w.network.Heal()
		t.Log("converged in", w.waitForConvergence(10*time.Second))
		testutil.Must(t, w.sites["a"].Restore(t.Context(), api.SiteName{Site: "e"}))
		testutil.Must(t, e.Unpin(t.Context(), api.Pin{Pool: "web", Site: "f"}))
		w.waitUntil(30*time.Second, "local service", func() bool { return len(e.shares())+len(f.shares()) == 0 })
	})
}

func TestEvacuate_PersistsThroughPartition(t *testing.T) {
	withCluster(t, 5, func(t *testing.T, w *cluster) {
		e := w.sites["e"]
		e.withLock(func() { e.demand = 50 })
		testutil.Must(t, e.Evacuate(t.Context(), api.SiteName{Site: "e"}))
		w.waitUntil(10*time.Second, "the evacuation", func() bool { return approxEqual(e.shares()["d"], 1) })
		w.partition("d", "e")
		for tick := range 250 {
			if tick == 150 {
				w.network.Heal()
			}
			time.Sleep(100 * time.Millisecond)
			if !approxEqual(e.shares().RemoteShare(), 1) {
				t.Fatalf("after %d ticks, e sends %v", tick, e.shares())
			}
		}
	})
}

func TestWithdraw_StopsRemoteRequests(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, w *cluster) {
		c := w.sites["c"]
		c.withLock(func() { c.demand = 250 })
		w.waitUntil(5*time.Second, "a spill", func() bool { return approxEqual(c.shares()["b"], 0.2) })
		time.Sleep(5 * time.Second)
		end := w.sites["b"].Withdraw([]string{"web"})
		if shares := c.shares(); shares["b"] > 0 || !approxEqual(shares["a"], 0.2) {
			t.Errorf("c sends %v", shares)
		}
		end()
		w.waitUntil(10*time.Second, "the spill to return", func() bool { return approxEqual(c.shares()["b"], 0.2) })
	})
}

func TestElection_NotTriggeredByLinkFailures(t *testing.T) {
	withCluster(t, 5, func(t *testing.T, w *cluster) {
		term := w.sites["a"].consensus.Load().CurrentTerm()
		w.network.Cut("a", "b")
		w.network.Cut("a", "c")
		w.network.CutOneWay("d", "a")
		time.Sleep(10 * time.Second)
		w.waitForConvergence(0)
		if w.sites["a"].consensus.Load().CurrentTerm() != term {
			t.Error("there was an election")
		}
	})
}

func TestWitness_CompletesQuorumAndTransfersLeadership(t *testing.T) {
	withCluster(t, 2, func(t *testing.T, w *cluster) {
		if voters := w.voters(); len(voters) != 1 {
			t.Fatalf("two sites have the voters %v", voters)
		}
		c := w.sites["b"].newJoinConfig()
		c.Witness = true
		w.addSite("aa", c)
		w.waitForConvergence(10 * time.Second)
		w.sites["a"].stopSite()
		w.waitUntil(6*time.Second, "b to manage", func() bool { return commonManager(w.runningSites()) == "b" })
	})
}

func TestShares_WithoutQuorumSpillOnlyDuringOverload(t *testing.T) {
	withCluster(t, 5, func(t *testing.T, w *cluster) {
		e := w.sites["e"]
		e.withLock(func() { e.demand = 340 })
		w.waitUntil(5*time.Second, "a spill", func() bool { return e.shares()["d"] > 0 && e.shares()["c"] > 0 })
		w.partition("d", "e")
		w.waitUntil(2*time.Second, "c to be dropped", func() bool { return e.shares()["c"] == 0 })
		time.Sleep(15 * time.Second)
		if shares := e.shares(); len(shares) != 1 || shares["d"] == 0 {
			t.Errorf("shares = %v", shares)
		}
		err := e.Evacuate(t.Context(), api.SiteName{Site: "e"})
		if err == nil || !strings.Contains(err.Error(), "no manager") {
			t.Errorf("a command without a quorum gave %v", err)
		}
		e.withLock(func() { e.demand = 100 })
		w.waitUntil(5*time.Second, "the spill to end", func() bool { return len(e.shares()) == 0 })
		w.network.Heal()
		w.waitForConvergence(10 * time.Second)
	})
}

func TestFederation_SurvivesRestartsAndCARotation(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, w *cluster) {
		a, c := w.sites["a"], w.sites["c"]
		testutil.Must(t, a.Evacuate(t.Context(), api.SiteName{Site: "c"}))
		c.stopSite()
		testutil.Must(t, c.ca.Rotate())
		testutil.Must(t, c.ca.Retire())
		w.addSite("d", a.newJoinConfig())
		w.waitForConvergence(10 * time.Second)
		a.Leave(t.Context())
		w.waitUntil(time.Second, "a leadership transfer", func() bool { return commonManager(w.runningSites()) == "b" })
		for _, s := range w.runningSites() {
			s.stopSite()
		}
		for _, name := range w.names {
			w.sites[name].start()
		}
		w.waitForConvergence(15 * time.Second)
		w.waitUntil(10*time.Second, "the evacuation", func() bool { return approxEqual(c.shares().RemoteShare(), 1) })
		if !slices.EqualFunc(a.replica.currentState().Sites["c"].Roots, c.ca.Trust().Roots, slices.Equal) {
			t.Error("the retired CA is still trusted")
		}
	})
}

func TestMembership_JoinAndRemove(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, w *cluster) {
		a, c := w.sites["a"], w.sites["c"]
		for host, rejection := range map[string]struct {
			name, problem string
			config        config.Federation
		}{
			"x": {"x", "already used by c", c.options.Config},
			"y": {"b", "site name b is already in use", a.newJoinConfig()},
			"z": {"z", "no site token", config.Federation{Join: a.Addr(), Token: a.ca.Token()}},
		} {
			s := w.newSite(rejection.name, host, rejection.config)
			s.start()
			w.waitUntil(5*time.Second, rejection.problem, s.hasProblem(rejection.problem))
			s.stopSite()
		}
		err := c.Remove(t.Context(), api.SiteName{Site: "a"})
		if err == nil || !strings.Contains(err.Error(), "is the manager") {
			t.Errorf("removing the manager gave %v", err)
		}
		testutil.Must(t, a.Remove(t.Context(), api.SiteName{Site: "c"}))
		w.waitUntil(5*time.Second, "c to be disconnected", func() bool { return !c.isReachable("a") && !c.isReachable("b") })
		c.stopSite()
		c.options.Dir = t.TempDir()
		c.start()
		w.waitUntil(5*time.Second, "its old token to fail", c.hasProblem("already used"))

		c.stopSite()
		c.options.Config = w.sites["b"].newJoinConfig()
		c.start()
		w.waitForConvergence(10 * time.Second)
	})
}

func TestModels_BestDistributedToSitesWithoutModel(t *testing.T) {
	withCluster(t, 3, func(_ *testing.T, w *cluster) {
		a, b, c := w.sites["a"], w.sites["b"], w.sites["c"]
		b.model, c.model = Model{[]byte("small"), 3}, Model{[]byte("large"), 30}
		for _, s := range []*testSite{b, c} {
			s.stopSite()
			s.start()
			w.waitForConvergence(10 * time.Second)
		}
		has := func(s *testSite, expected string) (ok bool) {
			s.withLock(func() { ok = s.adopted == expected })
			return ok
		}
		w.waitUntil(5*time.Second, "the model", func() bool { return has(a, "large") && has(b, "") })
		for _, s := range w.runningSites() {
			s.stopSite()
		}
		a.adopted = ""
		a.start()
		w.waitUntil(2*time.Second, "the saved model", func() bool { return has(a, "large") })
	})
}
