package handover

import (
	"os"
	"sync"
	"time"

	"panacea/internal/fleet"
	"panacea/lb"
)

const (
	pollInterval = 100 * time.Millisecond
	// reportTimeout limits how long a hung predecessor can block drains.
	reportTimeout = 20 * time.Second
)

// routingUpdates has the routing of each pool where that has changed. Other sites are left out, since only
// the newest process is connected to them.
type routingUpdates map[string]wireRouting

type wireRouting struct {
	Targets []wireTarget  `json:"targets"`
	Hold    time.Duration `json:"hold_ns"`
	// HasRemotes means that the sender can pass requests on to other sites.
	HasRemotes bool `json:"has_remotes,omitempty"`
	// Counters asks for reports with counters. A release without them ignores it.
	Counters bool `json:"counters,omitempty"`
}

type wireTarget struct {
	ID            string       `json:"id"`
	Address       string       `json:"address"`
	Run           fleet.RunID  `json:"run"`
	Mode          lb.Mode      `json:"mode"`
	Weight        float64      `json:"weight"`
	Deadline      time.Time    `json:"deadline"`
	InitialHealth fleet.Health `json:"verdict,omitempty"`
	CloseIdle     bool         `json:"close_idle,omitempty"`
}

// poolReports is the response to routingUpdates, keyed by pool and target ID.
type poolReports map[string]map[string]targetReport

// Predecessor is the process that this one replaces, along with any that it replaced in turn.
type Predecessor struct {
	// Listeners are its sockets, by configured address.
	Listeners map[string]*os.File
	// Routings are its last, by pool, with each target's health. Prepared sets them.
	Routings map[string]lb.Routing

	channel *channel
	changed chan struct{}
	exited  chan struct{}

	mu             sync.Mutex
	pendingUpdates routingUpdates
	// undrained is nil once the predecessor has exited.
	undrained poolReports
	// relayServers are by pool.
	relayServers map[string]relayServer
	totals       map[string]*poolTotals
}

func newPredecessor(c *channel) *Predecessor {
	return &Predecessor{
		Listeners: map[string]*os.File{}, Routings: map[string]lb.Routing{},
		channel: c, changed: make(chan struct{},
			1), exited: make(chan struct{}), pendingUpdates: routingUpdates{}, undrained: poolReports{},
		totals: map[string]*poolTotals{}, relayServers: map[string]relayServer{},
	}
}

// Gone is closed when the predecessor, after Started, has finished its connections.
func (p *Predecessor) Gone() <-chan struct{} { return p.exited }

func (p *Predecessor) runPollLoop() {
	for ticks := time.Tick(pollInterval); p.exchangeReports() == nil; {
		select {
		case <-ticks:
		case <-p.changed:
		}
	}
	p.channel.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pendingUpdates, p.undrained = nil, nil
	for _, pool := range p.totals {
		for _, t := range pool.targets {
			t.unansweredFor = 0
		}
	}
	close(p.exited)
}

func (p *Predecessor) exchangeReports() error {
	p.mu.Lock()
	sent := p.pendingUpdates
	p.pendingUpdates = routingUpdates{}
	p.mu.Unlock()
	if err := sendMessage(p.channel, sent); err != nil {
		return err
	}
	_ = p.channel.SetReadDeadline(time.Now().Add(reportTimeout)) // fails only where the read does
	var response poolReports
	if err := p.channel.decoder.Decode(&response); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for pool := range p.undrained {
		if p.totals[pool] == nil {
			p.totals[pool] = &poolTotals{targets: map[string]*targetTotals{}}
		}
		p.totals[pool].addReport(response[pool])
		if _, outdated := p.pendingUpdates[pool]; !outdated {
			p.undrained[pool] = response[pool]
		}
	}
	return nil
}

