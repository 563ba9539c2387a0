package standalone

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/controller/store"
	"panacea/internal/config"
	"panacea/internal/testutil"
	"panacea/rejuvenation"
)

func assertContains(t *testing.T, got, expected string) {
	t.Helper()
	if !strings.Contains(got, expected) {
		t.Errorf("got %q, expected %q in it", got, expected)
	}
}

func TestCheck_ErrorsSuggestFix(t *testing.T) {
	t.Chdir(t.TempDir())
	testutil.Must(t, os.WriteFile("server.js", nil, 0o600))
	for expected, invalidate := range map[string]func(*Options){
		`--listen "8080" is not an address`:  func(o *Options) { o.Listen = "8080" },
		`--listen ":http" is not an address`: func(o *Options) { o.Listen = ":http" },
		"begin it with /":                    func(o *Options) { o.Health = "healthz" },
		"--model: server.js: ":               func(o *Options) { o.Model = "server.js" },
		"give it a unit":                     func(o *Options) { o.MemoryLimit = 512 },
		"--active must be 1 or more":         func(o *Options) { o.Active = 0 },
		"remove the quotes":                  func(o *Options) { o.Command = []string{"node server.js"} },
		"put `env` before":                   func(o *Options) { o.Command = []string{"DEBUG=1", "node"} },
		"write ./server.js":                  func(o *Options) { o.Command = []string{"server.js"} },
		"make it executable":                 func(o *Options) { o.Command = []string{"./server.js"} },
	} {
		o := Options{Listen: ":8080", Active: 1, Command: []string{"sh"}}
		testutil.Must(t, o.Check())
		invalidate(&o)
		assertContains(t, fmt.Sprint(o.Check()), expected)
	}
}

func TestWriteConfigs_LoadableAndReportsPortInUse(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.Must(t, err)
	defer taken.Close()
	dir := t.TempDir()
	o := Options{Listen: taken.Addr().String(), Active: 2, MemoryLimit: 1 << 30, Model: "model.json",
		Command: []string{"sh", "-c", "a: 'b' # c\n"}}
	err = writeConfigs(o, dir)
	assertContains(t, fmt.Sprint(err), "--listen: listen tcp "+o.Listen+": bind: address already in use: stop the process that listens on it")

	o.Listen = "127.0.0.1:0"
	err = writeConfigs(o, dir)
	testutil.Must(t, err)
	site, err := config.LoadController(filepath.Join(dir, controllerFile))
	testutil.Must(t, err)
	agent, err := config.LoadAgent(filepath.Join(dir, agentFile))
	testutil.Must(t, err)
	if model, _ := filepath.Abs(o.Model); site.Pools[0].Model != model {
		t.Errorf("the model is %s, expected %s", site.Pools[0].Model, model)
	}
	if *site.Pools[0].Standby != 0 || len(agent.Instances) != 2 || agent.Instances[1].Process.Command[2] != o.Command[2] {
		t.Errorf("got %+v and %+v", site.Pools, agent.Instances)
	}
}

func TestWriteConfigs_PreservesCommand(t *testing.T) {
	for _, script := range []string{"\techo a\n\techo b", "\n\techo a\n", "\necho a", " a\nb", "\n", "", "a, [b]", "null", "\xff"} {
		dir, command := t.TempDir(), []string{"sh", "-c", script}
		err := writeConfigs(Options{Listen: "127.0.0.1:0", Active: 1, Command: command}, dir)
		testutil.Must(t, err)
		if agent, err := config.LoadAgent(filepath.Join(dir, agentFile)); err != nil {
			t.Errorf("%q: %v", script, err)
		} else if got := agent.Instances[0].Process.Command; !slices.Equal(got, command) {
			t.Errorf("got %q, expected %q", got, command)
		}
	}
}

func TestDiagnoseInstance_FailingHealthCheck(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			listener, err := net.Listen("tcp", address)
			testutil.RequirePrerequisite(t, err)
			defer listener.Close()
			assertContains(t, diagnoseInstance(api.InstanceStatus{Address: fmt.Sprint("localhost:",
				listener.Addr().(*net.TCPAddr).Port), HealthCheckError: "404"}), "fails its health check (404)")
		})
	}
}

func TestDeleteStoredInstances_KeepsCounters(t *testing.T) {
	dir := t.TempDir()
	state, err := store.Open(dir)
	testutil.Must(t, err)
	testutil.Must(t, state.SavePool(poolName, rejuvenation.Changes{
		State: rejuvenation.PoolState{Rejuvenations: 3, Crashes: 6,
			Backoff: rejuvenation.Backoff{Until: time.Now().Add(time.Hour), FailureCount: 4}},
		Instances: []rejuvenation.Instance{{ID: "local/app-1"}},
	}))
	testutil.Must(t, state.Close())
	crashes, err := deleteStoredInstances(dir, io.Discard)
	testutil.Must(t, err)
	testutil.Must(t, restoreCrashCount(dir, io.Discard, crashes-5))
	state, err = store.Open(dir)
	testutil.Must(t, err)
	defer state.Close()
	poolState, instances, err := state.LoadPool(poolName)
	if err != nil || len(instances) > 0 || poolState != (rejuvenation.PoolState{Rejuvenations: 3, Crashes: 1}) {
		t.Errorf("got %+v, %+v, %v", poolState, instances, err)
	}
}

func TestHasServiceChanged_ComparesCommandAndDirectory(t *testing.T) {
	dir, command := t.TempDir(), []string{"node", "server.js"}
	if hasServiceChanged(dir, command) {
		t.Error("nothing has run yet")
	}
	err := writeConfigs(Options{Listen: "127.0.0.1:0", Active: 1, Command: command}, dir)
	testutil.Must(t, err)
	if hasServiceChanged(dir, command) || !hasServiceChanged(dir, []string{"node", "other.js"}) {
		t.Error("the command does not tell services apart")
	}
	t.Chdir(t.TempDir())
	if !hasServiceChanged(dir, command) {
		t.Error("the working directory does not tell services apart")
	}
}
