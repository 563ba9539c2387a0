package driver

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"syscall"
	"time"

	"panacea/agent/proc"
	"panacea/internal/config"
	"panacea/internal/dockerapi"
	"panacea/internal/sleep"
)

// oomEventWindow is the maximum time between an oom event and the exit that it explains.
const oomEventWindow = 5 * time.Second

// Exit prefers the engine's events, since a restart resets the container's state.
func (d dockerDriver) Exit(ctx context.Context, main proc.ID) Exit {
	container, current, inspectErr := d.inspectContainer(ctx)
	stopSignal, _ := config.ParseSignal(container.Config.StopSignal)
	// The engine logs the die event shortly after it updates the state.
	for deadline := time.Now().Add(time.Second); main.PID != 0; {
		events, err := d.engine.ListEvents(ctx, d.name, main.Started())
		if exit := exitFromEvents(events, cmp.Or(stopSignal, syscall.SIGTERM)); exit.Known {
			return exit
		}
		if err != nil || time.Now().After(deadline) || !sleep.For(ctx, pollInterval) {
			break
		}
	}
	if inspectErr != nil || current.PID != 0 {
		return Exit{}
	}
	exit := Exit{Known: true, Status: container.State.ExitCode}
	// OOMKilled stays set after the kernel has killed any process of the run.
	exit.OutOfMemory = container.State.OOMKilled && exit.MayBeKilled()
	return exit
}

// exitFromEvents returns the first exit in a container's events, or the zero Exit.
func exitFromEvents(events []dockerapi.Event, stopSignal syscall.Signal) Exit {
	dieIndex := slices.IndexFunc(events, func(e dockerapi.Event) bool { return e.Action == "die" })
	if dieIndex < 0 {
		return Exit{}
	}
	die := events[dieIndex]
	status, err := strconv.Atoi(die.Actor.Attributes["exitCode"])
	exit := Exit{Known: err == nil, Status: status}
	for index, event := range events {
		if index > dieIndex && event.Action == "start" {
			break
		}
		switch event.Action {
		case "oom":
			isRecent := time.Duration(die.TimeNano-event.TimeNano).Abs() < oomEventWindow
			exit.OutOfMemory = exit.OutOfMemory || exit.MayBeKilled() && isRecent
		case "kill":
			isStopSignal := event.Actor.Attributes["signal"] == strconv.Itoa(int(stopSignal))
			exit.StoppedExternally = exit.StoppedExternally || isStopSignal
		}
	}
	return exit
}
