package proc

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

const statTail = " 7 8 9 0 -1 4194560 100 0 0 0 10 20 30 40 20 0 1 0 5555 1000 10"

func TestParseStat(t *testing.T) {
	actual, err := parseStat(42, []byte("42 (a) S 1 (b) R"+statTail))
	if expected := (Stat{ID{42, 5555}, 7, 9, 1, 100 * Tick, 100}); err != nil || actual != expected {
		t.Errorf("got %+v, %v", actual, err)
	}
	if _, err := parseStat(42, []byte("42 (a) Z"+statTail)); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a zombie: %v", err)
	}
}

func FuzzParseStat(f *testing.F) {
	f.Add("name")
	f.Fuzz(func(t *testing.T, name string) {
		if actual, err := parseStat(1, []byte("1 ("+name+") S"+statTail)); err != nil || actual.Start != 5555 {
			t.Errorf("got %+v, %v", actual, err)
		}
	})
}

func TestTable_ListTree(t *testing.T) {
	const base = 1 << 23 // above any real pid
	table := Table{stats: map[int]Stat{}}
	for _, p := range [][4]int{ // pid, start, parent, session
		{10, 100, 1, 10},
		{11, 101, 10, 10},
		{12, 102, 11, 12}, // a descendant in a session of its own
		{13, 103, 1, 10},  // an orphan
		{14, 50, 11, 5},   // the child of an earlier process 11
		{15, 104, 1, 5},
	} {
		table.stats[base+p[0]] = Stat{ID: ID{base + p[0], int64(p[1])}, Parent: base + p[2], Session: base + p[3]}
	}
	table.rebuildIndex()
	tree := func(main ID, known ...ID) (pids []int) {
		for _, id := range table.ListTree(main, known) {
			pids = append(pids, id.PID-base)
		}
		return pids
	}
	if actual := tree(ID{base + 10, 100}); !slices.Equal(actual, []int{10, 11, 12, 13}) {
		t.Errorf("a leader's tree is %v", actual)
	}
	if actual := tree(ID{base + 15, 104}); !slices.Equal(actual, []int{15}) {
		t.Errorf("a service started from a login session has the tree %v", actual)
	}
	if actual := tree(ID{base + 10, 1}); actual != nil {
		t.Errorf("a run whose pid was reused has the tree %v", actual)
	}
}

func TestSignal_IgnoresReusedPID(t *testing.T) {
	cmd := exec.Command("sleep", "300")
	id, err := Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	earlier := ID{id.PID, id.Start - 1}
	if err := earlier.Signal(unix.SIGKILL); !errors.Is(err, os.ErrProcessDone) ||
		Terminate(t.Context(), earlier, nil, 0) != nil || !id.Alive() {
		t.Errorf("signaling the earlier process: %v", err)
	}
	if err := Terminate(t.Context(), id, nil, 0); err != nil || id.Alive() || cmd.Wait() == nil {
		t.Errorf("Terminate: %v", err)
	}
}
