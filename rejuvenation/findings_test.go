package rejuvenation

import (
	"slices"
	"strings"
	"testing"
	"time"

	"panacea/internal/fleet"
	"panacea/internal/wire"
	"panacea/predictor"
)

func (w *simulation) countLogLines(substring string) (count int) {
	for _, line := range w.log {
		if strings.Contains(line, substring) {
			count++
		}
	}
	return count
}

func TestFindings_EachRaisesOneWarning(t *testing.T) {
	w := newSimulation()
	m := w.addInstance("a", true)
	w.runFor(5 * time.Second)
	m.initialMemory = 0.9 * memoryLimit
	m.Notices = []fleet.Notice{{Code: fleet.NoticeUnmeasuredRuntime, Message: "no hsperfdata"}}
	m.ChildFailures = fleet.ChildFailures{Count: 2, Detail: "process 7 was OOM-killed"}
	w.runFor(time.Minute)
	for _, expected := range []string{"!notice a: no hsperfdata", "!notice a: low headroom: memory",
		"!crashed a: a child process failed"} {
		if w.countLogLines(expected) != 1 {
			t.Errorf("expected one %q in %q", expected, w.log)
		}
	}
	if notices := w.pool.Find("a").Notices(); w.pool.Crashes != 2 || len(notices) != 2 || w.pool.Rejuvenations != 0 {
		t.Errorf("%d crashes, %d rejuvenations, notices %+v", w.pool.Crashes, w.pool.Rejuvenations, notices)
	}
}

func TestHeapCheck_DecidesTheRestartOfADrainedInstance(t *testing.T) {
	for isGarbage, expectedState := range map[bool]fleet.State{true: fleet.Standby, false: fleet.Rejuvenating} {
		w := newSimulation()
		w.addInstance("a", true)
		w.addInstance("b", true)
		w.runFor(5 * time.Second)
		inst, view := w.pool.Find("a"), &w.instances["a"].View
		step := func() []Command {
			w.now = w.now.Add(commandRetryInterval)
			w.pool.Step(Input{Now: w.now, Policy: w.policy, Views: w.pool.input.Views})
			w.pool.MarkStored()
			return w.pool.TakeDueCommands()
		}
		view.HeapCheck.Pending, view.Drained = true, true
		view.Forecast.Crash = predictor.Estimate{Predicted: true, Median: 2 * time.Second, Lower: time.Second,
			Cause: fleet.Heap}
		var commands []Command
		for range 10 {
			commands = append(commands, step()...)
		}
		if len(commands) == 0 || slices.ContainsFunc(commands,
			func(o Command) bool { return o.Action != wire.CollectGarbage }) {
			t.Fatalf("commands are %+v, expected only collections", commands)
		}
		view.HeapCheck, view.Forecast = fleet.HeapCheck{Garbage: isGarbage}, predictor.Forecast{}
		step()
		if inst.State != expectedState {
			t.Errorf("with garbage %t the state is %s, expected %s", isGarbage, inst.State, expectedState)
		}
	}
}
