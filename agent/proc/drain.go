package proc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// drainPollInterval is how often a drain looks for orphans and exits.
const drainPollInterval = 250 * time.Millisecond

var shellNames = []string{"sh", "ash", "bash", "dash", "ksh", "zsh", "busybox"}

// drainRoots sends options.Signal once to each process of the tree whose parent is outside it, until all
// have exited or ctx ends. It returns the remaining processes.
//
// A job queue's supervisor finishes its jobs on the first signal, and aborts them on a second one
// or if its children are signaled. A wrapper script that dies of the signal makes the supervisor a root.
func drainRoots(ctx context.Context, main ID, known []ID, options StopOptions) ([]ID, error) {
	signaled := map[ID]bool{}
	var orphansDeferredUntil time.Time
	var table Table
	for first := true; ; first = false {
		if err := table.Refresh(); err != nil {
			return known, err
		}
		known = slices.DeleteFunc(table.ListTree(main, known), func(id ID) bool { return !id.Alive() })
		if len(known) == 0 {
			late, err := listLateChildren(main)
			if first || err != nil || len(late) == 0 {
				return nil, err
			}
			known = late
		}
		roots := findRoots(main, known)
		for _, root := range roots {
			if signaled[root] || time.Now().Before(orphansDeferredUntil) {
				continue
			}
			signaled[root] = true
			// Such a script has probably forwarded the signal, and may exit before its child does.
			if root == main && isShellTrapping(root, options.Signal) {
				orphansDeferredUntil = time.Now().Add(options.Timeout / 2)
			}
			if first && options.AlreadySignaled {
				continue
			}
			if err := root.Signal(options.Signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
				return known, fmt.Errorf("signal process %d: %w", root.PID, err)
			}
			_ = root.Signal(unix.SIGCONT) // a suspended process could not handle the signal
		}
		// Polling notices new children, which cannot be traced to main after it has exited.
		pollCtx, cancel := context.WithTimeout(ctx, drainPollInterval)
		_ = append(roots, known[0])[0].Wait(pollCtx) // ctx is checked below
		cancel()
		if err := ctx.Err(); err != nil {
			return known, err
		}
	}
}

// findRoots returns main while it runs, since its current job may need its daemonized helpers.
// After that it returns the members of tree whose current parent is not a member.
func findRoots(main ID, tree []ID) (roots []ID) {
	if main.Alive() {
		return []ID{main}
	}
	var reader Reader
	for _, member := range tree {
		stat, err := reader.Stat(member.PID)
		if err == nil && !slices.ContainsFunc(tree, func(id ID) bool { return id.PID == stat.Parent }) {
			roots = append(roots, member)
		}
	}
	return roots
}

// isShellTrapping reports whether id is a shell with a handler for signal.
func isShellTrapping(id ID, signal unix.Signal) bool {
	executable, _ := os.Readlink(Path(id.PID, "exe"))
	if _, name, _ := strings.CutLast(executable, "/"); !slices.Contains(shellNames, name) {
		return false
	}
	status, _ := new(Reader).Read(Path(id.PID, "status"))
	caught, _ := strconv.ParseUint(strings.TrimSpace(string(status.After("SigCgt:"))), 16, 64)
	return caught&(1<<(signal-1)) != 0
}
