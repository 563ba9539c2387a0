// Package federation connects a site's controller to those of other sites. Raft, over the overlay, elects a
// manager, which plans the share of each site's requests that other sites serve.
package federation

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sync/semaphore"

	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/pki"
	"panacea/internal/sleep"
	"panacea/overlay"
)

const tickInterval = 100 * time.Millisecond

// Options are what a site needs to be part of a federation.
type Options struct {
	Config    config.Federation
	Authority *pki.Authority
	// Dir is the directory of the federation's state.
	Dir    string
	Logger *slog.Logger
	// PublishEvent records events, and must not block.
	PublishEvent func(...fleet.Event)
	// Network is nil for the operating system's network.
	Network overlay.Network
}

// Federation is one site's membership in a federation. It is safe for concurrent use.
type Federation struct {
	site, dir    string
	config       config.Federation
	authority    *pki.Authority
	identity     *pki.Identity
	log          *slog.Logger
	publishEvent func(...fleet.Event)
	network      overlay.Network
	overlay      *overlay.Node
	client       *http.Client
	replica      *replica
	manager      *manager
	// hasRoute reports whether the overlay has a route to another site.
	hasRoute func(site string) bool
	// consensus is nil until the site has joined.
	consensus atomic.Pointer[consensus]
	leaving   atomic.Bool
	withdrawn atomic.Pointer[[]string]

	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup

	// reconcileMu serializes reconcileState, and guards reconciledState.
	reconcileMu     sync.Mutex
	reconciledState state

	mu             sync.Mutex
	pools          map[string]*Pool
	lastResponse   reportResponse
	lastResponseAt time.Time
	problems       map[string]string
}

// credentials admit controllers only, each under the name of its site.
type credentials struct{ *pki.Identity }

func (c credentials) Verify(chain []*x509.Certificate) (string, error) {
	peer, err := c.Identity.Verify(chain)
	if err != nil {
		return "", err
	}
	return peer.Site, pki.ControllerOf(peer.Site).Only(peer)
}

func stateFile(dir string) string { return filepath.Join(dir, "state.json") }

// Start bootstraps, joins or resumes a federation. It does not wait for other sites.
func Start(o Options) (*Federation, error) {
	identity, err := o.Authority.Identity()
	if err != nil {
		return nil, err
	}
	saved, readErr := readState(stateFile(o.Dir))
	mustJoin := o.Config.Join != "" && len(saved.Sites) < 2
	if mustJoin {
		saved = state{Version: stateVersion}
	}
	f := &Federation{
		site: o.Authority.Site(), dir: o.Dir, config: o.Config, authority: o.Authority, identity: identity,
		log: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)), publishEvent: o.PublishEvent, network: o.Network,
		replica: &replica{state: saved, changed: make(chan struct{}, 1)},
		pools:   map[string]*Pool{}, problems: map[string]string{},
	}
	f.manager = &manager{f: f, membershipLock: semaphore.NewWeighted(1)}
	f.ctx, f.stop = context.WithCancel(context.Background())
	f.overlay, err = overlay.Start(overlay.Config{
		Name: f.site, Listen: o.Config.Listen, Advertise: o.Config.Advertise, Credentials: credentials{identity},
		Heartbeat: overlay.BetweenSites, Guest: identity.UnverifiedServerTLS(), Logger: f.log, Network: o.Network,
	})
	if err != nil {
		f.stop()
		return nil, fmt.Errorf("federation.listen: %w", err)
	}
	f.hasRoute = func(site string) bool {
		_, ok := f.overlay.Route(site)
		return ok
	}
	f.client = newClient(func(ctx context.Context, site string) (net.Conn, error) {
		return f.overlay.Dial(ctx, site, callService)
	})
	f.reconcileState(saved)
	f.tasks.Go(func() {
		switch {
		case readErr != nil:
			f.setProblem("start", f.wrapStartError(readErr))
		case mustJoin:
			admitted := f.joinUntilAdmitted()
			if admitted {
				f.startServices(false)
			}
		default:
			f.startServices(len(saved.Sites) == 0)
		}
	})
	return f, nil
}

func (f *Federation) wrapStartError(err error) error {
	if errors.Is(err, errCorrupt) {
		return fmt.Errorf("this site runs standalone, because the federation state in %s is corrupt: "+
			"delete that directory, and restart with federation.join and a new token", f.dir)
	}
	return fmt.Errorf("this site runs standalone, because it cannot use %s: %w", f.dir, rootCause(err))
}

