package rejuvenation

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"panacea/internal/fleet"
	"panacea/internal/testutil"
)

// Do not commit a change to the expected output that you cannot explain.
var update = flag.Bool("update", false, "rewrite the scenarios' expected output")

// TestScenarios runs testdata/*.txt. A line is a comment, a command, or (indented) the output of
// the command above it.
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			expected, err := os.ReadFile(file)
			testutil.Must(t, err)
			actual := runScenario(t, string(expected))
			if *update {
				err = os.WriteFile(file, []byte(actual), 0o644)
			} else if diff := cmp.Diff(string(expected), actual); diff != "" {
				t.Errorf("(-expected +actual):\n%s", diff)
			}
			testutil.Must(t, err)
		})
	}
}

func runScenario(t *testing.T, script string) string {
	var out strings.Builder
	s := scenario{simulation: newSimulation(), t: t}
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, "  ") {
			continue
		}
		out.WriteString(line)
		if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
			s.runCommand(words[0], words[1:])
		}
		for _, entry := range s.log {
			fmt.Fprintln(&out, " ", entry)
		}
		s.log = nil
	}
	return out.String()
}

type scenario struct {
	*simulation
	t *testing.T
}

func (s scenario) parseDuration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	testutil.Must(s.t, err)
	return d
}

func (s scenario) parseInt(text string) int {
	n, err := strconv.Atoi(text)
	testutil.Must(s.t, err)
	return n
}

func (s scenario) runCommand(command string, args []string) {
	switch command {
	case "add", "add-stopped":
		for _, id := range args {
			s.addInstance(id, command == "add")
		}
	case "set":
		for _, arg := range args {
			key, value, _ := strings.Cut(arg, "=")
			s.setOption(key, value)
		}
	case "inject":
		key, value, _ := strings.Cut(args[0], "=")
		for _, id := range args[1:] {
			s.injectFault(s.instances[id], key, value)
		}
	case "run":
		s.runFor(s.parseDuration(args[0]))
	case "skip": // run, showing only events of the kinds given
		s.runFor(s.parseDuration(args[0]))
		s.log = slices.DeleteFunc(s.log, func(line string) bool {
			return !slices.Contains(args[1:], strings.TrimPrefix(strings.Fields(line)[1], "!"))
		})
	case "states":
		var states []string
		for _, inst := range s.pool.Instances() {
			states = append(states, fmt.Sprintf("%s=%s/%s", inst.ID, inst.State,
				[]string{"idle", "reserve", "serve", "drain"}[s.pool.buildRoute(inst).Mode]))
		}
		s.log = append(s.log, fmt.Sprintf("%s; rejuvenations %d, crashes %d", strings.Join(states, " "),
			s.pool.Rejuvenations, s.pool.Crashes))
	case "restart-controller":
		s.restartController(slices.Contains(args, "behind-haproxy"))
	default:
		if err := s.runOperatorCommand(command, s.pool.Find(args[0]), args); err != nil {
			s.log = append(s.log, "refused: "+err.Error())
		}
	}
}

func (s scenario) runOperatorCommand(command string, inst *Instance, args []string) error {
	switch command {
	case "drain":
		return s.pool.Drain(inst, "")
	case "rejuvenate":
		return s.pool.Rejuvenate(inst, "")
	case "approve":
		return s.pool.ApproveDue(inst)
	case "hold":
		s.pool.HoldFor(inst, s.parseDuration(args[1]), "a test")
	case "release":
		s.pool.Release(inst)
	case "scale":
		s.pool.Scale(s.parseInt(args[0]), s.parseDuration(args[1]), "")
	default:
		s.t.Fatalf("unknown command %q", command)
	}
	return nil
}

