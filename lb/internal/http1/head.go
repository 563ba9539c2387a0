// Package http1 reads and writes HTTP/1.1 messages for a proxy. It preserves the order, case and bytes of forwarded
// fields, allocates nothing per message, and rejects messages that are ambiguous under RFC 9112.
package http1

import (
	"strconv"
	"strings"
)

// Kind classifies the header fields that a proxy acts on.
type Kind uint8

// The kinds of field.
const (
	Other Kind = iota
	Host
	ContentLength
	Cookie
	Expect
	// ForwardedFor, ForwardedProto, ForwardedHost and Forwarded (any other such field) identify a request's origin.
	ForwardedFor
	ForwardedProto
	ForwardedHost
	Forwarded
	// Kinds from HopByHop on apply to one connection, and are never forwarded verbatim.
	HopByHop
	Connection
	TransferEncoding
	TE
	Upgrade
)

var fieldsByNameLength = func() (byLength [20][]Field) {
	for name, kind := range map[string]Kind{
		"host": Host, "content-length": ContentLength, "cookie": Cookie, "expect": Expect,
		"x-forwarded-for": ForwardedFor, "x-forwarded-proto": ForwardedProto, "x-forwarded-host": ForwardedHost,
		"forwarded": Forwarded, "x-real-ip": Forwarded, "x_real_ip": Forwarded,
		"keep-alive": HopByHop, "proxy-connection": HopByHop, "proxy-authenticate": HopByHop,
		"proxy-authorization": HopByHop, "http2-settings": HopByHop,
		"connection": Connection, "transfer-encoding": TransferEncoding, "te": TE, "upgrade": Upgrade,
	} {
		byLength[len(name)] = append(byLength[len(name)], Field{Name: name, Kind: kind})
	}
	return byLength
}()

// ClassifyField classifies a field's name, which must not be empty.
func ClassifyField(name string) Kind {
	first := name[0] | 0x20
	if len(name) < len(fieldsByNameLength) {
		for _, known := range fieldsByNameLength[len(name)] {
			if known.Name[0] == first && strings.EqualFold(known.Name, name) {
				return known.Kind
			}
		}
	}
	// CGI and derived interfaces treat an underscore as a hyphen.
	if first == 'x' && len(name) > 11 && (name[1] == '-' || name[1] == '_') && strings.EqualFold(name[2:11], "forwarded") {
		return Forwarded
	}
	return Other
}

// Field is one line of a head or of trailers.
type Field struct {
	Name, Value string
	Kind        Kind
}

// The values of Head.Length for a body without Content-Length.
const (
	Chunked    = -1
	UntilClose = -2
)

// Head is the start of a request or of a response. The strings of a Head that was read point into
// its own storage: clone any that must outlive the next read.
type Head struct {
	Method, Target string
	// Host is the authority that a request is for.
	Host string
	// Status and Reason are a response's.
	Status int
	Reason string
	Fields []Field
	// Length is the body's size, Chunked or UntilClose.
	Length int64
	// Codings are the transfer codings other than chunked, such as "gzip", which are passed on undecoded.
	Codings string
	// IsHTTP10 is set for HTTP/1.0. Close means that the connection ends with this exchange.
	IsHTTP10, Close bool
	// Upgrade is the protocol asked for, agreed on, or required by a 426.
	Upgrade string
	// ExpectsContinue and AcceptsTrailers reflect a request's Expect and TE fields.
	ExpectsContinue, AcceptsTrailers bool

	text      []byte
	foldCount int
}

// Reset empties the head and keeps its storage, unless that has grown large.
func (h *Head) Reset() {
	if cap(h.text) > 16<<10 || cap(h.Fields) > 256 {
		*h = Head{}
	}
	*h = Head{Fields: h.Fields[:0], text: h.text[:0]}
}

// Add appends a field.
func (h *Head) Add(name, value string) {
	h.Fields = append(h.Fields, Field{name, value, ClassifyField(name)})
}

// Get returns the value of the first field with a name.
func (h *Head) Get(name string) string {
	for _, f := range h.Fields {
		if strings.EqualFold(f.Name, name) {
			return f.Value
		}
	}
	return ""
}

// AppendRequest appends the head as an HTTP/1.1 request's.
func (h *Head) AppendRequest(b []byte) []byte {
	b = append(append(append(b, h.Method...), ' '), h.Target...)
	b = append(append(append(b, " HTTP/1.1\r\nHost: "...), h.Host...), "\r\n"...)
	b = h.appendFields(b, h.Length == Chunked)
	if h.AcceptsTrailers {
		b = append(b, "TE: trailers\r\nConnection: TE\r\n"...)
	}
	return append(b, "\r\n"...)
}

// ResponsePrefix is what AppendResponse always starts with.
const ResponsePrefix = "HTTP/1.1 "

// AppendResponse appends the head as an HTTP/1.1 response's, with a Connection field if one is given.
func (h *Head) AppendResponse(b []byte, chunked bool, connection string) []byte {
	b = strconv.AppendInt(append(b, ResponsePrefix...), int64(h.Status), 10)
	b = append(append(append(b, ' '), h.Reason...), "\r\n"...)
	b = h.appendFields(b, chunked)
	if connection != "" {
		b = appendField(b, "Connection", connection)
	}
	return append(b, "\r\n"...)
}

func (h *Head) appendFields(b []byte, chunked bool) []byte {
	for i := range h.Fields {
		if f := &h.Fields[i]; f.Kind < HopByHop {
			b = appendField(b, f.Name, f.Value)
		}
	}
	if chunked {
		b = append(b, "Transfer-Encoding: "...)
		if h.Codings != "" {
			b = append(append(b, h.Codings...), ", "...)
		}
		b = append(b, "chunked\r\n"...)
	}
	if h.Upgrade != "" {
		b = appendField(append(b, "Connection: Upgrade\r\n"...), "Upgrade", h.Upgrade)
	}
	return b
}

func appendField(b []byte, name, value string) []byte {
	return append(append(append(append(b, name...), ':', ' '), value...), '\r', '\n')
}

// AppendChunk appends a piece of a chunked body, which must not be empty.
func AppendChunk(b, data []byte) []byte {
	b = append(strconv.AppendInt(b, int64(len(data)), 16), '\r', '\n')
	return append(append(b, data...), '\r', '\n')
}

// AppendLastChunk ends a chunked body. It omits trailers whose Kind is not Other.
func AppendLastChunk(b []byte, trailers []Field) []byte {
	b = append(b, "0\r\n"...)
	for _, f := range trailers {
		if f.Kind == Other {
			b = appendField(b, f.Name, f.Value)
		}
	}
	return append(b, '\r', '\n')
}