// startServices starts raft, the RPC servers and the periodic tasks. It retries while the disk is full or a
// previous process holds the log's lock. Request forwarding does not depend on it.
func (f *Federation) startServices(bootstrap bool) {
	c, err := f.startConsensus(bootstrap)
	for err != nil {
		if f.ctx.Err() == nil {
			f.setProblem("start", f.wrapStartError(err))
		}
		if errors.Is(err, errCorrupt) || !sleep.For(f.ctx, joinRetryDelay) {
			return
		}
		c, err = f.startConsensus(bootstrap)
	}
	f.consensus.Store(c)
	listener, err := f.overlay.Listen(callService)
	if err != nil {
		return // the overlay is closed
	}
	f.setProblem("start", nil)
	f.serveCalls(listener, f.newMemberHandler())
	f.serveCalls(netutil.LimitListener(f.overlay.Guests(), maxGuests), f.newGuestHandler())
	f.tasks.Go(f.watchState)
	f.runPeriodically(tickInterval, func() { c.startElectionIfDue(time.Now(), f.isReachable) })
	f.runPeriodically(reportInterval, f.sendReport)
	f.runPeriodically(planInterval, f.manager.runPlanningStep)
	f.runPeriodically(reportInterval, f.manager.reconcileVoters)
	f.runPeriodically(time.Second, f.syncMembership)
	f.runPeriodically(time.Second, f.fetchModels)
	monitor := &reachabilityMonitor{f: f, reportedDown: map[string]bool{}, lastReachableAt: map[string]time.Time{}}
	f.runPeriodically(reportInterval, monitor.publishChanges)
}

func (f *Federation) runPeriodically(period time.Duration, task func()) {
	f.tasks.Go(func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for f.ctx.Err() == nil {
			task()
			select {
			case <-ticker.C:
			case <-f.ctx.Done():
			}
		}
	})
}

// RotateGossipKey replaces the gossip key at every site.
func (f *Federation) RotateGossipKey() { f.overlay.RotateKey() }

// Addr returns where the site listens for others.
func (f *Federation) Addr() string { return f.overlay.Addr() }

// Leave prepares the site to stop: it waits briefly for other sites to stop sending it requests, and transfers
// leadership. Requests in flight can finish until Close.
func (f *Federation) Leave(ctx context.Context) {
	f.leaving.Store(true)
	f.overlay.SetAvoid(true)
	if f.reachableManager() == "" || len(f.replica.currentState().Sites) < 2 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	f.waitForRemoteDrain(ctx, slices.Collect(maps.Keys(f.sharedPools())))
	f.manager.transferLeadership()
}

// Withdraw prepares pools to close: it waits briefly for other sites to stop sending them requests. Pools that
// are still shared accept requests again after end is called.
func (f *Federation) Withdraw(pools []string) (end func()) {
	f.withdrawn.Store(&pools)
	f.waitForRemoteDrain(f.ctx, pools)
	return func() { f.withdrawn.Store(nil) }
}

func (f *Federation) acceptsRemoteRequests(pool string) bool {
	withdrawn := f.withdrawn.Load()
	return !f.leaving.Load() && (withdrawn == nil || !slices.Contains(*withdrawn, pool))
}

func (f *Federation) waitForRemoteDrain(ctx context.Context, pools []string) {
	for _, pool := range pools {
		for _, shares := range f.replica.currentState().Plan.Pools[pool] {
			if shares[f.site] > 0 {
				// The change propagates through this site's report, a plan, and the response to another site's
				// report.
				sleep.For(ctx, 3*reportInterval+planInterval)
				return
			}
		}
	}
}

// Close stops the federation's tasks, and closes every connection with other sites.
func (f *Federation) Close() error {
	f.stop()
	err := f.overlay.Close()
	// Some tasks block on raft, and the startup task may be about to start it.
	closeConsensus := func(c *consensus) {
		if c != nil {
			err = errors.Join(err, c.close())
		}
	}
	running := f.consensus.Load()
	closeConsensus(running)
	f.tasks.Wait()
	if running == nil {
		closeConsensus(f.consensus.Load())
	}
	f.client.CloseIdleConnections()
	return err
}

func (f *Federation) isReachable(site string) bool { return site == f.site || f.hasRoute(site) }

func (f *Federation) reachableManager() string {
	if c := f.consensus.Load(); c != nil {
		if leader := c.leader(); leader != "" && f.isReachable(leader) {
			return leader
		}
	}
	return ""
}

func (f *Federation) publishSiteEvent(warning bool, format string, args ...any) {
	f.publishEvent(fleet.Event{Kind: fleet.EventSites, Warning: warning, Message: fmt.Sprintf(format, args...)})
}

// setProblem records the result of task, and publishes an event if err differs from the last one.
func (f *Federation) setProblem(task string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		delete(f.problems, task)
	} else if f.problems[task] != err.Error() {
		f.problems[task] = err.Error()
		f.publishSiteEvent(true, "%s", err)
	}
}
