package agent

import (
	"context"
	"fmt"
	"time"

	"panacea/agent/driver"
	"panacea/internal/config"
	"panacea/internal/wire"
)

// controllerTimeout is how long a process that was removed from the config waits for a command from the
// controller.
const controllerTimeout = time.Minute

// newRemovedInstance returns the instance of a process that was removed from the config. It is never
// restarted, and is reported only if it is running.
func (a *Agent) newRemovedInstance(name string, r record) *instance {
	in := a.newInstance(config.Instance{
		Name: name, Pool: r.Pool, Type: r.Type, Host: r.Host, Port: r.Port, Process: &config.Process{},
		Worker: r.Worker, StopSignal: r.StopSignal, StopTimeout: r.StopTimeout,
	}, r)
	in.state.phase, in.state.known, in.state.removed = wire.Running, r.Pool != "" && r.mainProcess().Alive(), true
	if r.Command != nil || !r.StopStartedAt.IsZero() {
		in.state.phase = wire.Busy
	}
	close(in.done)
	return in
}

func (in *instance) drainAndRemove(ctx context.Context) {
	if state := in.snapshot(); state.known && state.phase == wire.Running && !in.waitForDrain(ctx) {
		return
	}
	if err := in.remove(ctx); err != nil && ctx.Err() == nil {
		in.log.Error("cannot stop an instance that was removed from the config", "error", err)
	}
}

// waitForDrain returns false if ctx ended first.
func (in *instance) waitForDrain(ctx context.Context) bool {
	in.log.Info("config changed; the instance will stop once the controller has drained it")
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		if in.snapshot().mainProcess().Wait(running) == nil {
			cancel()
		}
	}()
	if !waitForStopCommand(running, in.commands) {
		in.log.Warn("stopping without a drain: no command from the controller", "timeout", controllerTimeout)
	}
	if ctx.Err() != nil {
		return false
	}
	in.updateState(func(state *instanceState) { state.phase = wire.Busy })
	return true
}

// waitForStopCommand returns false after controllerTimeout without a command. wire.AwaitDrain resets
// that timeout.
func waitForStopCommand(ctx context.Context, commands <-chan wire.Command) bool {
	for {
		select {
		case command := <-commands:
			if command.Action != wire.AwaitDrain {
				return true
			}
		case <-ctx.Done():
			return true
		case <-time.After(controllerTimeout):
			return false
		}
	}
}

// remove deletes the instance's record, after stopping it if it is a process or has a commands config.
func (in *instance) remove(ctx context.Context) error {
	if state := in.snapshot(); state.Target == processTarget || state.config.Commands != nil {
		d := in.newDriver()
		timedOut, err := in.stopRun(ctx, d, driver.StopRequest{Main: state.mainProcess()})
		if err != nil {
			return fmt.Errorf("stop %s: %w", in.name, err)
		}
		if timedOut {
			in.log.Warn("killed by SIGKILL", "stop_timeout", state.StopTimeout.Std())
		}
		d.Exit(ctx, state.mainProcess())
	}
	in.log.Info("removed")
	in.store.remove(in.name)
	return nil
}
