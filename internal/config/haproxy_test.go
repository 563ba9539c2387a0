package config

import (
	"strings"
	"testing"
)

func TestHAProxy_ValidationErrors(t *testing.T) {
	for pool, expected := range map[string]string{
		`haproxy: {sockets: [admin.sock, "127.0.0.1:9999"]}`: "",
		`haproxy: {sockets: ["lb.example:9999"], tls: {}}`:   "",
		`haproxy: {sockets: ["lb.example:9999"]}`:            "unencrypted",
		`haproxy: {agent_check: ":7403"}`:                    "agent_check needs a token",
		`haproxy: {sockets: [a], agent_token_file: t}`:       "no effect without agent_check",
		`haproxy: {}`:                                   "exactly one of",
		`haproxy: {sockets: [a, a]}`:                    "twice",
		`haproxy: {sockets: [a], backend: "web; help"}`: "haproxy.backend",
		`haproxy: {sockets: [a], add_servers: true, server_options: "check\n help"}`: "haproxy.server_options",
		`haproxy: {sockets: [a]}, listen: ":80"`:                                     "no effect behind HAProxy",
	} {
		err := parseConfig("c.yaml", []byte("site: s\npools: [{name: web, "+pool+"}]"), new(Controller))
		if (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", pool, err, expected)
		}
	}
}
