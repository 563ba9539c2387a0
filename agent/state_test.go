package agent

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"panacea/internal/wire"
)

func TestAdoption_ToleratesCorruptStateFile(t *testing.T) {
	for name, damage := range map[string]func(state string) string{
		"intact":    func(state string) string { return state },
		"truncated": func(state string) string { return state[:len(state)/2] },
		"empty":     func(string) string { return "" },
	} {
		t.Run(name, func(t *testing.T) {
			e := newTestEnv(t, serviceConfig).start()
			first := e.waitForPhase(wire.Running)
			e.stop()
			if last := e.reports[len(e.reports)-1]; !last.Leaving || !isAlive(first.Run.PID) {
				t.Fatalf("the agent left with %+v", last)
			}
			e.writeText("data/state.json", damage(e.readText("data/state.json")))
			adopted := e.start().waitForPhase(wire.Running)
			if adopted.Run.PID != e.waitForPIDs("starts", 1)[0] || adopted.LastEnd != nil {
				t.Fatalf("had %+v, adopted %+v", first, adopted)
			}
			e.kill(first.Run.PID)
			e.waitForNextRun(adopted)
		})
	}
}

func TestAdoption_FindsProcessByStderr(t *testing.T) {
	e := newTestEnv(t, `process: {command: [env, -i, sh, -c, 'exec >> starts; echo $$; exec sleep 300']}`).start()
	pid := e.waitForPIDs("starts", 1)[0]
	e.stop()
	e.writeText("data/state.json", "")
	if adopted := e.start().waitForPhase(wire.Running); adopted.Run.PID != pid {
		t.Errorf("had %d, adopted %+v", pid, adopted)
	}
}

// The disk fails from the nth write on, which leaves the state that a kill at that step would.
func TestRestart_ToleratesWriteFailures(t *testing.T) {
	for _, saved := range []int32{0, 1, 2, 3, 4} {
		t.Run(string('0'+saved), func(t *testing.T) {
			e := newTestEnv(t, serviceConfig, `evidence: {timeout: 1h, command: [sh, -c, 'echo $$ >> ../../../../hooks']}`)
			var writes atomic.Int32
			e.writeState = func(path string, data []byte) error {
				if writes.Add(1) > saved {
					return syscall.ENOSPC
				}
				return replaceFile(path, data)
			}
			first := e.start().waitForPhase(wire.Running)
			e.waitForPIDs("starts", 1)
			e.sendCommand(wire.Restart, first)
			second := e.waitForNextRun(first)
			e.waitForInstance("the problem", func(i wire.Instance) bool { return strings.Contains(i.Problem, "no space") })
			e.writeState = nil
			adopted := e.start().waitForPhase(wire.Running)
			e.sendCommand(wire.Restart, first)
			e.waitForInstance("a sample", func(i wire.Instance) bool { return i.Sample != nil })
			e.waitForPIDs("hooks", 1)
			if adopted.Run.PID != second.Run.PID || !isAlive(e.waitForPIDs("starts", 2)[1]) {
				t.Errorf("had %+v, adopted %+v", second, adopted)
			}
		})
	}
}

func TestRecovery_CompletesStoredCommand(t *testing.T) {
	for _, step := range []string{"before the stop", "after the stop"} {
		t.Run(step, func(t *testing.T) {
			e := newTestEnv(t, serviceConfig).start()
			first := e.waitForPhase(wire.Running)
			e.waitForPIDs("starts", 1)
			e.editState(func(web *record) { web.Command = &wire.Command{Action: wire.Restart, Run: first.Run} })
			if step == "after the stop" {
				e.kill(first.Run.PID)
			}
			if end := e.start().waitForNextRun(first).LastEnd; !end.Ordered || end.Run != first.Run {
				t.Errorf("ended %+v", end)
			}
			e.assertExited(e.waitForPIDs("starts", 2)[0])
		})
	}
}

func TestAdoption_SkipsOrphanedDaemon(t *testing.T) {
	e := newTestEnv(t, `process: {command: [sh, -c, 'setsid sh -c "echo \$\$ >> daemons; exec sleep 300" & wait']}`).start()
	first, daemon := e.waitForPhase(wire.Running), e.waitForPIDs("daemons", 1)[0]
	e.stop()
	if err := syscall.Kill(first.Run.PID, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	e.waitUntil("its end", func() bool { return !isAlive(first.Run.PID) })
	if next := e.start().waitForNextRun(first); next.Run.PID == daemon || next.LastEnd.Ordered {
		t.Errorf("went on with %+v", next)
	}
	e.assertExited(daemon)
}

func TestReboot_RunsOnce(t *testing.T) {
	e := newTestEnv(t, serviceConfig, `reboot: {command: [replaced-below]}`)
	e.config.Instances[0].Reboot.Command = []string{"sh", "-c", `echo $$ >> "$0"`, filepath.Join(e.dir, "reboots")}
	first := e.start().waitForPhase(wire.Running)
	e.sendCommand(wire.Restart, first)
	e.waitForPIDs("reboots", 1)
	e.assertExited(first.Run.PID)
	e.editState(func(web *record) { web.Boot = "an earlier boot" })
	if end := e.start().waitForNextRun(first).LastEnd; !end.Ordered {
		t.Errorf("ended %+v", end)
	}
	e.waitForPIDs("reboots", 1)
}

func TestReboot_FailureRestartsService(t *testing.T) {
	e := newTestEnv(t, serviceConfig, `reboot: {command: [sh, -c, 'echo Operation inhibited >&2; exit 1']}`).start()
	first := e.waitForPhase(wire.Running)
	e.sendCommand(wire.Restart, first)
	e.waitForInstance("a new run and the reason", func(i wire.Instance) bool {
		return i.Phase == wire.Running && i.Run != first.Run && i.Problem == "reboot: sh: exit status 1: Operation inhibited"
	})
}

func TestStopAll_WithoutStateFile(t *testing.T) {
	e := newTestEnv(t, serviceConfig, "count: 3").start()
	pids := e.waitForPIDs("starts", 3)
	if err := StopAll(t.Context(), e.config.DataDir); err == nil || !strings.Contains(err.Error(), "another agent") {
		t.Errorf("beside a running agent: %v", err)
	}
	e.stop()
	e.writeText("data/state.json", "")
	if err := StopAll(t.Context(), e.config.DataDir); err != nil {
		t.Fatal(err)
	}
	e.assertExited(pids...)
}

func TestStateVersions(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	s, err := openStore(dir, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	web := s.copyRecords()["web"]
	if web.Command.Action != wire.Restart || web.Service.Main.Start != 360000 || !web.hasActiveRun() || web.mainProcess().PID != 0 {
		t.Errorf("read %+v", web)
	}
	s.close()
	if err := os.WriteFile(s.path(), []byte(`{"version": 2, "instances": []}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(dir, s.log); err == nil || !strings.Contains(err.Error(), "upgrade the agent") {
		t.Errorf("a newer state: %v", err)
	}
}
