package http1

import (
	"bytes"
	"errors"
	"io"
	"strconv"
)

const (
	maxChunkLine = 4 << 10
	maxTrailers  = 32 << 10
)

type decoderState uint8

const (
	stateData decoderState = iota
	stateChunkEnd
	stateChunkSize
	stateTrailers
	stateDone
)

var errNeedMoreInput = errors.New("more input is needed")

// Body decodes a message's body.
type Body struct {
	src    Source
	length int64
	// remaining is the unread size of the body, or of the current chunk.
	remaining     int64
	state         decoderState
	flushSignaled bool
	trailers      Head
}

// Start initializes b for the body that follows a head with the given Length.
func (b *Body) Start(src Source, length int64) {
	b.src, b.length, b.remaining, b.state, b.flushSignaled = src, length, length, stateData, false
	b.trailers.Fields = b.trailers.Fields[:0]
	switch length {
	case Chunked:
		b.state = stateChunkSize
	case 0:
		b.state = stateDone
	}
}

// Next returns the next data, which is valid until the next call. The error is io.EOF with or after the last data of a
// complete body. Before a call that may block, Next returns (nil, nil), so that the caller can flush.
func (b *Body) Next() ([]byte, error) {
	for {
		data, err := b.decode()
		if err != errNeedMoreInput { //nolint:errorlint // never wrapped
			b.flushSignaled = false
			return data, err
		}
		if !b.flushSignaled {
			b.flushSignaled = true
			return nil, nil
		}
		if err := b.src.Fill(); err != nil {
			if errors.Is(err, io.EOF) && b.length == UntilClose {
				b.state = stateDone
				return nil, io.EOF
			}
			return nil, toUnexpectedEOF(err)
		}
	}
}

func toUnexpectedEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// Trailers are valid once Next has returned io.EOF.
func (b *Body) Trailers() []Field { return b.trailers.Fields }

// Remaining returns the unread size of a body of known length, and otherwise 0.
func (b *Body) Remaining() int64 {
	if b.length < 0 {
		return 0
	}
	return b.remaining
}

// MarkConsumed records that the caller read n of the Remaining bytes directly from the connection.
func (b *Body) MarkConsumed(n int) {
	b.remaining -= int64(n)
	if b.remaining == 0 {
		b.state = stateDone
	}
}

func (b *Body) decode() ([]byte, error) {
	for b.state != stateDone {
		buffered := b.src.Bytes()
		if len(buffered) == 0 {
			return nil, errNeedMoreInput
		}
		if b.state == stateData {
			return b.decodeData(buffered)
		}
		if err := b.decodeFraming(buffered); err != nil {
			return nil, err
		}
	}
	return nil, io.EOF
}

func (b *Body) decodeData(buffered []byte) ([]byte, error) {
	if b.length != UntilClose {
		buffered = buffered[:min(int64(len(buffered)), b.remaining)]
		b.remaining -= int64(len(buffered))
	}
	b.src.Skip(len(buffered))
	switch {
	case b.remaining != 0:
	case b.length == Chunked:
		b.state = stateChunkEnd
	default:
		b.state = stateDone
		return buffered, io.EOF
	}
	return buffered, nil
}

// decodeFraming consumes one chunk terminator, chunk size line or trailer section.
func (b *Body) decodeFraming(buffered []byte) error {
	if b.state == stateTrailers && !bytes.HasPrefix(buffered, []byte("\r\n")) {
		return b.readTrailers()
	}
	end := bytes.IndexByte(buffered[:min(len(buffered), maxChunkLine)], '\n')
	if end < 0 && len(buffered) < maxChunkLine {
		return errNeedMoreInput
	}
	if end < 1 || buffered[end-1] != '\r' || b.state == stateChunkEnd && end != 1 {
		return newBadRequestError("malformed chunk")
	}
	switch b.state {
	case stateChunkEnd:
		b.state = stateChunkSize
	case stateTrailers:
		b.state = stateDone
	default:
		digits, extension, extended := bytes.Cut(buffered[:end-1], []byte(";"))
		if extended {
			digits = bytes.TrimRight(digits, " \t")
		}
		size, err := strconv.ParseUint(string(digits), 16, 63)
		if err != nil || !isText(string(extension)) {
			return newBadRequestError("malformed chunk size")
		}
		b.remaining, b.state = int64(size), stateData
		if size == 0 {
			b.state = stateTrailers
		}
	}
	b.src.Skip(end + 1)
	return nil
}

func (b *Body) readTrailers() error {
	text, err := b.trailers.peekLines(b.src, maxTrailers)
	if err != nil {
		return toUnexpectedEOF(err)
	}
	b.src.Skip(len(text))
	if text != "\r\n" && !bytes.HasSuffix(b.trailers.text, []byte("\r\n\r\n")) {
		return newBadRequestError("malformed trailers")
	}
	if err := b.trailers.parseFields(text); err != nil {
		return err
	}
	b.state = stateDone
	return nil
}
