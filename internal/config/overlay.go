package config

import (
	"fmt"
	"net"
)

// The overlay's default ports, for both TCP and UDP.
const (
	DefaultControllerOverlayPort = "7401"
	DefaultAgentOverlayPort      = "7402"
)

// Overlay configures a machine's node in the overlay network that connects a site's agents and controller.
type Overlay struct {
	// Off keeps this machine out of the overlay. Default: false.
	Off bool `yaml:"off,omitempty"`
	// Listen is a host:port, for both TCP and UDP. Default: port 7401 on a controller and 7402 on
	// an agent, or a free one if that is taken; a free loopback port if agents connect by loopback.
	Listen string `yaml:"listen,omitempty"`
	// Advertise is the host:port at which other machines reach listen, for use behind NAT.
	// Default: this machine's address on its first link.
	Advertise string `yaml:"advertise,omitempty"`
	// Seeds are the overlay addresses of other machines of the site. An agent that has one needs
	// no `controller`, and joins through it. The port defaults to 7402, an agent's.
	// Default: the controller, and the last neighbors.
	Seeds []string `yaml:"seeds,omitempty"`
}

func (o *Overlay) normalize(at sourcePosition) {
	if o.Off && (o.Listen != "" || o.Advertise != "" || len(o.Seeds) > 0) {
		at.key("off").reject("conflicts with listen, advertise and seeds: remove it, or them")
	}
	if o.Listen != "" {
		at.key("listen").checkAddress(o.Listen)
	}
	if o.Advertise != "" {
		checkRemoteAddress(at.key("advertise"), o.Advertise)
	}
	for i, seed := range o.Seeds {
		o.Seeds[i] = addDefaultPort(seed, DefaultAgentOverlayPort)
		checkRemoteAddress(at.key("seeds").index(i), o.Seeds[i])
	}
}

func checkRemoteAddress(at sourcePosition, address string) {
	at.checkAddress(address)
	host, port, err := net.SplitHostPort(address)
	if err == nil && (host == "" || port == "0" || net.ParseIP(host).IsUnspecified()) {
		at.reject(fmt.Sprintf("%q cannot be connected to: write a host and a port, such as 10.0.0.5:%s",
			address, DefaultAgentOverlayPort))
	}
}

// normalizeForAgent also defaults the controller's address to the first seed.
func (o *Overlay) normalizeForAgent(at sourcePosition, link *Link) {
	o.normalize(at)
	if link.Controller == "" && link.NATS == nil && len(o.Seeds) > 0 {
		link.Controller = o.Seeds[0]
	}
}
