package proxy

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"panacea/lb/internal/dispatch"
	"panacea/lb/internal/http1"
)

// statusClientClosed is nginx's status for the access log. It is never sent.
const statusClientClosed = 499

// writeErrorResponse sends the balancer's own response for cause, unless a response has begun. It reports whether it
// succeeded.
func (x *exchange) writeErrorResponse(cause error) bool {
	if x.responded {
		return false
	}
	r := &x.response
	r.Reset()
	var refusal *http1.Error
	switch {
	case errors.As(cause, &refusal):
		r.Status = refusal.Status
	case errors.Is(cause, errClientClosed):
		r.Status = statusClientClosed
		return false
	case errors.Is(cause, dispatch.ErrTimeout):
		r.Status = http.StatusGatewayTimeout
	case errors.Is(cause, dispatch.ErrNoTarget) || errors.Is(cause, dispatch.ErrOverloaded) ||
		errors.Is(cause, dispatch.ErrExhausted):
		r.Status = http.StatusServiceUnavailable
		r.Add("Retry-After", "1")
	default:
		r.Status = http.StatusBadGateway
	}
	text := cause.Error() + "\n"
	r.Reason, r.Length = http.StatusText(r.Status), int64(len(text))
	r.Add("Content-Type", "text/plain; charset=utf-8")
	r.Add("Content-Length", strconv.Itoa(len(text)))
	r.Add("Date", time.Now().UTC().Format(http.TimeFormat))
	if x.request.Method == http.MethodHead {
		text, r.Length = "", 0
	}
	return x.downstream.writeResponse(stringBody(text)) == nil
}

type stringBody string

func (b stringBody) Next() ([]byte, error) { return []byte(b), io.EOF }
func (stringBody) Trailers() []http1.Field { return nil }
