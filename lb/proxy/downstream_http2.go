package proxy

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"panacea/internal/config"
	"panacea/lb/internal/http1"
	"panacea/lb/internal/socket"
)

// maxUnsentHTTP2 keeps a ping, or another stream, from waiting behind megabytes that a slow client has yet to read.
const maxUnsentHTTP2 = 128 << 10

// serveHTTP2 transfers the connection to net/http, which closes the client. TLS is already terminated.
func (c *client) serveHTTP2(r *routeTable) {
	conn := &clientConn{Conn: c.stream.Detach(), client: c}
	_ = conn.SetReadDeadline(time.Time{})
	c.stream.Raw.LimitUnsent(maxUnsentHTTP2)
	server := &http.Server{
		Protocols:                    new(http.Protocols),
		MaxHeaderBytes:               int(r.limits.HeaderSize),
		MaxHeaderValueCount:          http1.MaxFields,
		ReadHeaderTimeout:            r.limits.HeaderTimeout.Std(),
		IdleTimeout:                  r.limits.IdleTimeout.Std(),
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     slog.NewLogLogger(c.server.log.Handler(), slog.LevelDebug),
		// A connection that stops in the middle of a frame answers no ping.
		HTTP2: &http.HTTP2Config{SendPingTimeout: r.limits.IdleTimeout.Std(), PingTimeout: r.limits.ClientTimeout.Std()},
	}
	server.Protocols.SetUnencryptedHTTP2(true)
	served := &gracefulHTTP2Conn{Conn: newBatchedConn(conn), server: server, client: c, idleSince: time.Now()}
	server.Handler = served
	_ = server.Serve(&singleConnListener{conn: served})
	c.http2.Store(served)
}

type clientConn struct {
	net.Conn
	client *client
}

func (c *clientConn) Close() error {
	c.client.close()
	return nil
}

// singleConnListener returns conn from the first Accept, and net.ErrClosed after that.
type singleConnListener struct {
	conn     net.Conn
	accepted bool
}

func (l *singleConnListener) Accept() (net.Conn, error) {
	if l.accepted {
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.conn, nil
}

func (l *singleConnListener) Addr() net.Addr { return l.conn.LocalAddr() }
func (*singleConnListener) Close() error     { return nil }

// http2Downstream is one stream of a client that speaks HTTP/2.
type http2Downstream struct {
	*exchange
	writer http.ResponseWriter
	body   readerBody

	mu         sync.Mutex
	isFinished bool
}

// ServeHTTP serves a stream.
func (c *client) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := newExchange(c)
	f := &http2Downstream{exchange: x, writer: w}
	x.downstream = f
	stopWatching := context.AfterFunc(r.Context(), f.handleClientClose)
	err := f.readRequest(r)
	if err == nil {
		err = x.selectPool(c.routes())
	}
	if err == nil {
		f.body = readerBody{reader: r.Body, trailer: &r.Trailer, remaining: r.ContentLength,
			timer: &x.requestBodyTimer, timeout: x.settings.Limits.ClientTimeout, cause: errSlowClient}
		if r.ContentLength < 0 && x.settings.Protocol == config.HTTP2 {
			f.body.timeout = x.settings.Limits.StreamTimeout // a gRPC stream may be silent by design
		}
		err = x.forward(&f.body)
	}
	isComplete := err == nil || x.writeErrorResponse(err)
	stopWatching()
	f.mu.Lock()
	f.isFinished = true
	f.mu.Unlock()
	f.body.release()
	x.finish()
	if !isComplete {
		panic(http.ErrAbortHandler) // resets the stream
	}
}

func (f *http2Downstream) handleClientClose() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.isFinished {
		f.call.Abort(errClientClosed)
	}
}

func (f *http2Downstream) readRequest(r *http.Request) error {
	h := &f.request
	h.Method, h.Target, h.Host, h.Length = r.Method, r.RequestURI, r.Host, r.ContentLength
	h.AcceptsTrailers = r.Header.Get("Te") == "trailers"
	if r.Method == http.MethodConnect {
		return &http1.Error{Status: http.StatusMethodNotAllowed, Reason: "CONNECT is not forwarded"}
	}
	if len(r.Trailer) > 0 {
		h.Length = http1.Chunked
	}
	_, hasContentLength := r.Header["Content-Length"]
	importHeader(h, r.Header, r.Trailer)
	// The length is written afresh, so that an HTTP/1 instance is told what is really sent.
	if h.Length > 0 || h.Length == 0 && (hasContentLength || r.Method == http.MethodPost || r.Method == http.MethodPut) {
		h.Add("Content-Length", strconv.FormatInt(h.Length, 10))
	}
	return h.CheckRequest()
}

func (f *http2Downstream) Interrupt() {
	_ = http.NewResponseController(f.writer).SetWriteDeadline(time.Unix(1, 0))
}

func (f *http2Downstream) interruptUpload() { f.body.reader.Close() }

func (f *http2Downstream) writeInterim(head *http1.Head) error {
	exportFields(f.writer.Header(), head.Fields, "")
	f.writer.WriteHeader(head.Status)
	clear(f.writer.Header())
	return nil
}

func (f *http2Downstream) writeResponse(body bodySource) error {
	header := f.writer.Header()
	exportFields(header, f.response.Fields, "")
	for _, name := range []string{"Content-Type", "Content-Length", "Date"} {
		if header[name] == nil {
			header[name] = nil // or net/http would add one
		}
	}
	f.writer.WriteHeader(f.response.Status)
	for {
		data, readErr := body.Next()
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return readErr
		}
		if err := f.write(data, readErr == nil); err != nil {
			return socket.WriteError{Err: err}
		}
		if errors.Is(readErr, io.EOF) {
			if f.finishesUpload { // the handler, whose return would flush, goes on
				_ = f.write(nil, true) // a failure ends the upload too
			}
			exportTrailers(header, body, http.TrailerPrefix)
			return nil
		}
	}
}

// write forwards data, or flushes if data is empty and more is set.
func (f *http2Downstream) write(data []byte, more bool) (err error) {
	if len(data) == 0 && !more {
		return nil
	}
	if f.responded {
		f.responseBodyTimer.start(f.settings.Limits.ClientTimeout, errClientClosed)
		defer f.responseBodyTimer.stop()
	}
	if len(data) == 0 {
		return http.NewResponseController(f.writer).Flush()
	}
	n, err := f.writer.Write(data)
	f.responseBodyBytes += int64(n)
	return err
}
