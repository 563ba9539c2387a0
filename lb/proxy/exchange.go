package proxy

import (
	"cmp"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"panacea/internal/config"
	"panacea/lb/internal/dispatch"
	"panacea/lb/internal/http1"
	"panacea/lb/internal/socket"
)

// A request body of up to maxBufferedBodySize bytes is buffered before a target is picked, so that it is sent
// with its head. After bodyBufferTimeout the rest is streamed, since the client may be waiting for the response.
const (
	maxBufferedBodySize = 32 << 10
	bodyBufferTimeout   = 50 * time.Millisecond
)

// downstream is the client's side of an exchange.
type downstream interface {
	// Interrupt aborts a response that has begun.
	dispatch.Interrupter
	// writeInterim forwards a 1xx response.
	writeInterim(*http1.Head) error
	// writeResponse forwards the exchange's response. A client-side failure is a socket.WriteError.
	writeResponse(body bodySource) error
	// interruptUpload makes a read of the request's body that is waiting now fail.
	interruptUpload()
}

// bodySource is a body, read as from an http1.Body.
type bodySource interface {
	Next() ([]byte, error)
	Trailers() []http1.Field
}

// uploadSource is a request body.
type uploadSource interface {
	bodySource
	// nextBefore is Next, but returns os.ErrDeadlineExceeded at deadline. The body can still be read after that.
	nextBefore(deadline time.Time) ([]byte, error)
}

// exchange is one request and its response, whatever the protocols on either side.
type exchange struct {
	client            *client
	downstream        downstream
	pool              *Pool
	settings          *poolSettings
	call              dispatch.Call
	request, response http1.Head
	// body is the buffered part of the request body. upload, if not nil, has the rest.
	body   []byte
	upload bodySource
	// uploaded means that the whole request body has been read.
	uploaded bool
	// finishesUpload means that the response began first, and that the rest of the body is still forwarded.
	finishesUpload bool
	// uploadPending is set until reading upload has ended or failed.
	uploadPending atomic.Bool
	// responded means that the client may have been sent part of the final response.
	responded                 bool
	arrivedAt, responseHeadAt time.Time
	target                    *target
	responseBodyBytes         int64
	// tunnelConn is set by an attempt that leaves the call open.
	tunnelConn *upstreamConn

	// responseHeaderTimer limits the wait for the response head. The other two time HTTP/2 bodies, which have no
	// socket deadline of their own.
	responseHeaderTimer, requestBodyTimer, responseBodyTimer abortTimer

	http1Downstream           http1Downstream
	requestBody, responseBody streamBody
	idleTracker               idleTrackingBody
}

var exchangePool = sync.Pool{New: func() any {
	x := new(exchange)
	x.responseHeaderTimer.call, x.requestBodyTimer.call, x.responseBodyTimer.call = &x.call, &x.call, &x.call
	return x
}}

func newExchange(c *client) *exchange {
	x := exchangePool.Get().(*exchange)
	x.client, x.arrivedAt = c, time.Now()
	x.request.Reset()
	x.response.Reset()
	x.call.Reset(x.arrivedAt)
	return x
}

func (x *exchange) finish() {
	switch {
	case x.pool == nil || x.client.tcp:
	case x.response.Status == statusClientClosed && !x.responded:
		x.pool.dispatcher.RecordClientStatus(0)
	default:
		x.pool.dispatcher.RecordClientStatus(x.response.Status)
	}
	if x.settings != nil && x.settings.log != nil {
		x.settings.log.record(x)
	}
	x.client, x.downstream, x.pool, x.settings, x.upload, x.target, x.tunnelConn = nil, nil, nil, nil, nil, nil, nil
	x.body, x.uploaded, x.responded, x.responseBodyBytes = x.body[:0], false, false, 0
	x.finishesUpload, x.idleTracker.bodySource = false, nil
	x.uploadPending.Store(false)
	exchangePool.Put(x)
}

