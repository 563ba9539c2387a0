package federation

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"panacea/controller/federation/plan"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/lb"
)

// PoolOptions describe a pool that is shared with other sites.
type PoolOptions struct {
	Config config.Sharing
	// Serve handles a connection from another site, using this site's instances only.
	Serve func(net.Conn)
	// Model is this site's own trained model, if it has one.
	Model Model
	// Adopt is given another site's model, if this site has none. It may be nil.
	Adopt func(data []byte) error
	// Learned is the initial capacity estimate of a pool that is not yet shared.
	Learned plan.LearnedCapacity
}

// Pool is a pool that is shared with other sites.
type Pool struct {
	f        *Federation
	name     string
	listener net.Listener

	mu            sync.Mutex
	options       PoolOptions
	offer         modelOffer
	adoptedDigest string
	meter         plan.CapacityMeter
	lastReport    poolReport
	updatedAt     time.Time
	// minRemoteShare is the lowest remote share since the last event, which was published at lastEventAt.
	minRemoteShare float64
	lastEventAt    time.Time
}

func poolService(name string) string { return "pool/" + name }

// Share starts sharing a pool, or updates its options.
func (f *Federation) Share(name string, options PoolOptions) (*Pool, error) {
	f.mu.Lock()
	p := f.pools[name]
	if p == nil {
		listener, err := f.overlay.Listen(poolService(name))
		if err != nil {
			f.mu.Unlock()
			return nil, fmt.Errorf("share pool %s: %w", name, err)
		}
		p = &Pool{f: f, name: name, listener: listener, options: options, meter: options.Learned.Resume()}
		f.pools[name] = p
		f.tasks.Go(p.acceptConns)
	}
	f.mu.Unlock()
	p.mu.Lock()
	p.options, p.offer, p.adoptedDigest = options, options.Model.newOffer(f.site), ""
	p.mu.Unlock()
	return p, nil
}

// Close stops sharing the pool. Other sites stop sending once the next plan reaches them.
func (p *Pool) Close() {
	p.listener.Close()
	p.f.mu.Lock()
	defer p.f.mu.Unlock()
	delete(p.f.pools, p.name)
	delete(p.f.problems, "model "+p.name)
}

// Learned returns the pool's capacity estimate, to be stored for its next start.
func (p *Pool) Learned() plan.LearnedCapacity {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.meter.Learned()
}

func (p *Pool) snapshot() (PoolOptions, modelOffer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.options, p.offer
}

func (p *Pool) acceptConns() {
	for {
		conn, err := p.listener.Accept()
		if err != nil {
			return
		}
		if options, _ := p.snapshot(); slices.Contains(options.Config.AcceptFrom, conn.RemoteAddr().String()) {
			go options.Serve(conn)
		} else {
			conn.Close()
		}
	}
}

// UpdateShares processes the pool's signals, several times a second, and returns the remote sites and their
// shares. It sets signals.RoundTrips itself, and never blocks on the network.
func (p *Pool) UpdateShares(now time.Time, signals plan.Signals) []lb.Remote {
	guidance, managed := p.f.latestGuidance(p.name, now)
	p.mu.Lock()
	defer p.mu.Unlock()
	sharing := p.options.Config
	signals.RoundTrips = map[string]time.Duration{}
	for _, site := range sharing.SendTo {
		if rtt, ok := p.f.overlay.RoundTrip(site); ok && site != p.f.site {
			signals.RoundTrips[site] = rtt
		}
	}
	if sharing.Capacity > 0 {
		signals.PerInstance = sharing.Capacity
	}
	local := p.meter.Observe(now, signals)
	local.Managed, local.AcceptFrom = managed, sharing.AcceptFrom
	shares := plan.ComputeShares(guidance, local)
	p.lastReport = poolReport{Report: local.Report, EffectiveShares: shares, InFlight: signals.InFlight, Model: p.offer}
	p.updatedAt = now
	p.publishShareEvent(now, guidance, local, shares)

	var remotes []lb.Remote
	for _, site := range slices.Sorted(maps.Keys(shares)) {
		dial := func(ctx context.Context) (net.Conn, error) { return p.f.overlay.Dial(ctx, site, poolService(p.name)) }
		remotes = append(remotes, lb.Remote{Site: site, Share: shares[site], Dial: dial})
	}
	return remotes
}

