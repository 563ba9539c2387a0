package pool

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"panacea/controller/registry"
	"panacea/controller/scaling"
	"panacea/controller/state"
	"panacea/controller/store"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/wire"
	"panacea/predictor/perf"
	"panacea/rejuvenation"
)

var (
	simSteps     = flag.Int("sim.steps", 20_000, "how many steps to simulate in all")
	simFirstSeed = flag.Uint64("sim.seed", 1, "the first simulation's seed")
)

const (
	simTick = settledStepInterval
	// A simulation has faults for simFaultDuration, and must then recover within simRecoveryTimeout.
	simFaultDuration   = 15 * time.Minute
	simRecoveryTimeout = 5 * time.Minute
)

var simEpoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// TestSimulation runs the real registry, forecasts, arbiter and store against simulated agents, services and a
// simulated balancer, under random faults. sim_invariants_test.go has the invariants.
func TestSimulation(t *testing.T) {
	count := map[string]int{}
	for seed := *simFirstSeed; count["steps"] < *simSteps && !t.Failed(); seed++ {
		w := newSimulation(t, seed, count)
		for !w.done && !t.Failed() {
			// Each controller process gets a bubble, so that its clock may start anywhere.
			synctest.Test(t, w.runController)
		}
		if err := os.RemoveAll(w.dir); err != nil {
			t.Error(err)
		}
		count["simulations"]++
	}
	for _, name := range slices.Sorted(maps.Keys(count)) {
		t.Logf("%10d %s", count[name], name)
	}
	if count["planned endings"] == 0 && count["simulations"] > 1 {
		t.Error("nothing was ever rejuvenated")
	}
	if count["simulations"] > 2 && min(count["start orders"], count["stop orders"]) == 0 {
		t.Error("changes of demand never both stopped and started an instance")
	}
}

type simulation struct {
	t        *testing.T
	seed     uint64
	random   *rand.Rand
	count    map[string]int
	eventLog []string
	dir      string
	config   config.Pool
	active   int
	boot     time.Duration

	now      time.Duration
	done     bool
	pids     int
	agents   []*simAgent
	services map[string]*service
	reports  messageQueue[wire.Report]
	commands messageQueue[wire.Command]
	// demand is the scaler's desired active count, or zero before the first change.
	demand int

	// pool is nil while the controller is down.
	pool     *Pool
	pools    Set
	registry *registry.Registry
	balancer *simBalancer
	skew     time.Duration

	faulty, hadFaults, crashed, crashInWrite bool
	stormUntil, frozenUntil, diskFullUntil   time.Duration

	// The state that the invariants are checked against.
	stored     map[string]rejuvenation.Intent
	decided    map[fleet.RunID]bool
	cordoned   map[string]bool
	reportedAt map[*simAgent]time.Duration
	stalledFor time.Duration
}

// newSimulation generates a random pool. One simulation in four has no faults, and must have no crash or refusal.
func newSimulation(t *testing.T, seed uint64, count map[string]int) *simulation {
	// A file system in memory makes the store's thousands of syncs free.
	dir, err := os.MkdirTemp("/dev/shm", "panacea-simulation")
	if err != nil {
		t.Fatal(err)
	}
	w := &simulation{
		t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), count: count, dir: dir, faulty: seed%4 != 0,
		services: map[string]*service{}, reports: messageQueue[wire.Report]{}, commands: messageQueue[wire.Command]{},
		stored: map[string]rejuvenation.Intent{}, decided: map[fleet.RunID]bool{}, cordoned: map[string]bool{}, reportedAt: map[*simAgent]time.Duration{},
	}
	w.balancer = &simBalancer{simulation: w}
	w.active, w.boot = 1+w.random.IntN(4), w.randomDuration(simTick, 8*time.Second)
	standby := w.random.IntN(3)
	budget := 1 + w.random.IntN(2)
	if standby > 0 {
		budget = w.random.IntN(3)
	}
	w.configure(fmt.Sprintf("{name: web, listen: ':80', active: %d, standby: %d, budget: %d}", w.active, standby, budget))
	life := w.randomDuration(3*time.Minute, 8*time.Minute)
	for i := range w.active + standby {
		if i == 0 || w.random.IntN(3) > 0 {
			w.agents = append(w.agents, &simAgent{name: fmt.Sprint("vm", i)})
		}
		a, name := w.agents[len(w.agents)-1], fmt.Sprint("web", i)
		s := &service{id: fleet.InstanceID(a.name, name), agent: a, report: wire.Instance{Name: name, Pool: "web", Address: name + ":80"}}
		s.leak = (simMemoryLimit - simMemoryFloor) / float64(life/simTick*simBatch) * float64(w.active)
		a.services, w.services[s.id] = append(a.services, s), s
		w.startService(s)
		s.readyAt = 0
	}
	return w
}

func (w *simulation) configure(pool string) {
	path := filepath.Join(w.dir, "controller.yaml")
	w.must(os.WriteFile(path, fmt.Appendf(nil, "site: test\ndata_dir: %s\npools: [%s]\n", w.dir, pool), 0o600))
	c, err := config.LoadController(path)
	w.must(err)
	w.config = c.Pools[0]
	w.logEvent("%s, boot %s", pool, w.boot)
}

