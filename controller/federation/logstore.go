package federation

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// errCorrupt marks a permanent failure to read stored state, which is not retried.
var errCorrupt = errors.New("corrupt data")

// storage is where raft keeps its log, its term and its vote.
type storage interface {
	raft.LogStore
	raft.StableStore
	Close() error
}

// openStorage reads every log entry, so that corruption is returned as errCorrupt and does not panic raft
// later.
func openStorage(path string) (_ storage, err error) {
	if info, err := os.Stat(path); err == nil && info.Size() == 0 {
		return nil, errCorrupt
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errCorrupt
		}
	}()
	store, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bolt.Options{Timeout: time.Second}})
	if errors.Is(err, bolterrors.ErrInvalid) || errors.Is(err, bolterrors.ErrChecksum) {
		return nil, errCorrupt
	} else if err != nil {
		return nil, err
	}
	first, _ := store.FirstIndex() // LastIndex returns the same error
	last, err := store.LastIndex()
	for index := max(first, 1); index <= last && err == nil; index++ {
		// A snapshot installed by the leader leaves a gap in the log.
		err = store.GetLog(index, new(raft.Log))
		if errors.Is(err, raft.ErrLogNotFound) {
			err = nil
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%w: %w", errCorrupt, err), store.Close())
	}
	return &deferredTermStore{storage: store}, nil
}

// termKey is raft's key for its current term.
const termKey = "CurrentTerm"

// deferredTermStore prevents a full disk from crashing the process: raft panics if it cannot save a term. If
// writing CurrentTerm fails, the value is kept in pendingTerm. Every later write first retries it, and fails
// if that fails, so no vote or entry is ever stored without its term.
type deferredTermStore struct {
	storage
	mu          sync.Mutex
	pendingTerm uint64
}

func (s *deferredTermStore) writeAfterTerm(write func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pendingTerm > 0 {
		if err := s.storage.SetUint64([]byte(termKey), s.pendingTerm); err != nil {
			return err
		}
		s.pendingTerm = 0
	}
	return write()
}

func (s *deferredTermStore) SetUint64(key []byte, value uint64) error {
	if string(key) != termKey {
		return s.writeAfterTerm(func() error { return s.storage.SetUint64(key, value) })
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pendingTerm = value
	if err := s.storage.SetUint64(key, value); err == nil {
		s.pendingTerm = 0
	}
	return nil
}

func (s *deferredTermStore) Set(key, value []byte) error {
	return s.writeAfterTerm(func() error { return s.storage.Set(key, value) })
}

func (s *deferredTermStore) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s *deferredTermStore) StoreLogs(entries []*raft.Log) error {
	return s.writeAfterTerm(func() error { return s.storage.StoreLogs(entries) })
}

func (s *deferredTermStore) DeleteRange(first, last uint64) error {
	return s.writeAfterTerm(func() error { return s.storage.DeleteRange(first, last) })
}
