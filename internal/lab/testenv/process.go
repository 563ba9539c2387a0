package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// Process is one start of a command.
type Process struct {
	Name string
	// Log is the file that takes its output.
	Log string

	env  *Environment
	cmd  *exec.Cmd
	done chan struct{}
}

// Start runs a command in the background, in a process group of its own, with its output in NAME.log.
func (r *Environment) Start(name string, command ...string) (*Process, error) {
	p := &Process{Name: name, Log: r.Path(name + ".log"), env: r, cmd: r.Command(command...), done: make(chan struct{})}
	log, err := os.OpenFile(p.Log, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := p.cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	go func() {
		_ = p.cmd.Wait() // ExitCode reports the result
		close(p.done)
	}()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.processes = append(r.processes, p)
	return p, nil
}

// Restart starts the same command again, with the same log.
func (p *Process) Restart() (*Process, error) { return p.env.Start(p.Name, p.cmd.Args...) }

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal signals the process alone, unless it has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Running reports whether the process has not exited.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// ExitCode waits for the end. It is -1 after a fatal signal.
func (p *Process) ExitCode() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the process alone, as a crash would, and waits for that.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Stop sends SIGTERM and returns the exit code. It kills the process after a minute.
func (p *Process) Stop() int {
	p.Signal(syscall.SIGTERM)
	defer time.AfterFunc(time.Minute, p.Kill).Stop()
	return p.ExitCode()
}

// Output is the log so far.
func (p *Process) Output() string {
	text, _ := os.ReadFile(p.Log) // Start made it
	return string(text)
}

// killGroup reaches children that have overwritten their environment, as nginx's do.
func (p *Process) killGroup() {
	if p.Running() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL)
		<-p.done
	}
}
