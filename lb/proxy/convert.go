package proxy

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"panacea/internal/config"
	"panacea/lb/internal/http1"
	"panacea/lb/internal/socket"
)

// importHeader adds net/http's fields to a head, but for Host and Content-Length, and announces
// the trailers again, which net/http has taken out.
func importHeader(h *http1.Head, header, trailer http.Header) {
	for name, values := range header {
		kind := http1.ClassifyField(name)
		if kind == http1.Host || kind == http1.ContentLength {
			continue
		}
		for _, value := range values {
			h.Fields = append(h.Fields, http1.Field{Name: name, Value: value, Kind: kind})
		}
	}
	if len(trailer) > 0 {
		h.Add("Trailer", strings.Join(slices.Sorted(maps.Keys(trailer)), ", "))
	}
}

// exportFields copies end-to-end fields for net/http, which keeps strings for longer than a head does.
func exportFields(header http.Header, fields []http1.Field, prefix string) {
	size := 0
	for _, f := range fields {
		size += len(prefix) + len(f.Name) + len(f.Value)
	}
	var text strings.Builder
	text.Grow(size)
	values := make([]string, len(fields))
	for i, f := range fields {
		if f.Kind >= http1.HopByHop {
			continue
		}
		start := text.Len()
		text.WriteString(prefix)
		text.WriteString(http.CanonicalHeaderKey(f.Name))
		middle := text.Len()
		text.WriteString(f.Value)
		name := text.String()[start:middle]
		values[i] = text.String()[middle:]
		if header[name] == nil {
			header[name] = values[i : i+1 : i+1]
		} else {
			header[name] = append(header[name], values[i])
		}
	}
}

func exportTrailers(header http.Header, body bodySource, prefix string) {
	exportFields(header, slices.DeleteFunc(body.Trailers(),
		func(f http1.Field) bool { return f.Kind != http1.Other }), prefix)
}

var readBufferPool = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// readerBody is a source that reads one of net/http's bodies.
type readerBody struct {
	reader  io.ReadCloser
	trailer *http.Header
	// remaining is what remains of a known length, and is negative for an unknown one.
	remaining int64
	// timer aborts the call with cause if a read exceeds timeout.
	timer   *abortTimer
	timeout config.Duration
	cause   error
	// observer, if set, is told of each wait for bytes.
	observer socket.WaitObserver

	buffer        *[32 << 10]byte
	flushSignaled bool
	// pendingRead receives the result of a read that outlasted its deadline, and still owns buffer.
	pendingRead chan readResult
}

type readResult struct {
	size int
	err  error
}

// read fills b.buffer. net/http cannot resume a body after a read deadline, so a read with one runs in a goroutine.
func (b *readerBody) read(deadline time.Time) (int, error) {
	var expired <-chan time.Time
	if !deadline.IsZero() && b.remaining != 0 {
		expired = time.After(time.Until(deadline))
	}
	if b.pendingRead == nil {
		if expired == nil {
			return b.reader.Read(b.buffer[:])
		}
		b.pendingRead = make(chan readResult, 1)
		go func(reader io.Reader, buffer []byte, result chan<- readResult) {
			size, err := reader.Read(buffer)
			result <- readResult{size, err}
		}(b.reader, b.buffer[:], b.pendingRead)
	}
	select {
	case result := <-b.pendingRead:
		b.pendingRead = nil
		return result.size, result.err
	case <-expired:
		return 0, os.ErrDeadlineExceeded
	}
}

func (b *readerBody) Next() ([]byte, error) { return b.nextBefore(time.Time{}) }

func (b *readerBody) nextBefore(deadline time.Time) ([]byte, error) {
	if !b.flushSignaled && b.remaining != 0 {
		b.flushSignaled = true
		return nil, nil
	}
	b.flushSignaled = false
	if b.buffer == nil {
		b.buffer = readBufferPool.Get().(*[32 << 10]byte)
	}
	b.timer.start(b.timeout, b.cause)
	if b.observer != nil {
		b.observer.RecordWait(time.Now())
	}
	n, err := b.read(deadline)
	if b.observer != nil && n > 0 {
		b.observer.RecordWait(time.Time{})
	}
	b.timer.stop()
	isBodyEnd := err == io.EOF //nolint:errorlint // a wrapped io.EOF is the end of the connection, not of the body
	if !isBodyEnd && errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if b.remaining >= 0 {
		// An HTTP/1 peer would take bytes beyond the stated length for another message.
		b.remaining -= int64(n)
		if b.remaining < 0 || b.remaining > 0 && isBodyEnd {
			return nil, io.ErrUnexpectedEOF
		}
	}
	return b.buffer[:n], err
}

func (b *readerBody) Trailers() []http1.Field {
	var trailers http1.Head
	importHeader(&trailers, *b.trailer, nil)
	return trailers.Fields
}

func (b *readerBody) release() {
	if b.buffer != nil && b.pendingRead == nil {
		readBufferPool.Put(b.buffer)
		b.buffer = nil
	}
}
