package store

import (
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"

	"panacea/controller/state"
)

// Apply executes command atomically on the state file, and then on its mirror.
func (s *Store) Apply(command state.Command) error {
	if _, isDocument := command.(state.PutDocument); !isDocument {
		defer s.notifyEventReaders()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	change := func(tx *bolt.Tx) error { return applyCommand(tx, command) }
	if err := s.state.Update(change); err != nil {
		return fmt.Errorf("store state: %w", err)
	}
	switch {
	case s.mirror != nil && s.mirror.Update(change) != nil:
		s.dropMirror()
	case s.mirror == nil && time.Since(s.mirrorTried) > time.Minute:
		s.mirrorTried = time.Now()
		s.rebuildMirror()
	}
	return nil
}

func applyCommand(tx *bolt.Tx, command state.Command) error {
	switch c := command.(type) {
	case state.SavePool:
		return savePool(tx, c.Pool, c.Changes)
	case state.AppendEvents:
		return appendEvents(tx, c.Events)
	case state.PutDocument:
		return putRecord(tx, documentBucket(c.Bucket), []byte(c.Key), c.Document)
	default:
		return fmt.Errorf("unknown command type %T", command)
	}
}
