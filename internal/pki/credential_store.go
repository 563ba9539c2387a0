package pki

import (
	"crypto/ecdsa"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// CredentialStore is an agent's key and grant on disk. It is not safe for concurrent use.
type CredentialStore struct {
	path     string
	contents credentialFile
	identity *Identity
}

type credentialFile struct {
	Key   []byte `json:"key,omitempty"`
	Grant Grant  `json:"grant,omitzero"`
	// JoinKey is saved before it is first used, so that a join can be repeated after a crash.
	JoinKey []byte `json:"join_key,omitempty"`
}

// OpenCredentialStore reads the credentials in dir. The store is empty if the agent has never joined.
func OpenCredentialStore(dir string) (*CredentialStore, error) {
	s := &CredentialStore{path: filepath.Join(dir, "identity.json")}
	var err error
	s.contents, err = readFile[credentialFile](s.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read identity: %w", err)
	}
	if s.contents.Key == nil {
		return s, nil
	}
	key, err := parseKey(s.contents.Key)
	if err == nil {
		s.identity, err = NewIdentity(key, s.contents.Grant)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", s.path, err)
	}
	return s, nil
}

// Identity returns nil until the agent has joined, and the same identity from then on.
func (s *CredentialStore) Identity() *Identity { return s.identity }

// JoinKey returns the key to join with. It is a new one for each successful join.
func (s *CredentialStore) JoinKey() (*ecdsa.PrivateKey, error) {
	if s.contents.JoinKey != nil {
		return parseKey(s.contents.JoinKey)
	}
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	next := s.contents
	if next.JoinKey, err = key.Bytes(); err != nil {
		return nil, err
	}
	return key, s.save(next)
}

// CompleteJoin stores the grant that was issued for JoinKey.
func (s *CredentialStore) CompleteJoin(grant Grant) error {
	key, err := parseKey(s.contents.JoinKey)
	if err != nil {
		return err
	}
	joined, err := NewIdentity(key, grant)
	if err != nil {
		return err
	}
	if err := s.save(credentialFile{Key: s.contents.JoinKey, Grant: grant}); err != nil {
		return err
	}
	if s.identity == nil {
		s.identity = joined
		return nil
	}
	return s.identity.replaceCredentials(key, grant)
}

// Update stores a renewed certificate or a change of trust. It takes effect even if the disk is full.
func (s *CredentialStore) Update(grant Grant) error {
	if err := s.identity.Update(grant); err != nil {
		return err
	}
	next := s.contents
	next.Grant = grant
	return s.save(next)
}

func (s *CredentialStore) save(contents credentialFile) error {
	if err := writeFile(s.path, contents); err != nil {
		return fmt.Errorf("save identity: %w", err)
	}
	s.contents = contents
	return nil
}
