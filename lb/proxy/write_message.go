package proxy

import (
	"errors"
	"io"
	"time"

	"panacea/lb/internal/http1"
	"panacea/lb/internal/socket"
)

// minSpliceSize is the size below which two copies cost less than a pipe.
const minSpliceSize = 16 << 10

// streamBody is an HTTP/1 body with the stream that it comes from.
type streamBody struct {
	http1.Body
	stream *socket.Stream
}

func (b *streamBody) start(stream *socket.Stream, length int64) {
	b.stream = stream
	b.Start(stream, length)
}

func (b *streamBody) nextBefore(deadline time.Time) ([]byte, error) {
	timeout := b.stream.ReadTimeout
	b.stream.ReadTimeout = 0
	_ = b.stream.Raw.SetReadDeadline(deadline)
	data, err := b.Next()
	b.stream.ReadTimeout = timeout
	return data, err
}

// writeMessage writes the head in output and then body as HTTP/1, in one write if the body is buffered. It flushes
// before each blocking read, and returns the size of the body.
func writeMessage(dst *socket.Stream, output []byte, body bodySource, chunked bool) (size int64, _ error) {
	for {
		data, readErr := body.Next()
		size += int64(len(data))
		if output == nil {
			output = dst.WriteBuffer()
		}
		if chunked && len(data) > 0 {
			output = http1.AppendChunk(output, data)
		} else {
			output = append(output, data...)
		}
		if chunked && errors.Is(readErr, io.EOF) {
			output = http1.AppendLastChunk(output, body.Trailers())
		}
		if len(data) > 0 && readErr == nil && len(output) < socket.BufferSize {
			continue
		}
		if _, err := dst.Send(output); err != nil {
			return size, socket.WriteError{Err: err}
		}
		output = nil
		if errors.Is(readErr, io.EOF) {
			return size, nil
		}
		if chunked {
			dst.SetProbePadding(chunkSizePadding)
		}
		if plain, ok := body.(*streamBody); ok && readErr == nil {
			var spliced int64
			spliced, readErr = plain.spliceTo(dst)
			size += spliced
		}
		if readErr != nil {
			return size, readErr
		}
	}
}

// spliceTo moves as much of a body of known length as the kernel will, which may be none.
func (b *streamBody) spliceTo(dst *socket.Stream) (size int64, _ error) {
	for b.Remaining() >= minSpliceSize {
		n, err := b.stream.Splice(dst, b.Remaining())
		b.MarkConsumed(n)
		size += int64(n)
		switch {
		case errors.Is(err, socket.ErrNoSplice):
			return size, nil
		case errors.Is(err, io.EOF):
			return size, io.ErrUnexpectedEOF
		case err != nil:
			return size, err
		}
	}
	return size, nil
}
