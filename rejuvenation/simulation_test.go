package rejuvenation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
	"panacea/predictor"
)

const (
	tick        = 250 * time.Millisecond
	memoryLimit = 1000 << 20
)

var epoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// A fakeInstance simulates one instance, with its agent and its state in the balancer.
type fakeInstance struct {
	View
	// lifetime is how long a run can serve before it crashes; zero is for ever.
	lifetime, servedFor time.Duration
	// slowAfter is how long a run can serve before it is slow; zero is for ever.
	slowAfter                                time.Duration
	initialMemory                            float64 // the memory of a new run
	readyAt                                  time.Time
	route                                    Route
	drainingSince                            time.Time
	agentOffline, unhealthy, rejectsCommands bool
	// unpredicted runs are slow with no forecast that says so.
	unpredicted bool
	// unchecked lasts for the first step of a new controller.
	unchecked bool
	requestModel
	// With backgroundJobs, runs leak without requests and never listen.
	backgroundJobs bool
	// pendingAction takes effect at exitAt, when the run has stopped.
	pendingAction wire.Action
	exitAt        time.Time
}

// A simulation drives a pool as the controller does, with fake agents and a fake balancer.
type simulation struct {
	now                   time.Time
	pool                  *Pool
	policy                Policy
	demand                Demand
	instances             map[string]*fakeInstance
	bootTime, inFlight    time.Duration
	stopTime, stopTimeout time.Duration
	// idle means that there are no requests. dependencyErrorRatio applies to every run.
	idle                 bool
	dependencyErrorRatio float64
	// release is how new runs behave.
	release        behavior
	frozen         bool
	slowDependency bool
	log            []string
	lastPID        int
}

func newSimulation() *simulation {
	return &simulation{
		now: epoch, pool: NewPool(epoch, PoolState{},
			nil), instances: map[string]*fakeInstance{}, bootTime: 2 * time.Second, inFlight: time.Second,
		policy: Policy{
			Mode: Automatic, Standby: 1, Budget: 1, Ramp: 2 * time.Second, Drain: 30 * time.Second,
			NoTargetTimeout: time.Minute, StartTimeout: 2 * time.Minute, Triggers: Triggers{Unhealthy: 30 * time.Second},
		},
	}
}

func (w *simulation) addInstance(id string, running bool) *fakeInstance {
	m := &fakeInstance{Name: id, Address: id + ":80", Phase: wire.Stopped, initialMemory: 100 << 20}
	if running {
		w.startRun(m)
		m.readyAt, m.Run.Started = w.now, m.Run.Started-StaleAfter.Milliseconds()
	}
	w.instances[id] = m
	return m
}

func (w *simulation) startRun(m *fakeInstance) {
	w.lastPID++
	m.requestModel, m.Probe = requestModel{behavior: w.release}, Probe{}
	m.Run, m.Phase, m.servedFor, m.readyAt = fleet.RunID{PID: w.lastPID,
		Started: w.now.UnixMilli()}, wire.Running, 0, w.now.Add(w.bootTime)
}

func (w *simulation) crashRun(m *fakeInstance) {
	m.LastEnd = &wire.End{Run: m.Run, Detail: "killed"}
	if m.pendingAction != "" {
		m.LastEnd.Ordered, m.LastEnd.Kill, m.pendingAction = true, fleet.KilledByOOM, ""
		m.LastEnd.StopMillis = (w.stopTime - m.exitAt.Sub(w.now)).Milliseconds()
	}
	w.startRun(m)
}

func (w *simulation) runFor(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); {
		w.step()
	}
}

func (w *simulation) step() {
	w.now = w.now.Add(tick)
	views := map[string]*View{}
	for _, id := range slices.Sorted(maps.Keys(w.instances)) {
		w.updateView(w.instances[id])
		views[id] = &w.instances[id].View
	}
	w.pool.Step(Input{Now: w.now, Policy: w.policy, Demand: w.demand, Views: views, StoreUnwritable: w.frozen})
	changes, _ := w.pool.Changes()
	for _, event := range changes.Events {
		mark := ""
		if event.Warning {
			mark = "!"
		}
		w.log = append(w.log, fmt.Sprintf("%s %s%s %s: %s", event.Time.Sub(epoch), mark, event.Kind, event.Instance,
			event.Message))
	}
	w.pool.MarkStored()
	routes, _ := w.pool.Routes()
	for _, route := range routes {
		m := w.instances[route.ID]
		if route.Mode == Drain && m.route.Mode != Drain {
			m.drainingSince = w.now
			if m.route.Mode != Serve {
				m.drainingSince = time.Time{}
			}
		}
		m.route = route
	}
	for _, inst := range w.pool.ProbeTargets() {
		m := w.instances[inst.ID]
		m.probeSentAt = cmp.Or(m.probeSentAt, w.now)
	}
	for _, command := range w.pool.TakeDueCommands() {
		w.executeCommand(w.instances[command.ID], command.Command)
	}
}

