// Package driver starts and stops services: as processes, systemd units, Docker containers, or
// through an operator's commands.
package driver

import (
	"cmp"
	"context"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"panacea/agent/proc"
	"panacea/internal/config"
	"panacea/internal/fleet"
)

// Service is a running service. The zero value is none.
type Service struct {
	Main proc.ID `json:"main"`
	// Cgroup is part of the path of a cgroup that holds only this service, if it has one.
	Cgroup string `json:"cgroup,omitempty"`
	// Warning describes a hazard in how the service is set up.
	Warning string `json:"warning,omitempty"`
}

// A Driver controls one instance. It is stateless, so a new one can resume at any step. The parameter
// last is the previous main process, alive or not; it is zero if there was none since boot.
type Driver interface {
	// Find returns the service if it is running, whoever started it.
	Find(ctx context.Context, last proc.ID) (Service, error)
	// Start starts a service that Find did not find.
	Start(ctx context.Context, last proc.ID) (Service, error)
	// Stop ends a run and its whole process tree. timedOut reports that SIGKILL was needed.
	Stop(ctx context.Context, request StopRequest) (timedOut bool, err error)
	// Exit returns how a run ended, as far as that is known, and reaps its main process.
	Exit(ctx context.Context, main proc.ID) Exit
	// KillOrphans terminates the remaining processes of a run that exited unexpectedly.
	KillOrphans(ctx context.Context, main proc.ID, known []proc.ID) error
}

// StopRequest identifies the run to stop.
type StopRequest struct {
	Main proc.ID
	// Processes is the part of the process tree seen so far.
	Processes []proc.ID
	// Timeout is the time left until SIGKILL.
	Timeout time.Duration
	// Resumed means that an earlier agent has sent the stop signal to a worker.
	Resumed bool
	// Restart means that a start follows, so the driver may do both at once.
	Restart bool
}

// stopMethod is how the process and commands drivers signal a run.
type stopMethod struct {
	signal syscall.Signal
	worker bool
}

func (m stopMethod) stopTree(ctx context.Context, request StopRequest) (timedOut bool, err error) {
	options := proc.StopOptions{
		Signal: m.signal, Timeout: request.Timeout, RootsOnly: m.worker, AlreadySignaled: request.Resumed,
	}
	return proc.Stop(ctx, request.Main, request.Processes, options)
}

// waitForExit waits up to timeout for main to exit. It returns an error only if ctx ends.
func waitForExit(ctx context.Context, main proc.ID, timeout time.Duration) (exited bool, err error) {
	waitCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return main.Wait(waitCtx) == nil, ctx.Err()
}

// New returns the driver that an instance's config names. dataDir has no symbolic links.
func New(instance config.Instance, dataDir string) Driver {
	stopTimeout, variables := instance.StopTimeout.Std(), instance.Variables()
	logPath := config.InstanceLog(dataDir, instance.Name)
	signal, _ := config.ParseSignal(instance.StopSignal) // empty is the default
	method := stopMethod{cmp.Or(signal, syscall.SIGTERM), instance.Worker}
	switch {
	case instance.Systemd != nil:
		unit := config.Expand(instance.Systemd.Unit, variables)
		return systemdDriver{unit: unit, user: instance.Systemd.User, worker: instance.Worker}
	case instance.Docker != nil:
		return newDocker(instance.Docker.Socket, config.Expand(instance.Docker.Container, variables))
	case instance.Commands != nil:
		return commandsDriver{
			config: *instance.Commands, variables: variables, logPath: logPath,
			stopTimeout: stopTimeout, stopMethod: method,
		}
	default:
		return processDriver{
			config: *instance.Process, variables: variables, logPath: logPath,
			stopTimeout: stopTimeout, stopMethod: method,
		}
	}
}

// Exit is how a main process ended. The zero value is unknown.
type Exit struct {
	Known       bool
	Status      int
	Signal      syscall.Signal
	OutOfMemory bool
	// StoppedExternally means that it was stopped or restarted through systemd or Docker, outside
	// Panacea.
	StoppedExternally bool
}

// MayBeKilled reports whether SIGKILL may have ended the service, or the child of its wrapper script.
func (e Exit) MayBeKilled() bool {
	return !e.Known || e.Signal == unix.SIGKILL || e.Status == 128+int(unix.SIGKILL)
}

// Kill returns why the process was killed, or "" if it is not known to have been killed.
func (e Exit) Kill() fleet.KillCause {
	switch {
	case e.OutOfMemory:
		return fleet.KilledByOOM
	case e.Known && e.MayBeKilled():
		return fleet.KilledBySignal
	}
	return ""
}

// Graceful reports whether the process exited with status 0, on a stop signal, or by an external stop.
// Shells and JVMs exit with 128 plus the signal number.
func (e Exit) Graceful() bool {
	isStopSignal := func(s unix.Signal) bool { return s == unix.SIGTERM || s == unix.SIGINT || s == unix.SIGHUP }
	clean := e.Signal == 0 && e.Status == 0 || isStopSignal(e.Signal) || isStopSignal(unix.Signal(e.Status-128))
	return !e.OutOfMemory && (e.StoppedExternally || e.Known && clean)
}

func (e Exit) String() string {
	switch {
	case e.OutOfMemory:
		return "killed for lack of memory"
	case e.StoppedExternally:
		return "stopped or restarted outside Panacea"
	case !e.Known:
		return "main process exited"
	case e.Signal != 0:
		return "killed by " + unix.SignalName(e.Signal)
	default:
		return fmt.Sprintf("exit status %d", e.Status)
	}
}

// Expand replaces the variables in each of a command's arguments.
func Expand(command, variables []string) []string {
	args := make([]string, len(command))
	for i, arg := range command {
		args[i] = config.Expand(arg, variables)
	}
	return args
}
