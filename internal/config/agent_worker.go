package config

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// DefaultWorkerStopTimeout equals RabbitMQ's default limit on an unacknowledged job.
const DefaultWorkerStopTimeout = Duration(30 * time.Minute)

// WorkerCheck is a worker's health check.
type WorkerCheck struct {
	// Command exits with status 0 if the worker is healthy. It gets the worker's pid in $(PANACEA_PID).
	// With the process driver it has the worker's user, directory and environment.
	Command []string `yaml:"command,flow"`
	// Interval is the time between checks. Three failures in a row make the worker unhealthy. Default: 10s.
	Interval Duration `yaml:"interval,omitempty"`
	// Timeout is the time after which a check is killed and counts as failed. Default: 10s.
	Timeout Duration `yaml:"timeout,omitempty"`
}

var signalsByName = map[string]syscall.Signal{
	"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "QUIT": syscall.SIGQUIT, "TERM": syscall.SIGTERM,
	"USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2, "WINCH": syscall.SIGWINCH,
}

// ParseSignal returns the stop signal with the given name or number. The prefix SIG is optional.
func ParseSignal(name string) (syscall.Signal, error) {
	for known, signal := range signalsByName {
		if known == strings.TrimPrefix(strings.ToUpper(name), "SIG") || name == strconv.Itoa(int(signal)) {
			return signal, nil
		}
	}
	return 0, fmt.Errorf("%q is not a stop signal: use TERM, INT, QUIT, HUP, USR1, USR2 or WINCH", name)
}

func (i *Instance) normalizeStop(at sourcePosition) {
	if i.Worker {
		i.StopTimeout = cmp.Or(i.StopTimeout, DefaultWorkerStopTimeout)
	}
	i.StopTimeout = cmp.Or(i.StopTimeout, DefaultStopTimeout)
	switch _, err := ParseSignal(i.StopSignal); {
	case i.StopSignal == "":
	case err != nil:
		at.key("stop_signal").reject(err.Error())
	case i.Systemd != nil:
		at.key("stop_signal").reject("does not apply to systemd: set KillSignal= in the unit")
	case i.Docker != nil:
		at.key("stop_signal").reject("does not apply to docker: create the container with --stop-signal")
	}
}

func (i *Instance) normalizeWorker(at sourcePosition) {
	if !i.Worker {
		if i.HealthCheck != nil {
			at.key("health_check").reject("requires `worker: true`: a service with a port is checked by its pool's `health`")
		}
		return
	}
	if i.Port != 0 {
		at.key("port").reject("a worker has no port: remove `port` or `worker`")
	}
	if strings.HasPrefix(i.HeapMetrics, "/") {
		at.key("heap_metrics").reject("a worker has no port: write an http:// URL")
	}
	if check := i.HealthCheck; check != nil {
		checkCommand(at.key("health_check").key("command"), check.Command)
		check.Interval = cmp.Or(check.Interval, Duration(10*time.Second))
		check.Timeout = cmp.Or(check.Timeout, Duration(10*time.Second))
	}
}
