package agent

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"panacea/agent/driver"
	"panacea/agent/probe"
	"panacea/agent/proc"
	"panacea/internal/backoff"
	"panacea/internal/config"
	"panacea/internal/crashlog"
	"panacea/internal/fleet"
	"panacea/internal/wire"
)

const (
	initialRestartDelay = 100 * time.Millisecond
	maxRestartDelay     = 30 * time.Second
	// A run that lasts stableRunDuration resets the backoff.
	stableRunDuration = 10 * time.Second
	// externalStartPollInterval is how often a stopped instance is checked for a start outside Panacea.
	externalStartPollInterval = 5 * time.Second
	// exitQueryTimeout is how long the report of a crash waits for its cause. It is long because the
	// balancer does not wait for the report, and systemd and Docker respond slowly under memory
	// pressure.
	exitQueryTimeout = 15 * time.Second
)

// An instance is supervised by one goroutine, which is its only writer.
type instance struct {
	name          string
	store         *store
	log           *slog.Logger
	requestReport func()
	ports         *portRegistry
	commands      chan wire.Command
	cancel        context.CancelFunc
	done          chan struct{}

	// restartDelay is the backoff before the next start.
	restartDelay time.Duration
	// output is the part of the log that the current run has written.
	output crashlog.Log

	mu    sync.Mutex
	state instanceState
}

// An instanceState is the mutable state of an instance. snapshot returns a consistent copy.
type instanceState struct {
	record
	config  config.Instance
	phase   wire.Phase
	problem string
	// known is false, and the instance is not reported, until the agent has a stored run or has searched
	// for one.
	known bool
	// removed is set for a process that was removed from the config. It has no probe.
	removed bool
	// probe and heap are nil unless hasActiveRun.
	probe *probe.Service
	heap  *heapMonitor
	// reservedPort is the port of a run that is being started.
	reservedPort int
	// health is set only for a worker.
	health workerHealth
	// crashCount and restartCount count from the start of this agent.
	crashCount, restartCount int
}

func (in *instance) snapshot() instanceState {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.state
}

// updateState applies edit to the state and requests a report.
func (in *instance) updateState(edit func(*instanceState)) {
	in.mu.Lock()
	edit(&in.state)
	in.mu.Unlock()
	in.requestReport()
}

// updateAndPersist calls updateState, then stores the record for the next agent.
func (in *instance) updateAndPersist(edit func(*instanceState)) {
	in.updateState(edit)
	in.store.put(in.name, in.snapshot().record)
}

func (in *instance) newDriver() driver.Driver { return driver.New(in.snapshot().config, in.store.dir) }

// canAccept reports whether command applies to the current run and phase. A start command does not
// shorten a backoff.
func (state instanceState) canAccept(command wire.Command) bool {
	if command.Run != state.Run {
		return false
	}
	switch command.Action {
	case wire.Start:
		return state.phase == wire.Stopped
	case wire.Stop:
		return state.phase == wire.Running || state.phase == wire.Exited
	case wire.Restart:
		return state.phase == wire.Running || state.phase == wire.Stopped
	}
	return false
}

func (state instanceState) shouldRun() bool {
	return state.DesiredState == desiredUp || state.DesiredState == desiredUnset && !state.config.OnDemand
}

func (in *instance) enqueueCommand(command wire.Command) {
	state := in.snapshot()
	if command.Action == wire.CollectGarbage && command.Run == state.Run && state.probe != nil {
		state.probe.RequestCollection()
	}
	if state.canAccept(command) || state.removed && command.Action == wire.AwaitDrain && command.Run == state.Run {
		select {
		case in.commands <- command:
		default:
		}
	}
}

