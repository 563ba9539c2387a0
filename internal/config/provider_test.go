package config

import (
	"strings"
	"testing"
)

const (
	providerHead  = "site: s\npools:\n- name: web\n  listen: :80\n  active: 2\n  provider:\n    "
	providerAgent = "\n    agent: {controller: 10.0.0.1, instances: [{port: 80, memory_limit: 1GiB, process: {command: [./serve], dir: app}}]}"
)

func TestAgentConfig_ResolvesPathsOnMachine(t *testing.T) {
	var c Controller
	if err := parseConfig("/etc/controller.yaml",
		[]byte(providerHead+"plugin: {command: [sh], settings: {cpus: 2}}"+providerAgent), &c); err != nil {
		t.Fatal(err)
	}
	text, err := c.Pools[0].Provider.AgentConfig("web", "large", "web-1", "secret")
	var a Agent
	if err != nil || parseConfig("/machine/agent.yaml", []byte(text), &a) != nil {
		t.Fatalf("%v:\n%s", err, text)
	}
	if i := a.Instances[0]; a.Name != "web-1" || a.Token != "secret" || i.Pool != "web" || i.Type != "large" ||
		i.MemoryLimit != 1<<30 || i.Process.Dir != "/machine/app" {
		t.Errorf("the machine gets:\n%s", text)
	}
}

func TestProvider_ValidationErrors(t *testing.T) {
	const plugin = "plugin: {command: [sh]}"
	for provider, expected := range map[string]string{
		"join_timeout: 1m" + providerAgent:                                "c.yaml:7: pools[0].provider: needs exactly one of docker and plugin",
		"plugin: {command: [no-such-plug-in]}" + providerAgent:            "cannot find the program",
		"docker: {image: shop, network: host}" + providerAgent:            "an address of its own",
		plugin + providerAgent + "\n    types: {large: {" + plugin + "}}": "is not among scaling.types",
		plugin: "agent.instances: list one instance",
		plugin + strings.Replace(providerAgent, "port: 80", "count: 2", 1):      "the controller decides these",
		plugin + strings.Replace(providerAgent, "port: 80", "port: 0", 1):       "c.yaml:8: pools[0].provider.agent.instances[0].port: write the port",
		plugin + strings.Replace(providerAgent, "controller:", "token:", 1):     "each machine has its own",
		plugin + strings.Replace(providerAgent, "controller: 10.0.0.1,", "", 1): "agent.controller: is missing",
	} {
		if err := parseConfig("c.yaml", []byte(providerHead+provider), new(Controller)); err == nil ||
			!strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", provider, err, expected)
		}
	}
}
