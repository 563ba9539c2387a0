// Package proc identifies, monitors and terminates Linux processes, whether or not they are children of
// the caller.
package proc

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"sync"
	"time"

	"panacea/internal/sleep"

	"golang.org/x/sys/unix"
)

// Tick is the kernel's unit of time in /proc: USER_HZ is 100 on every architecture that Go supports.
const Tick = 10 * time.Millisecond

// ID identifies a process uniquely within one boot, even if its pid is reused. The zero value is no
// process.
type ID struct {
	PID int `json:"pid"`
	// Start is in ticks since boot.
	Start int64 `json:"start"`
}

// Stat is the part of /proc/PID/stat that the agent uses.
type Stat struct {
	ID
	Parent, Session int
	Threads         int
	// CPU includes the children that the process has waited for.
	CPU         time.Duration
	MinorFaults int64
}

// Path returns the path of one of a process's files.
func Path(pid int, file string) string { return "/proc/" + strconv.Itoa(pid) + "/" + file }

// Stat reads a live process. For a zombie the error matches fs.ErrNotExist.
func (r *Reader) Stat(pid int) (Stat, error) {
	text, err := r.Read(Path(pid, "stat"))
	if err != nil {
		return Stat{}, err
	}
	return parseStat(pid, text)
}

func parseStat(pid int, text []byte) (Stat, error) {
	// Indices are proc(5)'s. The second field is the program's name, which may hold anything.
	var fields [23]int64
	n, zombie := 3, false
	for field := range bytes.FieldsSeq(text[bytes.LastIndexByte(text, ')')+1:]) {
		if n == 3 {
			zombie = field[0] == 'Z' || field[0] == 'X'
		} else {
			fields[n], _ = strconv.ParseInt(string(field), 10, 64)
		}
		n++
		if n == len(fields) {
			break
		}
	}
	if n < len(fields) {
		return Stat{}, fmt.Errorf("process %d: %w", pid, fs.ErrNotExist)
	}
	// A process whose main thread has exited appears as a zombie while its other threads still run.
	if zombie && fields[20] <= 1 {
		return Stat{}, zombieError{ID{pid, fields[22]}, int(fields[4])}
	}
	return Stat{
		PID: pid, Start: fields[22],
		Parent:      int(fields[4]),
		Session:     int(fields[6]),
		Threads:     int(fields[20]),
		MinorFaults: fields[10],
		CPU:         time.Duration(fields[14]+fields[15]+fields[16]+fields[17]) * Tick,
	}, nil
}

// Identify returns the live process with that pid, or the zero ID.
func Identify(pid int) ID {
	stat, _ := new(Reader).Stat(pid)
	return stat.ID
}

// Alive reports whether the process with this pid and start time is running.
func (id ID) Alive() bool { return id.PID > 0 && Identify(id.PID) == id }

// Started returns the start time on the wall clock.
func (id ID) Started() time.Time {
	booted := time.Now().Add(-readUptime()).Round(Tick)
	return booted.Add(time.Duration(id.Start) * Tick)
}

func readUptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}

// BootID identifies the current boot of the machine, or the current start of the agent's container.
var BootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fmt.Sprintf("%s/%d", bytes.TrimSpace(id), Identify(1).Start)
})

// Signal signals the process, and never a later one with the same pid.
func (id ID) Signal(signal unix.Signal) error {
	// The handle pins the pid, so it is taken before the check.
	handle, err := os.FindProcess(id.PID)
	if err != nil {
		return err
	}
	defer handle.Release() //nolint:errcheck // never fails on Linux
	if !id.Alive() {
		return os.ErrProcessDone
	}
	return handle.Signal(signal)
}

// Wait returns nil as soon as the process has ended, or the context's error.
func (id ID) Wait(ctx context.Context) error {
	id.waitOnPidfd(ctx)
	// Polling is for kernels older than 5.3.
	for id.Alive() {
		if !sleep.For(ctx, 100*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

func (id ID) waitOnPidfd(ctx context.Context) {
	fd, err := unix.PidfdOpen(id.PID, 0)
	if err != nil {
		return
	}
	_ = unix.SetNonblock(fd, true) // else Read below fails, and the caller polls
	file := os.NewFile(uintptr(fd), "pidfd")
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	if conn, err := file.SyscallConn(); err == nil {
		_ = conn.Read(func(uintptr) bool { return !id.Alive() })
	}
}
