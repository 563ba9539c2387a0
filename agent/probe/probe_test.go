package probe

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"panacea/agent/proc"
	"panacea/internal/config"
	"panacea/internal/fleet"
)

const blockBytes = 64 << 20

// TestMain doubles as a service, which takes a block of each kind of memory that it is told to.
func TestMain(m *testing.M) {
	if os.Getenv("PROBE_SERVICE") == "" {
		os.Exit(m.Run())
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if err := allocateBlock(lines.Text()); err != nil {
			panic(err)
		}
		fmt.Println("done")
	}
}

var shared = os.NewFile(3, "shared")

func allocateBlock(kind string) error {
	fd, flags, protection := -1, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, unix.PROT_READ|unix.PROT_WRITE
	switch kind {
	case "nothing":
		return nil
	case "worker":
		worker := exec.Command(os.Args[0])
		worker.ExtraFiles = []*os.File{shared}
		_, err := startWithPipes(worker, "shared")
		return err
	case "shared":
		fd, flags = int(shared.Fd()), unix.MAP_SHARED
	case "cache":
		program, err := os.Open(os.Args[0])
		if err != nil {
			return err
		}
		for range 16 { // maps a block of page cache in all
			if _, err := unix.Mmap(int(program.Fd()), 0, blockBytes/16, unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE); err != nil {
				return err
			}
		}
		return nil
	}
	memory, err := unix.Mmap(fd, 0, blockBytes, protection, flags|unix.MAP_POPULATE)
	if err == nil && kind == "lazy" {
		err = unix.Madvise(memory, unix.MADV_FREE)
	}
	return err
}

var pipes []io.Closer // kept from the collector

