package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"panacea/agent/proc"
	"panacea/internal/config"
	"panacea/internal/logfile"
	"panacea/internal/sleep"
	"panacea/internal/wire"
)

// RotateLogsCommand is the first argument with which the agent's executable runs RotateLogs.
const RotateLogsCommand = "rotate-logs"

const rotatorLockFile = "rotate-logs.lock"

// listLoggedInstances returns the names of the instances that have a log in dataDir.
func listLoggedInstances(dataDir string) (names []string) {
	entries, _ := os.ReadDir(filepath.Dir(config.InstanceLog(dataDir, "any"))) // missing until the first start
	for _, entry := range entries {
		if name, isLog := strings.CutSuffix(entry.Name(), ".log"); isLog {
			names = append(names, name)
		}
	}
	return names
}

func rotateLog(dataDir, name string, r record) error {
	return logfile.Rotate(config.InstanceLog(dataDir, name), int64(cmp.Or(r.LogSize, config.DefaultLogSize)))
}

// startStandbyRotator starts a shell that executes RotateLogs once this process has exited, however
// it exits. Until then the shell only blocks on a pipe, at a fraction of a Go process's memory.
// The caller keeps the returned pipe open until it exits.
func startStandbyRotator(dataDir string) (*os.File, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	readEnd, writeEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer readEnd.Close()
	cmd := exec.Command("/bin/sh", "-c", `read -r line; exec "$PANACEA_EXECUTABLE" `+RotateLogsCommand+` "$0"`, dataDir)
	cmd.Stdin, cmd.Dir, cmd.Env = readEnd, "/", append(proc.Environ(), "PANACEA_EXECUTABLE="+executable)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, writeEnd.Close())
	}
	return writeEnd, cmd.Process.Release()
}

// RotateLogs rotates the logs in dataDir while no agent does. It returns once an agent has locked
// dataDir, or no service is left.
func RotateLogs(ctx context.Context, dataDir string) {
	writer := findLogWriter(dataDir, listLoggedInstances(dataDir))
	if writer.PID == 0 {
		return
	}
	lock, err := os.OpenFile(filepath.Join(dataDir, rotatorLockFile), os.O_RDONLY|os.O_CREATE, 0o600)
	if err == nil { // a full disk must not prevent rotation
		defer lock.Close()
		// Agents that exit in quick succession each start a rotator.
		deadline := time.Now().Add(3 * wire.ReportInterval)
		for {
			err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
			if !errors.Is(err, unix.EWOULDBLOCK) {
				break
			}
			if time.Now().After(deadline) || !sleep.For(ctx, 100*time.Millisecond) {
				return
			}
		}
	}
	state := &store{dir: dataDir, log: slog.New(slog.DiscardHandler), records: map[string]record{}}
	_ = state.load() // without it, the default log_size applies
	for !isLocked(dataDir) {
		names := listLoggedInstances(dataDir)
		if !writer.Alive() {
			writer = findLogWriter(dataDir, names)
			if writer.PID == 0 {
				return
			}
		}
		for _, name := range names {
			_ = rotateLog(dataDir, name, state.records[name]) // retried in the next iteration
		}
		if !sleep.For(ctx, wire.ReportInterval) {
			return
		}
	}
}

// findLogWriter returns a process of any of the named instances, or the zero ID.
func findLogWriter(dataDir string, names []string) proc.ID {
	for _, name := range names {
		if processes, _ := proc.Tag(config.InstanceLog(dataDir, name)).FindProcesses(); len(processes) > 0 {
			return processes[0].ID
		}
	}
	return proc.ID{}
}

// HasRunningProcesses reports whether any process instance in dataDir is running.
func HasRunningProcesses(dataDir string) bool {
	dataDir, err := filepath.EvalSymlinks(dataDir)
	return err == nil && findLogWriter(dataDir, listLoggedInstances(dataDir)).PID != 0
}

// isLocked reports whether an agent holds the lock on dataDir.
func isLocked(dataDir string) bool {
	directory, err := os.Open(dataDir)
	if err != nil {
		return false
	}
	defer directory.Close()
	return errors.Is(unix.Flock(int(directory.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}
