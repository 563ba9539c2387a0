// Package testenv runs real processes in a temporary directory, for the demo and the end-to-end tests, and
// kills all of them on cleanup.
package testenv

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
)

// Services outlive their agent by design, in their own sessions, so they are identified by a random
// environment variable. The reaper kills them when its stdin closes, even if its parent was killed.
const reaperScript = `read -r _
for _ in 1 2 3 4 5 6 7 8 9 10; do
	pids=$(grep -lsxzF "$1" /proc/[0-9]*/environ | cut -d/ -f3)
	[ -n "$pids" ] || exit 0
	kill -9 $pids 2>/dev/null
	sleep 0.1
done
exit 1`

// Environment owns a directory, some ports, and every process that it starts, with their descendants.
type Environment struct {
	Dir string
	// Env is added to the environment of each process started from now on.
	Env []string

	reaper      *exec.Cmd
	reaperStdin io.Closer

	mu        sync.Mutex
	processes []*Process
	leases    []io.Closer
}

// New creates an Environment in a new temporary directory, whose path is short enough for Unix sockets.
func New() (*Environment, error) {
	tagVariable := "PANACEA_RIG_" + rand.Text() + "=1"
	r := &Environment{Env: []string{tagVariable}, reaper: exec.Command("/bin/sh", "-c", reaperScript, "reaper", tagVariable)}
	r.reaper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	var err error
	if r.reaperStdin, err = r.reaper.StdinPipe(); err != nil {
		return nil, err
	}
	if err := r.reaper.Start(); err != nil {
		return nil, fmt.Errorf("start the process reaper: %w", err)
	}
	if r.Dir, err = os.MkdirTemp("", "panacea-"); err != nil {
		return nil, errors.Join(err, r.StopAll())
	}
	return r, nil
}

// Path is the path of a file in Dir.
func (r *Environment) Path(name ...string) string {
	return filepath.Join(r.Dir, filepath.Join(name...))
}

// Write writes a file that only its owner can read or run, and returns its path.
func (r *Environment) Write(name, text string) (string, error) {
	path := r.Path(name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	return path, os.WriteFile(path, []byte(text), 0o700)
}

// Command prepares a command that runs in Dir, and that StopAll kills.
func (r *Environment) Command(command ...string) *exec.Cmd {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = r.Dir, slices.Concat(os.Environ(), r.Env)
	return cmd
}

// StopAll kills every process and frees the ports. It keeps Dir.
func (r *Environment) StopAll() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.processes {
		p.killGroup()
	}
	_ = r.reaperStdin.Close()
	err := r.reaper.Wait()
	for _, lease := range r.leases {
		_ = lease.Close()
	}
	if err != nil {
		return fmt.Errorf("some processes are still running after SIGKILL: %w", err)
	}
	return nil
}