// queueRouting counts every target as undrained until the predecessor has answered to the new routing.
func (p *Predecessor) queueRouting(pool string, r wireRouting) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.undrained == nil {
		return
	}
	undrained := make(map[string]targetReport, len(r.Targets))
	for _, t := range r.Targets {
		last := p.undrained[pool][t.ID]
		undrained[t.ID] = targetReport{InFlight: last.InFlight, Streams: last.Streams}
	}
	r.Counters = true
	p.pendingUpdates[pool], p.undrained[pool] = r, undrained
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// mergeInto adds the predecessor's traffic to the targets of o.
func (p *Predecessor) mergeInto(pool string, o *lb.Observation) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, report := range p.undrained[pool] {
		if t, found := o.Targets[id]; found && !report.Drained {
			open := lb.Traffic{InFlight: report.InFlight, Streams: report.Streams}
			t.Drained, t.Traffic = false, t.Plus(open)
			o.Targets[id] = t
			o.Served = o.Served.Plus(open)
		}
	}
	if totals := p.totals[pool]; totals != nil {
		totals.mergeInto(o, time.Now())
	}
}

// Join returns a balancer that combines own with the predecessor's balancer for pool.
func (p *Predecessor) Join(pool string, own lb.Balancer) lb.Balancer {
	if server, ok := own.(relayServer); ok {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.relayServers[pool] = server
	}
	return mergedBalancer{own, p, pool}
}

type mergedBalancer struct {
	lb.Balancer
	predecessor *Predecessor
	pool        string
}

func (j mergedBalancer) Route(r lb.Routing) {
	j.predecessor.queueRouting(j.pool, encodeRouting(r))
	j.Balancer.Route(r)
}

func (j mergedBalancer) Observe() lb.Observation {
	o := j.Balancer.Observe()
	j.predecessor.mergeInto(j.pool, &o)
	return o
}

// Follow applies the successor's routing to this process's balancers, and passes it on to an earlier
// process, which may be nil. It returns when the successor has ended, or after Close.
func (s *Successor) Follow(pools map[string]lb.Balancer, earlier *Predecessor) {
	_ = s.channel.SetReadDeadline(time.Time{}) // fails only where the read does
	// A hold is shortened once the successor finds a new run healthy. Checks here may find that
	// a little later, and the requests being held must last until then.
	holds := map[string]time.Duration{}
	withCounters, previous := map[string]bool{}, map[string]lb.Observation{}
	for pool, own := range pools {
		previous[pool] = observeAll(pool, own, earlier)
	}
	for response := (poolReports{}); ; {
		var changes routingUpdates
		if s.channel.decoder.Decode(&changes) != nil {
			return
		}
		for pool, r := range changes {
			response[pool], withCounters[pool] = nil, r.Counters
			if earlier != nil {
				earlier.queueRouting(pool, r)
			}
			if own := pools[pool]; own != nil {
				r.Hold = max(r.Hold, holds[pool])
				holds[pool] = r.Hold
				local := r.decode()
				if r.HasRemotes && s.relayAddress != "" {
					local.Remotes = []lb.Remote{s.newRelayRemote(pool)}
				}
				own.Route(local)
			}
		}
		for pool := range response {
			current := observeAll(pool, pools[pool], earlier)
			response[pool], previous[pool] = buildReport(previous[pool], current, withCounters[pool]), current
		}
		if sendMessage(s.channel, response) != nil {
			return
		}
	}
}

// Close tells the successor that this process has no connections left.
func (s *Successor) Close() error { return s.channel.Close() }

func encodeRouting(local lb.Routing) wireRouting {
	r := wireRouting{Hold: local.NoTargetTimeout, HasRemotes: len(local.Remotes) > 0}
	for _, t := range local.Targets {
		r.Targets = append(r.Targets, wireTarget(t))
	}
	return r
}

func (r wireRouting) decode() lb.Routing {
	local := lb.Routing{NoTargetTimeout: r.Hold}
	for _, t := range r.Targets {
		local.Targets = append(local.Targets, lb.Target(t))
	}
	return local
}

// observeAll observes a pool in this process and in earlier ones. own and earlier may be nil.
func observeAll(pool string, own lb.Balancer, earlier *Predecessor) lb.Observation {
	o := lb.Observation{Targets: map[string]lb.TargetObservation{}}
	if own != nil {
		o = own.Observe()
	}
	if earlier == nil {
		return o
	}
	earlier.mu.Lock()
	for id := range earlier.undrained[pool] {
		if _, found := o.Targets[id]; !found {
			o.Targets[id] = lb.TargetObservation{Drained: true}
		}
	}
	earlier.mu.Unlock()
	earlier.mergeInto(pool, &o)
	return o
}
