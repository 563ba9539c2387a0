package agent

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"panacea/internal/wire"
)

func (e *testEnv) restartForEvidence() (old wire.Instance, directory string) {
	old = e.waitForPhase(wire.Running)
	e.sendCommand(wire.Restart, old)
	return old, e.waitForNextRun(old).LastEnd.Evidence
}

func TestEvidence_CapturedBeforeStopAndOldestEvicted(t *testing.T) {
	e := newTestEnv(t, serviceConfig, `evidence: {timeout: 1h, max_size: 25kB, command: [sh, -c, 'kill -0 $(PANACEA_PID) && echo $PANACEA_PID; head -c 10000 /dev/zero > $(PANACEA_EVIDENCE)/dump']}`).start()
	var directories []string
	for range 3 {
		old, directory := e.restartForEvidence()
		if actual := e.readText(filepath.Join(directory, hookLogName)); actual != strconv.Itoa(old.Run.PID)+"\n" {
			t.Errorf("the hook for %s wrote %q", old.Run, actual)
		}
		directories = append(directories, directory)
	}
	for i, expected := range []int{0, 10000, 10000} {
		if actual := len(e.readText(filepath.Join(directories[i], "dump"))); actual != expected {
			t.Errorf("dump %d has %d bytes, expected %d", i, actual, expected)
		}
	}
}

func TestEvidence_TimeoutKillsHookTree(t *testing.T) {
	e := newTestEnv(t, serviceConfig, `evidence: {timeout: 1s, command: [sh, -c, 'trap "" TERM; (setsid sleep 300 & echo $!); sleep 300']}`).start()
	_, directory := e.restartForEvidence()
	for field := range strings.FieldsSeq(e.readText(filepath.Join(directory, hookLogName))) {
		pid, _ := strconv.Atoi(field)
		e.assertExited(pid)
	}
	if note := e.readText(filepath.Join(directory, "problem.txt")); !strings.Contains(note, "killed after 1s") {
		t.Errorf("the note is %q", note)
	}
}

func TestEvidence_OversizedIsDiscarded(t *testing.T) {
	e := newTestEnv(t, serviceConfig, `evidence: {timeout: 1h, max_size: 1kB, command: [sh, -c, 'head -c 5000 /dev/zero > dump; sleep 300']}`).start()
	_, directory := e.restartForEvidence()
	if _, err := os.Stat(filepath.Join(directory, "dump")); err == nil ||
		!strings.Contains(e.readText(filepath.Join(directory, "problem.txt")), "max_size") {
		t.Errorf("the dump was kept, or no reason was given")
	}
}