// selectPool finds the request's pool.
func (x *exchange) selectPool(r *routeTable) error {
	x.pool = r.findPool(x.request.Host)
	if x.pool == nil {
		return &http1.Error{Status: http.StatusNotFound, Reason: "no pool answers to this host name"}
	}
	x.settings = x.pool.settings.Load()
	if x.settings.Protocol == config.TCP { // a reload changed it under this connection
		return &http1.Error{Status: http.StatusMisdirectedRequest, Reason: "this address no longer speaks HTTP"}
	}
	return nil
}

// forward dispatches a request whose pool is selected. On an error the client has no complete response.
func (x *exchange) forward(body uploadSource) error {
	if err := x.prepareRequestBody(body); err != nil {
		return err
	}
	switch x.request.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		x.call.Retryable = x.upload == nil
	}
	if x.request.Codings != "" && x.settings.Protocol == config.HTTP2 {
		return &http1.Error{Status: http.StatusNotImplemented,
			Reason: "an HTTP/2 instance cannot be sent Transfer-Encoding: " + x.request.Codings}
	}
	x.call.FromRemote = x.client.listener == nil && !x.client.fromPredecessor
	if x.client.listener != nil {
		if err := x.decrementMaxForwards(); err != nil {
			return err
		}
		x.setForwardedHeaders()
		x.addVia()
	}
	if x.settings.Sticky != "" {
		x.call.Session = findCookie(x.request.Fields, x.cookieName())
	}
	if pinned := x.client.pinnedConn; pinned != nil && x.call.Session == "" {
		x.call.Session = pinned.owner.target.Session
	}
	return x.pool.dispatcher.Do(&x.call, x)
}

func (x *exchange) prepareRequestBody(body uploadSource) error {
	length := x.request.Length
	x.uploaded = length == 0
	if length > 0 && length <= maxBufferedBodySize && !x.request.ExpectsContinue {
		if err := x.bufferBody(body); err != nil {
			return err
		}
	}
	if !x.uploaded {
		x.upload, x.call.Uploading = body, true
		x.uploadPending.Store(true)
	}
	return nil
}

// bufferBody reads into x.body for up to bodyBufferTimeout, and sets x.uploaded if the body ends.
func (x *exchange) bufferBody(body uploadSource) error {
	x.call.AddInterrupter(uploadInterrupter{x})
	defer x.call.ClearInterrupters() //nolint:errcheck // dispatching finds the cause again
	for {
		data, err := body.nextBefore(x.arrivedAt.Add(bodyBufferTimeout))
		x.body = append(x.body, data...)
		switch {
		case err == nil:
		case errors.Is(err, io.EOF) || isTimeout(err) && x.call.Cause() == nil:
			x.uploaded, x.call.StartedAt = errors.Is(err, io.EOF), time.Now()
			return nil
		default:
			return cmp.Or(x.call.Cause(), classifyUploadError(err))
		}
	}
}

type uploadInterrupter struct{ *exchange }

func (u uploadInterrupter) Interrupt() { u.downstream.interruptUpload() }

func classifyUploadError(err error) error {
	switch {
	case isTimeout(err):
		return errSlowClient
	case errors.As(err, new(*http1.Error)):
		return err
	}
	return errClientClosed
}

var errSlowClient = &http1.Error{Status: http.StatusRequestTimeout, Reason: "timed out reading the request"}

// Attempt implements dispatch.Attempter.
func (x *exchange) Attempt(t *target) dispatch.Outcome {
	x.target = t
	if x.settings.Protocol == config.HTTP2 {
		return x.sendHTTP2(t)
	}
	return x.sendHTTP1(t)
}

// recordFailure logs err, unless the call was aborted, and returns the attempt's outcome.
func (x *exchange) recordFailure(outcome dispatch.Outcome, err error) dispatch.Outcome {
	if outcome == dispatch.Unsent && isExhaustion(err) {
		x.pool.server.reclaimDescriptors(err)
		return dispatch.Exhausted
	}
	if x.call.Cause() == nil && (outcome != dispatch.StaleConn || !x.call.Retryable) {
		x.pool.logForwardingError(x.target, err)
	}
	return outcome
}

