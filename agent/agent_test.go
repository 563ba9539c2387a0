package agent

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/testutil"
	"panacea/internal/wire"
)

func TestCommand_DuplicateRestartsOnce(t *testing.T) {
	e := newTestEnv(t, serviceConfig, "memory_limit: 8MiB").start()
	first := e.waitForPhase(wire.Running)
	e.waitForPIDs("starts", 1)
	second := e.waitForInstance("a new run", func(i wire.Instance) bool {
		e.sendCommand(wire.Restart, first)
		return i.Phase == wire.Running && i.Run != first.Run
	})
	e.sendCommand(wire.Stop, first)
	sampled := e.waitForInstance("a sample", func(i wire.Instance) bool { return i.Sample != nil })
	e.waitForPIDs("starts", 2)
	e.assertExited(first.Run.PID)
	end := *sampled.LastEnd
	expectedEnd := wire.End{Run: first.Run, Ordered: true, StopMillis: max(end.StopMillis, 1)}
	if sampled.Run != second.Run || end != expectedEnd || sampled.Address != "127.0.0.1:8000" {
		t.Errorf("got %+v, ended %+v", sampled, sampled.LastEnd)
	}
	if memory := sampled.Sample.Use[fleet.Memory]; memory.Limit.Value != 8<<20 || memory.Source != "config" {
		t.Errorf("memory is %+v", memory)
	}
}

func TestOnDemand_WaitsForStartCommand(t *testing.T) {
	e := newTestEnv(t, serviceConfig, "on_demand: true").start()
	stopped := e.waitForPhase(wire.Stopped)
	e.mu.Lock()
	for _, report := range e.reports {
		// The controller would interpret any other phase as a start.
		if len(report.Instances) > 0 && report.Instances[0].Phase != wire.Stopped {
			t.Errorf("it was first reported as %s", report.Instances[0].Phase)
		}
	}
	e.mu.Unlock()
	e.sendCommand(wire.Start, stopped)
	running := e.waitForPhase(wire.Running)
	e.waitForPIDs("starts", 1)
	e.sendCommand(wire.Stop, running)
	e.waitForPhase(wire.Stopped)
	e.assertExited(running.Run.PID)

	e.configure(serviceConfig)
	e.sendCommand(wire.Start, e.start().waitForPhase(wire.Stopped))
	e.waitForNextRun(running)
	e.waitForPIDs("starts", 2)
}

func TestCrash_ReportedAndOrphansKilled(t *testing.T) {
	e := newTestEnv(t, `process: {command: [sh, -c, 'env -i sleep 300 >/dev/null & echo $! >> orphans; setsid sleep 300 & echo $! >> orphans; sleep 300 & wait']}`).start()
	first, orphans := e.waitForPhase(wire.Running), e.waitForPIDs("orphans", 2)
	testutil.Must(t, syscall.Kill(first.Run.PID, syscall.SIGKILL))
	if end := *e.waitForNextRun(first).LastEnd; end != (wire.End{Run: first.Run, Kill: fleet.KilledBySignal,
		Detail: "killed by SIGKILL"}) {
		t.Errorf("ended %+v", end)
	}
	e.assertExited(orphans...)
}

func TestCrash_IgnoresPreviousRunOutput(t *testing.T) {
	e := newTestEnv(t, `process: {command: [sh, -c, 'cat words; echo $$ >> starts; exec sleep 300']}`)
	e.writeText("words", "out of memory\n")
	e.start()
	for n, expected := range []fleet.KillCause{fleet.KilledByOOM, ""} {
		pid := e.waitForPIDs("starts", n+1)[n]
		e.writeText("words", "listening\n")
		testutil.Must(t, syscall.Kill(pid, syscall.SIGALRM))
		end := e.waitForInstance("the crash", func(i wire.Instance) bool { return i.LastEnd != nil && i.LastEnd.Run.PID == pid }).LastEnd
		if end.Kill != expected {
			t.Errorf("run %d ended by %q, expected %q", n+1, end.Kill, expected)
		}
	}
}

