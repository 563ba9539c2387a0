package driver

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"panacea/agent/proc"
	"panacea/internal/sleep"
)

// The values of ExecMainCode, which are waitid(2)'s.
const (
	codeExited = 1
	codeKilled = 2
	codeDumped = 3
)

// systemdDriver forks systemctl, but only when a run begins or ends. That costs no resident memory, and
// works wherever systemctl does: with polkit or without, and with no D-Bus daemon.
type systemdDriver struct {
	unit   string
	user   bool
	worker bool
}

func (s systemdDriver) systemctl(ctx context.Context, timeout time.Duration, args ...string) (proc.Text, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if s.user {
		args = append(args, "--user")
	}
	cmd := exec.CommandContext(ctx, "systemctl", append(args, "--no-ask-password", "--", s.unit)...)
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = proc.Environ(), &stderr
	output, err := cmd.Output()
	if err != nil {
		if ctx.Err() != nil {
			err = fmt.Errorf("systemd did not respond within %s", timeout)
		} else if line, _, _ := strings.Cut(stderr.String(), "\n"); line != "" {
			err = fmt.Errorf("%w: %s", err, line)
		}
		return nil, fmt.Errorf("systemctl %s %s: %w", args[0], s.unit, err)
	}
	return output, nil
}

// showUnit returns the unit's properties and its live main process, if any. It polls while systemd still
// reports a process that has exited.
func (s systemdDriver) showUnit(ctx context.Context) (proc.Text, proc.ID, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	for {
		unit, err := s.systemctl(ctx, queryTimeout, "show",
			"--property=Id,MainPID,Result,ExecMainCode,ExecMainStatus,NRestarts,TriggeredBy,UpheldBy,KillSignal,ExecStop")
		pid := int(unit.Sum("MainPID="))
		if err != nil || pid == 0 {
			return unit, proc.ID{}, err
		}
		if main := proc.Identify(pid); main.PID != 0 {
			return unit, main, nil
		}
		if !sleep.For(ctx, pollInterval) {
			return unit, proc.ID{}, fmt.Errorf("cannot find process %d of %s", pid, s.unit)
		}
	}
}

func readProperty(unit proc.Text, name string) string {
	return string(bytes.TrimSpace(unit.After(name + "=")))
}

func (s systemdDriver) Find(ctx context.Context, _ proc.ID) (Service, error) {
	unit, main, err := s.showUnit(ctx)
	if main.PID == 0 {
		return Service{}, err
	}
	return Service{Main: main, Cgroup: readProperty(unit, "Id")}, nil
}

func (s systemdDriver) Start(ctx context.Context, last proc.ID) (Service, error) {
	// Reset the start rate limit, since the agent has its own backoff. This fails for a unit that is not
	// loaded.
	_, _ = s.systemctl(ctx, queryTimeout, "reset-failed")
	// The job mode keeps this from canceling a stop in progress, such as a shutdown.
	if _, err := s.systemctl(ctx, actionTimeout, "start", "--job-mode=fail"); err != nil {
		return Service{}, err
	}
	service, err := s.Find(ctx, last)
	if err == nil && service.Main.PID == 0 {
		err = fmt.Errorf("%s has no main process after its start: see `systemctl status %[1]s`", s.unit)
	}
	return service, err
}

func (s systemdDriver) Stop(ctx context.Context, request StopRequest) (timedOut bool, err error) {
	unit, current, err := s.showUnit(ctx)
	if err != nil || current.PID != 0 && current != request.Main {
		return false, err
	}
	deadline := time.Now().Add(request.Timeout)
	if s.worker && current.PID != 0 && readProperty(unit, "ExecStop") == "" {
		if err := s.drainWorker(ctx, request, unit); err != nil {
			return false, err
		}
	}
	if _, err := s.systemctl(ctx, queryTimeout, "stop", "--no-block"); err != nil {
		return false, err
	}
	// The minimum allows for systemctl's own latency.
	if _, err := s.systemctl(ctx, max(time.Until(deadline), time.Second), "stop"); err == nil {
		unit, _, _ = s.showUnit(ctx)
		return readProperty(unit, "Result") == "timeout", nil // the unit's TimeoutStopSec was shorter
	}
	if err := ctx.Err(); err != nil {
		return false, err
	}
	_, _ = s.systemctl(ctx, queryTimeout, "kill", "--signal=SIGKILL") // fails if it has just ended
	_, err = s.systemctl(ctx, actionTimeout, "stop")
	return true, err
}

// drainWorker signals only the main process, and waits for it. By default `systemctl stop` signals
// the processes that run the jobs too, and kills them after 90 s.
func (s systemdDriver) drainWorker(ctx context.Context, request StopRequest, unit proc.Text) error {
	if !request.Resumed {
		signal := cmp.Or(readProperty(unit, "KillSignal"), strconv.Itoa(int(syscall.SIGTERM)))
		if _, err := s.systemctl(ctx, queryTimeout, "kill", "--kill-who=main", "--signal="+signal); err != nil {
			return err
		}
	}
	_, err := waitForExit(ctx, request.Main, request.Timeout)
	return err
}

func (s systemdDriver) Exit(ctx context.Context, _ proc.ID) Exit {
	unit, _, err := s.showUnit(ctx)
	if err != nil {
		return Exit{}
	}
	return parseUnitExit(unit)
}

// parseUnitExit reads how a unit's last main process ended.
func parseUnitExit(unit proc.Text) Exit {
	result, status := readProperty(unit, "Result"), int(unit.Sum("ExecMainStatus="))
	exit := Exit{OutOfMemory: result == "oom-kill"}
	switch unit.Sum("ExecMainCode=") {
	case codeExited:
		exit.Known, exit.Status = true, status
	case codeKilled, codeDumped:
		exit.Known, exit.Signal = true, syscall.Signal(status)
	default:
		// systemd clears the exit status when it starts the unit again, or unloads it after a clean stop.
		// It counts the restarts that follow a failure, but not those for a socket or another unit.
		exit.StoppedExternally = result == "success" && readProperty(unit, "NRestarts") == "0" &&
			readProperty(unit, "TriggeredBy") == "" && readProperty(unit, "UpheldBy") == ""
	}
	return exit
}

func (systemdDriver) KillOrphans(context.Context, proc.ID, []proc.ID) error { return nil }
