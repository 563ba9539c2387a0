package config

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"strings"

	"panacea/internal/loopback"
)

// HAProxy routes a pool's traffic through your own HAProxy instead of the built-in balancer.
// It needs either sockets or agent_check.
type HAProxy struct {
	// Backend is the backend whose servers are the pool's instances. Default: the pool's name.
	Backend string `yaml:"backend,omitempty"`
	// Sockets has one entry for each HAProxy: the path or host:port of its master socket, or of a
	// stats socket at level admin.
	Sockets []string `yaml:"sockets,omitempty"`
	// TLS secures the host:port sockets. Those on another machine need it, or plain_text.
	TLS *InstanceTLS `yaml:"tls,omitempty"`
	// PlainText allows a socket on another machine without TLS. Default: false.
	PlainText bool `yaml:"plain_text,omitempty"`
	// AddServers adds a server for each instance that the backend lacks. Default: false.
	AddServers bool `yaml:"add_servers,omitempty"`
	// ServerOptions follow the address of each added server. Default: check slowstart 2s.
	ServerOptions string `yaml:"server_options,omitempty"`
	// AgentCheck is the host:port on which to answer HAProxy's agent checks. These carry no
	// statistics, so every drain lasts until its deadline. Default: none.
	AgentCheck string `yaml:"agent_check,omitempty"`
	// AgentTokenFile holds the token that each server's agent-send must begin with. agent_check needs it.
	AgentTokenFile TokenFile `yaml:"agent_token_file,omitempty"`
}

// These validate values for runtime API commands, where a semicolon or a line break would inject another
// command.
var (
	backendPattern       = regexp.MustCompile(`^[A-Za-z0-9_.:-]+$`)
	serverOptionsPattern = regexp.MustCompile(`^[A-Za-z0-9_.:,/@()* -]*$`)
)

// IsSocketPath reports whether an entry of Sockets is a Unix socket path rather than a host:port.
func IsSocketPath(socket string) bool {
	return strings.Contains(socket, "/") || !strings.Contains(socket, ":")
}

func (h *HAProxy) normalize(at sourcePosition, pool string) {
	h.Backend = cmp.Or(h.Backend, pool)
	if !backendPattern.MatchString(h.Backend) {
		at.key("backend").reject("write the name that follows `backend` or `listen` in haproxy.cfg")
	}
	if (len(h.Sockets) == 0) == (h.AgentCheck == "") {
		at.reject("needs exactly one of sockets and agent_check, such as `sockets: [/run/haproxy-master.sock]`")
	}
	if h.AgentCheck != "" {
		at.key("agent_check").checkAddress(h.AgentCheck)
		if h.AddServers {
			at.key("add_servers").reject("an agent check cannot add servers: use sockets")
		}
	}
	h.AgentTokenFile.normalizeForListener(at.key("agent_token_file"), "agent_check", h.AgentCheck)
	if h.ServerOptions != "" && !h.AddServers {
		at.key("server_options").reject("applies only to added servers: set add_servers, or remove it")
	}
	if h.AddServers {
		h.ServerOptions = cmp.Or(h.ServerOptions, "check slowstart 2s")
	}
	if !serverOptionsPattern.MatchString(h.ServerOptions) {
		at.key("server_options").reject("write the words of a server line, such as `check inter 1s maxconn 100`")
	}
	h.TLS.normalize(at.key("tls"))
	listed := map[string]bool{}
	for i := range h.Sockets {
		at := at.key("sockets").index(i)
		h.normalizeSocket(at, i)
		if listed[h.Sockets[i]] {
			at.reject("is listed twice: remove one")
		}
		listed[h.Sockets[i]] = true
	}
}

// rejectListenerKeys rejects the keys that have no effect in the pool at position at, which HAProxy
// serves.
func rejectListenerKeys(at sourcePosition) {
	for _, key := range []string{
		"listen", "algorithm", "tls", "trusted_proxies", "accept_proxy_protocol", "limits", "access_log", "hold_requests",
	} {
		if at.key(key).present {
			at.key(key).reject("has no effect behind HAProxy: remove it, and set it in haproxy.cfg")
		}
	}
}

func (h *HAProxy) normalizeSocket(at sourcePosition, i int) {
	socket := &h.Sockets[i]
	host, _, _ := net.SplitHostPort(*socket)
	switch {
	case *socket == "":
		at.reject("write a path, such as /run/haproxy-master.sock, or host:port")
	case IsSocketPath(*socket):
		at.resolvePath(socket)
	case h.TLS == nil && !h.PlainText && !loopback.Is(host):
		at.reject(fmt.Sprintf(
			"%s would receive commands unencrypted: add tls, or plain_text: true if the network is trusted", *socket))
	default:
		at.checkAddress(*socket)
	}
}
