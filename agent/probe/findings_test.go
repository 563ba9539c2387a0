package probe

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"panacea/agent/proc"
	"panacea/agent/runtime"
	"panacea/internal/config"
	"panacea/internal/fleet"
)

func TestCountFailures(t *testing.T) {
	exitWith := func(status unix.WaitStatus) childExit {
		return childExit{pid: 7, isWorker: true, status: status, hasStatus: true}
	}
	for name, c := range map[string]struct {
		exits        []childExit
		oomKillCount int
		isExclusive  bool
		expected     string
	}{
		"clean exit":                  {exits: []childExit{exitWith(0), exitWith(unix.WaitStatus(unix.SIGTERM)), exitWith(143 << 8)}},
		"failed command":              {exits: []childExit{{status: 1 << 8, hasStatus: true}}},
		"unknown status":              {exits: []childExit{{isWorker: true, heapShare: 0.5}}},
		"OOM kill of another process": {exits: []childExit{exitWith(0)}, oomKillCount: 1},
		"abort":                       {exits: []childExit{exitWith(unix.WaitStatus(unix.SIGABRT))}, expected: "1  worker 7 was killed by SIGABRT"},
		"error status":                {exits: []childExit{exitWith(3 << 8)}, expected: "1  worker 7 exited with status 3"},
		"full heap, unknown status":   {exits: []childExit{{pid: 7, isWorker: true, heapShare: 0.97}}, expected: "1 memory worker 7 exited with its heap at 97% of the limit"},
		"OOM kill of a worker":        {exits: []childExit{exitWith(unix.WaitStatus(unix.SIGKILL))}, oomKillCount: 1, expected: "1 memory process 7 was OOM-killed"},
		"OOM kills between samples":   {oomKillCount: 2, isExclusive: true, expected: "2 memory a process was OOM-killed"},
	} {
		got := ""
		if failures := countFailures(fleet.ChildFailures{}, c.exits, c.oomKillCount, c.isExclusive); failures.Count > 0 {
			got = fmt.Sprintf("%d %s %s", failures.Count, failures.Kill, failures.Detail)
		}
		if got != c.expected {
			t.Errorf("%s: got %q, expected %q", name, got, c.expected)
		}
	}
}

func TestSample_CountsZombiesAndDeletedFiles(t *testing.T) {
	// cat inherits the descriptor and the children, which it never reaps.
	cmd := exec.Command("sh", "-c", `head -c 1048576 /dev/urandom >"$0"; exec 5<"$0" 6<"$0"; rm "$0"; for i in 1 2 3; do (while [ "$(cat /proc/$$/comm)" != cat ]; do :; done) & done; exec cat`,
		filepath.Join(t.TempDir(), "deleted"))
	if _, err := startWithPipes(cmd, "ready"); err != nil {
		t.Fatal(err)
	}
	takeSample := newSampler(t, cmd)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		use := takeSample().Use
		if use[fleet.FDs].Used.Value < 10 && use[fleet.Threads].Used.Value == 4 && use[fleet.DeletedFiles].Used.Value == 1<<20 && use[fleet.DeletedFiles].Limit.Value > 1<<20 {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("got %+v, expected one thread, three zombies and a deleted file of 1 MiB", use)
		}
	}
}

func TestTreeMemory_CopiesOnWriteShowBetweenWalks(t *testing.T) {
	now, pageSize := time.Now(), float64(os.Getpagesize())
	m := treeMemory{walkedAt: now, countedBytes: 600 << 20, excessBytes: 480 << 20, copyShare: 1}
	worker := processSample{countedBytes: 600 << 20, MinorFaults: int64(50 << 20 / pageSize)}
	if used := m.measure(new(proc.Reader), now.Add(time.Second), []processSample{worker}, nil); used != 170<<20 {
		t.Errorf("use is %.0f MiB, expected 170", used/(1<<20))
	}
	if !m.needsWalk(now.Add(5*time.Second), 600<<20, 50<<20, nil) {
		t.Error("page faults on shared memory do not cause a walk")
	}
}

func TestCheckSharedLimits_NamesTheOutsiderOnce(t *testing.T) {
	group := cgroup{dir: t.TempDir()}
	if err := os.WriteFile(group.dir+"/cgroup.procs", fmt.Appendln(nil, os.Getpid()), 0o600); err != nil {
		t.Fatal(err)
	}
	var host Host
	if err := host.Refresh(time.Now()); err != nil {
		t.Fatal(err)
	}
	limits := []sharedLimit{{fleet.Memory, group, 1 << 20, 1 << 10}}
	first, second := &Service{sharedLimits: limits}, &Service{sharedLimits: limits}
	if notices := first.checkSharedLimits(&host); len(notices) != 1 || !strings.Contains(notices[0].Message, fmt.Sprint("process ", os.Getpid())) {
		t.Errorf("got %+v, expected a notice that names this process", notices)
	}
	if notices := second.checkSharedLimits(&host); notices != nil {
		t.Errorf("a second run reports %+v", notices)
	}
	host.now, host.sampledAt[os.Getpid()] = host.now.Add(time.Minute), host.now
	if notices := first.checkSharedLimits(&host); notices != nil {
		t.Errorf("a process of a service is named: %+v", notices)
	}
}

func TestApplyRuntimeReading_Notices(t *testing.T) {
	heap := runtime.NewUse(100, 1000, "-Xmx")
	for name, c := range map[string]struct {
		reading  runtime.Reading
		memory   fleet.Use
		instance config.Instance
		expected fleet.NoticeCode
	}{
		"heap fits":              {reading: runtime.Reading{Heap: heap, HeapMaxBytes: 1000}, memory: runtime.NewUse(200, 1500, "config")},
		"heap above limit":       {reading: runtime.Reading{Heap: heap, HeapMaxBytes: 1000}, memory: runtime.NewUse(200, 900, "config"), expected: fleet.NoticeHeapAboveLimit},
		"unmeasured":             {reading: runtime.Reading{Problem: "no hsperfdata"}, expected: fleet.NoticeUnmeasuredRuntime},
		"read from heap_metrics": {reading: runtime.Reading{Problem: "no hsperfdata"}, instance: config.Instance{HeapMetrics: "/metrics"}},
	} {
		sample, got := fleet.Sample{Features: map[string]float64{}}, fleet.NoticeCode("")
		for _, notice := range applyRuntimeReading(&sample, c.reading, c.memory, c.instance) {
			got += notice.Code
		}
		if got != c.expected {
			t.Errorf("%s: got %q, expected %q", name, got, c.expected)
		}
	}
}

func TestCountOtherUserThreads(t *testing.T) {
	cmd := exec.Command("cat")
	if _, err := startWithPipes(cmd, "ready"); err != nil {
		t.Fatal(err)
	}
	newSampler(t, cmd) // for its cleanup
	var host Host
	if err := host.Refresh(time.Now()); err != nil {
		t.Fatal(err)
	}
	var others []processSample
	for _, pid := range host.processes.ListPIDs() {
		if pid != cmd.Process.Pid {
			others = append(others, processSample{PID: pid})
		}
	}
	user := float64(os.Getuid())
	if own, foreign := host.countOtherUserThreads(user, others), host.countOtherUserThreads(user+1, others); own != 1 || foreign != 0 {
		t.Errorf("counted %v threads of this user and %v of another, expected 1 and 0", own, foreign)
	}
}
