package federation

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/controller/federation/plan"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/pki"
	"panacea/internal/pki/pkitest"
	"panacea/internal/sleep"
	"panacea/internal/testutil"
	"panacea/lb"
	"panacea/overlay/overlaytest"
)

// A cluster is a set of real Federations, with raft and the overlay, on an in-memory network.
type cluster struct {
	t       *testing.T
	network *overlaytest.Network
	names   []string
	sites   map[string]*testSite
}

// A testSite's pool is synthetic: two instances that serve 100 requests per second each.
type testSite struct {
	*Federation
	cluster  *cluster
	name     string
	ca       pkitest.Authority
	options  Options
	model    Model
	stopSite func()

	lock      sync.Mutex
	demand    float64
	instances int
	remotes   []lb.Remote
	events    []string
	adopted   string
}

// newCluster bootstraps a federation at site a, and joins the other sites through it.
func newCluster(t *testing.T, size int) *cluster {
	w := &cluster{t: t, network: overlaytest.NewNetwork(), sites: map[string]*testSite{}}
	for i := range size {
		w.names = append(w.names, strings.Repeat("z", i/25)+string(rune('a'+i%25)))
	}
	for i, a := range w.names {
		for j, b := range w.names[:i] {
			w.network.SetDelay(a, b, time.Duration(min(i-j, 12))*8*time.Millisecond)
		}
	}
	w.addSite("a", config.Federation{})
	for _, name := range w.names[1:] {
		w.addSite(name, w.sites["a"].newJoinConfig())
	}
	w.waitForConvergence(20 * time.Second)
	return w
}

func (s *testSite) newJoinConfig() config.Federation {
	token, err := s.ca.IssueToken(pki.Invitation{Role: pki.RoleController})
	testutil.Must(s.cluster.t, err)
	return config.Federation{Join: s.Addr(), Token: token}
}

func (w *cluster) addSite(name string, c config.Federation) *testSite {
	s := w.newSite(name, name, c)
	w.sites[name] = s
	if !slices.Contains(w.names, name) {
		w.names = append(w.names, name)
	}
	s.start()
	return s
}

func (w *cluster) newSite(name, host string, c config.Federation) *testSite {
	s := &testSite{cluster: w, name: name, ca: pkitest.Site(w.t, name), demand: 100, instances: 2}
	c.Listen = w.network.Host(host).Address()
	s.options = Options{Config: c, Authority: s.ca.Authority, Dir: w.t.TempDir(), Network: w.network.Host(host)}
	s.options.PublishEvent = func(events ...fleet.Event) {
		s.lock.Lock()
		defer s.lock.Unlock()
		s.events = append(s.events, events[0].Message)
	}
	return s
}

func (s *testSite) start() {
	f, err := Start(s.options)
	testutil.Must(s.cluster.t, err)
	pool, err := f.Share("web", PoolOptions{
		Config: config.Sharing{SendTo: s.cluster.names, AcceptFrom: s.cluster.names, Capacity: 100}, Model: s.model,
		Serve: func(conn net.Conn) { fmt.Fprint(conn, s.name); conn.Close() },
		Adopt: func(data []byte) error { s.withLock(func() { s.adopted = string(data) }); return nil },
	})
	testutil.Must(s.cluster.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var loop sync.WaitGroup
	loop.Go(func() {
		for arrived := 0.0; sleep.For(ctx, 200*time.Millisecond); {
			var signals plan.Signals
			s.withLock(func() {
				arrived += s.demand / 5
				signals = plan.Signals{Arrived: uint64(arrived), Instances: s.instances}
			})
			remotes := pool.UpdateShares(time.Now(), signals)
			s.withLock(func() { s.remotes = remotes })
		}
	})
	s.Federation, s.stopSite = f, sync.OnceFunc(func() {
		cancel()
		loop.Wait()
		if err := f.Close(); err != nil {
			s.cluster.t.Error(err)
		}
		s.Federation = nil
	})
	s.cluster.t.Cleanup(s.stopSite)
}

func (s *testSite) withLock(change func()) {
	s.lock.Lock()
	defer s.lock.Unlock()
	change()
}

func (s *testSite) shares() plan.Shares {
	shares := plan.Shares{}
	s.withLock(func() {
		for _, remote := range s.remotes {
			shares[remote.Site] = remote.Share
		}
	})
	return shares
}

// queryRemote returns the name of the site that serves a connection to the first remote.
func (s *testSite) queryRemote() string {
	var remote lb.Remote
	s.withLock(func() { remote = s.remotes[0] })
	conn, err := remote.Dial(s.cluster.t.Context())
	testutil.Must(s.cluster.t, err)
	defer conn.Close()
	responseBody, err := io.ReadAll(conn)
	testutil.Must(s.cluster.t, err)
	return string(responseBody)
}

func (s *testSite) status() api.Sites { return s.Status(s.cluster.t.Context()) }

func (s *testSite) hasProblem(text string) func() bool {
	return func() bool { return strings.Contains(strings.Join(s.status().Problems, "\n"), text) }
}

func (w *cluster) runningSites() (sites []*testSite) {
	for _, name := range w.names {
		if s := w.sites[name]; s != nil && s.Federation != nil {
			sites = append(sites, s)
		}
	}
	return sites
}

// waitUntil polls isDone and returns the elapsed time. After timeout, it logs each site's status and fails the
// test.
func (w *cluster) waitUntil(timeout time.Duration, description string, isDone func() bool) time.Duration {
	w.t.Helper()
	start := time.Now()
	for !isDone() {
		if time.Since(start) > timeout {
			for _, s := range w.runningSites() {
				status := s.status()
				s.withLock(func() { w.t.Logf("%s: %+v\n%s", s.name, status, strings.Join(s.events, "\n")) })
			}
			w.t.Fatalf("timed out after %s waiting for %s", timeout, description)
		}
		time.Sleep(50 * time.Millisecond)
	}
	return time.Since(start)
}

// commonManager returns the manager that all the sites follow, if there is one.
func commonManager(sites []*testSite) string {
	for _, s := range sites {
		if s.reachableManager() != sites[0].reachableManager() {
			return ""
		}
	}
	return sites[0].reachableManager()
}

// waitForConvergence waits until every running site has the same plan term and voters, and reports to the
// manager.
func (w *cluster) waitForConvergence(timeout time.Duration) time.Duration {
	w.t.Helper()
	return w.waitUntil(timeout, "convergence", func() bool {
		sites := w.runningSites()
		manager := w.sites[commonManager(sites)]
		if manager == nil || manager.Federation == nil || manager.manager.activeLeader() == nil {
			return false
		}
		c := manager.consensus.Load()
		r := manager.manager.currentVoterStatus(c)
		action, _ := r.selectAction()
		return action == noAction && !slices.ContainsFunc(sites, func(s *testSite) bool {
			own := s.consensus.Load()
			return !r.ready[s.name] || own == nil || !maps.Equal(own.servers(), r.servers) ||
				s.replica.currentState().Plan.Term != c.CurrentTerm() ||
				slices.ContainsFunc(sites, func(o *testSite) bool { return !s.isReachable(o.name) })
		})
	})
}

func (w *cluster) partition(side ...string) {
	for _, a := range side {
		for _, b := range w.names {
			if !slices.Contains(side, b) {
				w.network.Cut(a, b)
			}
		}
	}
}

func (w *cluster) voters() []string {
	return listVoters(w.sites[commonManager(w.runningSites())].consensus.Load().servers())
}
