package http1

import (
	"bufio"
	"bytes"
	"errors"
	"net/http"
	"testing"

	"github.com/valyala/fasthttp"
)

var (
	browserRequest = []byte("GET /shop/items?page=2 HTTP/1.1\r\nHost: shop.example.com\r\n" +
		"User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0\r\n" +
		"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8\r\nAccept-Language: en-GB,en;q=0.5\r\n" +
		"Accept-Encoding: gzip, deflate, br\r\nReferer: https://shop.example.com/\r\nConnection: keep-alive\r\n" +
		"Cookie: session=4f2a9c0e7b1d4e6f8a3c5b7d9e1f2a4c; theme=dark\r\nSec-Fetch-Dest: document\r\nSec-Fetch-Mode: navigate\r\n\r\n")
	typicalResponse = []byte("HTTP/1.1 200 OK\r\nServer: nginx\r\nDate: Mon, 04 Jan 2027 10:00:00 GMT\r\nContent-Type: text/html\r\n" +
		"Content-Length: 1024\r\nConnection: keep-alive\r\nCache-Control: private\r\nEtag: \"5f3c-400\"\r\nSet-Cookie: seen=1; Path=/\r\n\r\n")
)

// BenchmarkHeads reads and writes the two heads of one exchange.
func BenchmarkHeads(b *testing.B) {
	var request, response Head
	var fasthttpRequest fasthttp.RequestHeader
	var fasthttpResponse fasthttp.ResponseHeader
	fasthttpRequest.DisableNormalizing()
	fasthttpResponse.DisableNormalizing()
	var src chunkedSource
	var text bytes.Reader
	reader, out := bufio.NewReader(nil), make([]byte, 0, 4096)
	from := func(head []byte) *bufio.Reader {
		text.Reset(head)
		reader.Reset(&text)
		return reader
	}
	for name, exchange := range map[string]func() error{
		"http1": func() error {
			src = chunkedSource{text: browserRequest, end: len(browserRequest)}
			err := request.ReadRequest(&src, 4096)
			src = chunkedSource{text: typicalResponse, end: len(typicalResponse)}
			err = errors.Join(err, response.ReadResponse(&src, 4096, http.MethodGet))
			out = response.AppendResponse(request.AppendRequest(out[:0]), false, "")
			return err
		},
		"fasthttp": func() error {
			err := errors.Join(fasthttpRequest.Read(from(browserRequest)), fasthttpResponse.Read(from(typicalResponse)))
			out = fasthttpResponse.AppendBytes(fasthttpRequest.AppendBytes(out[:0]))
			return err
		},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := exchange(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// These defects are why this package has its own parser. If a fasthttp release fixes them, use it instead.
func TestFasthttp_AltersOrAcceptsAmbiguousHeads(t *testing.T) {
	from := func(text string) *bufio.Reader { return bufio.NewReader(bytes.NewReader([]byte(text))) }
	var response fasthttp.ResponseHeader
	err := response.Read(from("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Encoding: br\r\nContent-Length: 0\r\n\r\n"))
	if err != nil || bytes.Contains(response.Header(), []byte("gzip")) {
		t.Errorf("a repeated field is no longer lost: %q, %v", response.Header(), err)
	}
	for _, fields := range []string{"Content-Length: 3\r\nTransfer-Encoding: chunked", "Transfer-Encoding: identity",
		"Two Words: x"} {
		if err := new(fasthttp.RequestHeader).Read(from("POST / HTTP/1.1\r\nHost: a\r\n" + fields + "\r\n\r\n")); err != nil {
			t.Errorf("%q is now refused: %v", fields, err)
		}
	}
}