// runController simulates one controller process, and the downtime until the next.
func (w *simulation) runController(t *testing.T) {
	w.t = t
	time.Sleep(time.Until(simEpoch.Add(w.now + w.skew)))
	disk, err := store.Open(w.dir)
	w.must(err)
	defer disk.Close()
	w.registry = registry.New()
	deps := newDependencies(simStore{disk, w})
	deps.Agents, deps.Sessions = simAgentServer{simulation: w}, w.registry
	w.pool, err = New("web", deps)
	w.must(err)
	w.pool.configure(Settings{Config: w.config, Balancer: w.balancer}, runInline)
	w.pool.resumeTraces(w.pool.loadLiveTraces())
	w.pools.Replace(map[string]*Pool{"web": w.pool})
	for _, a := range w.agents {
		w.reportedAt[a] = w.now
	}
	for w.crashed = false; !w.crashed && !w.done; {
		w.step()
	}
	w.pool, w.balancer, w.stalledFor, w.frozenUntil = nil, &simBalancer{simulation: w}, 0, 0
	for back := w.now + w.randomDuration(0, 20*time.Second); w.now < back && !w.done; clear(w.reports) {
		w.step()
	}
	if w.random.IntN(3) == 0 {
		w.skew += w.randomDuration(-time.Hour, time.Hour)
		w.count["controller clock jumps"]++
		w.logEvent("the controller's clock is now out by %s", w.skew)
	}
}

func (w *simulation) step() {
	time.Sleep(simTick)
	w.now += simTick
	w.count["steps"]++
	w.injectFault()
	for _, a := range w.agents {
		w.runAgent(a)
	}
	if w.pool == nil || w.now < w.frozenUntil {
		return
	}
	for _, a := range w.agents {
		for _, report := range w.reports.due(w.now, a) {
			w.deliverReport(a, report)
		}
	}
	w.applyDemand()
	w.pool.step(time.Now())
	if w.crashed {
		return
	}
	w.checkAcknowledged()
	w.checkDemand()
	w.balancer.serveLoad()
	if w.now >= simFaultDuration {
		w.checkRecovery()
	}
}

// applyDemand replaces the scaler's goroutine, which sends its decision for the next step.
func (w *simulation) applyDemand() {
	if w.demand > 0 {
		w.pool.scaling = &Scaling{Decision: scaling.Decision{Counts: perf.Counts{w.demand}}}
	}
}

// deliverReport copies the samples, as decoding would.
func (w *simulation) deliverReport(a *simAgent, report wire.Report) {
	report.Instances = slices.Clone(report.Instances)
	for i, inst := range report.Instances {
		if inst.Sample != nil {
			report.Instances[i].Sample = new(*inst.Sample)
		}
	}
	w.reportedAt[a] = w.now
	if admitted, _ := w.registry.Admit(time.Now(), a.name, report); admitted {
		w.pools.Deliver(time.Now(), a.name, report)
	}
}

func (w *simulation) checkRecovery() {
	w.faulty, w.crashInWrite = false, false
	for _, inst := range w.pool.arbiter.Instances() {
		if inst.Operation.Goal == rejuvenation.Cordon {
			w.release(inst.ID)
		}
	}
	w.done = w.now > simFaultDuration+2*time.Minute && w.isRecovered()
	if !w.done && w.now > simFaultDuration+simRecoveryTimeout {
		w.fail("the pool has not recovered %s after the last fault", simRecoveryTimeout)
	}
}

var errSimulated = errors.New("no space left on device")

// save may kill the controller just before or just after the write.
func (w *simulation) save(disk *store.Store, pool string, changes rejuvenation.Changes) error {
	if w.crashed || w.now < w.diskFullUntil {
		return errSimulated
	}
	w.crashed, w.crashInWrite = w.crashInWrite, false
	if w.crashed && w.random.IntN(2) == 0 {
		return errSimulated
	}
	for _, event := range changes.Events {
		w.logEvent("%s %s: %s", event.Kind, event.Instance, event.Message)
	}
	w.checkChanges(changes)
	return disk.SavePool(pool, changes)
}

// simStore injects the simulation's faults into the writes of a pool's changes.
type simStore struct {
	*store.Store
	simulation *simulation
}

func (s simStore) Apply(command state.Command) error {
	if save, ok := command.(state.SavePool); ok {
		return s.simulation.save(s.Store, save.Pool, save.Changes)
	}
	return s.Store.Apply(command)
}

// simAgentServer sends commands through the simulated network.
type simAgentServer struct {
	fakeSite
	simulation *simulation
}

func (s simAgentServer) Send(agent string, command wire.Command) error {
	w := s.simulation
	if id := fleet.InstanceID(agent, command.Instance); !w.crashed {
		w.logEvent("order: %s %s", command.Action, id)
		w.count[string(command.Action)+" orders"]++
		w.checkCommand(id, command)
		sendMessage(w, w.commands, w.services[id].agent, command)
	}
	return nil
}

func (w *simulation) logEvent(format string, args ...any) {
	w.eventLog = append(w.eventLog, fmt.Sprintf("%8s ", w.now)+fmt.Sprintf(format, args...))
}

func (w *simulation) must(err error) {
	if err != nil {
		w.t.Fatal(err)
	}
}

// fail ignores what a controller does after its simulated crash.
func (w *simulation) fail(format string, args ...any) {
	if w.done || w.crashed && w.pool != nil {
		return
	}
	w.done = true
	w.t.Errorf("-sim.seed %d, at %s: %s\n%s\n...\n%s", w.seed, w.now, fmt.Sprintf(format, args...),
		w.eventLog[0], strings.Join(w.eventLog[max(1, len(w.eventLog)-40):], "\n"))
}
