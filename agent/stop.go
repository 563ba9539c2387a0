package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"panacea/agent/driver"
	"panacea/agent/proc"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/sleep"
	"panacea/internal/wire"
)

// oomPollInterval is how often the cgroup's OOM kill counter is read during a stop.
const oomPollInterval = 100 * time.Millisecond

// stopSettings are stored so that a run can be stopped after its removal from the config.
type stopSettings struct {
	StopTimeout config.Duration `json:"stop_timeout"`
	StopSignal  string          `json:"stop_signal,omitempty"`
	Worker      bool            `json:"worker,omitempty"`
}

func newStopSettings(c config.Instance) stopSettings {
	return stopSettings{c.StopTimeout, c.StopSignal, c.Worker}
}

// stopAndRecord stops the run in state and records how it ended. It returns false if the run is still active.
func (in *instance) stopAndRecord(ctx context.Context, state instanceState) bool {
	d := in.newDriver()
	request := driver.StopRequest{
		Main:    state.mainProcess(),
		Restart: state.Command.Action == wire.Restart && state.config.Reboot == nil,
	}
	if state.probe != nil {
		request.Processes = state.probe.Processes()
	}
	in.saveDependents(context.WithoutCancel(ctx), d)
	wasAlive, finishOOMWatch := state.mainProcess().Alive(), watchOOMKills(state)
	timedOut, err := in.stopRun(ctx, d, request)
	duration, oomKilled := time.Since(in.snapshot().StopStartedAt), finishOOMWatch()
	if errors.Is(err, context.Canceled) {
		return false // the next agent resumes the stop
	}
	if err != nil {
		in.reportError("stop", err)
		if state.mainProcess().Alive() {
			sleep.For(ctx, stopRetryDelay)
			in.updateAndPersist(func(state *instanceState) {
				state.Command, state.DesiredState, state.phase, state.StopStartedAt = nil, desiredUp, wire.Running, time.Time{}
			})
			return false
		}
	}
	exit := d.Exit(context.WithoutCancel(ctx), state.mainProcess())
	if state.probe != nil && !timedOut && !exit.StoppedExternally && exit.MayBeKilled() {
		oomKilled = oomKilled || state.probe.WasOOMKilled()
	}
	exit.OutOfMemory = exit.OutOfMemory || oomKilled
	end := describeStop(exit, timedOut, duration)
	if exit.Known && !exit.Graceful() && !timedOut && in.output.ReadKillCause() == fleet.KilledByOOM {
		end.Kill = fleet.KilledByOOM
	}
	end.Run, end.Evidence = state.Run, state.Evidence
	if !wasAlive { // it exited while no agent was running, so the duration is unknown
		end.StopMillis = 0
	}
	if state.Evidence != "" && state.config.Evidence != nil {
		_ = in.newEvidenceDir(state.config).enforceLimits(state.Evidence) // the service may have kept writing after the hook exited
	}
	in.log.Info("stopped", "run", state.Run, "duration", duration.Round(time.Millisecond), "detail", end.Detail)
	in.updateState(func(state *instanceState) {
		state.LastEnd, state.StopStartedAt = &end, time.Time{}
		state.probe, state.problem = nil, ""
		if state.Command.Action == wire.Restart {
			state.restartCount++
		}
	})
	return true
}

// stopRun calls d.Stop. A worker's stop can be long, so it is interrupted if ctx ends, and resumed
// without a second signal, which would abort the job.
func (in *instance) stopRun(ctx context.Context, d driver.Driver, request driver.StopRequest) (timedOut bool, err error) {
	state := in.snapshot()
	request.Timeout = state.StopTimeout.Std()
	if !state.Worker {
		ctx = context.WithoutCancel(ctx)
	}
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if state.Worker && !state.StopStartedAt.IsZero() {
		request.Resumed, request.Timeout = true, max(request.Timeout-time.Since(state.StopStartedAt), 0)
	} else {
		in.updateAndPersist(func(state *instanceState) { state.StopStartedAt = time.Now() })
	}
	timedOut, err = d.Stop(ctx, request)
	if err != nil && ctx.Err() != nil {
		return false, context.Canceled
	}
	return timedOut, err
}

// describeStop returns the End of an ordered stop. Detail is empty if the stop was clean.
func describeStop(exit driver.Exit, timedOut bool, duration time.Duration) wire.End {
	end := wire.End{Ordered: true, TimedOut: timedOut, StopMillis: max(duration.Milliseconds(), 1)}
	switch {
	case exit.OutOfMemory:
		end.Kill, end.Detail = fleet.KilledByOOM, "a process was killed for lack of memory while stopping"
	case timedOut:
		end.Kill = fleet.KilledBySignal
		end.Detail = fmt.Sprintf("killed by SIGKILL %s after the stop signal", fleet.FormatDuration(duration))
	case exit.Known && !exit.Graceful():
		end.Kill, end.Detail = exit.Kill(), exit.String()
	}
	return end
}

// watchOOMKills polls the run's cgroup until finish is called, since the cgroup is removed with the
// run. It detects the kill of a child whose parent then exits cleanly. The agent's own cgroup is
// shared with unrelated processes, so it is not watched.
func watchOOMKills(state instanceState) (finish func() (killed bool)) {
	sampler, main := state.probe, state.mainProcess()
	// Once a unit's or container's cgroup is removed, WasOOMKilled counts any kill on the host.
	isKilled := func() bool { return sampler.WasOOMKilled() && (state.Service.Cgroup == "" || main.Alive()) }
	runCgroups, _ := os.ReadFile(proc.Path(main.PID, "cgroup"))
	agentCgroups, _ := os.ReadFile("/proc/self/cgroup")
	if sampler == nil || len(runCgroups) == 0 || bytes.Equal(runCgroups, agentCgroups) {
		return func() bool { return false }
	}
	ctx, cancel := context.WithCancel(context.Background())
	var killed atomic.Bool
	var poller sync.WaitGroup
	poller.Go(func() {
		for sleep.For(ctx, oomPollInterval) && !killed.Load() {
			killed.Store(isKilled())
		}
	})
	return func() bool {
		cancel()
		poller.Wait()
		return killed.Load() || isKilled()
	}
}

// saveDependents stores, before a stop, the services that the stop propagates to.
func (in *instance) saveDependents(ctx context.Context, d driver.Driver) {
	manager, ok := d.(driver.DependentManager)
	if !ok {
		return
	}
	names, err := manager.ListDependents(ctx)
	if err != nil {
		in.log.Error("cannot list dependent units", "error", err)
	}
	in.updateAndPersist(func(state *instanceState) {
		state.Dependents = slices.Compact(slices.Sorted(slices.Values(append(names, state.Dependents...))))
	})
}

// startDependents starts the services that saveDependents stored.
func (in *instance) startDependents(ctx context.Context) {
	manager, ok := in.newDriver().(driver.DependentManager)
	names := in.snapshot().Dependents
	if !ok || len(names) == 0 {
		return
	}
	in.log.Info("starting dependent units", "units", names)
	if err := manager.StartDependents(context.WithoutCancel(ctx), names); err != nil {
		in.reportError("start dependent units", err)
	}
	in.updateAndPersist(func(state *instanceState) { state.Dependents = nil })
}