func (p *Pool) logForwardingError(t *target, err error) {
	p.server.logRateLimited("forwarding failed", slog.String("pool", p.name), slog.String("target", t.ID),
		slog.Any("error", err))
}

// recordResponseHead counts the final response's head, with its latency measured from since.
func (x *exchange) recordResponseHead(since time.Time) {
	x.responseHeadAt = time.Now()
	x.pool.dispatcher.RecordResponseHead(x.target, &x.call, x.request.Target, x.response.Status,
		x.responseHeadAt.Sub(since), x.responseHeadAt)
	if remote := x.target.Remote(); x.settings.Sticky != "" && x.call.Session != x.target.Session &&
		(remote == nil || !remote.IsSuccessor) {
		x.response.Add("Set-Cookie", x.buildStickyCookie())
	}
	x.responded, x.finishesUpload = true, !x.uploaded && x.mayFinishUpload()
	x.call.AddInterrupter(x.downstream)
	if span := x.classifyCall(); span != dispatch.KindRequest {
		x.target.Classify(&x.call, span)
	}
}

// mayFinishUpload reports whether the upload goes on after the response. An HTTP/2 peer that refuses
// a request, or gets a gRPC status, stops uploading and waits for the stream to end.
func (x *exchange) mayFinishUpload() bool {
	if x.downstream == &x.http1Downstream && x.settings.Protocol == config.HTTP {
		return true
	}
	return x.response.Status < http.StatusMultipleChoices &&
		!strings.HasPrefix(x.response.Get("Content-Type"), "application/grpc") &&
		x.response.Get("Grpc-Status") == ""
}

// idleTrackingBody tells the dispatcher when a response of unknown length waits for the instance.
type idleTrackingBody struct {
	bodySource
	call    *dispatch.Call
	flushed bool
}

func (b *idleTrackingBody) Next() (data []byte, err error) {
	if b.flushed { // a source may block only after it has returned nothing
		b.call.SetBodyIdle(true)
		defer b.call.SetBodyIdle(false)
	}
	data, err = b.bodySource.Next()
	b.flushed = len(data) == 0
	return data, err
}

// classifyCall distinguishes streams from requests. An event stream in response to a POST is one long response, which
// no client resumes.
func (x *exchange) classifyCall() dispatch.CallKind {
	if x.response.Status == http.StatusSwitchingProtocols {
		return dispatch.KindStream
	}
	if x.response.Length >= 0 {
		return dispatch.KindRequest
	}
	kind := x.response.Get("Content-Type")
	if strings.HasPrefix(kind, "application/grpc") ||
		strings.HasPrefix(kind, "text/event-stream") && x.request.Method == http.MethodGet {
		return dispatch.KindUnknown
	}
	return dispatch.KindRequest
}

// isFiniteSuccess reports whether the response is neither a server error nor a declared stream.
func (x *exchange) isFiniteSuccess() bool {
	contentType := x.response.Get("Content-Type")
	return !dispatch.IsServerError(x.response.Status) &&
		!strings.HasPrefix(contentType, "application/grpc") && !strings.HasPrefix(contentType, "text/event-stream")
}

// forwardResponse writes the response downstream, and returns the attempt's outcome.
func (x *exchange) forwardResponse(body bodySource) dispatch.Outcome {
	if x.response.Length < 0 {
		x.idleTracker = idleTrackingBody{bodySource: body, call: &x.call}
		body = &x.idleTracker
	}
	err := x.downstream.writeResponse(body)
	switch {
	case err == nil && dispatch.IsServerError(x.response.Status):
		return dispatch.ServerError
	case err == nil:
		return dispatch.Served
	case errors.As(err, new(socket.WriteError)):
		return dispatch.Abandoned
	case !isTimeout(err) && x.call.Cause() == nil:
		x.call.RecordWait(time.Time{}) // the instance closed the connection, which is not a stall
	}
	return x.recordFailure(dispatch.Failed, err)
}
