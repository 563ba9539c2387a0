package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"panacea/agent/driver"
	"panacea/agent/proc"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/sleep"
	"panacea/internal/wire"
)

const (
	stateVersion = 1
	// lockTimeout allows for a previous agent that is still exiting.
	lockTimeout = time.Second
)

// A desiredState is the target of the last start or stop command.
type desiredState string

const (
	desiredUnset desiredState = ""
	desiredUp    desiredState = "up"
	desiredDown  desiredState = "down"
)

// A record is the persistent state from which the next agent resumes supervising an instance.
type record struct {
	// Target identifies the driver and its unit, container or pid file. The record is discarded if the
	// config's differs.
	Target string `json:"target"`
	stopSettings
	// LogSize is for RotateLogs, which has no config.
	LogSize      config.Size  `json:"log_size,omitempty"`
	DesiredState desiredState `json:"wish,omitempty"`
	// Command is stored before its first step, and cleared when its run has ended.
	Command *wire.Command `json:"order,omitempty"`
	// StopStartedAt is when the stop signal was sent to the current run.
	StopStartedAt time.Time `json:"stop_started_at,omitzero"`
	// WasHealthy is set once the current run of a worker has been healthy.
	WasHealthy bool `json:"was_healthy,omitempty"`
	// Dependents are the systemd units that were stopped with the service, to start after it.
	Dependents []string `json:"dependents,omitempty"`
	// Previous is the instance's identity before its last rename or move to another pool.
	Previous wire.Identity `json:"previous,omitzero"`

	// These describe the current run, or the last one.
	Run     fleet.RunID    `json:"run"`
	Boot    string         `json:"boot,omitempty"`
	Service driver.Service `json:"service"`
	Port    int            `json:"port,omitempty"`
	placement
	// Evidence is set before the hook starts, so that it runs once at most.
	Evidence string `json:"evidence,omitempty"`

	LastEnd *wire.End `json:"last_end,omitempty"`
}

// A placement is stored so that a run can be drained after its removal from the config.
type placement struct {
	Pool string `json:"pool,omitempty"`
	Type string `json:"type,omitempty"`
	Host string `json:"host,omitempty"`
}

func newPlacement(c config.Instance) placement { return placement{c.Pool, c.Type, c.Host} }

// hasActiveRun reports whether there is a run whose end has not been recorded.
func (r record) hasActiveRun() bool {
	return r.Run != fleet.RunID{} && (r.LastEnd == nil || r.LastEnd.Run != r.Run)
}

// mainProcess returns the run's main process, or the zero ID if the run is from an earlier boot.
func (r record) mainProcess() proc.ID {
	if r.Boot != proc.BootID() {
		return proc.ID{}
	}
	return r.Service.Main
}

const processTarget = "process"

func formatTarget(instance config.Instance) string {
	switch {
	case instance.Systemd != nil:
		return "systemd " + config.Expand(instance.Systemd.Unit, instance.Variables())
	case instance.Docker != nil:
		return "docker " + config.Expand(instance.Docker.Container, instance.Variables())
	case instance.Commands != nil:
		return "commands " + config.Expand(instance.Commands.PIDFile, instance.Variables())
	default:
		return processTarget
	}
}

type stateFile struct {
	Version   int               `json:"version"`
	Instances map[string]record `json:"instances"`
}

// A store is a locked data directory. If a write fails it continues from memory, since services can be
// found again without the state file.
type store struct {
	dir  string
	lock *os.File
	log  *slog.Logger

	writeMu   sync.Mutex
	writeFile func(path string, data []byte) error

	mu       sync.Mutex
	records  map[string]record
	dirty    bool
	writeErr error
}

func openStore(dir string, log *slog.Logger) (*store, error) {
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("open data_dir: %w", err)
	}
	s := &store{dir: dir, log: log, records: map[string]record{}, writeFile: replaceFile}
	if s.lock, err = lockDir(dir); err != nil {
		return nil, err
	}
	if err := s.load(); err != nil {
		s.lock.Close()
		return nil, err
	}
	return s, nil
}

func replaceFile(path string, data []byte) error {
	return renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// lockDir locks the directory itself, which needs no disk space.
func lockDir(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("open data_dir: %w", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), lockTimeout)
	defer cancel()
	for {
		if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			return file, nil
		}
		if !sleep.For(ctx, 20*time.Millisecond) {
			break
		}
	}
	file.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("another agent is using %s: stop it, or give this one its own data_dir", dir)
	}
	return nil, fmt.Errorf("lock %s: %w", dir, err)
}

func (s *store) path() string { return filepath.Join(s.dir, "state.json") }

func (s *store) load() error {
	data, err := os.ReadFile(s.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("read state: %w", err)
	}
	var file stateFile
	err = json.Unmarshal(data, &file)
	if file.Version > stateVersion {
		return fmt.Errorf("%s has version %d, and this agent reads up to %d: upgrade the agent",
			s.path(), file.Version, stateVersion)
	}
	if err != nil || file.Version < 1 {
		s.log.Warn("the state file is corrupt; searching for running services instead",
			"kept", s.path()+".damaged", "error", err)
		_ = os.Rename(s.path(), s.path()+".damaged") // else the next save replaces it
		return nil
	}
	maps.Copy(s.records, file.Instances)
	return nil
}

func (s *store) copyRecords() map[string]record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.records)
}

func (s *store) put(name string, r record) { s.update(func() { s.records[name] = r }) }

func (s *store) remove(name string) { s.update(func() { delete(s.records, name) }) }

// update returns once edit is on disk or the write has failed. Concurrent edits share one write.
func (s *store) update(edit func()) {
	s.mu.Lock()
	edit()
	s.dirty = true
	s.mu.Unlock()
	s.flush()
}

func (s *store) flush() {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.mu.Lock()
	file, dirty := stateFile{stateVersion, maps.Clone(s.records)}, s.dirty
	s.dirty = false
	s.mu.Unlock()
	if !dirty {
		return
	}
	data, err := json.MarshalIndent(file, "", " ")
	if err == nil {
		err = s.writeFile(s.path(), data)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && s.writeErr == nil {
		s.log.Error("cannot save state; continuing from memory", "error", err)
	}
	s.dirty, s.writeErr = s.dirty || err != nil, err
}

// lastWriteError returns the error of the last write, or nil.
func (s *store) lastWriteError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writeErr
}

func (s *store) close() {
	s.flush()
	// Unlock explicitly: a child between fork and exec would hold the lock after Close.
	_ = unix.Flock(int(s.lock.Fd()), unix.LOCK_UN)
	s.lock.Close()
}
