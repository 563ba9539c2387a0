package http1

import (
	"bytes"
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/net/http/httpguts"
)

// Source is buffered input.
type Source interface {
	// Bytes are read and not yet skipped, and are valid until the next Fill.
	Bytes() []byte
	Skip(n int)
	// Fill waits for more Bytes.
	Fill() error
}

// Error is a message that cannot be passed on, with the status that a request would get.
type Error struct {
	Status int
	Reason string
}

func (e *Error) Error() string { return e.Reason }

func newBadRequestError(reason string) error { return &Error{http.StatusBadRequest, reason} }

var errTooLarge = &Error{http.StatusRequestHeaderFieldsTooLarge, "the header is larger than limits.header_size"}

// ErrHTTP2 says that the input starts with HTTP/2's preface, none of which has been consumed.
var ErrHTTP2 = &Error{http.StatusHTTPVersionNotSupported, "HTTP/2 must start a connection"}

const (
	// MaxFields is the most fields in a head, or in trailers.
	MaxFields  = 1000
	maxOptions = 32
	// maxFolds and maxCodingsSize bound the cost of repeated concatenation.
	maxFolds, maxCodingsSize = 64, 64
	// maxEmptyLines may precede a head, since some peers end a body with an extra line.
	maxEmptyLines = 8
)

// ReadRequest reads a request's head of at most limit bytes.
func (h *Head) ReadRequest(src Source, limit int) error {
	text, err := h.peekHead(src, limit)
	if err != nil {
		return err
	}
	if text == "PRI * HTTP/2.0\r\n\r\n" {
		return ErrHTTP2
	}
	src.Skip(len(text))
	line, text := cutLine(text)
	var version string
	h.Method, line, _ = strings.Cut(line, " ")
	h.Target, version, _ = strings.Cut(line, " ")
	if !isToken(h.Method) || !isTarget(h.Target) {
		return newBadRequestError("malformed request line")
	}
	if err := h.parse(version, text); err != nil {
		return err
	}
	if h.Length == UntilClose {
		if h.Codings != "" {
			return newBadRequestError("a request's Transfer-Encoding must end in chunked")
		}
		h.Length = 0
	}
	if h.IsHTTP10 || hasOption(h.Upgrade, "h2c") {
		h.Upgrade = "" // an h2c tunnel would bypass per-request processing
	}
	return h.parseHost()
}

// ReadResponse reads the head, of at most limit bytes, of a response to the given method.
func (h *Head) ReadResponse(src Source, limit int, method string) error {
	text, err := h.peekHead(src, limit)
	if err != nil {
		return err
	}
	src.Skip(len(text))
	line, text := cutLine(text)
	version, line, _ := strings.Cut(line, " ")
	code, reason, _ := strings.Cut(line, " ")
	h.Reason = reason
	h.Status, _ = strconv.Atoi(code)
	if len(code) != 3 || h.Status < 100 || !isText(reason) {
		return newBadRequestError("malformed status line")
	}
	if err := h.parse(version, text); err != nil {
		return err
	}
	if IsBodiless(method, h.Status) {
		h.Length, h.Codings = 0, ""
	}
	switch h.Status {
	case http.StatusSwitchingProtocols:
	case http.StatusUpgradeRequired:
		h.Upgrade = h.joinValues(Upgrade)
	default:
		h.Upgrade = ""
	}
	h.Close = h.Close || h.Length == UntilClose
	return nil
}

// IsBodiless reports whether a response has no body, whatever its fields say.
func IsBodiless(method string, status int) bool {
	return method == http.MethodHead || status < http.StatusOK || status == http.StatusNoContent ||
		status == http.StatusNotModified
}

func (h *Head) joinValues(kind Kind) string {
	var values []string
	for _, f := range h.Fields {
		if f.Kind == kind {
			values = append(values, f.Value)
		}
	}
	return strings.Join(values, ", ")
}

// peekHead is peekLines, after skipping up to maxEmptyLines empty lines.
func (h *Head) peekHead(src Source, limit int) (string, error) {
	for lineCount := 0; ; lineCount++ {
		text, err := h.peekLines(src, limit)
		if err != nil || text != "\r\n" && text != "\n" || lineCount == maxEmptyLines {
			return text, err
		}
		src.Skip(len(text))
	}
}

