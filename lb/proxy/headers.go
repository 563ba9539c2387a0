package proxy

import (
	"strings"

	"panacea/lb/internal/http1"
)

// setForwardedHeaders sets the X-Forwarded fields. Incoming values are kept only if the client is a trusted proxy.
func (x *exchange) setForwardedHeaders() {
	c, r := x.client, &x.request
	trusted := x.settings.isTrustedProxy(c.address.Addr())
	var chain []string
	var hasProto, hasHost bool
	for i := range r.Fields {
		switch f := &r.Fields[i]; {
		case f.Kind < http1.ForwardedFor || f.Kind > http1.Forwarded:
		case !trusted:
			f.Kind = http1.HopByHop
		case f.Kind == http1.ForwardedFor:
			chain, f.Kind = append(chain, f.Value), http1.HopByHop
		default:
			hasProto = hasProto || f.Kind == http1.ForwardedProto
			hasHost = hasHost || f.Kind == http1.ForwardedHost
		}
	}
	from := c.addressText
	if chain != nil {
		from = strings.Join(append(chain, from), ", ")
	}
	r.Fields = append(r.Fields, http1.Field{Name: "X-Forwarded-For", Value: from})
	if !hasProto {
		r.Fields = append(r.Fields, http1.Field{Name: "X-Forwarded-Proto", Value: c.scheme()})
	}
	if !hasHost && r.Host != "" {
		r.Fields = append(r.Fields, http1.Field{Name: "X-Forwarded-Host", Value: r.Host})
	}
}

func (c *client) scheme() string {
	if c.stream.TLS != nil {
		return "https"
	}
	return "http"
}

// cookieName differs for a request from another site, whose own cookie names this site.
func (x *exchange) cookieName() string {
	if x.call.FromRemote {
		return x.settings.Sticky + "-remote"
	}
	return x.settings.Sticky
}

func (x *exchange) buildStickyCookie() string {
	cookie := x.cookieName() + "=" + x.target.Session + "; Path=/; HttpOnly; SameSite=Lax"
	if x.client.stream.TLS != nil {
		cookie += "; Secure"
	}
	return cookie
}

func findCookie(fields []http1.Field, name string) string {
	for _, f := range fields {
		if f.Kind != http1.Cookie {
			continue
		}
		for pair := range strings.SplitSeq(f.Value, ";") {
			if key, value, _ := strings.Cut(strings.TrimSpace(pair), "="); key == name {
				return value
			}
		}
	}
	return ""
}
