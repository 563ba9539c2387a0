package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"time"

	"panacea/agent/proc"
	"panacea/internal/config"
	"panacea/internal/sleep"
)

const (
	pollInterval = 50 * time.Millisecond
	// mtimeTolerance allows for file systems that round timestamps.
	mtimeTolerance = 2 * time.Second
)

type commandsDriver struct {
	config      config.Commands
	variables   []string
	logPath     string
	stopTimeout time.Duration
	stopMethod
}

func (c commandsDriver) pidFile() string { return config.Expand(c.config.PIDFile, c.variables) }

func (c commandsDriver) Find(_ context.Context, last proc.ID) (Service, error) {
	if last.Alive() {
		return Service{Main: last}, nil
	}
	info, err := os.Stat(c.pidFile())
	if errors.Is(err, fs.ErrNotExist) {
		return Service{}, nil
	}
	var text proc.Text
	if err == nil {
		text, err = new(proc.Reader).Read(c.pidFile())
	}
	if err != nil {
		return Service{}, fmt.Errorf("read pid file: %w", err)
	}
	pid, _ := text.Field(0)
	main := proc.Identify(int(pid))
	// A process that started after the file was written has reused the pid.
	if main.PID <= 1 || main.PID == os.Getpid() || main.Started().After(info.ModTime().Add(mtimeTolerance)) {
		return Service{}, nil
	}
	return Service{Main: main}, nil
}

func (c commandsDriver) Start(ctx context.Context, last proc.ID) (Service, error) {
	timeout := c.config.StartTimeout.Std()
	// A start command launched by an agent that was killed may still be running.
	service, _ := c.pollPIDFile(ctx, timeout, func() bool {
		processes, _ := proc.Tag(c.logPath).FindProcesses()
		return slices.ContainsFunc(processes, func(b proc.TaggedProcess) bool { return b.Launched > last.Start })
	})
	if service.Main.PID != 0 {
		return service, nil
	}
	deadline := time.Now().Add(timeout)
	if err := c.runCommand(ctx, c.config.Start, c.variables, timeout); err != nil {
		return Service{}, fmt.Errorf("start command: %w (its output is in %s)", err, c.logPath)
	}
	service, err := c.pollPIDFile(ctx, time.Until(deadline), func() bool { return true })
	if err == nil && service.Main.PID == 0 {
		err = fmt.Errorf("%s names no running process %s after the start command", c.pidFile(), timeout)
	}
	return service, err
}

// pollPIDFile polls the pid file until it names a live process, timeout expires or shouldContinue
// returns false.
func (c commandsDriver) pollPIDFile(ctx context.Context, timeout time.Duration, shouldContinue func() bool) (Service, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		canRetry := shouldContinue()
		service, err := c.Find(ctx, proc.ID{})
		if service.Main.PID != 0 || !canRetry || !sleep.For(ctx, pollInterval) {
			return service, err
		}
	}
}

func (c commandsDriver) runCommand(ctx context.Context, command, variables []string, timeout time.Duration) error {
	cmd := proc.Tag(c.logPath).Command(Expand(command, variables), variables)
	cmd.Dir = config.Expand(c.config.Dir, variables)
	defer redirectOutput(cmd, c.logPath)()
	return proc.Run(ctx, cmd, timeout)
}

func (c commandsDriver) Stop(ctx context.Context, request StopRequest) (timedOut bool, err error) {
	if len(c.config.Stop) == 0 || !request.Main.Alive() || request.Resumed {
		return c.stopTree(ctx, request)
	}
	if request.Processes, err = proc.ListTree(request.Main, request.Processes); err != nil {
		return false, err
	}
	deadline := time.Now().Add(request.Timeout)
	variables := append(slices.Clone(c.variables), "PANACEA_PID="+strconv.Itoa(request.Main.PID))
	commandErr := c.runCommand(ctx, c.config.Stop, variables, request.Timeout)
	if commandErr == nil {
		_, _ = waitForExit(ctx, request.Main, time.Until(deadline)) // survivors are stopped below
	}
	if err := ctx.Err(); err != nil {
		return false, err
	}
	request.Timeout = time.Until(deadline)
	timedOut, err = c.stopTree(ctx, request)
	if err != nil {
		return timedOut, errors.Join(commandErr, err)
	}
	return timedOut, nil
}

func (c commandsDriver) KillOrphans(ctx context.Context, main proc.ID, known []proc.ID) error {
	// A daemon that upgrades itself transfers its workers to a new main process.
	if successor, err := c.Find(ctx, main); err != nil || successor.Main.PID != 0 {
		return err
	}
	return proc.Terminate(ctx, main, known, min(c.stopTimeout, time.Second))
}

func (commandsDriver) Exit(context.Context, proc.ID) Exit { return Exit{} }
