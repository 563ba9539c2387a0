// Package socket implements TCP connections for a proxy on its own epoll set. Unlike package net, it skips reads that
// would return EAGAIN, reports a peer's close without reading, and keeps an idle connection with no goroutine and no
// buffer.
package socket

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Poller turns the kernel's readiness events into wake-ups.
type Poller struct {
	fd        int
	file      *os.File
	done      chan struct{}
	pipes     pipePool
	openCount atomic.Int64

	mu         sync.Mutex
	conns      []*Conn // by descriptor
	generation int32
}

// NewPoller starts a poller, which uses up to pipeDescriptors descriptors for splicing.
func NewPoller(pipeDescriptors int) (*Poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create epoll set: %w", err)
	}
	// Being non-blocking puts the set in the runtime's own, so that waiting holds no thread.
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("create epoll set: %w", err)
	}
	p := &Poller{fd: fd, file: os.NewFile(uintptr(fd), "epoll"), done: make(chan struct{})}
	p.pipes.maxCount = min(maxPipes, pipeDescriptors/2)
	go p.run()
	return p, nil
}

// Close closes the poller and every connection still on it.
func (p *Poller) Close() {
	p.mu.Lock()
	conns := p.conns
	p.conns, p.fd = nil, -1
	p.mu.Unlock()
	for _, c := range conns {
		if c != nil {
			c.Reset()
		}
	}
	p.file.Close()
	<-p.done
	p.pipes.closeIdle()
}

func (p *Poller) run() {
	defer close(p.done)
	var events [256]unix.EpollEvent
	var conns [len(events)]*Conn
	raw, _ := p.file.SyscallConn() // fails only for a nil file
	// The callback never reports success, so Read calls it at each edge until the file is closed.
	_ = raw.Read(func(fd uintptr) bool {
		for {
			n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, fd, uintptr(unsafe.Pointer(&events)),
				uintptr(len(events)), 0, 0, 0)
			if errno == unix.EINTR {
				continue
			}
			if errno != 0 {
				return false
			}
			p.lookUpConns(events[:n], conns[:n])
			for i, c := range conns[:n] {
				if c != nil {
					c.handleEvents(events[i].Events)
				}
			}
			clear(conns[:n])
			if int(n) < len(events) {
				return false
			}
		}
	})
}

// lookUpConns sets conns[i] for events[i], skipping events for an earlier generation of the descriptor.
func (p *Poller) lookUpConns(events []unix.EpollEvent, conns []*Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, event := range events {
		if int(event.Fd) < len(p.conns) {
			if c := p.conns[event.Fd]; c != nil && c.generation == event.Pad {
				conns[i] = c
			}
		}
	}
}

// register adds the nonblocking socket fd to the epoll set, and closes it on failure.
func (p *Poller) register(fd int) (*Conn, error) {
	c := &Conn{fd: fd, poller: p}
	c.reads.wake, c.writes.wake = make(chan struct{}, 1), make(chan struct{}, 1)
	p.openCount.Add(1)
	p.mu.Lock()
	p.generation++
	c.generation = p.generation
	if fd >= len(p.conns) {
		p.conns = append(p.conns, make([]*Conn, fd+1-len(p.conns))...)
	}
	p.conns[fd] = c
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLPRI | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET,
		Fd: int32(fd), Pad: c.generation}
	err := unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &event)
	p.mu.Unlock()
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("add socket to epoll set: %w", err)
	}
	return c, nil
}

// OpenCount is the number of sockets on the poller.
func (p *Poller) OpenCount() int { return int(p.openCount.Load()) }

func (p *Poller) unregister(c *Conn) {
	p.openCount.Add(-1)
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.shared {
		// close(2) removes a socket from the epoll set only if no other process has it open.
		_ = unix.EpollCtl(p.fd, unix.EPOLL_CTL_DEL, c.fd, nil)
	}
	if c.fd < len(p.conns) {
		p.conns[c.fd] = nil
	}
}