// peekLines copies the lines up to and including an empty one, and leaves them in src.
func (h *Head) peekLines(src Source, limit int) (string, error) {
	for start, scanned := 0, 0; ; {
		b := src.Bytes()
		for {
			i := bytes.IndexByte(b[scanned:], '\n')
			if i < 0 {
				break
			}
			scanned += i + 1
			if scanned > limit {
				return "", errTooLarge
			}
			if scanned-start == 1 || scanned-start == 2 && b[start] == '\r' {
				h.Reset()
				h.text = append(h.text, b[:scanned]...)
				return unsafe.String(unsafe.SliceData(h.text), scanned), nil
			}
			start = scanned
		}
		scanned = len(b)
		if scanned >= limit {
			return "", errTooLarge
		}
		if scanned > 0 && b[0] != '\r' && b[0] != '\n' && !isTokenByte[b[0]] {
			return "", newBadRequestError("not HTTP: check whether only one side uses TLS")
		}
		if err := src.Fill(); err != nil {
			return "", err
		}
	}
}

func cutLine(text string) (line, rest string) {
	end := strings.IndexByte(text, '\n')
	line, rest = text[:end], text[end+1:]
	if end > 0 && line[end-1] == '\r' {
		line = line[:end-1]
	}
	return line, rest
}

func (h *Head) parse(version, text string) error {
	h.IsHTTP10 = version == "HTTP/1.0"
	switch {
	case h.IsHTTP10 || version == "HTTP/1.1":
	case len(version) == len("HTTP/1.1") && version > "HTTP/1.1" && version <= "HTTP/1.9":
		// RFC 9110, section 2.5: a higher minor version is processed as the highest one implemented.
	case len(version) == len("HTTP/1.1") && strings.HasPrefix(version, "HTTP/"):
		return &Error{http.StatusHTTPVersionNotSupported, "unsupported HTTP version"}
	default:
		return newBadRequestError("malformed HTTP version")
	}
	if err := h.parseFields(text); err != nil {
		return err
	}
	if err := h.parseLength(); err != nil {
		return err
	}
	return h.parseConnectionOptions()
}

func (h *Head) parseFields(text string) error {
	for {
		var line string
		line, text = cutLine(text)
		if line == "" {
			return nil
		}
		colon := 0
		for colon < len(line) && isTokenByte[line[colon]] {
			colon++
		}
		name := line[:colon]
		if h.Status != 0 && (colon == len(line) || line[colon] != ':') {
			// RFC 9112, sections 5.1 and 5.2: a proxy repairs in a response what it refuses in a request.
			if h.unfoldLine(line) {
				continue
			}
			colon = len(line) - len(strings.TrimLeft(line[colon:], " \t"))
		}
		if name == "" || colon == len(line) || line[colon] != ':' || !isText(line[colon+1:]) {
			return newBadRequestError("malformed header line")
		}
		if len(h.Fields) == MaxFields {
			return &Error{http.StatusRequestHeaderFieldsTooLarge, "more than 1000 header fields"}
		}
		h.Add(name, trimWhitespace(line[colon+1:]))
	}
}

// unfoldLine appends an obsolete continuation line to the last field, unless framing depends on that field.
func (h *Head) unfoldLine(line string) bool {
	if line[0] != ' ' && line[0] != '\t' || len(h.Fields) == 0 || !isText(line) || h.foldCount == maxFolds {
		return false
	}
	last := &h.Fields[len(h.Fields)-1]
	if last.Kind != Other {
		return false
	}
	last.Value = trimWhitespace(last.Value + " " + trimWhitespace(line))
	h.foldCount++
	return true
}

// addCodings reads one Transfer-Encoding field. Only the registered codings pass, so that no peer can
// frame the body differently.
func (h *Head) addCodings(list string) error {
	for coding := range strings.SplitSeq(list, ",") {
		coding = trimWhitespace(coding)
		if h.IsHTTP10 || h.Length != UntilClose || !isToken(coding) || len(h.Codings) > maxCodingsSize {
			return newBadRequestError("malformed Transfer-Encoding: it needs HTTP/1.1, and chunked once and last")
		}
		coding = strings.ToLower(coding)
		switch coding {
		case "chunked":
			h.Length = Chunked
		case "gzip", "x-gzip", "deflate", "compress", "x-compress":
			h.Codings = strings.TrimPrefix(h.Codings+", "+coding, ", ")
		default:
			return newBadRequestError("unknown Transfer-Encoding")
		}
	}
	return nil
}

