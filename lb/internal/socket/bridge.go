package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Bridge adapts external to a Conn by copying through a socket pair, and takes ownership of it. finished is closed
// once all data is copied and external is closed.
func (p *Poller) Bridge(external net.Conn) (local *Conn, finished <-chan struct{}, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|socketFlags, 0)
	if err != nil {
		external.Close()
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	local, nearErr := p.register(pair[0])
	peerEnd, middleErr := p.register(pair[1])
	if err := errors.Join(nearErr, middleErr); err != nil {
		external.Close()
		for _, c := range []*Conn{local, peerEnd} {
			if c != nil {
				c.Close()
			}
		}
		return nil, nil, err
	}
	local.mustReadUntilEAGAIN.Store(true) // only TCP guarantees that a short read emptied the buffer
	peerEnd.mustReadUntilEAGAIN.Store(true)
	done := make(chan struct{})
	go func() {
		defer close(done)
		copyBidirectional(external, peerEnd, local)
	}()
	return local, done, nil
}

func copyBidirectional(external net.Conn, peerEnd, local *Conn) {
	const lingerTimeout = time.Second
	var inbound sync.WaitGroup
	inbound.Go(func() {
		_, _ = io.Copy(peerEnd, external)
		_ = peerEnd.CloseWrite()
	})
	_, err := io.Copy(external, peerEnd)
	if half, ok := external.(interface{ CloseWrite() error }); ok && err == nil && local.acquireFD() {
		local.releaseFD()
		_ = half.CloseWrite()
		inbound.Wait()
	} else if err != nil {
		_ = external.SetReadDeadline(time.Now().Add(lingerTimeout))
		inbound.Wait()
	}
	external.Close()
	peerEnd.Close()
	inbound.Wait()
}
