package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Protocol is the protocol of a pool's instances.
type Protocol string

// The protocols. Clients of an HTTP or HTTP2 pool may use either.
const (
	HTTP  Protocol = "http"
	HTTP2 Protocol = "http2"
	TCP   Protocol = "tcp"
)

// Algorithm is how an instance is selected for a request.
type Algorithm string

// The algorithms.
const (
	LeastRequests Algorithm = "least_requests"
	RoundRobin    Algorithm = "round_robin"
)

// Forwarding is how a pool's traffic reaches its instances.
type Forwarding struct {
	// Listen is the host:port that clients connect to. HTTP pools may share one if their hosts differ.
	Listen string `yaml:"listen,omitempty"`
	// Hosts are the host names that this pool serves, such as shop.example.com or *.example.com.
	// Default: every name that no other pool on the address has.
	Hosts []string `yaml:"hosts,omitempty"`
	// Protocol is the instances' protocol: http, http2 (for gRPC) or tcp. Default: http.
	Protocol Protocol `yaml:"protocol,omitempty"`
	// Algorithm is least_requests or round_robin. Default: least_requests.
	Algorithm Algorithm `yaml:"algorithm,omitempty"`
	// Health configures the instances' health checks.
	Health HealthCheck `yaml:"health,omitempty"`
	// SlowStart is how long a newly active instance takes to reach its full share. Default: 2s.
	SlowStart *Duration `yaml:"slow_start,omitempty"`
	// Sticky names a cookie that keeps each client on one instance. Default: none.
	Sticky string `yaml:"sticky,omitempty"`
	// TLS terminates TLS from clients. Default: plain text.
	TLS *ListenerTLS `yaml:"tls,omitempty"`
	// InstanceTLS encrypts connections to the instances. Default: plain text.
	InstanceTLS *InstanceTLS `yaml:"instance_tls,omitempty"`
	// TrustedProxies are the addresses or CIDR ranges whose X-Forwarded-* headers and PROXY
	// headers are trusted. Default: none.
	TrustedProxies []string `yaml:"trusted_proxies,omitempty"`
	// AcceptProxyProtocol expects a PROXY header, version 1 or 2, from trusted_proxies.
	AcceptProxyProtocol bool `yaml:"accept_proxy_protocol,omitempty"`
	// SendProxyProtocol starts each connection to a tcp pool's instance with a version 2 PROXY header.
	SendProxyProtocol bool `yaml:"send_proxy_protocol,omitempty"`
	// Limits bound sizes, timeouts and concurrency.
	Limits ForwardingLimits `yaml:"limits,omitempty"`
	// AccessLog is a file that gets one JSON line per request, or - for standard output. Default: none.
	AccessLog string `yaml:"access_log,omitempty"`
}

// HealthCheck configures how an instance's readiness is checked.
type HealthCheck struct {
	// Path must answer a GET with a 2xx or 3xx status. Default: healthy once the port accepts.
	Path string `yaml:"path,omitempty"`
	// Interval is the time between checks of a healthy instance. Default: 2s, or 5ms for each instance of a
	// pool of over 400, up to 10s.
	Interval Duration `yaml:"interval,omitempty"`
	// Timeout is how long one check may take. Default: 2s.
	Timeout Duration `yaml:"timeout,omitempty"`
	// Failures is how many checks in a row must fail; one refused connection is enough. Default: 3.
	Failures int `yaml:"failures,omitempty"`
}

// ForwardingLimits bound sizes, timeouts and concurrency.
type ForwardingLimits struct {
	// HeaderSize is the maximum header size of a request or response, from 1KiB to 1MiB. Default: 64KiB.
	HeaderSize Size `yaml:"header_size,omitempty"`
	// HeaderTimeout is how long a client may take to complete a TLS handshake or a request's headers. Default: 10s.
	HeaderTimeout Duration `yaml:"header_timeout,omitempty"`
	// ClientTimeout is how long a client may stall while sending or receiving a body. Default: 60s.
	ClientTimeout Duration `yaml:"client_timeout,omitempty"`
	// IdleTimeout is how long a client's connection is kept between requests. Default: 75s.
	IdleTimeout Duration `yaml:"idle_timeout,omitempty"`
	// ConnectTimeout is how long connecting to an instance may take. Default: 2s.
	ConnectTimeout Duration `yaml:"connect_timeout,omitempty"`
	// ResponseTimeout is how long an instance may take to begin its response, before a 504. Default: 60s.
	ResponseTimeout Duration `yaml:"response_timeout,omitempty"`
	// StreamTimeout is how long a response body, WebSocket or TCP connection may be idle. Default: 1h.
	StreamTimeout Duration `yaml:"stream_timeout,omitempty"`
	// InstanceRequests is the maximum number of requests in flight at one instance; more wait in the queue. Default: 4096.
	InstanceRequests int `yaml:"instance_requests,omitempty"`
	// Queue is the maximum number of requests that wait for an instance; more get a 503 immediately.
	// Default: 4096.
	Queue int `yaml:"queue,omitempty"`
	// QueueTimeout is how long a request may wait while every instance is full. Default: 1s.
	QueueTimeout Duration `yaml:"queue_timeout,omitempty"`
}

// Ramp returns slow_start, or its default.
func (f Forwarding) Ramp() time.Duration {
	if f.SlowStart == nil {
		return 2 * time.Second
	}
	return f.SlowStart.Std()
}