func startWithPipes(cmd *exec.Cmd, first string) (say func(string) error, err error) {
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	pipes = append(pipes, in, out)
	say = func(line string) error {
		fmt.Fprintln(in, line)
		_, err := bufio.NewReader(out).ReadString('\n')
		return err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return say, say(first)
}

func newSampler(t *testing.T, cmd *exec.Cmd) func() fleet.Sample {
	main := proc.Identify(cmd.Process.Pid)
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	var host Host
	service, now := NewService(main, ""), time.Now()
	return func() fleet.Sample {
		now = now.Add(time.Minute)
		if err := host.Refresh(now); err != nil {
			t.Fatal(err)
		}
		sample, ok := service.Sample(&host, config.Instance{})
		if !ok {
			t.Fatal("the service has ended")
		}
		return sample
	}
}

func TestSample_CountsOnlyUnreclaimableMemory(t *testing.T) {
	fd, err := unix.MemfdCreate("shared", unix.MFD_CLOEXEC)
	if err != nil || unix.Ftruncate(fd, blockBytes) != nil {
		t.Fatal("no shared memory:", err)
	}
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.ExtraFiles = append(os.Environ(), "PROBE_SERVICE=1"), []*os.File{os.NewFile(uintptr(fd), "shared")}
	say, err := startWithPipes(cmd, "nothing")
	if err != nil {
		t.Fatal(err)
	}
	sample := newSampler(t, cmd)
	before := sample()
	for _, step := range []struct {
		kind   string
		blocks float64
	}{{"private", 1}, {"cache", 0}, {"lazy", 0}, {"shared", 1}, {"worker", 0}} {
		if err := say(step.kind); err != nil {
			t.Fatal(step.kind, err)
		}
		after := sample()
		if grew := (after.Use[fleet.Memory].Used.Value - before.Use[fleet.Memory].Used.Value) / blockBytes; math.Round(grew) != step.blocks {
			t.Errorf("%s memory grew the figure by %.2f blocks, expected %v", step.kind, grew, step.blocks)
		}
		if step.kind == "worker" && after.Use[fleet.FDs].Used.Value < before.Use[fleet.FDs].Used.Value+4 {
			t.Error("the worker's descriptors are not counted")
		}
		before = after
	}
	if before.Features[fleet.GenerationTime] != 60000 || before.Features["host_memory_available_bytes"] == 0 || !before.CPUPercent.Known {
		t.Errorf("got %+v", before)
	}
}

func TestSample_ReportsRlimits(t *testing.T) {
	cmd := exec.Command("sh", "-c", "ulimit -n 50; ulimit -d 9000; exec cat")
	if _, err := startWithPipes(cmd, "ready"); err != nil {
		t.Fatal(err)
	}
	use := newSampler(t, cmd)().Use
	if fds := use[fleet.FDs]; fds.Limit.Value != 50 || fds.Source != "RLIMIT_NOFILE" || fds.Used.Value < 3 {
		t.Errorf("fds: %+v", fds)
	}
	if memory := use[fleet.Memory]; memory.Source != "RLIMIT_DATA" || math.Abs(memory.Limit.Value-9000*kib) > 1<<20 || use[fleet.Threads].Used.Value != 1 {
		t.Errorf("got %+v", use)
	}
}

func newFDUser(firstCount, count, limit float64) processSample {
	return processSample{fds: count, processState: &processState{first: processUsage{fds: firstCount}, maxFDs: limit}}
}

func TestMeasureFDs_WorkersGrowTogether(t *testing.T) {
	worker := newFDUser(20, 520, 1020)
	if use := measureFDs([]processSample{worker, worker, worker, worker}, 0); use.Used.Value != 4*520 || use.Limit.Value != 4*1020 {
		t.Errorf("got %+v, expected 2080 of 4080", use)
	}
}

func TestMeasureFDs_IgnoresIdleWrapper(t *testing.T) {
	wrapper, server := newFDUser(4, 4, 1024), newFDUser(100, 100, 65536)
	if use := measureFDs([]processSample{wrapper, server}, 0); use.Used.Value != 104 || use.Limit.Value != 65540 {
		t.Errorf("got %+v", use)
	}
	wrapper, server = newFDUser(1000, 1000, 1024), newFDUser(2000, 2000, 65536)
	if use := measureFDs([]processSample{wrapper, server}, 0); use.Limit.Value-use.Used.Value != 24 {
		t.Errorf("got %+v", use)
	}
}

func TestNeedsWalk_StaysWithinBudget(t *testing.T) {
	const size = 8 << 30
	var m treeMemory
	var walks int
	for second := range 3600 {
		now, counted := time.Unix(int64(second), 0), size*(1+0.1*float64(second%2))
		if m.needsWalk(now, counted, counted, nil) {
			m.walkedAt, m.countedBytes, walks = now, counted, walks+1
		}
	}
	if most := 4 * 3600 * walkBytesPerSecond / size; walks < 10 || walks > most+1 {
		t.Errorf("%d walks in an hour, expected at most %d", walks, most)
	}
}

func TestListCgroupAncestry(t *testing.T) {
	v2 := &procfs.MountInfo{FSType: "cgroup2", Root: "/", MountPoint: "/cg"}
	v1 := &procfs.MountInfo{FSType: "cgroup", Root: "/docker/abc", MountPoint: "/cg/memory", SuperOptions: map[string]string{"memory": ""}}
	for membership, expected := range map[string][]cgroup{
		"0::/system.slice/a:b.service\n": {{"/cg/system.slice/a:b.service", true}, {"/cg/system.slice", true}, {"/cg", true}},
		"4:memory:/docker/abc/x\n0::/\n": {{"/cg/memory/x", false}, {"/cg/memory", false}},
		"4:memory:/elsewhere\n0::/\n":    nil,
		"0::/../outside\n":               nil,
		"":                               nil,
	} {
		if diff := cmp.Diff(expected, listCgroupAncestry([]*procfs.MountInfo{v2, v1}, membership, "memory"), cmp.AllowUnexported(cgroup{})); diff != "" {
			t.Errorf("%q: %s", membership, diff)
		}
	}
}

func TestCgroupV2(t *testing.T) {
	type files = map[string]string
	// Unless it is given another memory.stat, a cgroup holds 100 bytes that the kernel cannot take back.
	group := func(given files) cgroup {
		all := files{
			"memory.max": "max", "memory.high": "max", "memory.swap.max": "max", "memory.swap.current": "0",
			"memory.events": "oom 5\noom_kill 2\noom_group_kill 9",
			"memory.stat":   "anon 999\nfile 5000\nkernel 330\nkernel_stack 10\nsock 5\ninactive_anon 25\nactive_anon 40\ninactive_file 5000\nslab_reclaimable 300",
		}
		maps.Copy(all, given)
		dir := t.TempDir()
		for name, content := range all {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(content+"\n"), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		return cgroup{dir, true}
	}
	limited := files{"memory.max": "1000"}
	for name, c := range map[string]struct {
		own, parent        files
		swapFree, expected float64
		neverSwaps         bool
	}{
		"its own limit":                {own: limited, expected: 1000},
		"throttling before the limit":  {own: files{"memory.max": "1000", "memory.high": "800"}, expected: 800},
		"throttling that has begun":    {own: files{"memory.max": "1000", "memory.high": "80"}, expected: 80},
		"a crowded parent":             {own: limited, parent: files{"memory.max": "2000", "memory.stat": "active_anon 1700"}, expected: 400},
		"swap that it may use":         {own: files{"memory.max": "1000", "memory.swap.max": "200"}, swapFree: 5000, expected: 1200},
		"swap that is not free":        {own: limited, swapFree: 50, expected: 1050},
		"swap that its parent limits":  {own: limited, parent: files{"memory.swap.max": "300", "memory.swap.current": "270"}, swapFree: 5000, expected: 1030},
		"no swap, and a limit further": {own: files{"memory.swap.max": "0"}, parent: limited, swapFree: 5000, expected: 1000},
		"a swappiness of 0":            {own: limited, swapFree: 5000, neverSwaps: true, expected: 1000},
		"pages in memory and in swap":  {own: files{"memory.max": "1000", "memory.swap.current": "30", "memory.stat": "swapcached 20\nactive_anon 90"}, expected: 1030},
		"before Linux 5.18":            {own: files{"memory.max": "1000", "memory.stat": "kernel_stack 10\npercpu 5\nactive_anon 85\nslab_reclaimable 300"}, expected: 1000},
	} {
		host, own := &Host{memoryAvailable: 1e9, swapFree: c.swapFree}, group(c.own)
		s := Service{exclusiveCgroup: own, swapDisabled: c.neverSwaps, memoryCaps: []memoryCap{own.readMemoryCap(&host.reader), group(c.parent).readMemoryCap(&host.reader)}}
		expected := fleet.Use{Used: fleet.Known(100), Limit: fleet.Known(c.expected), Source: "cgroup v2"}
		kills, _ := own.readOOMKillCount(&host.reader)
		if got := s.measureMemory(host, nil, nil, 0); got != expected || kills != 2 {
			t.Errorf("%s: got %+v, expected %+v", name, got, expected)
		}
	}
}

// The files are those of a throttled unit with swap on Linux 6.12, with memory.stat cut after its sizes.
func TestReadMemoryUse_MatchesKernelCharge(t *testing.T) {
	var r proc.Reader
	unit := cgroup{"testdata/linux-6.12", true}
	use, ok := unit.readMemoryUse(&r)
	charged, _ := r.ReadNumber(unit.dir + "/memory.current")
	if !ok || math.Abs(use.resident-charged) > 0.01*charged || use.swapped != 16556032 {
		t.Errorf("got %+v, where the kernel charges %.0f", use, charged)
	}
}

func TestWasOOMKilled_AfterCgroupIsRecreated(t *testing.T) {
	unit := cgroup{filepath.Join(t.TempDir(), "shop.service"), true}
	create := func() {
		if err := os.CopyFS(unit.dir, os.DirFS("testdata/linux-6.12")); err != nil {
			t.Fatal(err)
		}
	}
	create()
	s := Service{ownCgroup: "shop.service"}
	s.storeSampleState(new(proc.Reader), nil, unit)
	s.lastSample.Load().hostOOMKillCount-- // the kernel kills something on the machine
	if s.WasOOMKilled() {
		t.Error("a neighbour's kill is taken for the unit's")
	}
	// A rename keeps the inode from being reused, as the kernel does for cgroups.
	if err := os.Rename(unit.dir, unit.dir+".gone"); err != nil {
		t.Fatal(err)
	}
	if create(); !s.WasOOMKilled() {
		t.Error("the kill is missed once the unit has restarted")
	}
}

var heapPages = map[string][2]float64{
	`# HELP jvm_memory_used_bytes 5
jvm_memory_used_bytes{area="heap",id="G1 Eden Space",} 1.0E3
jvm_memory_used_bytes{area="heap",id="G1 Old Gen",} 2000.0
jvm_memory_used_bytes{area="nonheap",id="Metaspace",} 7
jvm_memory_max_bytes{area="heap",id="G1 Eden Space",} -1.0
jvm_memory_max_bytes{area="heap",id="G1 Old Gen",} 8000`: {3000, 8000},
	`jvm_memory_used_bytes{area="heap",id="ZGC Young Generation"} 100
jvm_memory_used_bytes{area="heap",id="ZGC Old Generation"} 800
jvm_memory_max_bytes{area="heap",id="ZGC Young Generation"} 1000
jvm_memory_max_bytes{area="heap",id="ZGC Old Generation"} 1000`: {900, 1000},
	"java_lang_memory_heapmemoryusage_used 5\njava_lang_memory_heapmemoryusage_max 9":                        {5, 9},
	"jvm_memory_bytes_used{area=\"heap\",} 5\r\njvm_memory_bytes_max{area=\"heap\",} 9\r\n":                  {5, 9},
	"nodejs_heap_size_total_bytes 6\nnodejs_heap_size_used_bytes{app=\"a} b\"} 5 1700000000000":              {5, 0},
	"go_memstats_heap_alloc_bytes 5\ngo_memstats_heap_alloc_bytes_total 70\ngo_gc_gomemlimit_bytes 9.22e+18": {5, 0},
	"go_memstats_heap_alloc_bytes NaN\n<html>":                                                               {0, 0},
}

func TestParseHeap(t *testing.T) {
	for page, expected := range heapPages {
		use, err := parseHeap(strings.NewReader(page), 0)
		if got := [2]float64{use.Used.Value, use.Limit.Value}; got != expected || (err == nil) != (expected[0] > 0) {
			t.Errorf("%q: got %v, %v; expected %v", page, got, err, expected)
		}
	}
}

func FuzzParseHeap(f *testing.F) {
	for page := range heapPages {
		f.Add(page)
	}
	f.Fuzz(func(t *testing.T, page string) {
		if use, err := parseHeap(strings.NewReader(page), 0); err == nil && (!(use.Used.Value > 0) || math.IsInf(use.Used.Value+use.Limit.Value, 0)) {
			t.Errorf("got %+v", use)
		}
	})
}
