package federation

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/raft"

	"panacea/controller/federation/plan"
)

// stateVersion is the format version of the state file, raft's snapshots and raft's log entries.
const stateVersion = 1

// A member is a site's entry in the federation.
type member struct {
	Name    string   `json:"name"`
	Roots   [][]byte `json:"roots"`
	Address string   `json:"address,omitempty"`
	Witness bool     `json:"witness,omitempty"`
}

// state is the state that raft replicates. A value is immutable once it is shared.
type state struct {
	Version int `json:"version"`
	// Index is that of the last log entry that it reflects.
	Index uint64            `json:"index"`
	Sites map[string]member `json:"sites"`
	// SpentTokens has the IDs of the tokens that sites joined with, even those since removed.
	SpentTokens []string             `json:"spent_tokens,omitempty"`
	Evacuated   map[string]bool      `json:"evacuated,omitempty"`
	Pins        map[string]plan.Rows `json:"pins,omitempty"`
	Plan        plan.Plan            `json:"plan"`
}

type verb string

const (
	verbAdmit    verb = "admit"
	verbUpdate   verb = "update"
	verbRemove   verb = "remove"
	verbEvacuate verb = "evacuate"
	verbRestore  verb = "restore"
	verbPin      verb = "pin"
	verbUnpin    verb = "unpin"
	verbReplan   verb = "replan"
)

// A command is a raft log entry.
type command struct {
	Version int         `json:"version"`
	Verb    verb        `json:"verb"`
	Site    string      `json:"site,omitempty"`
	Member  member      `json:"member,omitzero"`
	Token   string      `json:"token,omitempty"`
	Pool    string      `json:"pool,omitempty"`
	Shares  plan.Shares `json:"shares,omitempty"`
	Plan    plan.Plan   `json:"plan,omitzero"`
}

func copyWithKey[V any](m map[string]V, key string, value V) map[string]V {
	next := map[string]V{}
	maps.Copy(next, m)
	next[key] = value
	return next
}

func copyWithoutKey[V any](m map[string]V, key string) map[string]V {
	next := maps.Clone(m)
	delete(next, key)
	return next
}

// applyCommand returns the state that results from c, which was logged in term.
func (s state) applyCommand(c command, term uint64) state {
	_, known := s.Sites[c.Site]
	switch {
	case c.Verb == verbReplan && c.Plan.Term == term && s.Plan.Before(c.Plan.Version):
		s.Plan = c.Plan
	case c.Verb == verbAdmit && !known:
		s.Sites = copyWithKey(s.Sites, c.Site, c.Member)
		if c.Token != "" {
			s.SpentTokens = append(slices.Clip(s.SpentTokens), c.Token)
		}
	case !known:
	case c.Verb == verbUpdate:
		s.Sites = copyWithKey(s.Sites, c.Site, c.Member)
	case c.Verb == verbRemove:
		s.Sites, s.Evacuated = copyWithoutKey(s.Sites, c.Site), copyWithoutKey(s.Evacuated, c.Site)
		for pool, rows := range s.Pins {
			s.Pins = copyWithKey(s.Pins, pool, copyWithoutKey(rows, c.Site))
		}
	case c.Verb == verbEvacuate:
		s.Evacuated = copyWithKey(s.Evacuated, c.Site, true)
	case c.Verb == verbRestore:
		s.Evacuated = copyWithoutKey(s.Evacuated, c.Site)
	case c.Verb == verbPin:
		s.Pins = copyWithKey(s.Pins, c.Pool, copyWithKey(s.Pins[c.Pool], c.Site, c.Shares))
	case c.Verb == verbUnpin:
		s.Pins = copyWithKey(s.Pins, c.Pool, copyWithoutKey(s.Pins[c.Pool], c.Site))
	}
	return s
}

func newVersionError(version int) error {
	return fmt.Errorf("it has format %d, and this Panacea reads up to %d: upgrade it", version, stateVersion)
}

func decodeState(data []byte) (s state, err error) {
	err = json.Unmarshal(data, &s)
	if s.Version > stateVersion {
		return state{}, newVersionError(s.Version)
	} else if err != nil {
		return state{}, fmt.Errorf("%w: %w", errCorrupt, err)
	}
	return s, nil
}

// readState returns an empty state if there is no file.
func readState(path string) (state, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return state{Version: stateVersion}, nil
	}
	if err != nil {
		return state{}, err
	}
	return decodeState(data)
}

func (s state) write(path string) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return writePrivate(path, data)
}

func writePrivate(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// Persist and Release implement raft.FSMSnapshot.
func (s state) Persist(sink raft.SnapshotSink) error {
	if err := json.NewEncoder(sink).Encode(s); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (state) Release() {}

// A replica is this site's copy of the state, and raft's FSM. It may be ahead of raft's log, with a committed
// state from its own file or from another site, because a site must trust its peers' CAs before raft can
// connect.
type replica struct {
	// changed holds a signal while a state change has not been processed.
	changed chan struct{}

	mu    sync.Mutex
	state state
	// applyErr is set by an entry that this version cannot decode. No later entry is applied.
	applyErr error
}

func (r *replica) currentState() state {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state
}

func (r *replica) applyError() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.applyErr
}

// replaceIfNewer replaces the state with the committed state s, if s is newer.
func (r *replica) replaceIfNewer(s state) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.Index > r.state.Index && s.Version <= stateVersion {
		r.setLocked(s)
	}
}

func (r *replica) setLocked(s state) {
	r.state = s
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// Apply implements raft.FSM. It returns an error or nil.
func (r *replica) Apply(entry *raft.Log) any {
	var c command
	err := json.Unmarshal(entry.Data, &c)
	if c.Version > stateVersion {
		err = newVersionError(c.Version)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil && r.applyErr == nil {
		r.applyErr = fmt.Errorf("cannot apply entry %d of the federation's log: %w", entry.Index, err)
	}
	if r.applyErr != nil {
		return r.applyErr
	}
	if entry.Index > r.state.Index {
		next := r.state.applyCommand(c, entry.Term)
		next.Index = entry.Index
		r.setLocked(next)
	}
	return nil
}

// Snapshot implements raft.FSM.
func (r *replica) Snapshot() (raft.FSMSnapshot, error) { return r.currentState(), r.applyError() }

// Restore implements raft.FSM.
func (r *replica) Restore(snapshot io.ReadCloser) error {
	data, err := io.ReadAll(snapshot)
	if err != nil {
		return err
	}
	s, err := decodeState(data)
	if err == nil {
		r.replaceIfNewer(s)
	}
	return err
}
