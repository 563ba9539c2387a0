package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
)

// chunkedSource is a Source that yields step bytes per Fill.
type chunkedSource struct {
	text             []byte
	start, end, step int
}

func (d *chunkedSource) Bytes() []byte { return d.text[d.start:d.end] }
func (d *chunkedSource) Skip(n int)    { d.start += n }

func (d *chunkedSource) Fill() error {
	if d.end == len(d.text) {
		return io.EOF
	}
	d.end = min(d.end+d.step, len(d.text))
	return nil
}

// message is what two parsers must agree on. Rest is where the next message would begin.
type message struct {
	Method, Host string
	Status       int
	Header       http.Header
	Body, Rest   string
}

// filterEndToEnd leaves out what net/http rewrites, and what is named in skipped.
func filterEndToEnd(header http.Header, skipped []Field) http.Header {
	for _, f := range skipped {
		if f.Kind >= HopByHop {
			header.Del(f.Name)
		}
	}
	for _, name := range []string{"Host", "Content-Length", "Trailer", "Cache-Control", "Connection", "Te", "Upgrade"} {
		header.Del(name)
	}
	return header
}

// forwardMessage reads a message as the balancer does, and returns it with the bytes that would be sent on.
func forwardMessage(h *Head, text []byte, step int, request bool) (m message, out []byte, err error) {
	src := &chunkedSource{text: text, step: step}
	if request {
		err = h.ReadRequest(src, 4096)
		out = h.AppendRequest(nil)
	} else {
		err = h.ReadResponse(src, 4096, http.MethodGet)
		out = h.AppendResponse(nil, h.Length == Chunked, "")
	}
	if err != nil {
		return message{}, nil, err
	}
	m = message{Method: h.Method, Host: h.Host, Status: h.Status, Header: http.Header{}}
	for _, f := range h.Fields {
		m.Header.Add(f.Name, f.Value)
	}
	filterEndToEnd(m.Header, h.Fields)
	var body Body
	for body.Start(src, h.Length); err == nil; {
		var data []byte
		data, err = body.Next()
		m.Body += string(data)
		if h.Length == Chunked && len(data) > 0 {
			out = AppendChunk(out, data)
		} else {
			out = append(out, data...)
		}
	}
	if !errors.Is(err, io.EOF) {
		return message{}, nil, err
	}
	m.Rest = string(text[src.start:])
	if h.Length == Chunked {
		out = AppendLastChunk(out, body.Trailers())
	}
	return m, out, nil
}

func parseWithNetHTTP(text []byte, request bool, parsedFields []Field) (m message, err error) {
	reader := bufio.NewReaderSize(bytes.NewReader(text), 64<<10)
	var body io.Reader
	if request {
		r, err := http.ReadRequest(reader)
		if err != nil {
			return m, err
		}
		m, body = message{Method: r.Method, Host: r.Host, Header: filterEndToEnd(r.Header, parsedFields)}, r.Body
		if strings.Contains(r.RequestURI, "%") && r.URL.Host != "" {
			return m, errors.New("net/http decodes the host of an absolute target")
		}
	} else {
		r, err := http.ReadResponse(reader, nil)
		if err != nil {
			return m, err
		}
		m, body = message{Status: r.StatusCode, Header: filterEndToEnd(r.Header, parsedFields)}, r.Body
	}
	content, err := io.ReadAll(body)
	rest, _ := io.ReadAll(reader)
	m.Body, m.Rest = string(content), string(rest)
	return m, err
}

// assertParsersAgree checks that parsing is independent of read boundaries, and that net/http, where it accepts the
// input or the forwarded bytes, finds the same message and the same message end.
func assertParsersAgree(t *testing.T, text []byte, request bool) {
	var head, other Head
	whole, out, err := forwardMessage(&head, text, len(text), request)
	incremental, _, incrementalErr := forwardMessage(&other, text, 1+len(text)%3, request)
	if (err == nil) != (incrementalErr == nil) || !reflect.DeepEqual(whole, incremental) {
		t.Fatalf("at once: %+v, %v\nin pieces: %+v, %v", whole, err, incremental, incrementalErr)
	}
	if err != nil {
		return
	}
	// net/http keeps the whitespace before a colon in a field name, and that around an empty continuation line.
	isRepaired := !request && (head.foldCount > 0 || bytes.Contains(head.text, []byte(" :")) ||
		bytes.Contains(head.text, []byte("\t:")))
	if reference, err := parseWithNetHTTP(text, request, head.Fields); err == nil && !isRepaired &&
		!reflect.DeepEqual(reference, whole) {
		t.Fatalf("read as %+v, but by net/http as %+v", whole, reference)
	}
	whole.Rest = ""
	if reference, err := parseWithNetHTTP(out, request, head.Fields); err == nil && !reflect.DeepEqual(reference, whole) {
		t.Fatalf("%+v was sent as %q, which net/http reads as %+v", whole, out, reference)
	}
	if again, _, err := forwardMessage(&other, out, len(out), request); len(text) < 2048 &&
		(err != nil || again.Body != whole.Body || again.Rest != "") {
		t.Fatalf("%+v was sent as %q, which a second balancer reads as %+v, %v", whole, out, again, err)
	}
}

var seedSuffixes = []string{
	"\r\n",
	"X-A: 1\r\nx-a:\t2 \r\nCookie: a=b\r\nContent-Length: 3\r\n\r\nabcNEXT",
	"Content-Length: 1\r\nContent-Length: 1\r\n\r\nab",
	"Transfer-Encoding: chunked\r\nTrailer: Sum\r\n\r\n3;x=y\r\nabc\r\nA\r\n0123456789\r\n0\r\nSum: 1\r\n\r\nNEXT",
	"Transfer-Encoding: chunked\r\nContent-Length: 3\r\n\r\n0\r\n\r\n",
	"Connection: close, X-B, upgrade\r\nUpgrade: websocket\r\nX-B: 1\r\nTE: trailers\r\n\r\nrest",
	"Transfer-Encoding: gzip\r\nTransfer-Encoding: deflate, chunked\r\n\r\n00000000000000000001\r\na\r\n0\r\n\r\n",
	"X-A : 1\r\nContent-Length\t: 1\r\n\r\nab",
	"X-A: 1\r\n folded\nX-B: 2\n\n",
}

func FuzzRequest(f *testing.F) {
	for _, line := range []string{"POST /a?b=%20 HTTP/1.1", "GET http://other:81?x HTTP/1.0", "\r\nOPTIONS * HTTP/1.1"} {
		for _, tail := range seedSuffixes {
			f.Add([]byte(line + "\r\nHost: shop\r\n" + tail))
		}
	}
	f.Fuzz(func(t *testing.T, text []byte) { assertParsersAgree(t, text, true) })
}

func FuzzResponse(f *testing.F) {
	for _, line := range []string{"HTTP/1.1 200 OK", "HTTP/1.0 404", "HTTP/1.1 304 Not Modified", "HTTP/1.1 101 Switching"} {
		for _, tail := range seedSuffixes {
			f.Add([]byte(line + "\r\n" + tail))
		}
	}
	f.Fuzz(func(t *testing.T, text []byte) { assertParsersAgree(t, text, false) })
}