// publishShareEvent publishes an event when forwarding starts or stops, or the remote share rises by 0.15 or
// more.
func (p *Pool) publishShareEvent(now time.Time, g plan.Guidance, l plan.Local, shares plan.Shares) {
	remoteShare := shares.RemoteShare()
	if remoteShare > 0 {
		p.minRemoteShare = min(p.minRemoteShare, remoteShare)
	}
	begins, ends := p.minRemoteShare == 0 && remoteShare > 0, p.minRemoteShare > 0 && remoteShare == 0
	if !begins && !ends && remoteShare-p.minRemoteShare < 0.15 || now.Sub(p.lastEventAt) < eventDebounce {
		return
	}
	p.minRemoteShare, p.lastEventAt = remoteShare, now
	reason := fmt.Sprintf("demand is %.0f requests/s, local capacity is %.0f", l.Demand, l.Capacity)
	switch {
	case l.Instances == 0:
		reason = "no local instance is serving"
	case g.Pinned:
		reason = "an operator pinned the shares"
	case g.Evacuated:
		reason = "the site is evacuated"
	case l.AgingLimited:
		reason += " without instances aging faster than they can be rejuvenated"
	case l.Untested:
		reason += " or more"
	}
	summary := "serving all requests locally"
	if remoteShare > 0 {
		summary = "sending " + shares.Describe()
	}
	p.f.publishEvent(fleet.Event{Kind: fleet.EventShares, Pool: p.name, Message: summary + ": " + reason})
}

// latestGuidance returns the newest guidance for pool, from the manager's response or the replicated plan.
func (f *Federation) latestGuidance(pool string, now time.Time) (g plan.Guidance, managed bool) {
	s := f.replica.currentState()
	f.mu.Lock()
	defer f.mu.Unlock()
	g = f.lastResponse.Pools[pool]
	if f.lastResponse.Before(s.Plan.Version) {
		g.Shares, g.Evacuated = s.Plan.Pools[pool][f.site], s.Evacuated[f.site]
		_, g.Pinned = s.Pins[pool][f.site]
	}
	// The extra eventDebounce keeps the shares unchanged during an election.
	return g, now.Sub(f.lastResponseAt) < reportTTL+eventDebounce
}

func (f *Federation) sharedPools() map[string]*Pool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.pools)
}

func (f *Federation) buildReport() report {
	r := report{Pools: map[string]poolReport{}}
	if c := f.consensus.Load(); c != nil {
		r.Applied = c.AppliedIndex()
	}
	for name, p := range f.sharedPools() {
		p.mu.Lock()
		reported, fresh := p.lastReport, time.Since(p.updatedAt) < reportTTL
		p.mu.Unlock()
		if !f.acceptsRemoteRequests(name) {
			reported.AcceptFrom = nil
		}
		if fresh {
			r.Pools[name] = reported
		}
	}
	return r
}

func (f *Federation) sendReport() {
	ctx, cancel := context.WithTimeout(f.ctx, raftTimeout)
	defer cancel()
	if a, err := f.callManager(ctx, reportRPC, f.buildReport()); err == nil {
		f.applyResponse(a, time.Now())
	}
}

// applyResponse stores response, unless it is older than the current one or the committed term, as a deposed
// manager's is.
func (f *Federation) applyResponse(response reportResponse, now time.Time) {
	committed := f.replica.currentState().Plan.Term
	f.mu.Lock()
	defer f.mu.Unlock()
	if response.Term > 0 && response.Term >= committed && !response.Before(f.lastResponse.Version) {
		f.lastResponse, f.lastResponseAt = response, now
	}
}
