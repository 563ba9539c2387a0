package config

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"panacea/internal/wire"
)

// The default paths of a packaged agent.
const (
	DefaultAgentFile = "/etc/panacea/agent.yaml"
	DefaultAgentDir  = "/var/lib/panacea-agent"
)

// Agent is the config of one machine's agent.
type Agent struct {
	// Name identifies this agent within its site. Default: the host name up to its first dot.
	Name string `yaml:"name,omitempty"`
	// DataDir holds the certificate, state, logs and evidence. Default: /var/lib/panacea-agent.
	DataDir string `yaml:"data_dir,omitempty"`
	Link    `yaml:",inline"`
	// Host is the name or IP address at which the balancer reaches this machine's services.
	// Default: this machine's address on the route to the controller. On the controller's own machine that
	// is localhost, which means both 127.0.0.1 and ::1.
	Host string `yaml:"host,omitempty"`
	// MetricsListen is the host:port for /metrics, /healthz and /readyz. Default: none.
	MetricsListen string `yaml:"metrics_listen,omitempty"`
	// MetricsTokenFile holds the bearer token that /metrics requires. Required with metrics_listen.
	MetricsTokenFile TokenFile `yaml:"metrics_token_file,omitempty"`
	// Overlay routes to the controller through other agents when the direct connection fails.
	Overlay Overlay `yaml:"overlay,omitempty"`
	// Instances are the services on this machine.
	Instances []Instance `yaml:"instances"`
}

// LoadAgent reads and checks an agent's config, and fills in its defaults.
func LoadAgent(path string) (Agent, error) {
	var a Agent
	err := loadFile(path, &a)
	return a, err
}

// ExpandInstances returns the instances, with each entry that has a count expanded into that many.
func (a Agent) ExpandInstances() []Instance {
	var all []Instance
	for _, entry := range a.Instances {
		all = append(all, entry.expandCount()...)
	}
	return all
}

// InstanceLog is the path of the output log of a process instance. Package logfile rotates
// and follows it.
func InstanceLog(dataDir, instance string) string {
	return filepath.Join(dataDir, "logs", instance+".log")
}

func (a *Agent) normalize(at sourcePosition) {
	if a.Name == "" {
		hostname, _ := os.Hostname() // checkName rejects an empty name
		a.Name, _, _ = strings.Cut(hostname, ".")
	}
	at.key("name").checkName(a.Name)
	a.DataDir = cmp.Or(a.DataDir, DefaultAgentDir)
	at.resolvePath(&a.DataDir)
	a.Overlay.normalizeForAgent(at.key("overlay"), &a.Link)
	a.Link.normalize(at)
	checkHost(at.key("host"), a.Host)
	if a.MetricsListen != "" {
		at.key("metrics_listen").checkAddress(a.MetricsListen)
	}
	a.MetricsTokenFile.normalizeForListener(at.key("metrics_token_file"), "metrics_listen", a.MetricsListen)
	if len(a.Instances) > wire.MaxInstances { // before count expands each entry
		at.key("instances").reject(fmt.Sprintf("has %d instances: list 1 to %d", len(a.Instances), wire.MaxInstances))
		return
	}
	for i := range a.Instances {
		a.Instances[i].normalize(at.key("instances").index(i))
	}
	if len(at.file.problems) == 0 {
		a.checkInstanceConflicts(at.key("instances"))
	}
}

func checkHost(at sourcePosition, host string) {
	if net.ParseIP(host) == nil && strings.ContainsAny(host, ":/ []") {
		at.reject(fmt.Sprintf("%q is not a host: write a name or an IP address, with no port", host))
	}
}

func (a *Agent) checkInstanceConflicts(at sourcePosition) {
	total := len(a.ExpandInstances())
	if total == 0 || total > wire.MaxInstances {
		at.reject(fmt.Sprintf("has %d instances: list 1 to %d", total, wire.MaxInstances))
		return
	}
	taken := map[string]bool{}
	for i, entry := range a.Instances {
		if entry.Reboot != nil && total > 1 {
			at.index(i).key("reboot").reject(
				"would stop this machine's other instances too: use it only with a single instance")
		}
		for _, instance := range entry.expandCount() {
			for _, resource := range instance.listExclusiveResources(a.Host) {
				if taken[resource] {
					at.index(i).reject(fmt.Sprintf(
						"%s is used twice: give each instance its own (with count, $(PORT) makes names differ)", resource))
				}
				taken[resource] = true
			}
		}
	}
}