func TestCrashLoop_BacksOffDespiteCommands(t *testing.T) {
	startedAt := time.Now()
	e := newTestEnv(t, `process: {command: [sh, -c, 'echo $$ >> starts; exit 3']}`).start()
	last := e.waitForInstance("five starts", func(i wire.Instance) bool {
		e.sendCommand(wire.Start, i)
		return i.Phase == wire.Exited && strings.Count(e.readText("starts"), "\n") >= 5
	})
	if elapsed := time.Since(startedAt); elapsed < 15*initialRestartDelay || last.LastEnd.Detail != "exit status 3" {
		t.Errorf("five starts took %s, and the last ended %+v", elapsed, last.LastEnd)
	}
	e.waitForInstance("a stop", func(i wire.Instance) bool {
		e.sendCommand(wire.Stop, i)
		return i.Phase == wire.Stopped
	})
}

func TestStart_FailureReportedAndRetried(t *testing.T) {
	e := newTestEnv(t, `process: {command: [./later]}`).start()
	if problem := e.waitForPhase(wire.Exited).Problem; !strings.Contains(problem, "./later: no such file") {
		t.Errorf("problem is %q", problem)
	}
	e.writeText("script", "#!/bin/sh\nexec sleep 300\n")
	if os.Chmod(filepath.Join(e.dir, "script"), 0o700) != nil ||
		os.Rename(filepath.Join(e.dir, "script"), filepath.Join(e.dir, "later")) != nil {
		t.Fatal("cannot install the script")
	}
	if problem := e.waitForPhase(wire.Running).Problem; problem != "" {
		t.Errorf("problem is still %q", problem)
	}
}

func TestStop_KillsProcessIgnoringSIGTERM(t *testing.T) {
	e := newTestEnv(t, "stop_timeout: 200ms", `process: {command: [sh, -c, '(trap "" TERM; sh -c "echo \$\$ >> tree; exec setsid sleep 300") & wait']}`).start()
	running, childPIDs := e.waitForPhase(wire.Running), e.waitForPIDs("tree", 1)
	e.sendCommand(wire.Stop, running)
	e.waitForPhase(wire.Stopped)
	e.assertExited(running.Run.PID, childPIDs[0])
}

func TestCommandsDriver(t *testing.T) {
	e := newTestEnv(t, "stop_timeout: 1h", `commands: {start_timeout: 1h, start: [sh, -c, 'sleep 300 & echo $! >> starts; echo $! > $(PORT).pid'], stop: [sh, -c, 'echo $PANACEA_PID >> stops; kill $PANACEA_PID'], pid_file: $(PORT).pid}`)
	// This pid file is older than the process that it names.
	e.writeText("8000.pid", strings.Fields(e.readText("/proc/self/stat"))[3])
	testutil.Must(t, os.Chtimes(filepath.Join(e.dir, "8000.pid"), time.Time{}, time.Unix(1, 0)))
	first := e.start().waitForPhase(wire.Running)
	if first.Run.PID != e.waitForPIDs("starts", 1)[0] {
		t.Fatalf("adopted %d from a stale pid file", first.Run.PID)
	}
	e.sendCommand(wire.Restart, first)
	second := e.waitForNextRun(first)
	if e.waitForPIDs("stops", 1)[0] != first.Run.PID || e.waitForPIDs("starts", 2)[1] != second.Run.PID {
		t.Errorf("stopped %q and started %q", e.readText("stops"), e.readText("starts"))
	}
	e.kill(second.Run.PID)
	if end := e.waitForNextRun(second).LastEnd; end.Ordered || end.Run != second.Run {
		t.Errorf("ended %+v", end)
	}
}

