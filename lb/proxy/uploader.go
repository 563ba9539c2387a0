package proxy

import (
	"errors"
	"io"
	"sync"
	"time"

	"panacea/lb/internal/dispatch"
	"panacea/lb/internal/http1"
	"panacea/lb/internal/socket"
)

// uploadGrace is how long an upload may continue after the response head and still count as finished before it.
const uploadGrace = 20 * time.Millisecond

// uploader streams a request body upstream while the exchange waits for the response, which may arrive first.
type uploader struct {
	x        *exchange
	upstream *upstreamConn
	done     chan struct{}
	// isComplete and endedAt are set before done is closed.
	isComplete bool
	endedAt    time.Time

	mu sync.Mutex
	// responseWaitEnded is set once the response has begun or the attempt has failed; stopping, once the attempt ends.
	responseWaitEnded, stopping bool
}

func (x *exchange) startUpload(l *upstreamConn) *uploader {
	p := &uploader{x: x, upstream: l, done: make(chan struct{})}
	go p.run()
	return p
}

func (p *uploader) run() {
	defer close(p.done)
	x := p.x
	_, err := writeMessage(&p.upstream.Stream, nil, x.upload, x.request.Length == http1.Chunked)
	p.isComplete, p.endedAt = err == nil, time.Now()
	x.uploadPending.Store(false)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.responseWaitEnded && !p.stopping && errors.Is(err, io.ErrUnexpectedEOF) && x.downstream == &x.http1Downstream:
		_ = p.upstream.CloseWrite() // the client ended its upload on seeing the response, which must still be completed
	case err != nil && !errors.As(err, new(socket.WriteError)):
		if !p.stopping {
			x.call.Abort(classifyUploadError(err))
		}
	case p.responseWaitEnded:
	case isTimeout(err):
		x.call.Abort(dispatch.ErrTimeout)
	default:
		x.target.StartWaiting(&x.call, p.endedAt)
		x.responseHeaderTimer.startAfterSend(x.settings.Limits.ResponseTimeout, dispatch.ErrTimeout, p.upstream.Raw)
	}
}

func (p *uploader) waitDone(within time.Duration) bool {
	select {
	case <-p.done:
		return true
	default:
	}
	select {
	case <-p.done:
		return true
	case <-time.After(within):
		return false
	}
}

func (p *uploader) endResponseWait(stopping bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.responseWaitEnded, p.stopping = true, stopping
	p.x.responseHeaderTimer.stop()
}

// handleResponseHead returns the start time for latency: the end of the upload if the instance waited for it, and
// otherwise the start of the attempt.
func (p *uploader) handleResponseHead() time.Time {
	p.endResponseWait(false)
	if p.waitDone(uploadGrace) && p.isComplete {
		p.x.uploaded = true
		return p.endedAt
	}
	return p.x.call.StartedAt
}

// finish stops the upload or, with wait, lets it complete. It reports whether the connection can be reused.
func (p *uploader) finish(wait bool) (reusable bool) {
	if wait {
		<-p.done
		p.x.uploaded = p.isComplete
		if p.isComplete && !p.upstream.private {
			p.waitForInstanceClose()
		}
		return p.isComplete && p.upstream.private
	}
	p.endResponseWait(true)
	for timeout := time.Duration(0); !p.waitDone(timeout); timeout = uploadGrace {
		p.upstream.Interrupt()
		p.x.downstream.interruptUpload()
	}
	return p.isComplete && p.x.uploaded
}

// waitForInstanceClose keeps the request in flight while the instance reads what the kernel has buffered,
// so that a drain does not end first.
func (p *uploader) waitForInstanceClose() {
	l := p.upstream
	l.Discard()
	l.ReadTimeout = lingerTime
	for err := l.CloseWrite(); err == nil; {
		if err = l.Fill(); !isTimeout(err) {
			return
		}
		if elapsed, known := l.Raw.SinceLastTransmit(); known && elapsed < lingerTime {
			err = nil
		}
	}
}
