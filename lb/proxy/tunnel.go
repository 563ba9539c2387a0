package proxy

import (
	"errors"
	"io"
	"math"
	"sync/atomic"
	"syscall"
	"time"

	"panacea/lb/internal/dispatch"
	"panacea/lb/internal/socket"
)

// tunnel copies bytes in both directions until both have ended, either fails, or both are idle for stream_timeout.
// While idle it has no goroutine and no buffer.
type tunnel struct {
	x        *exchange
	upstream *upstreamConn
	up, down tunnelDirection
	// lastTransferOffset is the time of the last transfer, in nanoseconds since x.arrivedAt.
	lastTransferOffset atomic.Int64
	endedCount         atomic.Int32
	broken             atomic.Bool
	activity           tcpActivity
}

// tunnelDirection is one direction of a tunnel. It is either parked or on one worker.
type tunnelDirection struct {
	*tunnel
	dst, src *socket.Stream
	wake     func()
	size     int64
	// useSplice is set if the last transfer had at least minSpliceSize bytes.
	useSplice bool
}

// startTunnel takes over the exchange, whose call is still open at x.tunnelConn, and its client.
func (x *exchange) startTunnel() {
	c, idleTimeout := x.client, x.settings.Limits.StreamTimeout.Std()
	t := &tunnel{x: x, upstream: x.tunnelConn}
	t.up = tunnelDirection{tunnel: t, dst: &t.upstream.Stream, src: &c.stream}
	t.down = tunnelDirection{tunnel: t, dst: &c.stream, src: &t.upstream.Stream}
	c.tunnelConn.Store(t.upstream)
	for _, f := range []*tunnelDirection{&t.up, &t.down} {
		f.wake = func() { c.server.workers.submit(f) }
		f.dst.Raw.SetWriteTimeout(idleTimeout)
		_ = f.src.Raw.SetReadDeadline(time.Now().Add(idleTimeout))
	}
	t.recordTransfer()
	if c.tcp {
		t.activity.responseCountAtRequest.Store(-1)
		x.target.SetIdleCloser(&x.call, t)
	}
	t.up.wake()
	t.down.resume()
}

func (f *tunnelDirection) resume() {
	move := f.transfer
	if f.x.client.tcp {
		move = f.transferTCP
	}
	for {
		switch err := move(); {
		case err == nil:
		case err == socket.ErrWouldBlock: //nolint:errorlint // never wrapped, and on the hot path
			if f.src.Raw.Park(&f.wake) {
				return
			}
		case isTimeout(err) && !errors.As(err, new(socket.WriteError)) && time.Now().Before(f.idleDeadline()):
			_ = f.src.Raw.SetReadDeadline(f.idleDeadline())
		default:
			f.end(err)
			return
		}
	}
}

// transfer forwards the available bytes. It blocks only on writing.
func (f *tunnelDirection) transfer() error {
	n, err := 0, socket.ErrNoSplice
	if f.useSplice {
		n, err = f.src.PollSplice(f.dst, math.MaxInt64)
	}
	if err == socket.ErrNoSplice { //nolint:errorlint // never wrapped, and on the hot path
		n, err = f.copy()
	}
	if n > 0 {
		f.size, f.useSplice = f.size+int64(n), n >= minSpliceSize
		f.recordTransfer()
	}
	return err
}

func (t *tunnel) recordTransfer() {
	elapsed := time.Since(t.x.arrivedAt)
	t.lastTransferOffset.Store(int64(elapsed))
	t.x.client.evictableAt.Store(t.x.arrivedAt.Add(elapsed + idleTunnelGrace).UnixNano())
}

func (f *tunnelDirection) copy() (int, error) {
	if len(f.src.Bytes()) == 0 {
		if err := f.src.Poll(); err != nil {
			return 0, err
		}
	}
	n, err := f.dst.Conn().Write(f.src.Bytes())
	f.src.Skip(n)
	if err != nil {
		return n, socket.WriteError{Err: err}
	}
	return n, nil
}

func (t *tunnel) idleDeadline() time.Time {
	return t.x.arrivedAt.Add(time.Duration(t.lastTransferOffset.Load()) + t.x.settings.Limits.StreamTimeout.Std())
}

func (f *tunnelDirection) end(err error) {
	switch {
	case errors.Is(err, io.EOF):
		_ = f.dst.CloseWrite() // a peer that has gone shows in the other direction
	case errors.As(err, new(socket.WriteError)) && errors.Is(err, syscall.EPIPE):
		// dst has closed, but the other direction may still have its final bytes to forward.
	default:
		f.broken.Store(true)
		f.src.Interrupt()
		f.dst.Interrupt()
	}
	if f.endedCount.Add(1) == 2 {
		f.close()
	}
}

func (t *tunnel) close() {
	x, c, outcome := t.x, t.x.client, dispatch.Served
	if t.broken.Load() {
		outcome = dispatch.Abandoned
	}
	t.upstream.close()
	x.pool.dispatcher.EndCall(&x.call, x.target, outcome)
	x.responseBodyBytes = t.down.size
	x.finish()
	if !c.stream.Raw.HungUp() {
		c.lingeringClose()
	}
	c.close()
}
