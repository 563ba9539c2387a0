package store

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	bolt "go.etcd.io/bbolt"

	"panacea/internal/fleet"
)

// MaxEvents is how many of the latest events are kept.
const MaxEvents = 50_000

var eventsBucket = []byte("events")

func seqKey(seq uint64) []byte { return binary.BigEndian.AppendUint64(nil, seq) }

func appendEvents(tx *bolt.Tx, events []fleet.Event) error {
	bucket, err := tx.CreateBucketIfNotExists(eventsBucket)
	if err != nil {
		return err
	}
	bucket.FillPercent = 1 // keys only ever rise
	for _, event := range events {
		if event.Seq, err = bucket.NextSequence(); err != nil {
			return err
		}
		if err := putJSON(tx, eventsBucket, seqKey(event.Seq), event); err != nil {
			return err
		}
		if event.Seq > MaxEvents {
			if err := bucket.Delete(seqKey(event.Seq - MaxEvents)); err != nil {
				return err
			}
		}
	}
	return nil
}

// EventQuery selects events.
type EventQuery struct {
	// After selects the first Limit events with a greater Seq. If nil, the last Limit are selected.
	After *uint64
	Limit int
	// Filter filters events; nil keeps all.
	Filter func(fleet.Event) bool
}

// Events returns events, oldest first, and the Seq to continue after.
func (s *Store) Events(q EventQuery) (events []fleet.Event, next uint64, err error) {
	events = []fleet.Event{}
	err = s.state.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(eventsBucket)
		if bucket == nil {
			return nil
		}
		next = bucket.Sequence()
		cursor := bucket.Cursor()
		key, data := cursor.Last()
		move := cursor.Prev
		if q.After != nil {
			key, data = cursor.Seek(seqKey(min(*q.After, next) + 1))
			move = cursor.Next
		}
		for ; key != nil && len(events) < q.Limit; key, data = move() {
			var event fleet.Event
			if err := json.Unmarshal(data, &event); err != nil {
				return fmt.Errorf("read stored event: %w", err)
			}
			if q.Filter == nil || q.Filter(event) {
				events = append(events, event)
			}
		}
		if q.After == nil {
			slices.Reverse(events)
		} else if key != nil {
			next = binary.BigEndian.Uint64(key) - 1
		}
		return nil
	})
	return events, next, err
}

// NewEvent returns a channel that is closed when events may have been added. Take it before
// calling Events, so that none is missed.
func (s *Store) NewEvent() <-chan struct{} {
	s.signal.Lock()
	defer s.signal.Unlock()
	return s.newEvent
}

func (s *Store) notifyEventReaders() {
	s.signal.Lock()
	defer s.signal.Unlock()
	close(s.newEvent)
	s.newEvent = make(chan struct{})
}
