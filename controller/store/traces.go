package store

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"slices"

	bolt "go.etcd.io/bbolt"

	"panacea/controller/history"
	"panacea/internal/fleet"
)

// Failed runs are rare and the most informative, so censored runs have a separate limit and do not evict them.
const (
	MaxCensoredRuns = 200
	MaxFailedRuns   = 200
)

func liveBucket(pool string) []byte     { return []byte("live/" + pool) }
func censoredBucket(pool string) []byte { return []byte("cut-short/" + pool) }
func failedBucket(pool string) []byte   { return []byte("failed/" + pool) }

// SaveTraces stores runs, given in the order in which they happened. A live run replaces what
// was stored for its instance; an ended one joins the pool's past runs.
func (s *Store) SaveTraces(pool string, traces []*history.Trace) error {
	err := s.history.Update(func(tx *bolt.Tx) error {
		for _, trace := range traces {
			if err := saveTrace(tx, pool, trace); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("store history: %w", err)
	}
	return nil
}

func saveTrace(tx *bolt.Tx, pool string, trace *history.Trace) error {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(trace); err != nil {
		return err
	}
	if !trace.Ended {
		return putRecord(tx, liveBucket(pool), []byte(trace.Instance), data.Bytes())
	}
	name, limit := failedBucket(pool), uint64(MaxFailedRuns)
	if trace.Ending == fleet.Censored {
		name, limit = censoredBucket(pool), MaxCensoredRuns
	}
	bucket, err := tx.CreateBucketIfNotExists(name)
	if err != nil {
		return err
	}
	seq, err := bucket.NextSequence()
	if err != nil {
		return err
	}
	if seq > limit {
		if err := bucket.Delete(seqKey(seq - limit)); err != nil {
			return err
		}
	}
	if err := bucket.Put(seqKey(seq), data.Bytes()); err != nil {
		return err
	}
	return deleteRecord(tx, liveBucket(pool), []byte(trace.Instance))
}

// LiveTraces returns the runs that had not ended when they were last stored.
func (s *Store) LiveTraces(pool string) ([]*history.Trace, error) {
	return s.readTraces(liveBucket(pool))
}

// EndedTraces returns a pool's past runs, in the order in which they ended.
func (s *Store) EndedTraces(pool string) ([]*history.Trace, error) {
	traces, err := s.readTraces(censoredBucket(pool), failedBucket(pool))
	slices.SortStableFunc(traces, func(a, b *history.Trace) int { return int(a.Times[len(a.Times)-1] - b.Times[len(b.Times)-1]) })
	return traces, err
}

func (s *Store) readTraces(buckets ...[]byte) (traces []*history.Trace, err error) {
	err = s.history.View(func(tx *bolt.Tx) error {
		for _, bucket := range buckets {
			err := forEachRecord(tx, bucket, func(_, data []byte) error {
				trace := new(history.Trace)
				if err := gob.NewDecoder(bytes.NewReader(data)).Decode(trace); err != nil {
					return fmt.Errorf("read stored history: %w", err)
				}
				if len(trace.Times) > 0 {
					trace.Migrate()
					traces = append(traces, trace)
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	return traces, err
}
