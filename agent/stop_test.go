package agent

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"panacea/agent/driver"
	"panacea/internal/fleet"
	"panacea/internal/wire"
)

// workerScript runs one job as a child until the file "finish" exists. It logs each signal that it gets.
const workerScript = `trap 'echo TERM >> signals' TERM
trap 'echo QUIT >> signals' QUIT
sh -c 'echo $$ >> jobs; until [ -e finish ]; do sleep 0.05; done; echo done >> results' &
until wait $!; do kill -0 $! || exit 1; done
`

func newWorkerEnv(t *testing.T, lines ...string) *testEnv {
	e := newTestEnv(t, append(lines, "worker: true")...)
	e.writeText("worker.sh", workerScript)
	return e
}

func (e *testEnv) stopAndGetEnd(running wire.Instance) wire.End {
	e.sendCommand(wire.Stop, running)
	return *e.waitForPhase(wire.Stopped).LastEnd
}

func TestStop_ReportsTimeout(t *testing.T) {
	const script = `trap "" TERM; echo $$ > pid; exec sleep 300`
	for name, lines := range map[string][]string{
		"process":      {`process: {command: [sh, -c, '` + script + `']}`},
		"worker":       {`process: {command: [sh, -c, '` + script + `']}`, "worker: true"},
		"commands":     {`commands: {start: [sh, -c, 'sh -c "$0" &', '` + script + `'], pid_file: pid}`},
		"stop command": {`commands: {start: [sh, -c, 'sh -c "$0" &', '` + script + `'], stop: ["true"], pid_file: pid}`},
	} {
		t.Run(name, func(t *testing.T) {
			e := newTestEnv(t, append(lines, "stop_timeout: 300ms")...).start()
			e.waitForPIDs("pid", 1)
			running := e.waitForPhase(wire.Running)
			end := e.stopAndGetEnd(running)
			if !end.Ordered || !end.TimedOut || end.StopMillis < 300 || end.Kill != fleet.KilledBySignal ||
				running.StopTimeoutMillis != 300 {
				t.Errorf("end = %+v, stop timeout = %d ms", end, running.StopTimeoutMillis)
			}
		})
	}
}

func TestDescribeStop(t *testing.T) {
	for _, c := range []struct {
		exit   driver.Exit
		kill   fleet.KillCause
		detail string
	}{
		{driver.Exit{}, "", ""},
		{driver.Exit{Known: true, Status: 143}, "", ""},
		{driver.Exit{Known: true, Status: 1}, "", "exit status 1"},
		{driver.Exit{Known: true, OutOfMemory: true}, fleet.KilledByOOM, "a process was killed for lack of memory while stopping"},
	} {
		expected := wire.End{Ordered: true, StopMillis: 2000, Kill: c.kill, Detail: c.detail}
		if actual := describeStop(c.exit, false, 2*time.Second); actual != expected {
			t.Errorf("describeStop(%+v) = %+v, expected %+v", c.exit, actual, expected)
		}
	}
}

func TestWorker_FinishesJobAfterOneSignal(t *testing.T) {
	for name, c := range map[string]struct{ command, signal string }{
		"direct":             {`[sh, worker.sh]`, "TERM"},
		"stop_signal":        {`[sh, worker.sh]`, "QUIT"},
		"wrapper":            {`[sh, -c, 'sh worker.sh; true']`, "TERM"},
		"forwarding wrapper": {`[sh, -c, 'trap "kill \$!" TERM; sh worker.sh & wait']`, "TERM"},
	} {
		t.Run(name, func(t *testing.T) {
			e := newWorkerEnv(t, "process: {command: "+c.command+"}", "stop_signal: "+c.signal).start()
			e.waitForPIDs("jobs", 1)
			e.sendCommand(wire.Stop, e.waitForPhase(wire.Running))
			e.waitUntil("the signal", func() bool { return e.readText("signals") != "" })
			e.waitForReports(2)
			e.writeText("finish", "")
			end := e.waitForPhase(wire.Stopped).LastEnd
			if e.readText("signals") != c.signal+"\n" || e.readText("results") != "done\n" || end.TimedOut {
				t.Errorf("signals = %q, results = %q, end = %+v", e.readText("signals"), e.readText("results"), end)
			}
		})
	}
}

func TestWorker_NextAgentResumesStopWithoutSignal(t *testing.T) {
	e := newWorkerEnv(t, "process: {command: [sh, worker.sh]}").start()
	e.waitForPIDs("jobs", 1)
	e.sendCommand(wire.Stop, e.waitForPhase(wire.Running))
	e.waitUntil("the signal", func() bool { return e.readText("signals") != "" })
	e.start().waitForReports(4)
	e.writeText("finish", "")
	if end := e.waitForPhase(wire.Stopped).LastEnd; !end.Ordered || e.readText("signals") != "TERM\n" ||
		e.readText("results") != "done\n" {
		t.Errorf("signals = %q, results = %q, end = %+v", e.readText("signals"), e.readText("results"), end)
	}
}

func TestWorker_ReportsHealthCheck(t *testing.T) {
	e := newWorkerEnv(t, serviceConfig, `health_check: {interval: 20ms, command: [sh, -c, 'kill -0 $PANACEA_PID && cat ready']}`).start()
	starting := e.waitForInstance("a failed check", func(i wire.Instance) bool { return strings.Contains(i.HealthError, "ready") })
	if !starting.Worker || starting.Address != "" || starting.Health != fleet.Unchecked {
		t.Errorf("instance = %+v", starting)
	}
	e.writeText("ready", "")
	e.waitForInstance("a passed check", func(i wire.Instance) bool { return i.Health == fleet.Healthy && i.HealthError == "" })
	e.stop()
	if err := os.Remove(filepath.Join(e.dir, "ready")); err != nil {
		t.Fatal(err)
	}
	e.start().waitForInstance("the adopted run to be unhealthy", func(i wire.Instance) bool { return i.Health == fleet.Unhealthy })
}

func TestWorkerHealth_NeedsConsecutiveFailures(t *testing.T) {
	failure := errors.New("exit status 1")
	health := workerHealth{}.update(nil).update(failure).update(failure).update(nil).update(failure).update(failure)
	if health.state != fleet.Healthy || health.update(failure).state != fleet.Unhealthy {
		t.Errorf("health = %+v, then %+v", health, health.update(failure))
	}
}
