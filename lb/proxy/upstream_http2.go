package proxy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"panacea/lb/internal/dispatch"
	"panacea/lb/internal/http1"
)

// maxQueuedInterim bounds the 1xx responses that wait for a slow client.
const maxQueuedInterim = 1024

func (ls *connPool) transport() *http.Transport {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.http2 != nil {
		return ls.http2
	}
	dial := func(context.Context, string, string) (net.Conn, error) {
		l, err := ls.dialWithinLimit(ls.pool.settings.Load(), nil)
		if err != nil {
			return nil, err
		}
		if l.TLS != nil {
			return l.TLS, nil // net/http must see what was negotiated
		}
		return newBatchedConn(l.Raw), nil
	}
	ls.http2 = &http.Transport{
		DialContext: dial, DialTLSContext: dial,
		Protocols:              new(http.Protocols),
		DisableCompression:     true,
		IdleConnTimeout:        2 * maxSafeIdleTime,
		MaxResponseHeaderBytes: int64(ls.pool.settings.Load().Limits.HeaderSize),
	}
	if ls.target.Remote() != nil {
		ls.http2.IdleConnTimeout = remoteMaxSafeIdleTime
	}
	ls.http2.Protocols.SetHTTP2(true)
	ls.http2.Protocols.SetUnencryptedHTTP2(true)
	return ls.http2
}

// http2Upstream is one attempt at an HTTP/2 target. net/http calls it from its own goroutines, even after the attempt
// has ended, when it must no longer access the exchange.
type http2Upstream struct {
	x      *exchange
	cancel context.CancelFunc
	// headersSent means that the request's head may have been sent.
	headersSent, isStopped atomic.Bool

	// readMu is held while the request's body is read.
	readMu          sync.Mutex
	bodyReadStarted bool
	unread          []byte
	readErr         error
	trailer         http.Header

	mu sync.Mutex
	// responseWaitEnded is set once RoundTrip has returned. interimDone is closed when the last 1xx is forwarded.
	responseWaitEnded bool
	// pendingInterimCount counts the 1xx responses that are not passed on yet.
	pendingInterimCount atomic.Int32
	interimDone         chan struct{}
	sentAt              time.Time
	// responseEnded is set during waitForUpload, and readingClient while Read waits for the client.
	responseEnded, readingClient bool
	// uploadDone receives when net/http has finished with the body.
	uploadDone chan struct{}
}

func (s *http2Upstream) Interrupt() { s.cancel() }

// sendHTTP2 is one attempt at a target that speaks HTTP/2.
func (x *exchange) sendHTTP2(t *target) dispatch.Outcome {
	s := &http2Upstream{x: x, unread: x.body, uploadDone: make(chan struct{}, 1)}
	ctx := httptrace.WithClientTrace(context.Background(),
		&httptrace.ClientTrace{Got1xxResponse: s.queueInterim, WroteHeaders: func() { s.headersSent.Store(true) }})
	ctx, s.cancel = context.WithCancel(ctx)
	x.call.AddInterrupter(s)
	x.responseHeaderTimer.start(x.settings.Limits.ResponseTimeout, dispatch.ErrTimeout)
	response, err := t.Conns.transport().RoundTrip(s.buildRequest(ctx, t))
	since := s.endResponseWait()
	if err != nil {
		s.stop()
		if (!s.headersSent.Load() || isUnprocessedError(err)) && !s.bodyReadStarted {
			return x.recordFailure(dispatch.Unsent, err)
		}
		return x.recordFailure(dispatch.NoResponse, err)
	}
	// Closing the body waits for net/http to stop reading the request's, so that is ended first.
	defer response.Body.Close()
	defer s.stop()
	if cause := x.call.Cause(); cause != nil { // response_timeout expired as the head arrived
		return x.recordFailure(dispatch.Failed, cause)
	}
	x.importResponse(response)
	x.call.BodyMayStall = x.response.Length != 0 && x.isFiniteSuccess()
	x.recordResponseHead(since)
	body := &readerBody{
		reader: response.Body, trailer: &response.Trailer, remaining: x.response.Length, flushSignaled: x.response.Length > 0,
		timer: &x.responseBodyTimer, timeout: x.settings.Limits.StreamTimeout, cause: dispatch.ErrTimeout, observer: &x.call,
	}
	defer body.release()
	outcome := x.forwardResponse(body)
	if outcome.IsComplete() && x.finishesUpload {
		s.waitForUpload(ctx)
	}
	return outcome
}

