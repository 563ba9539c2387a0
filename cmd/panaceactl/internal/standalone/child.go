package standalone

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"panacea/agent/proc"
	"panacea/internal/sleep"
)

const (
	// stopGracePeriod is longer than a controller takes to finish its requests.
	stopGracePeriod = 40 * time.Second
	maxRestartDelay = 5 * time.Second
)

// A childProcess is a daemon that is restarted whenever it exits.
type childProcess struct {
	name, configPath string
	// recordPath stores its process ID, so that the next run can adopt or stop it if this process is killed.
	recordPath string
	// logPath receives its stderr, because this process's stderr may be blocked or closed.
	logPath string
	// env is appended to this process's environment.
	env     []string
	notices io.Writer
}

func newChild(name, dir, config string, notices io.Writer) childProcess {
	return childProcess{name: name, configPath: filepath.Join(dir, config),
		recordPath: filepath.Join(dir, name+".pid.json"), logPath: filepath.Join(dir, "logs", name+".log"), notices: notices}
}

type childRecord struct {
	Version int     `json:"version"`
	Boot    string  `json:"boot"`
	ID      proc.ID `json:"id"`
}

// findRunning returns the recorded daemon, which may have exited, or the zero ID.
func (c childProcess) findRunning() proc.ID {
	var record childRecord
	if data, err := os.ReadFile(c.recordPath); err != nil || json.Unmarshal(data, &record) != nil || record.Boot != proc.BootID() {
		return proc.ID{}
	}
	return record.ID
}

// terminate sends signals to the recorded daemon in order, waiting up to stopGracePeriod after each, until it
// exits.
func (c childProcess) terminate(signals ...syscall.Signal) {
	id := c.findRunning()
	for _, signal := range signals {
		ctx, cancel := context.WithTimeout(context.Background(), stopGracePeriod)
		if id.Alive() && id.Signal(signal) == nil {
			_ = id.Wait(ctx) // the next signal, or the new daemon's own error, follows
		}
		cancel()
	}
}

func (c childProcess) runOnce(ctx context.Context) error {
	if adopted := c.findRunning(); adopted.Alive() {
		defer os.Remove(c.recordPath)
		if adopted.Wait(ctx) != nil {
			c.terminate(syscall.SIGTERM, syscall.SIGKILL)
		}
		return errors.New("exit status unknown")
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	path := filepath.Join(filepath.Dir(self), c.name)
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("the executable must be in the same directory as panaceactl: %w", err)
	}
	cmd := exec.CommandContext(ctx, path, "--config", c.configPath, "--log-level", "error")
	cmd.Env = append(os.Environ(), c.env...)
	_ = os.MkdirAll(filepath.Dir(c.logPath), 0o700) // OpenFile fails too
	if log, err := os.OpenFile(c.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		defer log.Close()
		cmd.Stderr = log
	} else {
		cmd.Stderr = os.Stderr
	}
	// SIGINT must reach only this process, which controls the shutdown order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, stopGracePeriod
	id, err := proc.Start(cmd)
	if err != nil {
		return err
	}
	if data, err := json.Marshal(childRecord{Version: 1, Boot: proc.BootID(), ID: id}); err == nil {
		_ = renameio.WriteFile(c.recordPath, data, 0o600) // a full disk must not prevent the daemon from running
	}
	defer os.Remove(c.recordPath)
	if err := cmd.Wait(); err != nil {
		return err
	}
	return fmt.Errorf("%s", cmd.ProcessState)
}

// supervise runs and restarts the daemon until stop is called, which waits for it to exit. An exit before
// startup is canceled is passed to fail, because a retry would not succeed.
func (c childProcess) supervise(startup context.Context, fail func(error)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for delay := time.Duration(0); sleep.For(ctx, delay); {
			startedAt := time.Now()
			err := c.runOnce(ctx)
			if ctx.Err() != nil {
				return
			}
			if startup.Err() == nil {
				fail(fmt.Errorf("%s did not start: %w", c.name, err))
				return
			}
			fmt.Fprintf(c.notices, "panaceactl: %s exited (%v); restarting it\n", c.name, err)
			delay = min(2*delay+50*time.Millisecond, maxRestartDelay)
			if time.Since(startedAt) > time.Second {
				delay = 0
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
