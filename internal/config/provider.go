package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Defaults that also apply to the machines of a provider that was removed from the config.
const (
	DefaultCallTimeout = Duration(5 * time.Minute)
	DefaultJoinTimeout = Duration(10 * time.Minute)
)

// Provider creates machines when a pool has too few instances, and destroys those that it created when
// the pool has too many. It has exactly one of docker and plugin.
type Provider struct {
	ProviderSpec `yaml:",inline"`
	// Types overrides docker or plugin for some of scaling.types, by name. Default: no overrides.
	Types map[string]ProviderSpec `yaml:"types,omitempty"`
	// Agent is the config of each new machine's agent, with one instance. The agent's name and
	// token and the instance's pool and type are filled in. Its paths are the machine's.
	Agent Agent `yaml:"agent"`
	// CallTimeout is the timeout of each call to the provider. Default: 5m.
	CallTimeout Duration `yaml:"call_timeout,omitempty"`
	// JoinTimeout is how long a machine may take to join, or stay disconnected, before it is destroyed. Default: 10m.
	JoinTimeout Duration `yaml:"join_timeout,omitempty"`
}

// ProviderSpec specifies how a machine is created.
type ProviderSpec struct {
	// Docker creates containers.
	Docker *DockerProviderSpec `yaml:"docker,omitempty" json:"docker,omitempty"`
	// Plugin creates machines with an external program.
	Plugin *Plugin `yaml:"plugin,omitempty" json:"plugin,omitempty"`
}

// DockerProviderSpec creates containers in which an agent runs the service.
type DockerProviderSpec struct {
	// Image contains the service. The engine must have it already; its entrypoint is not used.
	Image string `yaml:"image" json:"image"`
	// Network must route between the controller and the containers, in both directions. Default: bridge.
	Network string `yaml:"network,omitempty" json:"network,omitempty"`
	// Memory is each container's limit, for the service and its agent. Default: none.
	Memory Size `yaml:"memory,omitempty" json:"memory,omitempty"`
	// CPUs is how many processors each container may use, such as 0.5. Default: no limit.
	CPUs float64 `yaml:"cpus,omitempty" json:"cpus,omitempty"`
	// Volumes are mounted as by `docker run --volume`, such as /srv/data:/data:ro. Default: none.
	Volumes []string `yaml:"volumes,omitempty" json:"volumes,omitempty"`
	// AgentProgram is copied into each container. Default: panacea-agent, in the controller's directory or on its PATH.
	AgentProgram string `yaml:"agent_program,omitempty" json:"agent_program,omitempty"`
	// Socket is the engine's Unix socket. Default: /var/run/docker.sock.
	Socket string `yaml:"socket,omitempty" json:"socket,omitempty"`
}

// Plugin is a program that creates machines.
type Plugin struct {
	// Command is the program and its arguments. A bare name is searched in the controller's directory,
	// then on its PATH.
	Command []string `yaml:"command" json:"command"`
	// Settings are passed to the program with each call. Default: none.
	Settings map[string]string `yaml:"settings,omitempty" json:"settings,omitempty"`
}

// SpecForType returns the spec with which machines of instanceType are created.
func (p *Provider) SpecForType(instanceType string) ProviderSpec {
	return cmp.Or(p.Types[instanceType], p.ProviderSpec)
}

// AgentConfig is the config file of one machine.
func (p *Provider) AgentConfig(pool, instanceType, name, token string) (string, error) {
	agent, instance := p.Agent, p.Agent.Instances[0]
	instance.Pool, instance.Type = pool, instanceType
	agent.Name, agent.Token, agent.Instances = name, token, []Instance{instance}
	text, err := yaml.Marshal(agent)
	return string(text), err
}

func (p *Provider) normalize(pool sourcePosition, owner *Pool) {
	at := pool.key("provider")
	if owner.Scaling == nil && owner.Active == 0 {
		at.reject("requires an instance count: give the pool `scaling` or `active`")
	}
	p.ProviderSpec.normalize(at)
	for _, name := range slices.Sorted(maps.Keys(p.Types)) {
		if owner.Scaling == nil || !slices.ContainsFunc(owner.Scaling.Types, func(t InstanceType) bool { return t.Name == name }) {
			at.key("types").key(name).reject("is not among scaling.types: add it there, or remove it here")
		}
		spec := p.Types[name]
		spec.normalize(at.key("types").key(name))
	}
	p.CallTimeout, p.JoinTimeout = cmp.Or(p.CallTimeout, DefaultCallTimeout), cmp.Or(p.JoinTimeout, DefaultJoinTimeout)
	if max(p.CallTimeout, p.JoinTimeout).Std() > 24*time.Hour {
		at.reject("call_timeout and join_timeout may be 24h at most")
	}
	p.checkAgent(at.key("agent"), owner.Name)
}

// checkAgent validates a copy of p.Agent, since defaults and paths must be resolved on the new machine.
func (p *Provider) checkAgent(at sourcePosition, pool string) {
	a := p.Agent
	if len(a.Instances) != 1 {
		at.key("instances").reject(
			"list one instance, such as `instances: [{port: 8080, process: {command: [node, server.js]}}]`")
		return
	}
	if a.Name+a.Token+a.TokenFile+a.Host != "" {
		at.reject("remove name, token, token_file and host: each machine has its own")
	}
	if i := a.Instances[0]; i.Pool+i.Type+i.Host != "" || i.Count > 0 || i.OnDemand {
		at.key("instances").index(0).reject("remove pool, type, host, count and on_demand: the controller decides these")
		return
	}
	var rendered Agent
	text, err := p.AgentConfig(pool, "", "trial", "")
	if err == nil {
		err = yaml.Unmarshal([]byte(text), &rendered)
	}
	if err != nil {
		at.reject(err.Error())
		return
	}
	rendered.normalize(at)
}

func (m ProviderSpec) normalize(at sourcePosition) {
	switch {
	case (m.Docker == nil) == (m.Plugin == nil):
		at.reject("needs exactly one of docker and plugin, such as `docker: {image: shop}`")
	case m.Docker != nil:
		m.Docker.normalize(at.key("docker"))
	default:
		checkCommand(at.key("plugin").key("command"), m.Plugin.Command)
		if len(m.Plugin.Command) > 0 {
			at.key("plugin").key("command").findProgram(&m.Plugin.Command[0])
		}
	}
}

func (d *DockerProviderSpec) normalize(at sourcePosition) {
	if d.Image == "" {
		at.key("image").reject("write the name of the service's image")
	}
	if d.Network == "host" || d.Network == "none" {
		at.key("network").reject("each container needs an address of its own: name a bridge, macvlan or overlay network")
	}
	if !(d.CPUs >= 0 && d.CPUs < 1e6) {
		at.key("cpus").reject("write a number of processors, such as 0.5")
	}
	d.Socket, d.AgentProgram = cmp.Or(d.Socket, DockerSocket), cmp.Or(d.AgentProgram, "panacea-agent")
	at.resolvePath(&d.Socket)
	at.key("agent_program").findProgram(&d.AgentProgram)
}

// findProgram makes a program's path absolute.
func (p sourcePosition) findProgram(program *string) {
	self, _ := os.Executable() // PATH is still tried
	candidates := []string{filepath.Join(filepath.Dir(self), *program), *program}
	if strings.Contains(*program, "/") {
		p.resolvePath(program)
		candidates = []string{*program}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			*program = path
			return
		}
	}
	p.reject(fmt.Sprintf("cannot find the program %q: install it beside the controller, or write its path", *program))
}
