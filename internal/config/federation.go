package config

import (
	"cmp"
	"math"
	"net"
	"strings"
)

// DefaultFederationPort is the default port on which a controller listens for other sites.
const DefaultFederationPort = "7410"

// Federation makes a site part of a federation. The first site omits join.
type Federation struct {
	// Listen is the TCP and UDP address for other sites. Default: :7410.
	Listen string `yaml:"listen,omitempty"`
	// Advertise is the host:port at which other sites reach listen, as through NAT.
	// Default: this machine's address on the route to them.
	Advertise string `yaml:"advertise,omitempty"`
	// Join is the address of the site that issued the token. The port defaults to 7410.
	Join string `yaml:"join,omitempty"`
	// Token is from `panaceactl sites token` at that site. It is needed on the first start only.
	Token string `yaml:"token,omitempty"`
	// TokenFile holds the token. It is read at each attempt to join, so it may appear later.
	TokenFile string `yaml:"token_file,omitempty"`
	// Witness makes a site with no pools, which gives two other sites a third vote. Default: false.
	Witness bool `yaml:"witness,omitempty"`
}

// Sharing lets a pool exchange requests with the pools of the same name at other sites.
type Sharing struct {
	// SendTo names the sites that may serve this site's requests. Its own name is ignored.
	SendTo []string `yaml:"send_to,omitempty"`
	// AcceptFrom names the sites whose requests may be served here. Default: those of send_to.
	AcceptFrom []string `yaml:"accept_from,omitempty"`
	// Capacity is the requests per second that one instance serves within the objective.
	// Default: learned from the pool's latency under load.
	Capacity float64 `yaml:"capacity,omitempty"`
}

func (c *Controller) normalizeFederation(at sourcePosition) {
	if c.Federation != nil {
		c.Federation.normalize(at.key("federation"))
		if c.Federation.Witness && len(c.Pools) > 0 {
			at.key("federation").key("witness").reject("a witness only votes: remove this key, or the pools")
		}
	}
	for i, pool := range c.Pools {
		switch share := at.key("pools").index(i).key("share"); {
		case pool.Share == nil:
		case c.Federation == nil:
			share.reject("needs a federation: write `federation: {}` at the first site, and federation.join at the others")
		case pool.HAProxy != nil:
			share.reject("needs the built-in balancer, since HAProxy cannot reach other sites: remove this key, or haproxy")
		default:
			pool.Share.normalize(share)
		}
	}
}

func (f *Federation) normalize(at sourcePosition) {
	f.Listen = cmp.Or(f.Listen, ":"+DefaultFederationPort)
	at.key("listen").checkAddress(f.Listen)
	for key, address := range map[string]*string{"advertise": &f.Advertise, "join": &f.Join} {
		if *address != "" {
			*address = addDefaultPort(*address, DefaultFederationPort)
			at.key(key).checkAddress(*address)
		}
	}
	switch {
	case f.Token != "" && f.TokenFile != "":
		at.key("token_file").reject("set either token or token_file, not both")
	case f.Join == "" && f.Token+f.TokenFile != "":
		at.key("join").reject("is missing: write the address of the site that issued the token")
	}
	at.resolvePath(&f.TokenFile)
}

func addDefaultPort(address, port string) string {
	if !strings.Contains(address, ":") || net.ParseIP(address) != nil {
		return net.JoinHostPort(address, port)
	}
	return address
}

func (s *Sharing) normalize(at sourcePosition) {
	for i, site := range s.SendTo {
		at.key("send_to").index(i).checkName(site)
	}
	for i, site := range s.AcceptFrom {
		at.key("accept_from").index(i).checkName(site)
	}
	if s.AcceptFrom == nil {
		s.AcceptFrom = s.SendTo
	}
	if len(s.SendTo)+len(s.AcceptFrom) == 0 {
		at.reject("names no site: write send_to, such as [paris, dublin]")
	}
	if s.Capacity < 0 || s.Capacity > 1e9 || math.IsNaN(s.Capacity) {
		at.key("capacity").reject("is not a rate: write the requests per second of one instance")
	}
}
