package provisioner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"panacea/controller/scaling/provider"
	"panacea/internal/config"
	"panacea/internal/fleet"
)

const (
	bootTime     = 5 * time.Second
	joinTimeout  = 40 * time.Second
	callTimeout  = 10 * time.Second
	machineLimit = 12
)

type fault int

const (
	noFault           fault = iota
	faultReject             // fails with no effect
	faultPartial            // creates a machine that is down, and fails
	faultLostResponse       // takes full effect, but returns an error
	faultHang               // blocks until the timeout, with no effect
	faultDelayed            // blocks until the timeout, and takes effect later
	faultNoJoin             // succeeds, but the machine never joins
	faultCount
)

type vm struct {
	providerName      string
	joinTime          time.Time
	down, silent      bool
	stopped, reserved bool
	// terminationReason is set when the cloud itself has terminated the machine.
	terminationReason string
}

// testEnv simulates a cloud, a pool and a disk. It implements Site, and opens a fakeProvider for each
// spec.
type testEnv struct {
	*testing.T
	stop func()

	mu       sync.Mutex
	random   *rand.Rand
	disk     []byte
	diskFull bool
	config   *config.Provider
	needed   int
	byType   map[string]int
	warm     []Instance
	vms      map[string]*vm
	fault    func() fault
	// offline providers reject all calls, and unreachable partitions the controller from its machines.
	offline        map[string]bool
	unreachable    bool
	terminating    map[string]bool
	expelled       map[string]bool
	invited        map[string]bool
	creationCount  int
	problems       []string
	log            []string
	delayedCalls   sync.WaitGroup
	restoreTime    time.Time
	destroyRequest string
}

func newSpec(name string) config.ProviderSpec {
	return config.ProviderSpec{Plugin: &config.Plugin{Command: []string{name}}}
}

func newProviderConfig(name string) *config.Provider {
	return &config.Provider{
		ProviderSpec: newSpec(name), JoinTimeout: config.Duration(joinTimeout), CallTimeout: config.Duration(callTimeout),
	}
}

func runScenario(t *testing.T, seed uint64, scenario func(*testEnv)) {
	synctest.Test(t, func(t *testing.T) {
		env := &testEnv{
			T: t, stop: func() {}, random: rand.New(rand.NewPCG(seed, 0)),
			config: newProviderConfig("cloud"), disk: []byte("{}"),
			vms: map[string]*vm{"database": {providerName: "cloud", silent: true}}, fault: func() fault { return noFault },
			offline: map[string]bool{}, expelled: map[string]bool{}, invited: map[string]bool{},
		}
		defer func() {
			env.stop()
			env.delayedCalls.Wait()
			if t.Failed() {
				t.Logf("seed %d:\n%s", seed, strings.Join(env.log, "\n"))
			}
		}()
		env.restart()
		scenario(env)
	})
}

func (env *testEnv) loadInventory() (inventory Inventory) {
	if err := json.Unmarshal(env.disk, &inventory); err != nil {
		env.Error(err)
	}
	return inventory
}

// restart loses all that is not stored, as a crash does.
func (env *testEnv) restart() {
	env.stop()
	p := New(time.Now(), "web", env.loadInventory(), func() string { return fmt.Sprintf("%08x", env.random.Uint32()) })
	p.MarkRestored(time.Now(), env.restoreTime)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { Run(ctx, p, env) })
	env.stop = func() {
		cancel()
		running.Wait()
	}
}

// applyAndWait calls change under the mutex, and then advances the clock by d.
func (env *testEnv) applyAndWait(d time.Duration, change func()) {
	env.mu.Lock()
	change()
	env.mu.Unlock()
	synctest.Sleep(d)
}

// listOwnedMachines requires env.mu.
func (env *testEnv) listOwnedMachines() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(env.vms)), func(name string) bool { return name == "database" })
}

func (env *testEnv) assertMachines(machines int, events ...string) {
	env.Helper()
	env.mu.Lock()
	defer env.mu.Unlock()
	if len(env.listOwnedMachines()) != machines || len(env.loadInventory().Records) != machines || env.vms["database"] == nil {
		env.Errorf("expected %d machines and the database, found %v and inventory %s",
			machines, slices.Collect(maps.Keys(env.vms)), env.disk)
	}
	for _, event := range events {
		if !strings.Contains(strings.Join(append(env.log, env.problems...), "\n"), event) {
			env.Errorf("no event or problem contains %q", event)
		}
	}
}

func (env *testEnv) isServing(name string) bool {
	m := env.vms[name]
	return m != nil && !m.down && !m.silent && !env.unreachable &&
		!env.terminating[name] && !env.expelled[name] && !time.Now().Before(m.joinTime)
}

