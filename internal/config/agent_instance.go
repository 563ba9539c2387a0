package config

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"

	"panacea/internal/wire"
)

// Instance is one copy of a service, or several identical ones. It has exactly one of process, systemd,
// docker and commands. In their values $(PORT) and $(PANACEA_INSTANCE) are replaced.
type Instance struct {
	// Name identifies the instance on this agent. Default: the pool's name.
	Name string `yaml:"name,omitempty"`
	// Pool is the controller's pool that this instance serves. Only a provider's template may omit it.
	Pool string `yaml:"pool,omitempty"`
	// Port is where the service listens. Commands get it as PORT. Only a worker omits it.
	Port int `yaml:"port,omitempty"`
	// Worker marks a service with no port, such as a job queue's consumer. Default: false.
	Worker bool `yaml:"worker,omitempty"`
	// HealthCheck checks a worker with a command. Default: it is healthy while its process runs.
	HealthCheck *WorkerCheck `yaml:"health_check,omitempty"`
	// Count creates that many instances, NAME-1 to NAME-N, on consecutive ports. Default: just NAME.
	Count int `yaml:"count,omitempty"`
	// Host is where the balancer reaches this instance. Default: the agent's host.
	Host string `yaml:"host,omitempty"`
	// Type is the instance type for scaling. Default: the pool's first.
	Type string `yaml:"type,omitempty"`
	// OnDemand leaves the instance stopped until the controller starts it. Default: false.
	OnDemand bool `yaml:"on_demand,omitempty"`

	// Process runs the service as a process that the agent starts.
	Process *Process `yaml:"process,omitempty"`
	// Systemd controls a systemd unit.
	Systemd *Systemd `yaml:"systemd,omitempty"`
	// Docker controls an existing Docker container.
	Docker *Docker `yaml:"docker,omitempty"`
	// Commands controls the service with your own commands.
	Commands *Commands `yaml:"commands,omitempty"`
	// Reboot rejuvenates by stopping the service and rebooting the machine. Default: no reboot.
	Reboot *Reboot `yaml:"reboot,omitempty"`
	// StopTimeout is the time from the stop signal to SIGKILL. Default: 10s; 30m for a worker.
	StopTimeout Duration `yaml:"stop_timeout,omitempty"`
	// StopSignal stops a process or commands instance, such as TERM or QUIT. It goes to the whole
	// process tree, but only to the main process of a worker. Default: TERM.
	StopSignal string `yaml:"stop_signal,omitempty"`
	// Evidence is a hook to run before a rejuvenation, such as a heap dump. Default: none.
	Evidence *Evidence `yaml:"evidence,omitempty"`

	// MemoryLimit is the memory limit to forecast against, unless a lower one is detected. It is not
	// enforced.
	MemoryLimit Size `yaml:"memory_limit,omitempty"`
	// HeapLimit is the heap limit to forecast against, for runtimes that do not publish theirs. It is
	// not enforced.
	HeapLimit Size `yaml:"heap_limit,omitempty"`
	// ThreadsLimit is the thread limit to forecast against, unless a lower one is detected. It is not
	// enforced.
	ThreadsLimit int `yaml:"threads_limit,omitempty"`
	// FDsLimit is the file descriptor limit to forecast against, unless a lower one is detected. It is
	// not enforced.
	FDsLimit int `yaml:"fds_limit,omitempty"`
	// HeapMetrics is the service's Prometheus endpoint, to read its heap from: a path on the
	// service's own port, such as /metrics, or an http:// URL. Default: none.
	HeapMetrics string `yaml:"heap_metrics,omitempty"`
}

// Variables are the NAME=value pairs that the instance's commands get.
func (i Instance) Variables() []string {
	if i.Worker {
		return []string{"PANACEA_INSTANCE=" + i.Name}
	}
	return []string{"PORT=" + strconv.Itoa(i.Port), "PANACEA_INSTANCE=" + i.Name}
}

// Expand replaces each $(NAME) of the NAME=value pairs in text, and leaves all else as it is.
func Expand(text string, variables []string) string {
	var pairs []string
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		pairs = append(pairs, "$("+name+")", value)
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func (i Instance) expandCount() []Instance {
	if i.Count == 0 {
		return []Instance{i}
	}
	all := make([]Instance, i.Count)
	for n := range all {
		all[n] = i
		all[n].Name, all[n].Count = fmt.Sprintf("%s-%d", i.Name, n+1), 0
		if !i.Worker {
			all[n].Port += n
		}
	}
	return all
}

// listExclusiveResources describes the name, address and service that no other instance may share.
func (i Instance) listExclusiveResources(agentHost string) []string {
	resources := []string{"the name " + i.Name}
	if !i.Worker {
		resources = append(resources, "the address "+net.JoinHostPort(cmp.Or(i.Host, agentHost), strconv.Itoa(i.Port)))
	}
	switch {
	case i.Systemd != nil:
		return append(resources, "the unit "+Expand(i.Systemd.Unit, i.Variables()))
	case i.Docker != nil:
		return append(resources, "the container "+Expand(i.Docker.Container, i.Variables()))
	case i.Commands != nil:
		return append(resources, "the pid file "+Expand(i.Commands.PIDFile, i.Variables()))
	}
	return resources
}

func (i *Instance) normalize(at sourcePosition) {
	at.key("pool").checkName(i.Pool)
	i.Name = cmp.Or(i.Name, i.Pool)
	if i.Count < 0 || i.Count > wire.MaxInstances {
		at.key("count").reject(fmt.Sprintf("write a number from 1 to %d", wire.MaxInstances))
		return
	}
	last := i.expandCount()[max(i.Count-1, 0)]
	if i.Pool != "" {
		at.key("name").checkName(last.Name)
	}
	if !i.Worker && (i.Port < 1 || max(i.Port, last.Port) > math.MaxUint16) {
		at.key("port").reject("write the port that the service listens on, from 1 to 65535, or set `worker: true`")
	}
	checkHost(at.key("host"), i.Host)
	if i.Type != "" {
		at.key("type").checkName(i.Type)
	}
	at.key("memory_limit").checkMemory(i.MemoryLimit)
	at.key("heap_limit").checkMemory(i.HeapLimit)
	if i.ThreadsLimit < 0 || i.FDsLimit < 0 {
		at.reject("threads_limit and fds_limit cannot be negative")
	}
	if i.HeapMetrics != "" && !strings.HasPrefix(i.HeapMetrics, "/") && !strings.HasPrefix(i.HeapMetrics, "http://") {
		at.key("heap_metrics").reject("write a path, such as /metrics, or an http:// URL")
	}
	i.normalizeStop(at)
	i.normalizeWorker(at)
	i.normalizeDriver(at)
	if i.Reboot != nil && len(i.Reboot.Command) == 0 {
		i.Reboot.Command = []string{"systemctl", "reboot"}
	}
	if i.Evidence != nil {
		i.Evidence.normalize(at.key("evidence"))
	}
}

func (i *Instance) normalizeDriver(at sourcePosition) {
	drivers := map[string]section{}
	if i.Process != nil {
		drivers["process"] = i.Process
	}
	if i.Systemd != nil {
		drivers["systemd"] = i.Systemd
	}
	if i.Docker != nil {
		drivers["docker"] = i.Docker
	}
	if i.Commands != nil {
		drivers["commands"] = i.Commands
	}
	if len(drivers) != 1 {
		at.reject(
			"needs exactly one of process, systemd, docker and commands, such as `process: {command: [node, server.js]}`")
		return
	}
	for key, driver := range drivers {
		driver.normalize(at.key(key))
	}
}