// waitForUpload lets net/http send the rest of the body after the response, unless the instance resets the stream.
func (s *http2Upstream) waitForUpload(ctx context.Context) {
	x := s.x
	s.mu.Lock()
	s.responseEnded = true
	if !s.readingClient {
		x.responseHeaderTimer.start(x.settings.Limits.ResponseTimeout, dispatch.ErrTimeout)
	}
	s.mu.Unlock()
	select {
	case <-s.uploadDone:
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.responseEnded, x.uploaded = false, !s.sentAt.IsZero()
	x.responseHeaderTimer.stop()
}

// isUnprocessedError recognises the failures by which, under RFC 9113, the target has not acted on a request.
// net/http exports neither; TestHTTP2_UnprocessedPostIsRetried pins their wording.
func isUnprocessedError(err error) bool {
	return strings.Contains(err.Error(), "graceful shutdown GOAWAY") ||
		strings.Contains(err.Error(), "REFUSED_STREAM; received from peer")
}

func (s *http2Upstream) buildRequest(ctx context.Context, t *target) *http.Request {
	x := s.x
	path, query, hasQuery := strings.Cut(strings.Clone(x.request.Target), "?")
	address := &url.URL{Scheme: "http", Host: cmp.Or(t.Address, "site"), Opaque: path, RawQuery: query, ForceQuery: hasQuery}
	if strings.HasPrefix(path, "//") { // as Opaque, this would be read as an authority
		address.Path, _ = url.PathUnescape(path)
		address.Opaque, address.RawPath = "", path
	}
	if x.settings.instanceTLS != nil && t.Remote() == nil {
		address.Scheme = "https"
	}
	header := make(http.Header, len(x.request.Fields)+2)
	exportFields(header, x.request.Fields, "")
	if header["User-Agent"] == nil {
		header["User-Agent"] = nil // or net/http would add one
	}
	if x.request.AcceptsTrailers {
		header["Te"] = []string{"trailers"}
	}
	r := http.Request{Method: strings.Clone(x.request.Method), URL: address, Host: strings.Clone(x.request.Host),
		Header: header, ContentLength: x.request.Length}
	switch {
	case x.upload != nil:
		r.Body, r.Trailer = s, parseTrailerNames(header["Trailer"])
		s.trailer = r.Trailer
	case len(x.body) > 0 || !x.call.Retryable:
		// After some stream errors net/http sends a request again by itself, unless it has a body
		// that cannot be rewound. So one that is not safe to repeat always has such a body.
		r.Body = io.NopCloser(bytes.NewReader(bytes.Clone(x.body)))
	}
	delete(header, "Trailer")
	return r.WithContext(ctx)
}

func parseTrailerNames(lists []string) (trailer http.Header) {
	for name := range strings.SplitSeq(strings.Join(lists, ","), ",") {
		name = textproto.TrimString(name)
		if name != "" && httpguts.ValidTrailerHeader(name) {
			if trailer == nil {
				trailer = http.Header{}
			}
			trailer[http.CanonicalHeaderKey(name)] = nil
		}
	}
	return trailer
}

func (x *exchange) importResponse(response *http.Response) {
	h := &x.response
	h.Reset()
	h.Status, h.Reason, h.Length = response.StatusCode, http.StatusText(response.StatusCode), response.ContentLength
	if len(response.Trailer) > 0 {
		h.Length = http1.Chunked
	}
	importHeader(h, response.Header, response.Trailer)
	bodiless := http1.IsBodiless(x.request.Method, h.Status)
	// Only an HTTP/1 client needs to be told of an empty body.
	if _, hasContentLength := response.Header["Content-Length"]; h.Length >= 0 &&
		(hasContentLength || !bodiless && x.downstream == &x.http1Downstream) {
		h.Add("Content-Length", strconv.FormatInt(h.Length, 10))
	}
	if bodiless {
		h.Length, response.Body = 0, http.NoBody
	}
}

// queueInterim runs on the connection's reader, which a slow client must not hold up.
func (s *http2Upstream) queueInterim(status int, header textproto.MIMEHeader) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.responseWaitEnded || status == http.StatusSwitchingProtocols {
		return errors.New("unexpected 1xx response")
	}
	s.x.responseHeaderTimer.restart()
	if s.pendingInterimCount.Add(1) > maxQueuedInterim {
		return errors.New("1xx responses arrive faster than the client reads them")
	}
	s.x.target.RecordResponse(nil, time.Now())
	head := &http1.Head{Status: status, Reason: http.StatusText(status)}
	importHeader(head, http.Header(header), nil)
	earlier, done := s.interimDone, make(chan struct{})
	s.interimDone = done
	go func() {
		defer close(done)
		defer s.pendingInterimCount.Add(-1)
		if earlier != nil {
			<-earlier
		}
		_ = s.x.downstream.writeInterim(head) // a client that has gone fails the final response too
	}()
	return nil
}