func (env *testEnv) Consult(p *Provisioner) PoolSnapshot {
	env.mu.Lock()
	defer env.mu.Unlock()
	c := PoolSnapshot{
		Now: time.Now(), Provider: env.config, Needed: env.needed, ByType: env.byType, Limit: machineLimit,
		Instances: slices.Clone(env.warm),
	}
	for _, name := range env.listOwnedMachines() {
		m, condition := env.vms[name], Usable
		switch {
		case m.reserved:
			condition = Reserved
		case !env.isServing(name):
			continue
		default:
			// The arbiter stops what it does not need.
			m.stopped = env.needed > 0 && len(c.Instances) >= env.needed
			if m.stopped {
				condition = Stopped
			}
			c.Serving = true
		}
		instanceType := strings.TrimPrefix(m.providerName, "cloud")
		c.Instances = append(c.Instances, Instance{Agent: name, Type: instanceType, Condition: condition})
	}
	p.Step(c)
	p.DestroyOrphan(env.destroyRequest)
	for name := range p.Terminating() {
		if env.isServing(name) && !env.vms[name].stopped {
			env.Errorf("%s is terminating while it serves", name)
		}
	}
	env.terminating, env.problems = p.Terminating(), p.Problems()
	return c
}

func (env *testEnv) Store(inventory Inventory) (err error) {
	env.mu.Lock()
	defer env.mu.Unlock()
	if env.diskFull {
		return errors.New("the disk is full")
	}
	env.disk, err = json.Marshal(inventory)
	return err
}

func (env *testEnv) Announce(events ...fleet.Event) {
	env.mu.Lock()
	defer env.mu.Unlock()
	for _, event := range events {
		env.log = append(env.log, time.Now().Format("04:05 ")+event.Message)
	}
}

func (env *testEnv) Invite(_ *config.Provider, machine Record) (string, error) {
	env.mu.Lock()
	defer env.mu.Unlock()
	if env.invited[machine.Name] {
		env.Errorf("%s is created twice", machine.Name)
	}
	env.invited[machine.Name] = true
	return "token for " + machine.Name, nil
}

func (env *testEnv) Expel(name string) error {
	env.mu.Lock()
	defer env.mu.Unlock()
	env.expelled[name] = true
	return nil
}

func (env *testEnv) Open(m config.ProviderSpec) provider.Provider {
	return fakeProvider{env, m.Plugin.Command[0]}
}

type fakeProvider struct {
	*testEnv
	name string
}

// simulateCall applies effect after a delay, or injects a fault. It checks that intent was stored first.
func (c fakeProvider) simulateCall(ctx context.Context, name string, intent Stage, effect func(fault)) error {
	c.mu.Lock()
	hasIntent := func(r Record) bool { return r.Name == name && r.Stage == intent }
	if intent != "" && !slices.ContainsFunc(c.loadInventory().Records, hasIntent) {
		c.Errorf("%s is not stored as %s", name, intent)
	}
	f := c.fault()
	if c.offline[c.name] {
		f = faultReject
	}
	c.mu.Unlock()
	apply := func(delay time.Duration) {
		time.Sleep(delay)
		c.mu.Lock()
		defer c.mu.Unlock()
		effect(f)
	}
	switch f {
	case faultReject:
		return errors.New("refused")
	case faultDelayed:
		c.delayedCalls.Go(func() { apply(3 * callTimeout) })
		fallthrough
	case faultHang:
		<-ctx.Done()
		return context.Cause(ctx)
	}
	apply(time.Second)
	if f == faultPartial || f == faultLostResponse {
		return errors.New("the connection broke")
	}
	return nil
}

func (c fakeProvider) Create(ctx context.Context, order provider.Order) error {
	c.mu.Lock()
	c.creationCount++
	c.mu.Unlock()
	return c.simulateCall(ctx, order.Name, Creating, func(f fault) {
		c.vms[order.Name] = &vm{
			providerName: c.name, joinTime: time.Now().Add(bootTime), down: f == faultPartial, silent: f == faultNoJoin,
		}
	})
}

// List returns every machine regardless of owner, as a faulty provider would.
func (c fakeProvider) List(ctx context.Context, _ string) ([]provider.Machine, error) {
	var machines []provider.Machine
	err := c.simulateCall(ctx, "", "", func(fault) {
		for _, name := range slices.Sorted(maps.Keys(c.vms)) {
			if c.vms[name].providerName == c.name {
				reason := c.vms[name].terminationReason
				machines = append(machines, provider.Machine{
					Name: name, Down: c.vms[name].down, Reason: reason, Terminated: reason != "",
				})
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return machines, nil
}

func (c fakeProvider) Destroy(ctx context.Context, _, name string) error {
	return c.simulateCall(ctx, name, Terminating, func(f fault) {
		if m := c.vms[name]; m != nil && m.providerName == c.name && f != faultPartial {
			delete(c.vms, name)
		}
	})
}