func TestReload_AffectsOnlyChangedInstances(t *testing.T) {
	e := newTestEnv(t, serviceConfig, "count: 2").start()
	pids := e.waitForPIDs("starts", 2)
	kept := e.waitForPhase(wire.Running)
	e.configure(serviceConfig, "count: 1", "fds_limit: 77")
	e.config.Instances[0].Port = 9000
	e.agent.Reload(t.Context(), e.config.ExpandInstances())
	e.sendCommand(wire.Restart, e.waitForRemoved())
	e.waitUntil("the removal", func() bool { return len(e.latestInstances()) == 1 })
	after := e.waitForInstance("the new limit",
		func(i wire.Instance) bool { return i.Sample != nil && i.Sample.Use[fleet.FDs].Limit.Value == 77 })
	if after.Run != kept.Run || after.Address != kept.Address || len(e.latestInstances()) != 1 ||
		isAlive(pids[0]) == isAlive(pids[1]) {
		t.Errorf("before %+v, after %+v", kept, e.latestInstances())
	}
	e.sendCommand(wire.Restart, after)
	if address := e.waitForNextRun(after).Address; address != "127.0.0.1:9000" {
		t.Errorf("the next run is at %s", address)
	}

	e.writeText("agent.yaml", "instances: [")
	e.agent.reloadFile(t.Context(), filepath.Join(e.dir, "agent.yaml"), e.config)
	if len(*e.agent.instances.Load()) != 1 {
		t.Error("a bad config was applied")
	}
}

func TestRename_ProcessRunsUntilDrained(t *testing.T) {
	e := newTestEnv(t, serviceConfig, "host: 127.0.0.2").start()
	old := e.waitForPhase(wire.Running)
	e.configure(serviceConfig, "name: shop")
	for range 2 { // the next agent resumes an unfinished removal
		outgoing := e.start().waitForRemoved()
		if outgoing.Run != old.Run || outgoing.Pool != old.Pool || outgoing.Address != old.Address ||
			len(e.latestInstances()) != 1 || !isAlive(old.Run.PID) {
			t.Fatalf("before %+v, after %+v", old, e.latestInstances())
		}
	}
	e.sendCommand(wire.Restart, old)
	if next := e.waitForNextRun(old); next.Name != "shop" || next.Removed || len(e.latestInstances()) != 1 {
		t.Errorf("the report has %+v", e.latestInstances())
	}
	e.assertExited(old.Run.PID)
}

func TestRemoval_ExitEndsDrainWait(t *testing.T) {
	e := newTestEnv(t, serviceConfig).start()
	old := e.waitForPhase(wire.Running)
	e.configure(serviceConfig, "name: shop")
	e.kill(e.start().waitForRemoved().Run.PID)
	if next := e.waitForNextRun(old); next.Name != "shop" {
		t.Errorf("the report has %+v", e.latestInstances())
	}
	e.waitForPIDs("starts", 2)
}

func TestHeapAndMetrics(t *testing.T) {
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte("nodejs_heap_size_used_bytes 1000\n"))
	}))
	t.Cleanup(endpoint.Close)
	e := newTestEnv(t, serviceConfig, "heap_limit: 4MB", "heap_metrics: "+endpoint.URL).start()
	e.waitForInstance("the heap", func(i wire.Instance) bool { return i.Sample != nil && i.Sample.Use[fleet.Heap].Used.Value == 1000 })
	const token = "0123456789abcdef"
	e.writeText("token", token+"\n")
	handler := e.agent.newHandler(config.TokenFile(filepath.Join(e.dir, "token")), func() bool { return false })
	expect := func(path, bearerToken, expected string) {
		e.waitUntil(expected+" in "+path, func() bool {
			request, response := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
			request.Header.Set("Authorization", "Bearer "+bearerToken)
			handler.ServeHTTP(response, request)
			return strings.Contains(fmt.Sprint(response.Code, " ", response.Body), expected)
		})
	}
	expect("/metrics", token, `panacea_agent_instance_heap_limit_bytes{pool="web",name="web",source="config"} 4e+06`)
	expect("/metrics", token[1:], "401 send")
	expect("/healthz", "", "200 ok")
	expect("/readyz", "", "503 not connected")
	e.writeText("token", "")
	expect("/metrics", "", "401 send")
}
