package agent

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"panacea/agent/proc"
	"panacea/internal/config"
	"panacea/internal/testutil"
	"panacea/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serviceConfig appends the PID of each start to the file "starts".
const serviceConfig = `process: {command: [sh, -c, 'echo $$ >> starts; exec sleep 300']}`

// A testEnv runs consecutive agents on one data directory, with real processes.
type testEnv struct {
	*testing.T
	dir    string
	config config.Agent
	agent  *Agent
	stop   func()
	// writeState, if set, replaces the next agent's writes of its state.
	writeState func(path string, data []byte) error

	mu      sync.Mutex
	reports []wire.Report
}

// newTestEnv configures the instance "web" from lines, and does not start its agent.
func newTestEnv(t *testing.T, lines ...string) *testEnv {
	t.Parallel()
	e := &testEnv{T: t, dir: t.TempDir(), stop: func() {}}
	e.configure(lines...)
	t.Cleanup(func() {
		e.stop()
		if err := proc.Tag(config.InstanceLog(e.config.DataDir, "web")).Kill(context.Background()); err != nil {
			t.Error(err)
		}
		if err := StopAll(context.Background(), e.config.DataDir); err != nil {
			t.Error(err)
		}
	})
	return e
}

func (e *testEnv) configure(lines ...string) {
	if !slices.Contains(lines, "worker: true") {
		lines = append(lines, "port: 8000")
	}
	e.writeText("agent.yaml", "name: vm\ncontroller: 127.0.0.1\ndata_dir: data\ninstances:\n- pool: web\n  "+strings.Join(lines, "\n  "))
	var err error
	e.config, err = config.LoadAgent(filepath.Join(e.dir, "agent.yaml"))
	testutil.Must(e, err)
}

func (e *testEnv) start() *testEnv {
	e.stop()
	a, err := Open(e.config.DataDir, slog.New(slog.NewTextHandler(e.Output(), nil)))
	testutil.Must(e, err)
	if e.writeState != nil {
		a.store.writeFile = e.writeState
	}
	a.SetHost("127.0.0.1")
	e.agent, e.reports = a, nil
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	instances := e.config.ExpandInstances()
	running.Go(func() {
		a.Run(ctx, instances, func(report wire.Report) {
			e.mu.Lock()
			defer e.mu.Unlock()
			e.reports = append(e.reports, report)
		})
	})
	e.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		a.Close()
	})
	return e
}

func (e *testEnv) waitUntil(description string, done func() bool) {
	e.Helper()
	finished := false
	defer func() {
		if !finished {
			e.Logf("last report: %+v", e.latestInstances())
		}
	}()
	testutil.WaitUntil(e, time.Minute, description, done)
	finished = true
}

// waitForReports returns after count further reports.
func (e *testEnv) waitForReports(count int) {
	e.Helper()
	countReports := func() int {
		e.mu.Lock()
		defer e.mu.Unlock()
		return len(e.reports)
	}
	expected := countReports() + count
	e.waitUntil("further reports", func() bool { return countReports() >= expected })
}

func (e *testEnv) latestInstances() []wire.Instance {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.reports) == 0 {
		return nil
	}
	return e.reports[len(e.reports)-1].Instances
}

// waitForInstance returns the first instance of the latest report once it satisfies matches.
func (e *testEnv) waitForInstance(description string, matches func(wire.Instance) bool) (found wire.Instance) {
	e.Helper()
	e.waitUntil(description, func() bool {
		if instances := e.latestInstances(); len(instances) > 0 {
			found = instances[0]
			return matches(found)
		}
		return false
	})
	return found
}

func (e *testEnv) waitForPhase(phase wire.Phase) wire.Instance {
	e.Helper()
	return e.waitForInstance(string(phase), func(i wire.Instance) bool { return i.Phase == phase })
}

func (e *testEnv) waitForNextRun(old wire.Instance) wire.Instance {
	e.Helper()
	return e.waitForInstance("a new run", func(i wire.Instance) bool { return i.Phase == wire.Running && i.Run != old.Run })
}

func (e *testEnv) waitForRemoved() (found wire.Instance) {
	e.Helper()
	e.waitUntil("a removed instance", func() bool {
		return slices.ContainsFunc(e.latestInstances(), func(i wire.Instance) bool {
			found = i
			return i.Removed
		})
	})
	return found
}

func (e *testEnv) sendCommand(action wire.Action, i wire.Instance) {
	e.agent.HandleCommand(wire.Command{Instance: i.Name, Action: action, Run: i.Run, Evidence: true})
}

func (e *testEnv) writeText(name, content string) {
	testutil.Must(e, os.WriteFile(filepath.Join(e.dir, name), []byte(content), 0o600))
}

func (e *testEnv) readText(name string) string {
	if !filepath.IsAbs(name) {
		name = filepath.Join(e.dir, name)
	}
	content, _ := os.ReadFile(name)
	return string(content)
}

// waitForPIDs waits for a file to list n pids.
func (e *testEnv) waitForPIDs(name string, n int) (pids []int) {
	e.Helper()
	e.waitUntil(fmt.Sprintf("%d pids in %s", n, name), func() bool { return strings.Count(e.readText(name), "\n") >= n })
	for field := range strings.FieldsSeq(e.readText(name)) {
		pid, _ := strconv.Atoi(field)
		pids = append(pids, pid)
	}
	if len(pids) != n {
		e.Fatalf("%s lists %v, expected %d pids", name, pids, n)
	}
	return pids
}

func (e *testEnv) assertExited(pids ...int) {
	e.Helper()
	for _, pid := range pids {
		if isAlive(pid) {
			e.Errorf("process %d still runs", pid)
		}
	}
}

// editState changes the stored record of a stopped agent, as if it had been killed at another step.
func (e *testEnv) editState(edit func(*record)) {
	e.stop()
	s, err := openStore(e.config.DataDir, slog.New(slog.DiscardHandler))
	testutil.Must(e, err)
	defer s.close()
	web := s.copyRecords()["web"]
	edit(&web)
	s.put("web", web)
}

func (e *testEnv) kill(pid int) {
	testutil.Must(e, proc.Terminate(e.Context(), proc.ID{}, []proc.ID{proc.Identify(pid)}, 0))
}

func isAlive(pid int) bool { return proc.Identify(pid).PID != 0 }
