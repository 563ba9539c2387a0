// Package store keeps a controller's intent, events and history in bbolt.
//
// Intent and events are written to state.db and to a mirror of it, so that one damaged file loses
// nothing. History is larger and can be learned again, so it has a file of its own and no mirror.
package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
)

// The store's files, within the data directory.
const (
	StateFile   = "state.db"
	MirrorFile  = "state.mirror.db"
	HistoryFile = "history.db"
)

// Store is safe for concurrent use. A write that returns nil is on disk.
type Store struct {
	// Repairs describes each damaged file that Open replaced.
	Repairs []string

	state, history *bolt.DB
	mirrorPath     string

	mu          sync.Mutex // orders writes, so that the mirror gets the same sequence
	mirror      *bolt.DB
	mirrorTried time.Time

	signal   sync.Mutex
	newEvent chan struct{}
}

// Open opens or creates the store in dir.
func Open(dir string) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make data_dir: %w", err)
	}
	s := &Store{mirrorPath: filepath.Join(dir, MirrorFile), newEvent: make(chan struct{})}
	state, stateRepair, err := openOrRepair(filepath.Join(dir, StateFile), s.mirrorPath)
	if err != nil {
		return nil, err
	}
	history, historyRepair, err := openOrRepair(filepath.Join(dir, HistoryFile), "")
	if err != nil {
		return nil, errors.Join(err, state.Close())
	}
	s.state, s.history = state, history
	for _, repair := range []string{stateRepair, historyRepair} {
		if repair != "" {
			s.Repairs = append(s.Repairs, repair)
		}
	}
	return s, nil
}

// Close releases the files.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropMirror()
	return errors.Join(s.state.Close(), s.history.Close())
}

// Snapshot calls use with the state and the history as they are now. Writes may wait until it returns.
func (s *Store) Snapshot(use func(state, history *bolt.Tx) error) error {
	return s.state.View(func(state *bolt.Tx) error {
		return s.history.View(func(history *bolt.Tx) error { return use(state, history) })
	})
}

// rebuildMirror is retried later if it fails, since the state file itself is intact.
func (s *Store) rebuildMirror() {
	partial := s.mirrorPath + ".partial"
	err := s.state.View(func(tx *bolt.Tx) error { return tx.CopyFile(partial, 0o600) })
	if err == nil {
		s.mirror, err = openFile(partial)
	}
	if err != nil || s.mirror.Sync() != nil || os.Rename(partial, s.mirrorPath) != nil {
		s.dropMirror()
		_ = os.Remove(partial)
	}
}

func (s *Store) dropMirror() {
	if s.mirror != nil {
		_ = s.mirror.Close()
		s.mirror = nil
	}
}

func putJSON[T any](tx *bolt.Tx, bucket, key []byte, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return putRecord(tx, bucket, key, data)
}