// endResponseWait stops the response timer and waits for queued 1xx responses. It returns the start time for latency:
// the end of the upload if that has ended, and otherwise the start of the attempt.
func (s *http2Upstream) endResponseWait() time.Time {
	s.mu.Lock()
	s.responseWaitEnded = true
	s.x.responseHeaderTimer.stop()
	informed, sentAt := s.interimDone, s.sentAt
	s.mu.Unlock()
	if informed != nil {
		<-informed
	}
	if sentAt.IsZero() {
		return s.x.call.StartedAt
	}
	s.x.uploaded = true
	return sentAt
}

// Read is the body of a request that is streamed.
func (s *http2Upstream) Read(p []byte) (int, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	if s.isStopped.Load() {
		return 0, net.ErrClosed
	}
	s.bodyReadStarted = true
	if len(s.unread) == 0 && s.readErr == nil {
		s.mu.Lock()
		s.readingClient = true
		s.x.responseHeaderTimer.stop()
		s.mu.Unlock()
		for len(s.unread) == 0 && s.readErr == nil {
			s.unread, s.readErr = s.x.upload.Next()
		}
		s.recordUploadProgress()
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	if len(s.unread) > 0 {
		return n, nil
	}
	return n, s.readErr
}

func (s *http2Upstream) recordUploadProgress() {
	x := s.x
	x.uploadPending.Store(s.readErr == nil)
	if s.readErr != nil && !errors.Is(s.readErr, io.EOF) && !s.isStopped.Load() {
		x.call.Abort(classifyUploadError(s.readErr))
	}
	if errors.Is(s.readErr, io.EOF) && s.trailer != nil {
		exportTrailers(s.trailer, x.upload, "")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(s.readErr, io.EOF) {
		s.sentAt = time.Now()
		if !s.responseWaitEnded {
			x.target.StartWaiting(&x.call, s.sentAt)
		}
	}
	s.readingClient = false
	if !s.responseWaitEnded || s.responseEnded {
		x.responseHeaderTimer.start(x.settings.Limits.ResponseTimeout, dispatch.ErrTimeout)
	}
}

// Close leaves the body to another attempt.
func (s *http2Upstream) Close() error {
	select {
	case s.uploadDone <- struct{}{}:
	default:
	}
	return nil
}

// stop ends net/http's access to the exchange, and cancels the stream.
func (s *http2Upstream) stop() {
	s.isStopped.Store(true)
	for pause := time.Duration(0); !s.readMu.TryLock(); pause = time.Millisecond {
		s.x.downstream.interruptUpload()
		time.Sleep(pause)
	}
	s.readMu.Unlock()
	s.cancel()
}
