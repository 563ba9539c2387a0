package federation

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"panacea/controller/api"
	"panacea/controller/federation/plan"
	"panacea/internal/config"
	"panacea/internal/testutil"
)

var rewrite = flag.Bool("rewrite", false, "make the fixture of the current format; only for a new version")

const fixture = "testdata/v1"

func TestStoredFormat_OpensVersion1(t *testing.T) {
	pinned := plan.Shares{"a": 0.25}
	if *rewrite {
		withCluster(t, 3, func(t *testing.T, w *cluster) {
			a, b := w.sites["a"], w.sites["b"]
			time.Sleep(2 * time.Second)
			testutil.Must(t, a.Pin(t.Context(), api.Pin{Pool: "web", Site: "b", Shares: pinned}))
			time.Sleep(2 * time.Second)
			testutil.Must(t, b.consensus.Load().Snapshot().Error())
			testutil.Must(t, a.Evacuate(t.Context(), api.SiteName{Site: "c"}))
			time.Sleep(6 * time.Second)
			b.stopSite()
			testutil.Must(t, errors.Join(os.RemoveAll(fixture), os.CopyFS(fixture, os.DirFS(b.options.Dir))))
		})
	}
	dir := t.TempDir()
	testutil.Must(t, os.CopyFS(dir, os.DirFS(fixture)))
	saved, err := readState(stateFile(dir))
	testutil.Must(t, err)

	replayed := new(replica)
	snapshots, err := raft.NewFileSnapshotStore(raftDir(dir), 2, t.Output())
	testutil.Must(t, err)
	list, err := snapshots.List()
	testutil.Must(t, err)
	meta, snapshot, err := snapshots.Open(list[0].ID)
	testutil.Must(t, err)
	testutil.Must(t, errors.Join(replayed.Restore(snapshot), snapshot.Close()))
	log, err := openStorage(filepath.Join(raftDir(dir), "log.db"))
	testutil.Must(t, err)
	defer log.Close()
	for index, entry := meta.Index+1, new(raft.Log); log.GetLog(index, entry) == nil; index++ {
		if entry.Type == raft.LogCommand {
			replayed.Apply(entry)
		}
	}
	testutil.Must(t, replayed.applyError())
	for source, s := range map[string]state{"file": saved, "log": replayed.currentState()} {
		rows := s.Plan.Pools["web"]
		if len(s.Sites) != 3 || !s.Evacuated["c"] || !maps.Equal(s.Pins["web"]["b"], pinned) ||
			!maps.Equal(rows["b"], pinned) || !approxEqual(rows["c"].RemoteShare(), 1) {
			t.Errorf("the %s gave %+v", source, s)
		}
	}
}

func TestStart_ReportsUnusableFilesAndCanRejoin(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, w *cluster) {
		c := w.sites["c"]
		state, log := stateFile(c.options.Dir), filepath.Join(raftDir(c.options.Dir), "log.db")
		for _, corruption := range []struct {
			path, problem string
			change        func([]byte) []byte
		}{
			{state, "upgrade it", func(b []byte) []byte {
				return bytes.Replace(b, []byte(`"version":1`), []byte(`"version":2`), 1)
			}},
			{state, "is corrupt", func(b []byte) []byte { return b[:len(b)/2] }},
			{log, "is corrupt", func([]byte) []byte { return nil }},
			{log, "is corrupt", func(b []byte) []byte { return b[:4*os.Getpagesize()] }},
		} {
			c.stopSite()
			original, err := os.ReadFile(corruption.path)
			testutil.Must(t, err)
			testutil.Must(t, os.Remove(corruption.path))
			testutil.Must(t, os.WriteFile(corruption.path, corruption.change(original), 0o600))
			c.start()
			w.waitUntil(2*time.Second, corruption.problem, c.hasProblem(corruption.problem))
			c.stopSite()
			testutil.Must(t, errors.Join(os.Remove(corruption.path), os.WriteFile(corruption.path, original, 0o600)))
		}
		testutil.Must(t, os.RemoveAll(c.options.Dir))
		again := w.sites["a"].newJoinConfig()
		c.options.Config = config.Federation{Listen: c.options.Config.Listen, Join: again.Join, Token: again.Token}
		c.start()
		w.waitForConvergence(10 * time.Second)
		if len(w.voters()) != 3 {
			t.Errorf("voters = %v", w.voters())
		}
	})
}

type fullDiskStore struct {
	*raft.InmemStore
	full bool
}

func (d *fullDiskStore) Close() error { return nil }

func (d *fullDiskStore) SetUint64(key []byte, value uint64) error {
	if d.full {
		return syscall.ENOSPC
	}
	return d.InmemStore.SetUint64(key, value)
}

func TestDeferredTermStore_FullDisk(t *testing.T) {
	disk := &fullDiskStore{InmemStore: raft.NewInmemStore(), full: true}
	store := &deferredTermStore{storage: disk}
	_, transport := raft.NewInmemTransport("a")
	settings := raft.DefaultConfig()
	settings.LocalID, settings.LogOutput = "a", t.Output()
	started, err := raft.NewRaft(settings, new(replica), store, store, raft.NewInmemSnapshotStore(), transport)
	testutil.Must(t, err)
	testutil.Must(t, started.Shutdown().Error())

	testutil.Must(t, store.SetUint64([]byte(termKey), 7))
	if store.StoreLog(&raft.Log{Index: 1, Term: 7}) == nil || store.Set([]byte("LastVoteCand"), []byte("b")) == nil {
		t.Error("an entry or a vote was stored before its term")
	}
	disk.full = false
	testutil.Must(t, store.StoreLog(&raft.Log{Index: 1, Term: 7}))
	if term, _ := disk.GetUint64([]byte(termKey)); term != 7 {
		t.Errorf("the stored term is %d", term)
	}
}

// FuzzPeerMessages passes one input to every decoder, and computes a plan from whatever is accepted.
func FuzzPeerMessages(f *testing.F) {
	saved, err := os.ReadFile(stateFile(fixture))
	if err != nil && !*rewrite {
		f.Fatal(err)
	}
	f.Add(saved)
	f.Add([]byte(`{"verb":"pin","site":"a","pool":"web","shares":{"b":0.5},` +
		`"member":{"name":"a","roots":["AA=="],"address":"h:1"}}`))
	f.Add([]byte(`{"pools":{"web":{"demand":9e11,"capacity":1e-300,"instances":1,"slack_ms":3,` +
		`"send_to":{"a":1,"b":2},"accept_from":["a","b"]}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := &replica{state: state{Sites: map[string]member{"a": {}, "b": {}}, Evacuated: map[string]bool{"b": true}}}
		var reported report
		if json.Unmarshal(data, &reported) != nil || reported.validate() != nil {
			reported = report{}
		}
		reports := reportsBySite{"a": reported, "b": reported}
		var c command
		if json.Unmarshal(data, &c) == nil && r.currentState().validateCommand(c, "a", reports) == nil {
			r.Apply(&raft.Log{Index: 1, Data: data})
		}
		next, all := r.currentState().computePlan(1, reports, time.Minute)
		if _, err := json.Marshal(all); err != nil {
			t.Fatal(err)
		}
		for _, rows := range next.Pools {
			for site, shares := range rows {
				if !(shares.RemoteShare() <= 1+1e-6) {
					t.Fatalf("%s sends %v", site, shares)
				}
			}
		}
		_, err := decodeState(data)
		if err != nil && !errors.Is(err, errCorrupt) && !strings.Contains(err.Error(), "upgrade") {
			t.Fatal(err)
		}
	})
}
