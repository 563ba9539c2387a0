package proxy

import (
	"errors"
	"io"
	"net/http"
	"time"

	"panacea/internal/config"
	"panacea/lb/internal/http1"
)

// http1Downstream is a client that speaks HTTP/1.0 or HTTP/1.1.
type http1Downstream struct {
	*exchange
	// closing means that the response said that the connection ends with it.
	closing      bool
	continueSent bool
}

// serveHTTP1 serves the request that has begun to arrive.
func (c *client) serveHTTP1() connState {
	x, r, first := newExchange(c), c.routes(), c.isFirstRequest
	x.downstream, x.http1Downstream, c.isFirstRequest = &x.http1Downstream, http1Downstream{exchange: x}, false
	c.stream.ReadTimeout = 0
	_ = c.stream.Raw.SetReadDeadline(x.arrivedAt.Add(r.limits.HeaderTimeout.Std()))
	err := x.request.ReadRequest(&c.stream, int(r.limits.HeaderSize))
	switch {
	case err == nil:
		err = x.selectPool(r)
	case first && errors.Is(err, http1.ErrHTTP2):
		x.finish()
		c.serveHTTP2(r)
		return connTransferred
	default:
		err = classifyUploadError(err)
	}
	if err == nil {
		c.stream.Release()
		c.stream.ReadTimeout = x.settings.Limits.ClientTimeout.Std()
		x.requestBody.start(&c.stream, x.request.Length)
		c.evictableAt.Store(0)
		c.stream.SetProbePrefix(http1.ResponsePrefix)
		c.setActiveExchange(x)
		err = x.forward(&x.requestBody)
		c.setActiveExchange(nil)
	}
	if x.tunnelConn != nil {
		x.startTunnel()
		return connTransferred
	}
	isComplete := err == nil || x.writeErrorResponse(err)
	closing := x.http1Downstream.closing
	// An instance that accepted the request, and then failed in the upload, must not appear to have read it.
	uploadLost := isComplete && !closing && !x.uploaded && x.response.Status < http.StatusMultipleChoices &&
		x.settings.Protocol == config.HTTP
	uploaded := x.uploaded || isComplete && !closing && !uploadLost && x.discardUpload()
	unframed := x.request.IsHTTP10 && x.response.Length < 0
	x.finish()
	switch {
	case uploadLost:
	case isComplete && !closing && uploaded:
		now := time.Now()
		c.idleUntil = now.Add(r.limits.IdleTimeout.Std())
		c.evictableAt.Store(now.Add(idleClientGrace).UnixNano())
		return connKeepAlive
	case !isComplete && (unframed || c.stream.Raw.HungUp() || c.stream.TLS == nil && errors.Is(err, errClientClosed)):
		c.stream.Interrupt() // a FIN would be taken for the end of the body
	case !uploaded || !c.stream.IsIdle(false) && !c.stream.Raw.HungUp():
		c.lingeringClose()
	}
	return connClosed
}

// discardUpload reads the rest of a body that the instance refused, and reports whether it ended within lingerTime.
func (x *exchange) discardUpload() bool {
	deadline, stream := time.Now().Add(lingerTime), &x.client.stream
	stream.ReadTimeout = 0
	_ = stream.Raw.SetReadDeadline(deadline)
	for time.Now().Before(deadline) {
		if _, err := x.requestBody.Next(); err != nil {
			return errors.Is(err, io.EOF)
		}
	}
	return false
}

func (f *http1Downstream) Interrupt() { f.client.stream.Interrupt() }

func (f *http1Downstream) interruptUpload() { _ = f.client.stream.Raw.SetReadDeadline(time.Unix(1, 0)) }

func (f *http1Downstream) writeInterim(head *http1.Head) error {
	if f.request.IsHTTP10 {
		return nil
	}
	stream := &f.client.stream
	_, err := stream.Send(head.AppendResponse(stream.WriteBuffer(), false, ""))
	if head.Status != http.StatusSwitchingProtocols {
		stream.SetProbePrefix(http1.ResponsePrefix)
	}
	f.continueSent = f.continueSent || head.Status == http.StatusContinue
	return err
}

func (f *http1Downstream) writeResponse(body bodySource) error {
	stream, request, response := &f.client.stream, &f.request, &f.response
	chunked := response.Length < 0 && !request.IsHTTP10
	f.closing = request.Close || response.Length < 0 && !chunked
	if f.uploaded {
		f.closing = f.closing || f.client.closeDeadline.Load() != nil
	} else {
		// Some clients stop their upload on "Connection: close", so it is sent only if the upload will not finish.
		f.closing = f.closing || !f.finishesUpload || response.Close || request.ExpectsContinue && !f.continueSent
	}
	var connection string
	switch {
	case f.closing:
		connection = "close"
	case request.IsHTTP10:
		connection = "keep-alive"
	}
	if reply, ok := body.(*streamBody); ok && f.closing && f.uploaded && response.Length >= 0 &&
		reply.Remaining() <= int64(len(reply.stream.Bytes())) {
		stream.Cork() // the whole body is buffered, so the close follows immediately
	}
	var err error
	f.responseBodyBytes, err = writeMessage(stream, response.AppendResponse(stream.WriteBuffer(), chunked, connection), body, chunked)
	return err
}