func (h *Head) parseLength() error {
	var contentLength string
	h.Length = UntilClose
	for i := range h.Fields {
		switch f := &h.Fields[i]; {
		case f.Kind != ContentLength && f.Kind != TransferEncoding:
		case f.Kind == ContentLength && h.Length >= 0 && f.Value == contentLength:
			f.Kind = HopByHop
		case h.Length != UntilClose || f.Kind == ContentLength && h.Codings != "":
			return newBadRequestError("more than one Content-Length or Transfer-Encoding")
		case f.Kind == ContentLength:
			length, err := strconv.ParseUint(f.Value, 10, 63)
			if err != nil {
				return newBadRequestError("malformed Content-Length")
			}
			h.Length, contentLength = int64(length), f.Value
		default:
			if err := h.addCodings(f.Value); err != nil {
				return err
			}
		}
	}
	return nil
}

// parseConnectionOptions reads the fields that concern this connection.
func (h *Head) parseConnectionOptions() error {
	var keepAlive, upgrade bool
	options := 0
	for i := range h.Fields {
		switch f := &h.Fields[i]; f.Kind {
		case Expect:
			h.ExpectsContinue = true
		case TE:
			h.AcceptsTrailers = h.AcceptsTrailers || hasOption(f.Value, "trailers")
		case Upgrade:
			h.Upgrade = cmp.Or(h.Upgrade, f.Value)
		case Connection:
			for option := range strings.SplitSeq(f.Value, ",") {
				options++
				if options > maxOptions {
					return newBadRequestError("too many Connection options")
				}
				option = trimWhitespace(option)
				switch {
				case strings.EqualFold(option, "keep-alive"):
					keepAlive = true
				case strings.EqualFold(option, "close"):
					h.Close = true
				case strings.EqualFold(option, "upgrade"):
					upgrade = true
				default:
					h.markHopByHop(option)
				}
			}
		}
	}
	if !upgrade {
		h.Upgrade = ""
	}
	h.Close = h.Close || h.IsHTTP10 && !keepAlive
	return nil
}

// markHopByHop marks the fields called name as hop-by-hop, unless routing or framing depends on them.
func (h *Head) markHopByHop(name string) {
	for i := range h.Fields {
		if f := &h.Fields[i]; (f.Kind == Other || f.Kind == Cookie) && strings.EqualFold(f.Name, name) {
			f.Kind = HopByHop
		}
	}
}

func (h *Head) parseHost() error {
	hosts := 0
	for i := range h.Fields {
		if f := &h.Fields[i]; f.Kind == Host {
			h.Host, f.Kind = f.Value, HopByHop
			hosts++
		}
	}
	if hosts > 1 || hosts == 0 && !h.IsHTTP10 || !httpguts.ValidHostHeader(h.Host) {
		return newBadRequestError("a request needs one valid Host")
	}
	if h.Method == http.MethodConnect {
		return &Error{http.StatusMethodNotAllowed, "CONNECT is not forwarded"}
	}
	if h.Target[0] == '/' || h.Target == "*" && h.Method == http.MethodOptions {
		return nil
	}
	scheme, rest, _ := strings.Cut(h.Target, "://")
	end := strings.IndexAny(rest+"/", "/?")
	h.Host, h.Target = rest[:end], rest[end:]
	if !strings.HasPrefix(h.Target, "/") {
		h.Target = "/" + h.Target
	}
	scheme = strings.ToLower(scheme)
	if scheme != "http" && scheme != "https" || h.Host == "" || !httpguts.ValidHostHeader(h.Host) {
		return newBadRequestError("malformed request target")
	}
	return nil
}

func hasOption(list, option string) bool {
	return list != "" && httpguts.HeaderValuesContainsToken([]string{list}, option)
}

var isTokenByte = func() (table [256]bool) {
	for c := range table {
		table[c] = httpguts.IsTokenRune(rune(c))
	}
	return table
}()

func isToken(s string) bool {
	for i := range len(s) {
		if !isTokenByte[s[i]] {
			return false
		}
	}
	return s != ""
}

func isText(s string) bool {
	for i := range len(s) {
		if c := s[i]; c < ' ' && c != '\t' || c == 0x7f {
			return false
		}
	}
	return true
}

func isTarget(s string) bool {
	for i := range len(s) {
		if s[i] <= ' ' || s[i] == 0x7f {
			return false
		}
	}
	return s != ""
}

// CheckRequest refuses a request from another protocol whose line or host would not be read back as it is.
func (h *Head) CheckRequest() error {
	if !isToken(h.Method) || !isTarget(h.Target) || h.Target[0] != '/' && h.Target != "*" ||
		!httpguts.ValidHostHeader(h.Host) {
		return newBadRequestError("malformed method, path or authority")
	}
	return nil
}

func trimWhitespace(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\t') {
		s = s[1:]
	}
	for s != "" && (s[len(s)-1] == ' ' || s[len(s)-1] == '\t') {
		s = s[:len(s)-1]
	}
	return s
}