// supervise runs the instance's state machine. It returns when ctx ends, after completing a restart in
// progress.
func (in *instance) supervise(ctx context.Context) {
	defer close(in.done)
	in.resetCrashLog()
	in.recoverState(ctx)
	in.updateState(func(state *instanceState) {
		state.known = true
		if state.Command == nil && !state.hasActiveRun() && !state.shouldRun() {
			state.phase = wire.Stopped
		}
	})
	for {
		state := in.snapshot()
		// A reboot or a worker's stop can be long, so the next agent resumes it.
		isResumable := state.Command != nil && (state.config.Reboot != nil || state.Worker)
		switch {
		case ctx.Err() != nil && (state.phase != wire.Busy || isResumable):
			return
		case state.Command != nil:
			in.executeCommand(ctx, *state.Command)
		case state.hasActiveRun():
			in.monitorRun(ctx)
		case state.shouldRun():
			in.startAfterDelay(ctx)
		default:
			in.waitWhileStopped(ctx)
		}
	}
}

// recoverState reconciles the stored record with what happened while no agent was running.
func (in *instance) recoverState(ctx context.Context) {
	state := in.snapshot()
	if state.mainProcess().Alive() {
		in.log.Info("adopted", "run", state.Run)
		in.updateState(func(state *instanceState) {
			state.probe = probe.NewService(state.Service.Main, state.Service.Cgroup)
			if state.Command == nil {
				state.phase = wire.Running
			}
		})
		return
	}
	successor, _ := in.newDriver().Find(ctx, state.mainProcess()) // startAfterDelay or waitWhileStopped reports the error
	rebooted := state.Boot != proc.BootID()
	if state.Command != nil && successor.Main.PID == 0 && !rebooted {
		return
	}
	if state.hasActiveRun() {
		in.updateAndPersist(func(state *instanceState) {
			end := wire.End{
				Run: state.Run, Ordered: state.Command != nil, Evidence: state.Evidence,
				Detail: "exited while no agent was running",
			}
			if rebooted {
				end.Detail = "the machine restarted"
			}
			state.LastEnd = &end
		})
	}
	in.updateState(func(state *instanceState) { state.Command = nil })
	if successor.Main.PID != 0 {
		in.beginRun(successor, "adopted")
	}
}

func (in *instance) beginRun(service driver.Service, logMessage string) {
	run := fleet.RunID{PID: service.Main.PID, Started: service.Main.Started().UnixMilli()}
	sampler := probe.NewService(service.Main, service.Cgroup)
	in.log.Info(logMessage, "run", run)
	in.updateAndPersist(func(state *instanceState) {
		state.Run, state.Boot, state.Service, state.Evidence = run, proc.BootID(), service, ""
		state.Port, state.placement = cmp.Or(state.reservedPort, state.config.Port), newPlacement(state.config)
		state.DesiredState, state.phase, state.probe, state.problem = desiredUp, wire.Running, sampler, ""
		state.StopStartedAt, state.health, state.WasHealthy = time.Time{}, workerHealth{}, false
	})
}

// monitorRun returns when the run has crashed, a command is accepted, or ctx ends.
func (in *instance) monitorRun(ctx context.Context) {
	in.startDependents(ctx)
	state := in.snapshot()
	watchCtx, cancel := context.WithCancel(ctx)
	var monitors sync.WaitGroup
	defer monitors.Wait()
	defer cancel()
	ended := make(chan struct{})
	monitors.Go(func() {
		if state.mainProcess().Wait(watchCtx) == nil {
			close(ended)
		}
	})
	if state.Worker {
		monitors.Go(func() { in.monitorHealth(watchCtx) })
	}
	if state.config.HeapMetrics != "" {
		heap := new(heapMonitor)
		in.updateState(func(state *instanceState) { state.heap = heap })
		monitors.Go(func() { heap.run(watchCtx, state.config, state.Port) })
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ended:
			cancel()
			in.handleCrash(context.WithoutCancel(ctx))
			return
		case command := <-in.commands:
			if !state.mainProcess().Alive() {
				continue
			}
			if accepted := in.acceptCommand(command); accepted {
				return
			}
		}
	}
}

