package proxy

import (
	"net/http"
	"strconv"
	"strings"

	"panacea/lb/internal/http1"
)

// hasName is strings.EqualFold, with a quick path for names of another length.
func hasName(f *http1.Field, name string) bool {
	return len(f.Name) == len(name) && strings.EqualFold(f.Name, name)
}

// addVia implements RFC 9110, section 7.6.3, with one exception. By default nginx and IIS do not compress
// the response to a request that has Via, so a request that accepts gzip is not given its first.
func (x *exchange) addVia() {
	var acceptsGzip, hasVia bool
	for i := range x.request.Fields {
		f := &x.request.Fields[i]
		acceptsGzip = acceptsGzip || hasName(f, "Accept-Encoding") && strings.Contains(f.Value, "gzip")
		hasVia = hasVia || hasName(f, "Via")
	}
	if acceptsGzip && !hasVia {
		return
	}
	via := "1.1 panacea"
	if x.downstream != &x.http1Downstream {
		via = "2 panacea"
	} else if x.request.IsHTTP10 {
		via = "1.0 panacea"
	}
	x.request.Fields = append(x.request.Fields, http1.Field{Name: "Via", Value: via})
}

// decrementMaxForwards implements RFC 9110, section 7.6.2. At zero, the error is the balancer's own response.
func (x *exchange) decrementMaxForwards() error {
	if x.request.Method != http.MethodOptions && x.request.Method != http.MethodTrace {
		return nil
	}
	for i := range x.request.Fields {
		f := &x.request.Fields[i]
		if !hasName(f, "Max-Forwards") {
			continue
		}
		switch hopCount, err := strconv.ParseUint(f.Value, 10, 64); {
		case err != nil:
		case hopCount > 0:
			f.Value = strconv.FormatUint(hopCount-1, 10)
		case x.request.Method == http.MethodOptions:
			return &http1.Error{Status: http.StatusOK, Reason: "Max-Forwards is 0, so the balancer answers"}
		default:
			return &http1.Error{Status: http.StatusNotImplemented,
				Reason: "Max-Forwards is 0, and the balancer does not implement TRACE"}
		}
	}
	return nil
}

// hasConnectionAuth reports whether the named field uses NTLM or Negotiate, which authenticate a
// connection and not a request.
func hasConnectionAuth(fields []http1.Field, name string) bool {
	for i := range fields {
		if f := &fields[i]; hasName(f, name) {
			for challenge := range strings.SplitSeq(f.Value, ",") {
				scheme, _, _ := strings.Cut(strings.TrimSpace(challenge), " ")
				if strings.EqualFold(scheme, "NTLM") || strings.EqualFold(scheme, "Negotiate") {
					return true
				}
			}
		}
	}
	return false
}

// takePinnedConn returns the client's own connection to t, or nil.
func (x *exchange) takePinnedConn(t *target) *upstreamConn {
	l := x.client.pinnedConn
	if l == nil {
		return nil
	}
	x.client.pinnedConn = nil
	if l.owner == t.Conns && l.tlsConfig == x.settings.instanceTLS && l.IsIdle(true) {
		return l
	}
	l.close()
	return nil
}

// releaseConn keeps l for another request: for this client's alone, if it may be authenticated.
func (x *exchange) releaseConn(l *upstreamConn) {
	switch {
	case !l.private:
		// The instance has been idle since it wrote its last byte, which may be long before a slow client took it.
		l.owner.put(l, x.responseHeadAt)
	case x.downstream == &x.http1Downstream:
		l.markIdle(x.responseHeadAt)
		x.client.pinnedConn = l
	default:
		l.close()
	}
}