func (w *simulation) updateView(m *fakeInstance) {
	if m.pendingAction != "" && !w.now.Before(m.exitAt) {
		w.finishStop(m)
	}
	m.StopTimeoutMillis = w.stopTimeout.Milliseconds()
	routed := m.route.Run == m.Run && m.Phase == wire.Running
	serving := routed && m.route.Mode == Serve
	m.NewRequests = 0
	if w.policy.Worker || m.backgroundJobs {
		serving = m.Phase != wire.Stopped
	} else if serving && !w.idle {
		m.NewRequests = 25
	}
	if serving {
		m.servedFor += tick
	}
	if m.lifetime > 0 && m.servedFor >= m.lifetime ||
		m.exitAfter > 0 && w.now.Sub(time.UnixMilli(m.Run.Started)) >= m.exitAfter {
		w.crashRun(m)
		routed, serving = false, false
	}
	switch {
	case !routed || m.unchecked || m.backgroundJobs || w.now.Before(m.readyAt):
		m.Health, m.unchecked = fleet.Unchecked, false
	case m.unhealthy:
		m.Health = fleet.Unhealthy
	default:
		m.Health = fleet.Healthy
	}
	m.Drained = routed && m.route.Mode == Drain && (w.now.Sub(m.drainingSince) >= w.inFlight &&
		!w.now.Before(m.longRequestEnd) || !w.now.Before(m.route.Deadline))
	m.Fresh, m.Measured = !m.agentOffline, !m.agentOffline && m.Phase == wire.Running
	m.Sample, m.Forecast, m.Baseline[fleet.Memory] = &fleet.Sample{Time: w.now}, predictor.Forecast{}, m.initialMemory
	m.Sample.Use[fleet.Memory] = fleet.Use{Used: fleet.Known(m.initialMemory), Limit: fleet.Known(memoryLimit)}
	if m.lifetime > 0 && serving {
		left := m.lifetime - m.servedFor
		m.Sample.Use[fleet.Memory].Used.Value += (memoryLimit - m.initialMemory) * float64(m.servedFor) / float64(m.lifetime)
		m.Forecast.Crash = predictor.Estimate{Predicted: true, Median: left, Lower: left * 9 / 10, Cause: fleet.Memory}
	}
	if m.initialMemory > memoryLimit {
		m.Forecast.Crash = predictor.Estimate{Predicted: true, Cause: fleet.Memory}
	}
	w.updateSlowdown(m, serving)
	w.serveRequests(m)
}

func (w *simulation) updateSlowdown(m *fakeInstance, serving bool) {
	left := max(0, m.slowAfter-m.servedFor)
	if w.slowDependency {
		left = 0
	}
	slowFor := time.Duration(0)
	if serving && (w.slowDependency || m.slowAfter > 0) {
		m.Forecast.Threshold = predictor.Estimate{Predicted: !m.unpredicted, Median: left, Lower: left,
			Cause: fleet.Latency}
		if left == 0 {
			slowFor = m.SlowFor + tick
		}
	}
	m.SlowFor = slowFor
}

func (w *simulation) executeCommand(m *fakeInstance, command wire.Command) {
	switch {
	case m.agentOffline || command.Run != m.Run || command.Action == wire.AwaitDrain:
	case m.rejectsCommands:
		m.Problem = "permission denied"
	case m.Removed:
		delete(w.instances, m.Name)
	case command.Action == wire.Start:
		w.startRun(m)
	case w.stopTime > 0:
		m.pendingAction, m.Phase, m.exitAt = command.Action, wire.Busy, w.now.Add(min(w.stopTime, w.stopTimeout))
	default:
		m.pendingAction = command.Action
		w.finishStop(m)
	}
}

func (w *simulation) finishStop(m *fakeInstance) {
	m.LastEnd = &wire.End{Run: m.Run, Ordered: true, StopMillis: min(w.stopTime, w.stopTimeout).Milliseconds(),
		TimedOut: w.stopTime > w.stopTimeout}
	m.Phase = wire.Stopped
	if m.pendingAction == wire.Restart {
		w.startRun(m)
	}
	m.pendingAction = ""
}