func (in *instance) handleCrash(ctx context.Context) {
	state, d := in.snapshot(), in.newDriver()
	killed := state.probe.WasOOMKilled() // read first, since the cgroup is about to be removed
	exitCtx, cancel := context.WithTimeout(ctx, exitQueryTimeout)
	defer cancel()
	exit := d.Exit(exitCtx, state.mainProcess())
	exit.OutOfMemory = exit.OutOfMemory || killed && exit.MayBeKilled()
	kill := cmp.Or(exit.Kill(), in.output.ReadKillCause())
	uptime := time.Since(state.mainProcess().Started())
	if uptime >= stableRunDuration {
		in.restartDelay = 0
	}
	in.increaseBackoff()
	in.log.Warn("crashed", "run", state.Run, "cause", exit.String(),
		"uptime", uptime.Round(time.Millisecond), "restart_in", in.restartDelay)
	in.updateAndPersist(func(state *instanceState) {
		state.LastEnd = &wire.End{Run: state.Run, Graceful: exit.Graceful(), Kill: kill, Detail: exit.String()}
		state.phase, state.probe, state.heap = wire.Exited, nil, nil
		state.crashCount++
	})
	if err := d.KillOrphans(ctx, state.mainProcess(), state.probe.Processes()); err != nil {
		in.reportError("kill orphaned processes", err)
	}
}

func (in *instance) resetCrashLog() {
	in.output = crashlog.OpenAtEnd(config.InstanceLog(in.store.dir, in.name))
}

func (in *instance) increaseBackoff() {
	in.restartDelay = backoff.Next(in.restartDelay, initialRestartDelay, maxRestartDelay)
}

func (in *instance) reportError(step string, err error) {
	in.log.Error("cannot "+step, "error", err)
	in.updateState(func(state *instanceState) { state.problem = step + ": " + err.Error() })
}

// waitForDelay waits for d. It returns false if a command was accepted or ctx ended first.
func (in *instance) waitForDelay(ctx context.Context, d time.Duration) bool {
	for timer := time.After(d); ; {
		select {
		case <-timer:
			return true
		case <-ctx.Done():
			return false
		case command := <-in.commands:
			if in.acceptCommand(command) {
				return false
			}
		}
	}
}

func (in *instance) startAfterDelay(ctx context.Context) {
	if in.snapshot().phase == wire.Exited && !in.waitForDelay(ctx, in.restartDelay) {
		return
	}
	ctx = context.WithoutCancel(ctx)
	in.resetCrashLog()
	instanceConfig, last, logMessage := in.snapshot().config, in.snapshot().mainProcess(), "adopted"
	service, err := in.newDriver().Find(ctx, last)
	if err == nil && service.Main.PID == 0 {
		instanceConfig.Port, err = in.reservePort()
		if err == nil {
			service, err = driver.New(instanceConfig, in.store.dir).Start(ctx, last)
			logMessage = "started"
		}
	}
	defer in.updateState(func(state *instanceState) { state.reservedPort = 0 })
	if err != nil {
		in.increaseBackoff()
		in.reportError("start", err)
		in.updateState(func(state *instanceState) { state.phase = wire.Exited })
		return
	}
	in.beginRun(service, logMessage)
}

// waitWhileStopped waits for a start command for one poll interval, then adopts a service that was
// started externally.
func (in *instance) waitWhileStopped(ctx context.Context) {
	if in.snapshot().phase != wire.Stopped {
		in.updateState(func(state *instanceState) { state.phase = wire.Stopped })
	}
	if !in.waitForDelay(ctx, externalStartPollInterval) || in.snapshot().Target == processTarget {
		return
	}
	if service, _ := in.newDriver().Find(ctx, proc.ID{}); service.Main.PID != 0 {
		in.beginRun(service, "adopted")
	}
}

func (state instanceState) effectivePort() int {
	if state.hasActiveRun() {
		return cmp.Or(state.Port, state.config.Port)
	}
	return state.config.Port
}
