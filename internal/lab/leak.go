// Package lab has tools to evaluate Panacea: a service with configurable aging faults, fault injectors, and
// a load generator that detects lost and repeated requests.
package lab

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"panacea/internal/fleet"
)

// Fault is the way a service ages.
type Fault string

// The faults, with the unit of their amounts.
const (
	NoFault Fault = "none"
	Memory  Fault = "memory"  // bytes
	Threads Fault = "threads" // count
	FDs     Fault = "fds"     // count
	Slow    Fault = "slow"    // milliseconds added to each request
	WarmUp  Fault = "warm-up" // bytes; healthy, because it plateaus at half of the limit
)

// ErrLimit is the crash of a service or an injector that has reached its limit.
var ErrLimit = errors.New("crashed at the limit")

// A leak ages this process. It never releases what it allocates.
type leak struct {
	fault Fault
	limit float64
	delay atomic.Int64

	mu sync.Mutex
	// pending is the amount not yet allocated, such as a fraction of a page, thread or descriptor.
	pending, allocated float64
}

func newLeak(fault Fault, limit float64) (*leak, error) {
	switch fault {
	case "", NoFault:
		return &leak{fault: NoFault}, nil
	case Memory, Threads, FDs, Slow, WarmUp:
	default:
		return nil, fmt.Errorf("unknown leak %q: use memory, threads, fds, slow, warm-up or none", fault)
	}
	if !(limit > 0) || math.IsInf(limit, 0) {
		return nil, fmt.Errorf("the %s leak needs a positive limit", fault)
	}
	if fault == FDs {
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: uint64(limit), Max: uint64(limit)}); err != nil {
			return nil, fmt.Errorf("limit descriptors to %.0f: %w", limit, err)
		}
	}
	return &leak{fault: fault, limit: limit}, nil
}

// grow leaks amount more, and returns ErrLimit once the limit is reached.
func (l *leak) grow(amount float64) error {
	if l.fault == NoFault || amount <= 0 {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending += amount
	switch l.fault {
	case Memory, WarmUp:
		return l.allocateMemory()
	case Threads:
		return l.allocateThreads()
	case FDs:
		return l.allocateFDs()
	default:
		l.delay.Store(int64(min(l.pending, l.limit) * float64(time.Millisecond)))
		return l.checkLimit(fleet.Latency, l.pending)
	}
}

func (l *leak) checkLimit(resource fleet.Resource, used float64) error {
	if used < l.limit {
		return nil
	}
	return fmt.Errorf("%w: %s reached %s", ErrLimit, resource, resource.Format(l.limit))
}

func (l *leak) allocateMemory() error {
	page := float64(os.Getpagesize())
	if l.pending < page || l.fault == WarmUp && l.allocated >= l.limit/2 {
		return nil
	}
	used, err := readPrivateMemory()
	if err != nil {
		return err
	}
	headroom := l.limit - used
	if l.fault == WarmUp {
		headroom = l.limit/2 - l.allocated
	}
	size := min(math.Floor(l.pending/page), max(math.Ceil(headroom/page), 1)) * page
	l.pending -= size
	l.allocated += size
	if err := leakMemory(int(size)); err != nil || l.fault == WarmUp {
		return err
	}
	return l.checkLimit(fleet.Memory, used+size)
}

func (l *leak) allocateThreads() error {
	for ; l.pending >= 1; l.pending-- {
		leakThread()
		self, err := procfs.Self()
		if err != nil {
			return fmt.Errorf("count threads: %w", err)
		}
		stat, err := self.Stat()
		if err != nil {
			return fmt.Errorf("count threads: %w", err)
		}
		if err := l.checkLimit(fleet.Threads, float64(stat.NumThreads)); err != nil {
			return err
		}
	}
	return nil
}

func (l *leak) allocateFDs() error {
	for ; l.pending >= 1; l.pending-- {
		if _, err := syscall.Dup(syscall.Stderr); err != nil {
			return fmt.Errorf("%w: %w", ErrLimit, err)
		}
	}
	return nil
}

// readPrivateMemory excludes file-backed pages, which the kernel can reclaim.
func readPrivateMemory() (float64, error) {
	self, err := procfs.Self()
	if err != nil {
		return 0, fmt.Errorf("measure memory: %w", err)
	}
	statm, err := self.Statm()
	if err != nil {
		return 0, fmt.Errorf("measure memory: %w", err)
	}
	return float64(statm.Resident-statm.Shared) * float64(os.Getpagesize()), nil
}

// leakMemory allocates outside the Go heap, whose growth would also raise the garbage collector's target.
func leakMemory(size int) error {
	chunk, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrLimit, err)
	}
	// The kernel allocates a page only when it is written.
	for i := 0; i < size; i += os.Getpagesize() {
		chunk[i] = 1
	}
	return nil
}

func leakThread() {
	locked := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		close(locked)
		select {}
	}()
	<-locked
}
