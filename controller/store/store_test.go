package store

import (
	"bytes"
	"compress/gzip"
	"flag"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	bolt "go.etcd.io/bbolt"

	"panacea/controller/history"
	"panacea/controller/state"
	"panacea/internal/fleet"
	"panacea/rejuvenation"
)

var writeFixture = flag.Bool("write-fixture", false, "write the fixture of a new format; never replace a released one")

var noon = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(dir)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func sampleChanges() rejuvenation.Changes {
	return rejuvenation.Changes{
		State: rejuvenation.PoolState{Hold: rejuvenation.Hold{Until: noon, Reason: "sale"}, StartDurations: rejuvenation.Timings{time.Second}, Rejuvenations: 3},
		Instances: []rejuvenation.Instance{{RequestCount: 12,
			ID: "vm/web", Address: "127.0.0.1:9001", State: fleet.Draining, Since: noon,
			RunState:  rejuvenation.RunState{Run: fleet.RunID{PID: 7, Started: 9}, StartedAt: noon, Rejuvenated: true},
			Operation: rejuvenation.Operation{Goal: rejuvenation.Cordon, Cause: rejuvenation.ByOperator, Reason: "kernel update", At: noon, Approved: true}}},
		Events: []fleet.Event{{Seq: 1, Time: noon, Kind: fleet.EventDraining, Pool: "web", Instance: "vm/web", Message: "why"}},
	}
}

func sampleTrace(pid int, ended bool, ending fleet.Ending) *history.Trace {
	trace := &history.Trace{Instance: "vm/web", Run: fleet.RunID{PID: pid}, Ended: ended, Ending: ending}
	trace.Add(fleet.Sample{Time: noon.Add(time.Duration(pid) * time.Second), CPUPercent: fleet.Known(5), Features: map[string]float64{"swap": 1}})
	return trace
}

func fill(t *testing.T, dir string) {
	s := open(t, dir)
	must(t, s.Apply(state.AppendEvents{})) // makes the mirror, so that the rest is written to both files
	must(t, s.SavePool("web", sampleChanges()))
	must(t, s.SaveTraces("web", []*history.Trace{sampleTrace(1, true, fleet.Crashed), sampleTrace(2, false, "")}))
	must(t, s.Close())
}

func checkState(t *testing.T, s *Store) {
	t.Helper()
	var got rejuvenation.Changes
	var err error
	got.State, got.Instances, err = s.LoadPool("web")
	must(t, err)
	got.Events, _, err = s.Events(EventQuery{Limit: 10})
	must(t, err)
	if diff := cmp.Diff(sampleChanges(), got, cmpopts.IgnoreUnexported(rejuvenation.Instance{})); diff != "" {
		t.Error(diff)
	}
}

func TestFormat1Opens(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{StateFile, HistoryFile} {
		fixture := filepath.Join("testdata", "v1-"+name+".gz")
		if *writeFixture {
			packFixture(t, name, fixture)
		}
		packed, err := os.ReadFile(fixture)
		must(t, err)
		reader, err := gzip.NewReader(bytes.NewReader(packed))
		must(t, err)
		data, err := io.ReadAll(reader)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	s := open(t, dir)
	checkState(t, s)
	ended, err := s.EndedTraces("web")
	must(t, err)
	live, err := s.LiveTraces("web")
	must(t, err)
	if diff := cmp.Diff([]*history.Trace{sampleTrace(1, true, fleet.Crashed), sampleTrace(2, false, "")}, append(ended, live...)); diff != "" {
		t.Error(diff)
	}
}

func packFixture(t *testing.T, name, fixture string) {
	dir := t.TempDir()
	fill(t, dir)
	data, err := os.ReadFile(filepath.Join(dir, name))
	must(t, err)
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err = writer.Write(data)
	must(t, err)
	must(t, writer.Close())
	must(t, os.WriteFile(fixture, packed.Bytes(), 0o644))
}

func TestDamagedStateLosesNothing(t *testing.T) {
	for name, damage := range map[string]func(path string) error{
		"emptied":       func(path string) error { return os.Truncate(path, 0) },
		"a few bytes":   func(path string) error { return os.Truncate(path, 100) },
		"only its head": func(path string) error { return os.Truncate(path, 8192) },
		"its tail cut":  func(path string) error { return os.Truncate(path, 20480) },
		"overwritten":   func(path string) error { return os.WriteFile(path, bytes.Repeat([]byte("junk"), 20000), 0o600) },
		"deleted":       os.Remove,
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			fill(t, dir)
			must(t, damage(filepath.Join(dir, StateFile)))
			s := open(t, dir)
			checkState(t, s)
			if len(s.Repairs) != 1 || !strings.Contains(s.Repairs[0], "mirror took its place") {
				t.Errorf("repairs: %q", s.Repairs)
			}
		})
	}
}

func TestNewerFormatIsRefusedAndKept(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	must(t, s.state.Update(func(tx *bolt.Tx) error { return putRecord(tx, metaBucket, formatKey, []byte(strconv.Itoa(Format+1))) }))
	must(t, s.Close())
	for range 2 {
		if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "run a newer release") {
			t.Fatalf("got %v", err)
		}
	}
}

func TestFollowingEventsMissesNone(t *testing.T) {
	s := open(t, t.TempDir())
	events := make([]fleet.Event, 25)
	for i := range events {
		events[i].Warning = i%3 == 0
	}
	must(t, s.Apply(state.AppendEvents{Events: events}))
	var seen []uint64
	for after := uint64(0); after < 25; {
		page, next, err := s.Events(EventQuery{After: &after, Limit: 2, Filter: func(e fleet.Event) bool { return e.Warning }})
		must(t, err)
		for _, event := range page {
			seen = append(seen, event.Seq)
		}
		after = next
	}
	if diff := cmp.Diff([]uint64{1, 4, 7, 10, 13, 16, 19, 22, 25}, seen); diff != "" {
		t.Error(diff)
	}
}

func TestHistoryIsBoundedAndKeepsFailures(t *testing.T) {
	s := open(t, t.TempDir())
	traces := []*history.Trace{sampleTrace(0, true, fleet.Crashed)}
	for pid := 1; pid <= MaxCensoredRuns+50; pid++ {
		traces = append(traces, sampleTrace(pid, false, ""), sampleTrace(pid, true, fleet.Censored))
	}
	must(t, s.SaveTraces("web", traces))
	ended, err := s.EndedTraces("web")
	must(t, err)
	live, err := s.LiveTraces("web")
	must(t, err)
	if len(ended) != MaxCensoredRuns+1 || ended[0].Ending != fleet.Crashed || ended[1].Run.PID != 51 || len(live) != 0 {
		t.Errorf("%d ended runs from pid %d, and %d live", len(ended), ended[1].Run.PID, len(live))
	}
}