func (s scenario) restartController(balancerSurvives bool) {
	changes := Changes{State: s.pool.PoolState}
	for _, inst := range s.pool.Instances() {
		changes.Instances = append(changes.Instances, *inst)
	}
	var loaded Changes
	if data, err := json.Marshal(changes); err != nil || json.Unmarshal(data, &loaded) != nil {
		s.t.Fatalf("state does not survive JSON: %v", err)
	}
	s.pool = NewPool(s.now, loaded.State, loaded.Instances)
	for _, m := range s.instances {
		m.unchecked = true
		if !balancerSurvives {
			m.route = Route{}
		}
	}
}

func (s scenario) setOption(key, value string) {
	counts := map[string]*int{"active": &s.policy.Active, "standby": &s.policy.Standby, "budget": &s.policy.Budget}
	times := map[string]*time.Duration{
		"release-exits-after": &s.release.exitAfter, "stop": &s.stopTime, "stop-timeout": &s.stopTimeout, "slow-start": &s.policy.Ramp,
		"lead": &s.policy.Lead, "boot": &s.bootTime, "in-flight": &s.inFlight,
		"age": &s.policy.Triggers.Age, "jitter": &s.policy.Triggers.Jitter,
	}
	switch {
	case counts[key] != nil:
		*counts[key] = s.parseInt(value)
	case times[key] != nil:
		*times[key] = s.parseDuration(value)
	case key == "worker":
		s.policy.Worker = value == "yes"
	case key == "probes":
		s.policy.Probes = value == "yes"
	case key == "idle":
		s.idle = value == "yes"
	case key == "dependency-errors":
		s.dependencyErrorRatio = float64(s.parseInt(value)) / 100
	case key == "release-errors":
		s.release.errorRatio = float64(s.parseInt(value)) / 100
	case key == "release-hangs":
		s.release.hung = value == "yes"
	case key == "mode":
		s.policy.Mode = Mode(value)
	case key == "demand":
		s.demand = Demand{Active: s.parseInt(value), Elastic: true, Reason: "load"}
	case key == "types":
		s.demand.ByType = map[string]int{}
		for name := range strings.SplitSeq(value, ",") {
			s.demand.ByType[name]++
		}
	case key == "ceiling-mib":
		s.policy.Triggers.Ceilings[fleet.Memory] = float64(s.parseInt(value) << 20)
	case key == "requests":
		s.policy.Triggers.Requests = uint64(s.parseInt(value))
	case key == "every":
		every := s.parseDuration(value)
		s.policy.Triggers.Schedule = func(after time.Time) time.Time { return after.Truncate(every).Add(every) }
	case key == "disk-full":
		s.frozen = value == "yes"
	case key == "slow-dependency":
		s.slowDependency = value == "yes"
	default:
		s.t.Fatalf("unknown setting %q", key)
	}
}

func (s scenario) injectFault(m *fakeInstance, key, value string) {
	switch key {
	case "lifetime":
		m.lifetime = s.parseDuration(value)
	case "slow-after":
		m.slowAfter = s.parseDuration(value)
	case "initial-mib":
		m.initialMemory = float64(s.parseInt(value) << 20)
	case "errors":
		m.errorRatio = float64(s.parseInt(value)) / 100
	case "hung":
		m.hung = value != "no"
	case "deadlocked":
		m.deadlocked = value != "no"
	case "stalled-bodies":
		m.stallsBodies = value != "no"
	case "overloaded":
		m.overloaded = value != "no"
	case "background-jobs":
		m.backgroundJobs = true
	case "long-polls":
		m.longPolls = value != "no"
	case "long-request":
		m.longRequestEnd = s.now.Add(s.parseDuration(value))
	case "type":
		m.Type = value
	case "crash":
		s.crashRun(m)
	case "deploy":
		s.crashRun(m)
		m.LastEnd.Graceful, m.LastEnd.Detail = true, "exit status 0"
	case "removed":
		m.Removed = true
	case "agent-offline":
		m.agentOffline = value != "no"
	case "unhealthy":
		m.unhealthy = value != "no"
	case "unpredicted":
		m.unpredicted = value != "no"
	case "rejects-commands":
		m.rejectsCommands = value != "no"
	default:
		s.t.Fatalf("unknown fault %q", key)
	}
}
