package config

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
)

const agentHead = "name: vm\ncontroller: 127.0.0.1\ninstances:\n"

func TestAgent_RoundTripsAndExpandsCount(t *testing.T) {
	var first, second Agent
	err := parseConfig("/etc/agent.yaml", []byte(agentHead+`
- {pool: web, port: 8000, count: 2, memory_limit: 1GiB, process: {command: [node, 8], env: {A: 1}}, evidence: {command: [./dump]}}
- {pool: shop, port: 9000, count: 2, systemd: {unit: shop@$(PORT)}}`), &first)
	if err != nil {
		t.Fatal(err)
	}
	text, _ := yaml.Marshal(first)
	if err := parseConfig("/elsewhere/agent.yaml", text, &second); err != nil || !cmp.Equal(first, second) {
		t.Errorf("%v: %s", err, cmp.Diff(first, second))
	}
	last := first.ExpandInstances()[3]
	if unit := Expand(last.Systemd.Unit, last.Variables()); last.Name != "shop-2" || unit != "shop@9001.service" {
		t.Errorf("the last instance is %s, unit %s", last.Name, unit)
	}
}

func TestAgent_ValidationErrors(t *testing.T) {
	const web = "- {pool: web, process: {command: [x]}, "
	for instances, expected := range map[string]string{
		"":                                      "has 0 instances",
		"- {pool: web, port: 1}":                "agent.yaml:4: instances[0]: needs exactly one of",
		web + "}":                               "instances[0].port: write the port",
		web + "port: 65535, count: 2}":          "instances[0].port: write the port",
		web + "port: 1, count: 1000000000}":     "count: write a number from 1 to 256",
		web + "port: 1, count: 2, reboot: {}}":  "only with a single instance",
		web + "port: 1, host: 'a:80'}":          "with no port",
		web + "port: 1, heap_metrics: metrics}": "write a path",
		web + "port: 1, count: 2}\n" + web + "port: 2, name: b}":     "agent.yaml:5: instances[1]: the address :2 is used twice",
		"- {pool: web, port: 1, count: 2, docker: {container: web}}": "the container web is used twice",
		"- {pool: web, port: 1, commands: {start: [x]}}":             "pid_file: write the path",
	} {
		if err := parseConfig("agent.yaml", []byte(agentHead+instances), new(Agent)); err == nil ||
			!strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", instances, err, expected)
		}
	}
}
