package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"panacea/agent/driver"
	"panacea/agent/proc"
	"panacea/internal/fleet"
	"panacea/internal/sleep"
)

const (
	// workerMinUptime is how long a worker without a health_check must run to be healthy.
	workerMinUptime = 3 * time.Second
	// unhealthyThreshold is the number of consecutive failed checks that makes a worker unhealthy.
	unhealthyThreshold = 3
)

// workerHealth is the result of the checks of one run.
type workerHealth struct {
	state        fleet.Health
	lastError    string
	failureCount int
}

// update returns the health after a check with the result err. A run that has never passed stays unchecked.
func (h workerHealth) update(err error) workerHealth {
	if err == nil {
		return workerHealth{state: fleet.Healthy}
	}
	h.failureCount, h.lastError = h.failureCount+1, err.Error()
	if h.state == fleet.Healthy && h.failureCount >= unhealthyThreshold {
		h.state = fleet.Unhealthy
	}
	return h
}

// monitorHealth checks the current run of a worker until ctx ends.
func (in *instance) monitorHealth(ctx context.Context) {
	for delay := time.Duration(0); sleep.For(ctx, delay); {
		state := in.snapshot()
		var err error
		if check := state.config.HealthCheck; check != nil {
			err, delay = in.runHealthCheck(ctx, state), check.Interval.Std()
		} else {
			sleep.For(ctx, workerMinUptime-time.Since(state.mainProcess().Started()))
			delay = 10 * time.Second // a reload may add a check
		}
		if ctx.Err() != nil {
			return
		}
		health := state.health.update(err)
		if health != state.health {
			in.updateState(func(state *instanceState) { state.health = health })
		}
		if health.state == fleet.Healthy && !state.WasHealthy {
			in.updateAndPersist(func(state *instanceState) { state.WasHealthy = true })
		}
		if health.state == "" {
			delay = min(delay, time.Second)
		}
	}
}

func (in *instance) runHealthCheck(ctx context.Context, state instanceState) error {
	check, path := state.config.HealthCheck, filepath.Join(in.store.dir, "health-"+in.name)
	cmd, err := driver.NewHookCommand(state.config, proc.Tag(path), check.Command, state.Run.PID)
	if err != nil {
		return err
	}
	if output, err := os.Create(path); err == nil { // a full disk must not fail the check
		defer os.Remove(path)
		defer output.Close()
		cmd.Stdout, cmd.Stderr = output, output
	}
	if err = proc.Run(ctx, cmd, check.Timeout.Std()); err == nil {
		return nil
	}
	if line := readLastLine(path); line != "" {
		err = fmt.Errorf("%w: %s", err, line)
	}
	return fmt.Errorf("%s: %w", check.Command[0], err)
}

// readLastLine returns at most the final 200 bytes of the last line in path.
func readLastLine(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return ""
	}
	buffer := make([]byte, 200)
	count, _ := file.ReadAt(buffer, max(info.Size()-int64(len(buffer)), 0))
	text := strings.TrimSpace(string(buffer[:count]))
	return text[strings.LastIndexByte(text, '\n')+1:]
}
