package proc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// killTimeout is how long to wait for a process to exit after SIGKILL.
const killTimeout = 30 * time.Second

// ListTree calls Table.ListTree on a freshly read table.
func ListTree(main ID, known []ID) ([]ID, error) {
	var table Table
	err := table.Refresh()
	return table.ListTree(main, known), err
}

// Terminate sends SIGTERM to main's process tree, and SIGKILL to the remaining processes after timeout.
// It returns nil once all have exited.
func Terminate(ctx context.Context, main ID, known []ID, timeout time.Duration) error {
	_, err := Stop(ctx, main, known, StopOptions{Signal: unix.SIGTERM, Timeout: timeout})
	return err
}

// StopOptions configure Stop.
type StopOptions struct {
	Signal unix.Signal
	// Timeout is the time from Signal to SIGKILL.
	Timeout time.Duration
	// RootsOnly signals only the top of the process tree, once, and leaves it to stop its children.
	RootsOnly bool
	// AlreadySignaled skips the first signal of a RootsOnly stop that is being resumed.
	AlreadySignaled bool
}

// Stop signals main's process tree and waits until it has exited. timedOut reports that SIGKILL was
// needed.
func Stop(ctx context.Context, main ID, known []ID, options StopOptions) (timedOut bool, err error) {
	stopCtx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	if options.RootsOnly {
		known, err = drainRoots(stopCtx, main, known, options)
	} else {
		known, err = signalUntilExited(stopCtx, main, known, options.Signal)
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		return false, err
	}
	killCtx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	known, err = signalUntilExited(killCtx, main, known, unix.SIGKILL)
	if err != nil && len(known) > 0 {
		return true, fmt.Errorf("kill process %d: %w", known[0].PID, err)
	}
	return true, err
}

// signalUntilExited signals in rounds, since the processes may fork while exiting. It returns the
// remaining processes.
func signalUntilExited(ctx context.Context, main ID, known []ID, signal unix.Signal) ([]ID, error) {
	for round := 0; ; round++ {
		tree, err := ListTree(main, known)
		if round > 0 && err == nil && len(tree) == 0 {
			tree, err = listLateChildren(main)
		}
		if err != nil || len(tree) == 0 {
			return nil, err
		}
		if err := ctx.Err(); err != nil {
			return tree, err
		}
		for _, member := range tree {
			if err := member.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
				return tree, fmt.Errorf("signal process %d: %w", member.PID, err)
			}
			_ = member.Signal(unix.SIGCONT) // a suspended process could not act on SIGTERM
		}
		for _, member := range tree {
			if err := member.Wait(ctx); err != nil {
				return tree, err
			}
		}
		known = tree
	}
}

// listLateChildren returns the processes created in main's session after its last known member was
// listed. That member has only just exited, so the session ID cannot have been reused.
func listLateChildren(main ID) ([]ID, error) {
	var table Table
	err := table.Refresh()
	var late []ID
	if _, reused := table.stats[main.PID]; !reused && main.PID != 0 {
		for _, pid := range table.sessions[main.PID] {
			late = append(late, table.stats[pid].ID)
		}
	}
	return table.ListTree(main, late), err
}
