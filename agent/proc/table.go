package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// A Table caches each process of the machine as it was first read. A reparented process therefore stays
// in its original tree, and a refresh reads only new processes.
type Table struct {
	reader   Reader
	stats    map[int]Stat
	children map[int][]int
	sessions map[int][]int
	// zombieParents is keyed by the zombie's pid, and zombieCounts by the parent's.
	zombieParents, zombieCounts map[int]int
}

// Refresh adds the processes that are new and drops those that are gone.
func (t *Table) Refresh() error {
	dir, err := os.Open("/proc")
	if err != nil {
		return fmt.Errorf("list processes: %w", err)
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return fmt.Errorf("list processes: %w", err)
	}
	if t.stats == nil {
		t.stats, t.zombieParents, t.zombieCounts = map[int]Stat{}, map[int]int{}, map[int]int{}
	}
	listed, changed := make(map[int]bool, len(names)), false
	for _, name := range names {
		if name[0] > '9' {
			continue
		}
		pid, _ := strconv.Atoi(name)
		listed[pid] = true
		_, isZombie := t.zombieParents[pid]
		if _, known := t.stats[pid]; !known && !isZombie {
			stat, err := t.reader.Stat(pid)
			t.recordZombie(err)
			if err == nil {
				t.stats[pid], changed = stat, true
			} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	t.dropReapedZombies(listed)
	before := len(t.stats)
	maps.DeleteFunc(t.stats, func(pid int, _ Stat) bool { return !listed[pid] })
	if changed || len(t.stats) != before {
		t.rebuildIndex()
	}
	return nil
}

// ListPIDs returns the processes at the last refresh.
func (t *Table) ListPIDs() []int { return slices.Collect(maps.Keys(t.stats)) }

func (t *Table) rebuildIndex() {
	t.children, t.sessions = map[int][]int{}, map[int][]int{}
	for pid, stat := range t.stats {
		t.children[stat.Parent] = append(t.children[stat.Parent], pid)
		t.sessions[stat.Session] = append(t.sessions[stat.Session], pid)
	}
}

// ListTree returns, in pid order, the live processes among main and known, their descendants, and the
// other members of main's session. It never includes the calling process.
func (t *Table) ListTree(main ID, known []ID) []ID {
	var tree []ID
	included := map[int]bool{selfPID: true}
	include := func(pids ...int) {
		for _, pid := range pids {
			if !included[pid] {
				included[pid] = true
				tree = append(tree, t.stats[pid].ID)
			}
		}
	}
	for _, id := range append([]ID{main}, known...) {
		if stat, ok := t.stats[id.PID]; ok && stat.ID == id {
			include(id.PID)
		}
	}
	// A session ID may be reused once the session is empty, so include the session only if a tree member
	// is in it.
	sessionIncluded := false
	for i := 0; i < len(tree); i++ { //nolint:intrange // the loop appends to tree
		member := t.stats[tree[i].PID]
		for _, child := range t.children[member.PID] {
			if t.stats[child].Start >= member.Start { // else its parent was an earlier holder of the pid
				include(child)
			}
		}
		if !sessionIncluded && main.PID != 0 && member.Session == main.PID {
			sessionIncluded = true
			include(t.sessions[main.PID]...)
		}
	}
	slices.SortFunc(tree, func(a, b ID) int { return a.PID - b.PID })
	return tree
}

var selfPID = os.Getpid()
