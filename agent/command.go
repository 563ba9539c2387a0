package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"panacea/agent/driver"
	"panacea/agent/proc"
	"panacea/internal/sleep"
	"panacea/internal/wire"
)

const (
	// rebootTimeout is how long to wait for the machine to shut down before the service is started
	// again.
	rebootTimeout = 5 * time.Minute
	// stopRetryDelay rate-limits a failing command, which the controller resends every 2 seconds.
	stopRetryDelay = 5 * time.Second
)

// acceptCommand persists command if it applies, and reports whether it did. Each step of a command is
// idempotent.
func (in *instance) acceptCommand(command wire.Command) bool {
	if !in.snapshot().canAccept(command) {
		return false
	}
	in.log.Info("command accepted", "action", command.Action, "run", command.Run)
	in.restartDelay = 0
	// The controller stops resending a command once it sees Busy, so persist it before reporting Busy.
	next := in.snapshot().record
	next.DesiredState = desiredUp
	if command.Action == wire.Stop {
		next.DesiredState = desiredDown
	}
	if next.hasActiveRun() {
		next.Command = &command
	}
	in.store.put(in.name, next)
	in.updateState(func(state *instanceState) { state.record, state.phase, state.heap = next, wire.Busy, nil })
	return true
}

// executeCommand stops command's run. DesiredState then determines whether a new run starts.
func (in *instance) executeCommand(ctx context.Context, command wire.Command) {
	if command.Evidence {
		in.collectEvidence(ctx)
	}
	if state := in.snapshot(); state.hasActiveRun() && !in.stopAndRecord(ctx, state) {
		return
	}
	if reboot := in.snapshot().config.Reboot; reboot != nil && command.Action == wire.Restart {
		err := in.rebootMachine(ctx, reboot.Command)
		if ctx.Err() != nil {
			return // the next agent clears the command, or repeats it if the machine has not rebooted
		}
		in.reportError("reboot", err)
		problem := in.snapshot().problem
		in.updateAndPersist(func(state *instanceState) { state.Command = nil })
		in.startAfterDelay(ctx)
		in.updateState(func(state *instanceState) { state.problem = problem })
		return
	}
	in.updateAndPersist(func(state *instanceState) { state.Command = nil })
}

// rebootMachine returns only if ctx ends or the machine stays up.
func (in *instance) rebootMachine(ctx context.Context, command []string) error {
	in.updateAndPersist(func(*instanceState) {})
	in.log.Warn("rebooting the machine")
	variables := in.snapshot().config.Variables()
	path := filepath.Join(in.store.dir, "reboot")
	cmd := proc.Tag(path).Command(driver.Expand(command, variables), variables)
	if stderr, err := os.Create(path); err == nil { // a full disk must not stop the reboot
		defer stderr.Close()
		cmd.Stderr = stderr
	}
	if err := proc.Run(context.WithoutCancel(ctx), cmd, time.Minute); err != nil {
		stderr, _ := os.ReadFile(path)
		if line, _, _ := strings.Cut(string(stderr), "\n"); line != "" {
			err = fmt.Errorf("%w: %.200s", err, line)
		}
		return fmt.Errorf("%s: %w", command[0], err)
	}
	sleep.For(ctx, rebootTimeout)
	return errors.Join(ctx.Err(), fmt.Errorf("the machine is still up after %s", rebootTimeout))
}
