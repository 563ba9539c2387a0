package site

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"net"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/loopback"
	"panacea/internal/pki"
	"panacea/internal/sleep"
	"panacea/internal/wire"
)

const startRetryInterval = time.Minute

// Agent is an agent's node in its site's overlay. It is safe for concurrent use.
type Agent struct {
	config            config.Agent
	log               *slog.Logger
	member            atomic.Pointer[member] // nil until the agent has joined the site
	seedIndex         atomic.Uint32          // round-robin index into the seeds
	lastIntentsRecord []byte                 // the last record that applyIntents read
	// slowDialTimeout replaces defaultFallbackDelay from when the direct path is found slow until it is used
	// again.
	slowDialTimeout atomic.Int64

	mu             sync.Mutex
	controllerSeed string
	instances      []wire.Instance
	outageExpected bool // whether the controller expects this machine to fail or reboot soon
}

// NewAgent returns an Agent that is not started. Its methods may be called without Start.
func NewAgent(cfg config.Agent, log *slog.Logger) *Agent { return &Agent{config: cfg, log: log} }

// Start joins the overlay once identity returns, and leaves it when stop is called.
func (a *Agent) Start(identity func(context.Context) (*pki.Identity, error)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { a.run(ctx, identity) })
	return func() {
		cancel()
		running.Wait()
	}
}

func (a *Agent) run(ctx context.Context, identity func(context.Context) (*pki.Identity, error)) {
	if a.config.Overlay.Off || a.config.NATS != nil && len(a.config.Overlay.Seeds) == 0 {
		return
	}
	id, err := identity(ctx)
	if err != nil {
		return
	}
	options := memberOptions{a.config.Overlay, "", config.DefaultAgentOverlayPort, a.config.DataDir, id, a.log}
	if host, _, _ := net.SplitHostPort(a.config.Controller); loopback.Is(host) {
		options.host = host
	}
	m, err := startMember(options)
	for err != nil {
		a.log.Warn("cannot start the overlay; using only the direct path to the controller, and retrying", "error", err)
		if !sleep.For(ctx, startRetryInterval) {
			return
		}
		m, err = startMember(options)
	}
	defer m.Close()
	a.updateState(func() { a.member.Store(m) })
	m.tasks.Go(func() { m.watchTrust(m.VerifyPeers) })
	m.tasks.Go(func() { m.watchOverlay(250*time.Millisecond, func() { a.applyIntents(m) }) })
	<-ctx.Done()
}

// updateState calls change under mu, then updates the node's seeds, avoid flag and instances record.
func (a *Agent) updateState(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	m := a.member.Load()
	if m == nil {
		return
	}
	seeds := a.config.Overlay.Seeds
	if a.controllerSeed != "" {
		seeds = append(slices.Clip(seeds), a.controllerSeed)
	}
	m.SetSeeds(seeds)
	busy := slices.ContainsFunc(a.instances, func(in wire.Instance) bool { return in.Phase == wire.Busy })
	m.SetAvoid(a.outageExpected || busy && a.rebootsMachine())
	publishRecord(m, instancesTopic, a.instances)
}

// rebootsMachine reports whether a rejuvenation reboots the machine.
func (a *Agent) rebootsMachine() bool {
	return slices.ContainsFunc(a.config.Instances, func(in config.Instance) bool { return in.Reboot != nil })
}

func (a *Agent) applyIntents(m *member) {
	record := m.Record(ControllerName, intentsTopic(a.config.Name))
	if bytes.Equal(record, a.lastIntentsRecord) {
		return
	}
	a.lastIntentsRecord = record
	outageExpected := false
	for _, intent := range decodeRecord[Intents](record)[a.config.Name] {
		leaving := intent.State == fleet.Draining || intent.State == fleet.Rejuvenating
		outageExpected = outageExpected || intent.Failing || leaving && a.rebootsMachine()
	}
	a.updateState(func() { a.outageExpected = outageExpected })
}

// SetControllerSeed sets the seed address that the controller announced (Controller.Seed).
func (a *Agent) SetControllerSeed(seed string) {
	host, port, err := net.SplitHostPort(seed)
	if err != nil || host == "" && !a.hasDirectPath() {
		return
	}
	controllerHost, _, _ := net.SplitHostPort(a.config.Controller)
	a.updateState(func() { a.controllerSeed = net.JoinHostPort(cmp.Or(host, controllerHost), port) })
}

// PublishReport publishes the report's instances, unless only their samples changed. It does not block.
func (a *Agent) PublishReport(report wire.Report) {
	instances := slices.Clone(report.Instances)
	for i := range instances {
		instances[i].Sample, instances[i].LastEnd, instances[i].Findings = nil, nil, fleet.Findings{}
	}
	a.mu.Lock()
	same := reflect.DeepEqual(instances, a.instances)
	a.mu.Unlock()
	if !same {
		a.updateState(func() { a.instances = instances })
	}
}
