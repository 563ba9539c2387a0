package proc

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"
)

// zombieError is returned for a process that has exited, and that its parent has not reaped.
type zombieError struct {
	ID
	parent int
}

func (e zombieError) Error() string { return fmt.Sprintf("process %d has exited", e.PID) }

func (zombieError) Unwrap() error { return fs.ErrNotExist }

// ReadZombieStatus returns the exit status of id, if it is a zombie.
func (r *Reader) ReadZombieStatus(id ID) (unix.WaitStatus, bool) {
	const exitCodeField = 52 // of proc(5)
	text, _ := r.Read(Path(id.PID, "stat"))
	_, err := parseStat(id.PID, text)
	zombie, _ := errors.AsType[zombieError](err)
	_, fields, _ := bytes.CutLast(text, []byte(")"))
	status, ok := Text(fields).Field(exitCodeField - 3)
	return unix.WaitStatus(status), ok && zombie.ID == id
}

// ReadLive reads a process, and records if it has become a zombie.
func (t *Table) ReadLive(id ID) (stat Stat, alive bool) {
	if _, isZombie := t.zombieParents[id.PID]; isZombie {
		return Stat{}, false
	}
	stat, err := t.reader.Stat(id.PID)
	t.recordZombie(err)
	return stat, err == nil && stat.ID == id
}

// CountZombies returns how many children of parent were zombies when they were last read.
func (t *Table) CountZombies(parent int) int { return t.zombieCounts[parent] }

func (t *Table) recordZombie(err error) {
	if zombie, ok := errors.AsType[zombieError](err); ok {
		t.zombieParents[zombie.PID] = zombie.parent
		t.zombieCounts[zombie.parent]++
	}
}

// dropReapedZombies keeps those whose pids are listed.
func (t *Table) dropReapedZombies(listed map[int]bool) {
	clear(t.zombieCounts)
	for pid, parent := range t.zombieParents {
		if listed[pid] {
			t.zombieCounts[parent]++
		} else {
			delete(t.zombieParents, pid)
		}
	}
}
