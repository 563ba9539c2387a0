package store

import (
	"bytes"
	"encoding/json"
	"fmt"

	bolt "go.etcd.io/bbolt"

	"panacea/controller/state"
)

// Documents is the part of a Store that a Bucket uses.
type Documents interface {
	Apply(command state.Command) error
	ReadDocument(bucket, key string) (json.RawMessage, error)
	ListKeys(bucket string) ([]string, error)
}

func documentBucket(name string) []byte { return []byte("shelf/" + name) }

// ReadDocument returns the document under key in bucket, or nil if there is none.
func (s *Store) ReadDocument(bucket, key string) (document json.RawMessage, err error) {
	err = s.state.View(func(tx *bolt.Tx) error {
		document = bytes.Clone(getRecord(tx, documentBucket(bucket), []byte(key)))
		return nil
	})
	return document, err
}

// ListKeys returns the keys of all documents in bucket.
func (s *Store) ListKeys(bucket string) (keys []string, err error) {
	err = s.state.View(func(tx *bolt.Tx) error {
		return forEachRecord(tx, documentBucket(bucket), func(key, _ []byte) error {
			keys = append(keys, string(key))
			return nil
		})
	})
	return keys, err
}

// A Bucket holds one type of small JSON document, by key, in the state file.
type Bucket[T any] string

// Put stores document under key.
func (b Bucket[T]) Put(s Documents, key string, document T) error {
	data, err := json.Marshal(document)
	if err != nil {
		return fmt.Errorf("store state: %w", err)
	}
	return s.Apply(state.PutDocument{Bucket: string(b), Key: key, Document: data})
}

// Get returns the document under key, or the zero value if there is none.
func (b Bucket[T]) Get(s Documents, key string) (document T, err error) {
	data, err := s.ReadDocument(string(b), key)
	if data != nil {
		err = json.Unmarshal(data, &document)
	}
	if err != nil {
		err = fmt.Errorf("read stored %s of %s: %w", string(b), key, err)
	}
	return document, err
}

// Keys returns the keys of all documents.
func (b Bucket[T]) Keys(s Documents) ([]string, error) { return s.ListKeys(string(b)) }
