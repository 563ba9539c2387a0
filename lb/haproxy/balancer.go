// Package haproxy moves a pool's traffic by driving the user's own HAProxy, through its runtime
// API or by answering its agent checks.
package haproxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"panacea/internal/config"
	"panacea/internal/loopback"
	"panacea/internal/sleep"
	"panacea/lb"
	"panacea/lb/health"
)

// Options are what a Balancer needs.
type Options struct {
	config.HAProxy
	// Secure is for the host:port sockets; nil is plain text.
	Secure *tls.Config
	// Checker checks the instances from here, since HAProxy does not check a server in maintenance.
	Checker *health.Checker
	Logger  *slog.Logger
}

// Balancer is an lb.Balancer for one backend in one or several HAProxies. It cannot hold
// requests, or send them to other sites.
type Balancer struct {
	options       Options
	replicas      []*replica
	agentListener net.Listener
	ctx           context.Context
	cancel        context.CancelFunc
	running       sync.WaitGroup

	mu sync.Mutex
	// targets is nil until the first Route.
	targets map[string]*target
	// weighted stays set once weights have differed; until then the configured ones are kept.
	weighted       bool
	sticky         bool
	lastGeneration uint64
	totals         lb.Observation
}

// A target is one run of an instance.
type target struct {
	lb.Target
	// runGeneration is unique to this run. modeGeneration changes whenever Mode changes.
	runGeneration, modeGeneration uint64
	addresses                     []netip.AddrPort
	watch                         *health.Watch
	cancelResolve                 context.CancelFunc
	traffic                       lb.Traffic
	cutGenerations                map[*replica]uint64
	// respondedAt is the last reading at which any HAProxy had a new response from it.
	respondedAt time.Time

	// The states reported to agent checks in this modeGeneration, and the time of the last check.
	reportedReady, reportedDrain, reportedMaint bool
	lastAgentCheckAt                            time.Time
}

// New starts a balancer, which changes nothing in HAProxy before the first Route.
func New(options Options) (*Balancer, error) {
	b := &Balancer{options: options}
	if options.AgentCheck != "" {
		var err error
		if b.agentListener, err = net.Listen("tcp", options.AgentCheck); err != nil {
			return nil, fmt.Errorf("listen for HAProxy's agent checks: %w", err)
		}
		b.running.Go(b.serveAgentChecks)
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	for _, address := range options.Sockets {
		b.replicas = append(b.replicas, &replica{address: address, backend: options.Backend,
			tlsConfig: options.Secure, wake: make(chan struct{}, 1)})
	}
	for _, l := range b.replicas {
		b.running.Go(func() { b.runReconcileLoop(b.ctx, l) })
	}
	return b, nil
}

// SetOptions switches to another checker and token for agent checks. sticky makes every drain last until
// its deadline, as a server's cookie does.
func (b *Balancer) SetOptions(checker *health.Checker, token config.TokenFile, sticky bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.options.Checker, b.options.AgentTokenFile, b.sticky = checker, token, sticky
	for _, t := range b.targets {
		t.watch.SetChecker(checker)
	}
}

// Route replaces the routing.
func (b *Balancer) Route(routing lb.Routing) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return
	}
	before := b.targets
	b.targets = make(map[string]*target, len(routing.Targets))
	for _, next := range routing.Targets {
		next.Weight = cmp.Or(next.Weight, 1)
		b.weighted = b.weighted || next.Weight != cmp.Or(routing.Targets[0].Weight, 1)
		t := before[next.ID]
		if t == nil || t.Run != next.Run || t.Address != next.Address {
			t = b.newTarget(next, t)
		} else {
			delete(before, next.ID)
		}
		if t.modeGeneration == 0 || t.Mode != next.Mode {
			b.lastGeneration++
			t.modeGeneration, t.reportedReady, t.reportedDrain, t.reportedMaint = b.lastGeneration, false, false, false
			b.wakeReplicas()
		}
		t.Target, b.targets[next.ID] = next, t
	}
	for _, t := range before {
		t.close()
	}
}

