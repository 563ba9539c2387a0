package driver

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"panacea/agent/proc"
	"panacea/internal/dockerapi"
	"panacea/internal/sleep"
)

const (
	// queryTimeout bounds a query to Docker or systemd. actionTimeout bounds a start, or a stop after
	// its stop_timeout.
	queryTimeout  = 10 * time.Second
	actionTimeout = 5 * time.Minute
)

type dockerDriver struct {
	engine dockerapi.Client
	name   string
}

func newDocker(socket, name string) dockerDriver {
	return dockerDriver{engine: dockerapi.New(socket), name: name}
}

// inspectContainer returns the container and its live main process, if any. It polls while the engine
// still reports a process that has exited.
func (d dockerDriver) inspectContainer(ctx context.Context) (dockerapi.Container, proc.ID, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	for {
		container, err := d.engine.Inspect(ctx, d.name)
		if err != nil || !container.State.Running || container.State.Restarting {
			return container, proc.ID{}, err
		}
		if main := proc.Identify(container.State.Pid); main.PID != 0 && isInCgroup(main.PID, container.ID) {
			return container, main, nil
		}
		if !sleep.For(ctx, pollInterval) {
			return container, proc.ID{}, fmt.Errorf(
				"cannot find process %d of container %s: the agent must share the engine's pid namespace",
				container.State.Pid, d.name)
		}
	}
}

func (d dockerDriver) Find(ctx context.Context, _ proc.ID) (Service, error) {
	container, main, err := d.inspectContainer(ctx)
	if main.PID == 0 {
		return Service{}, err
	}
	service := Service{Main: main, Cgroup: container.ID}
	if container.HostConfig.AutoRemove {
		service.Warning = fmt.Sprintf("container %s was created with --rm: it can be restarted, but not stopped, "+
			"and Docker deletes it if it crashes; recreate it without --rm", d.name)
	}
	return service, nil
}

func (d dockerDriver) Start(ctx context.Context, last proc.ID) (Service, error) {
	ctx, cancel := context.WithTimeout(ctx, actionTimeout)
	defer cancel()
	if err := d.engine.Start(ctx, d.name); err != nil {
		return Service{}, err
	}
	service, err := d.Find(ctx, last)
	if err == nil && service.Main.PID == 0 {
		err = fmt.Errorf("container %s exited immediately: %s", d.name, d.Exit(ctx, proc.ID{}))
	}
	return service, err
}

func (d dockerDriver) Stop(ctx context.Context, request StopRequest) (timedOut bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, request.Timeout+actionTimeout)
	defer cancel()
	container, current, err := d.inspectContainer(ctx)
	if err != nil || current.PID != 0 && current != request.Main {
		return false, err
	}
	if container.HostConfig.AutoRemove && !request.Restart {
		return false, fmt.Errorf("stopping container %s would delete it: recreate it without --rm", d.name)
	}
	deadline := time.Now().Add(request.Timeout)
	if request.Resumed {
		if exited, err := waitForExit(ctx, request.Main, request.Timeout); exited || err != nil {
			return false, err
		}
		request.Timeout = 0
	}
	if container.HostConfig.AutoRemove {
		err = d.engine.Restart(ctx, container.ID, request.Timeout) // the engine suspends auto-removal for this
	} else {
		err = d.engine.Stop(ctx, container.ID, request.Timeout)
	}
	return err == nil && !time.Now().Before(deadline) && d.Exit(ctx, request.Main).MayBeKilled(), err
}

func (dockerDriver) KillOrphans(context.Context, proc.ID, []proc.ID) error { return nil }

// isInCgroup guards against a pid from another namespace, which would identify an unrelated process
// here.
func isInCgroup(pid int, name string) bool {
	cgroups, _ := new(proc.Reader).Read(proc.Path(pid, "cgroup"))
	return bytes.Contains(cgroups, []byte(name))
}
