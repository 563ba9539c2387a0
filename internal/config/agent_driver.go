package config

import (
	"cmp"
	"fmt"
	"path"
	"strings"
	"time"
)

// Process is a service that the agent starts itself. It outlives the agent.
type Process struct {
	// Command is the program and its arguments, run without a shell. It must stay in the foreground.
	Command []string `yaml:"command,flow"` // the YAML library cannot parse some scripts that it writes in block style
	// Dir is the working directory. Default: the config file's directory.
	Dir string `yaml:"dir,omitempty"`
	// Env is added to the agent's own environment.
	Env map[string]string `yaml:"env,omitempty"`
	// User runs the service as another user, which needs an agent run as root. Default: the agent's.
	User string `yaml:"user,omitempty"`
	// LogSize is the size at which the log in DATA_DIR/logs is rotated; one old log is kept. Default: 10MiB.
	LogSize Size `yaml:"log_size,omitempty"`
}

// Systemd is a service that systemd runs.
type Systemd struct {
	// Unit is the service's unit, such as shop.service or shop@$(PORT).service.
	Unit string `yaml:"unit"`
	// User selects the service manager of the agent's user instead of the system's. Default: false.
	User bool `yaml:"user,omitempty"`
}

// Docker is a service in a container that already exists.
type Docker struct {
	// Container is the container's name.
	Container string `yaml:"container"`
	// Socket is the engine's Unix socket. Default: /var/run/docker.sock.
	Socket string `yaml:"socket,omitempty"`
}

// Commands is a service that your own commands start and stop.
type Commands struct {
	// Start starts the service in the background, and returns.
	Start []string `yaml:"start"`
	// Stop stops the service. Default: SIGTERM to its process tree.
	Stop []string `yaml:"stop,omitempty"`
	// PIDFile is where the service writes the pid of its main process.
	PIDFile string `yaml:"pid_file"`
	// StartTimeout is the time allowed for start to return and the pid file to appear. Default: 1m.
	StartTimeout Duration `yaml:"start_timeout,omitempty"`
	// Dir is the commands' working directory. Default: the config file's directory.
	Dir string `yaml:"dir,omitempty"`
}

// Reboot rejuvenates the whole machine.
type Reboot struct {
	// Command reboots the machine. Default: [systemctl, reboot].
	Command []string `yaml:"command,omitempty"`
}

// Evidence is a hook that records a drained instance before it is restarted.
type Evidence struct {
	// Command runs in a new directory, $(PANACEA_EVIDENCE), with the service's pid in $(PANACEA_PID).
	// Both are in its environment too, and its output is kept there.
	Command []string `yaml:"command"`
	// Timeout is the time after which the hook is killed and the restart proceeds. Default: 30s.
	Timeout Duration `yaml:"timeout,omitempty"`
	// MaxSize caps this instance's evidence on disk; the oldest is deleted first. Default: 2GiB.
	MaxSize Size `yaml:"max_size,omitempty"`
	// Dir has a subdirectory for each instance. It must be accessible to the service if the service
	// itself writes the dump, as a JVM does. Default: DATA_DIR/evidence.
	Dir string `yaml:"dir,omitempty"`
}

// Defaults that are also needed where there is no config.
const (
	DockerSocket       = "/var/run/docker.sock"
	DefaultLogSize     = Size(10 << 20)
	DefaultStopTimeout = Duration(10 * time.Second)
)

func (p *Process) normalize(at sourcePosition) {
	p.Dir = cmp.Or(p.Dir, ".")
	at.resolvePath(&p.Dir)
	checkCommand(at.key("command"), p.Command)
	for name := range p.Env {
		if name == "" || strings.Contains(name, "=") {
			at.key("env").reject(fmt.Sprintf("%q cannot name a variable: write `NAME: value`", name))
		}
	}
	p.LogSize = cmp.Or(p.LogSize, DefaultLogSize)
}

func (s *Systemd) normalize(at sourcePosition) {
	if s.Unit == "" {
		at.key("unit").reject("write the unit's name, such as shop.service")
	}
	if path.Ext(s.Unit) != ".service" {
		s.Unit += ".service"
	}
}

func (d *Docker) normalize(at sourcePosition) {
	if d.Container == "" {
		at.key("container").reject("write the container's name")
	}
	d.Socket = cmp.Or(d.Socket, DockerSocket)
	at.resolvePath(&d.Socket)
}

func (c *Commands) normalize(at sourcePosition) {
	checkCommand(at.key("start"), c.Start)
	if c.PIDFile == "" {
		at.key("pid_file").reject("write the path of the file that holds the service's pid")
	}
	at.resolvePath(&c.PIDFile)
	c.Dir = cmp.Or(c.Dir, ".")
	at.resolvePath(&c.Dir)
	c.StartTimeout = cmp.Or(c.StartTimeout, Duration(time.Minute))
}

func (e *Evidence) normalize(at sourcePosition) {
	checkCommand(at.key("command"), e.Command)
	if len(e.Command) > 0 && strings.Contains(e.Command[0], "/") {
		at.resolvePath(&e.Command[0])
	}
	at.resolvePath(&e.Dir)
	e.Timeout = cmp.Or(e.Timeout, Duration(30*time.Second))
	e.MaxSize = cmp.Or(e.MaxSize, 2<<30)
}

func checkCommand(at sourcePosition, command []string) {
	if len(command) == 0 || command[0] == "" {
		at.reject("write the program and its arguments as a list, such as [node, server.js]")
	}
}