// WithDefaults returns f with defaults in its unset fields.
func (f Forwarding) WithDefaults() Forwarding {
	const second = Duration(time.Second)
	f.Protocol = cmp.Or(f.Protocol, HTTP)
	f.Algorithm = cmp.Or(f.Algorithm, LeastRequests)
	h, l := &f.Health, &f.Limits
	h.Timeout = cmp.Or(h.Timeout, 2*second)
	h.Failures = cmp.Or(h.Failures, 3)
	l.HeaderSize = cmp.Or(l.HeaderSize, 64<<10)
	l.HeaderTimeout = cmp.Or(l.HeaderTimeout, 10*second)
	l.ClientTimeout = cmp.Or(l.ClientTimeout, 60*second)
	l.IdleTimeout = cmp.Or(l.IdleTimeout, 75*second)
	l.ConnectTimeout = cmp.Or(l.ConnectTimeout, 2*second)
	l.ResponseTimeout = cmp.Or(l.ResponseTimeout, 60*second)
	l.StreamTimeout = cmp.Or(l.StreamTimeout, 3600*second)
	l.InstanceRequests = cmp.Or(l.InstanceRequests, 4096)
	l.Queue = cmp.Or(l.Queue, 4096)
	l.QueueTimeout = cmp.Or(l.QueueTimeout, second)
	return f
}

// ParseRange reads an entry of trusted_proxies.
func ParseRange(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Unmap().Prefix(address.Unmap().BitLen())
	}
	return netip.ParsePrefix(text)
}

// FindConflict returns why the listeners of f and other conflict, or nil.
func (f Forwarding) FindConflict(other Forwarding) error {
	if f.Listen == "" || f.Listen != other.Listen {
		return nil
	}
	shared := slices.IndexFunc(f.Hosts, func(host string) bool { return slices.Contains(other.Hosts, host) })
	switch {
	case f.Protocol == TCP || other.Protocol == TCP:
		return fmt.Errorf("a tcp pool cannot share %s: give it an address of its own", f.Listen)
	case len(f.Hosts)+len(other.Hosts) == 0:
		return fmt.Errorf("both listen on %s: give one of them hosts, or another address", f.Listen)
	case shared >= 0:
		return fmt.Errorf("both serve the host %s on %s: remove it from one", f.Hosts[shared], f.Listen)
	case (f.TLS == nil) != (other.TLS == nil):
		return fmt.Errorf("only one has tls on %s: give it to both or neither", f.Listen)
	case f.AcceptProxyProtocol != other.AcceptProxyProtocol:
		return fmt.Errorf("only one has accept_proxy_protocol on %s: give it to both or neither", f.Listen)
	}
	return nil
}

var (
	hostPattern   = regexp.MustCompile(`^(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)
	cookiePattern = regexp.MustCompile(`^[A-Za-z0-9_.-]{0,64}$`)
	pathPattern   = regexp.MustCompile(`^(/[!-~]*)?$`)
)

// normalize takes the position of the pool, in which Forwarding is inlined. Listen may be empty.
func (f *Forwarding) normalize(at sourcePosition) {
	normalizeEnum(at.key("protocol"), &f.Protocol, HTTP, HTTP2, TCP)
	normalizeEnum(at.key("algorithm"), &f.Algorithm, LeastRequests, RoundRobin)
	*f = f.WithDefaults()
	if f.Listen != "" {
		at.key("listen").checkAddress(f.Listen)
	}
	for i, host := range f.Hosts {
		f.Hosts[i] = strings.ToLower(host)
		if !hostPattern.MatchString(f.Hosts[i]) {
			at.key("hosts").index(i).reject(fmt.Sprintf(
				"%q is not a host name: write it like shop.example.com or *.example.com, with no port", host))
		}
	}
	for i, proxy := range f.TrustedProxies {
		if _, err := ParseRange(proxy); err != nil {
			at.key("trusted_proxies").index(i).reject(fmt.Sprintf(
				"%q is not an address or range: write it like 10.0.0.1 or 10.0.0.0/8", proxy))
		}
	}
	if f.AccessLog != "-" {
		at.resolvePath(&f.AccessLog)
	}
	f.TLS.normalize(at.key("tls"))
	f.InstanceTLS.normalize(at.key("instance_tls"))
	f.checkValues(at)
}

func (f *Forwarding) checkValues(at sourcePosition) {
	limits, health := at.key("limits"), at.key("health")
	for _, rule := range []struct {
		broken  bool
		at      sourcePosition
		message string
	}{
		{!pathPattern.MatchString(f.Health.Path), health.key("path"),
			"write a path that starts with / and has no spaces, such as /healthz"},
		{f.Health.Failures < 0, health.key("failures"), "must be 1 or more"},
		{f.Health.Interval != 0 && f.Health.Interval.Std() < 10*time.Millisecond, health.key("interval"),
			"must be 10ms or more"},
		{!cookiePattern.MatchString(f.Sticky), at.key("sticky"), "write a cookie name of letters, digits, '_', '.' or '-'"},
		{f.Protocol == TCP && f.Sticky != "", at.key("sticky"), "a tcp pool has no cookies: remove it"},
		{f.Protocol == TCP && len(f.Hosts) > 0, at.key("hosts"), "a tcp pool has no host names: remove it"},
		{f.Protocol != TCP && f.SendProxyProtocol, at.key("send_proxy_protocol"),
			"is for tcp pools: HTTP instances get X-Forwarded-For"},
		{f.AcceptProxyProtocol && len(f.TrustedProxies) == 0, at.key("accept_proxy_protocol"),
			"list who may send it in trusted_proxies"},
		{f.Limits.HeaderSize < 1<<10 || f.Limits.HeaderSize > 1<<20, limits.key("header_size"), "must be from 1KiB to 1MiB"},
		{f.Limits.InstanceRequests < 0, limits.key("instance_requests"), "must be 1 or more"},
		{f.Limits.Queue < 0, limits.key("queue"), "must be 1 or more"},
	} {
		if rule.broken {
			rule.at.reject(rule.message)
		}
	}
}
