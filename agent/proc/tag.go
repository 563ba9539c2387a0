package proc

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const tagVariable = "PANACEA_MARK="

// A Tag is inherited by all descendants of a command, so that they can be found again with no stored
// state. It is an absolute path without symbolic links. A process whose output goes to that path also
// counts as tagged, since some, such as nginx, overwrite their environment.
type Tag string

// Command prepares a tagged command, in its own session so that it outlives the agent. Its environment
// is the agent's, followed by env.
func (m Tag) Command(args, env []string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	tag := fmt.Sprintf("%s%d:%s", tagVariable, readUptime()/Tick, m)
	cmd.Env = slices.Concat(Environ(), env, []string{tag})
	return cmd
}

// Environ returns the agent's environment without its tokens and systemd notification variables.
func Environ() []string { return slices.DeleteFunc(os.Environ(), isAgentOnlyVariable) }

func isAgentOnlyVariable(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return name == "NOTIFY_SOCKET" || strings.HasPrefix(name, "WATCHDOG_") ||
		strings.HasPrefix(name, "PANACEA_") && strings.Contains(name, "TOKEN")
}

// A TaggedProcess is a process that has a Tag.
type TaggedProcess struct {
	Stat
	// Launched is when the tagged command was prepared, in ticks since boot.
	Launched int64
}

// FindProcesses returns the tagged processes, oldest first.
func (m Tag) FindProcesses() ([]TaggedProcess, error) {
	var table Table
	if err := table.Refresh(); err != nil {
		return nil, err
	}
	var processes []TaggedProcess
	for pid, stat := range table.stats {
		if launched, ok := m.findInEnvironment(&table.reader, pid); ok {
			processes = append(processes, TaggedProcess{stat, launched})
		} else if m.isOutput(pid) {
			// Its session leader, alive or not, started no later than it did.
			processes = append(processes, TaggedProcess{stat, table.stats[stat.Session].Start})
		}
	}
	slices.SortFunc(processes, func(a, b TaggedProcess) int { return cmp.Or(cmp.Compare(a.Start, b.Start), a.PID-b.PID) })
	return processes, nil
}

func (m Tag) findInEnvironment(reader *Reader, pid int) (launched int64, ok bool) {
	environment, _ := reader.Read(Path(pid, "environ"))
	for variable := range bytes.SplitSeq(environment, []byte{0}) {
		if value, found := bytes.CutPrefix(variable, []byte(tagVariable)); found {
			ticks, tag, _ := strings.Cut(string(value), ":")
			launched, _ = strconv.ParseInt(ticks, 10, 64)
			return launched, tag == string(m)
		}
	}
	return 0, false
}

// isOutput reports whether the tag is pid's stdout or stderr. A script may have temporarily redirected
// either.
func (m Tag) isOutput(pid int) bool {
	return slices.ContainsFunc([]string{"fd/1", "fd/2"}, func(fd string) bool {
		output, _ := os.Readlink(Path(pid, fd))
		return output == string(m)
	})
}

// Kill kills all tagged processes and their descendants.
func (m Tag) Kill(ctx context.Context) error {
	processes, err := m.FindProcesses()
	var ids []ID
	for _, process := range processes {
		ids = append(ids, process.ID)
	}
	return errors.Join(err, Terminate(ctx, ID{}, ids, 0))
}

// Start starts a command and identifies its process, which may have ended already.
func Start(cmd *exec.Cmd) (ID, error) {
	if err := cmd.Start(); err != nil {
		return ID{}, err
	}
	if id := Identify(cmd.Process.Pid); id.PID != 0 {
		return id, nil
	}
	return ID{PID: cmd.Process.Pid, Start: int64(readUptime() / Tick)}, nil
}

// Run runs cmd to completion. If timeout expires or ctx ends first, it kills cmd's process tree. Output
// must go to a file, not a pipe, since a daemon may keep it open.
func Run(ctx context.Context, cmd *exec.Cmd, timeout time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("killed after %s", timeout))
	defer cancel()
	id, err := Start(cmd)
	if err != nil {
		return err
	}
	if id.Wait(ctx) == nil {
		return cmd.Wait()
	}
	err = Terminate(context.WithoutCancel(ctx), id, nil, 0)
	go cmd.Wait() //nolint:errcheck // only reaps, and may never return if the kill failed
	return errors.Join(context.Cause(ctx), err)
}