func (b *Balancer) newTarget(next lb.Target, previous *target) *target {
	b.lastGeneration++
	t := &target{runGeneration: b.lastGeneration, cutGenerations: map[*replica]uint64{}, lastAgentCheckAt: time.Now(),
		watch: b.options.Checker.Watch(next.Address, next.InitialHealth, b.wakeReplicas)}
	ctx, cancel := context.WithCancel(b.ctx)
	t.cancelResolve = cancel
	if previous != nil && previous.Address == next.Address {
		t.addresses = previous.addresses
	}
	if literal, err := netip.ParseAddrPort(next.Address); err == nil {
		t.addresses = []netip.AddrPort{literal}
	} else {
		b.running.Go(func() { b.resolveAddress(ctx, t, next.Address) })
	}
	return t
}

func (t *target) close() {
	t.watch.Stop()
	t.cancelResolve()
}

// resolveAddress finds the addresses by which HAProxy's statistics would list a host name.
func (b *Balancer) resolveAddress(ctx context.Context, t *target, address string) {
	host, digits, _ := net.SplitHostPort(address) // the plan reports what never resolves
	port, _ := strconv.ParseUint(digits, 10, 16)
	for {
		if ips, err := loopback.Lookup(ctx, host); err == nil {
			var addresses []netip.AddrPort
			for _, ip := range ips {
				addresses = append(addresses, netip.AddrPortFrom(ip.Unmap(), uint16(port)))
			}
			slices.SortFunc(addresses, netip.AddrPort.Compare)
			b.mu.Lock()
			defer b.mu.Unlock()
			t.addresses = addresses
			return
		}
		if !sleep.For(ctx, problemGracePeriod) {
			return
		}
	}
}

func (b *Balancer) wakeReplicas() {
	for _, l := range b.replicas {
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
}

func (b *Balancer) computeDesiredServers() (desired []desiredServer, routed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, t := range b.targets {
		desired = append(desired, desiredServer{Target: t.Target, addresses: t.addresses, health: t.watch.Health(),
			modeGeneration: t.modeGeneration, sticky: b.sticky})
	}
	slices.SortFunc(desired, func(a, b desiredServer) int { return cmp.Compare(a.ID, b.ID) })
	assignStates(desired)
	if b.weighted {
		assignWeights(desired)
	}
	return desired, b.targets != nil
}

// agentCheckTimeout is how long HAProxy may go without an agent check before that is a problem.
const agentCheckTimeout = 30 * time.Second

// Observe returns the counters of the latest readings. A drain is complete only when every HAProxy confirms it, and so
// never while one is unreadable.
func (b *Balancer) Observe() lb.Observation {
	b.mu.Lock()
	defer b.mu.Unlock()
	o := b.totals
	o.Targets = make(map[string]lb.TargetObservation, len(b.targets))
	var problems []string
	for id, t := range b.targets {
		observation := lb.TargetObservation{Run: t.Run, Health: t.watch.Health(), Problem: t.watch.Problem(),
			Traffic: t.traffic}
		observation.Drained = t.Mode == lb.Drain && (b.agentListener == nil || t.reportedMaint)
		for _, l := range b.replicas {
			observation.InFlight += l.inFlight[t.runGeneration]
			observation.UnansweredFor = max(observation.UnansweredFor, t.computeUnansweredFor(l))
			observation.Drained = observation.Drained && l.drained[t.modeGeneration]
		}
		o.Served.InFlight += observation.InFlight
		o.Targets[id] = observation
		if b.agentListener != nil && time.Since(t.lastAgentCheckAt) > agentCheckTimeout {
			problems = append(problems, fmt.Sprintf(`HAProxy sends no agent checks for %s: `+
				`its server needs agent-send "TOKEN %s\n", with the token in agent_token_file`, id, id))
		}
	}
	for _, l := range b.replicas {
		o.Queued += l.queued
		if l.problem != "" && time.Since(l.problemSince) > problemGracePeriod {
			problems = append(problems, "HAProxy at "+l.address+": "+l.problem)
		}
	}
	slices.Sort(problems)
	o.Problem = strings.Join(problems[:min(len(problems), 3)], "; ")
	return o
}

// Close stops controlling HAProxy, which keeps its current server states.
func (b *Balancer) Close() error {
	b.mu.Lock()
	b.cancel()
	for _, t := range b.targets {
		t.close()
	}
	b.mu.Unlock()
	if b.agentListener != nil {
		_ = b.agentListener.Close()
	}
	b.running.Wait()
	return nil
}
