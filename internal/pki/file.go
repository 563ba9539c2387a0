package pki

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// formatVersion is the version of every file that this package writes.
const formatVersion = 1

type versioned[T any] struct {
	Version int `json:"version"`
	Data    T   `json:"data"`
}

func readFile[T any](path string) (T, error) {
	var file versioned[json.RawMessage]
	var data T
	text, err := os.ReadFile(path)
	if err != nil {
		return data, err
	}
	if err = json.Unmarshal(text, &file); err == nil {
		if file.Version > formatVersion {
			return data, fmt.Errorf("%s has format %d, and this Panacea reads up to %d: upgrade it",
				path, file.Version, formatVersion)
		}
		err = json.Unmarshal(file.Data, &data)
	}
	if err != nil {
		return data, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return data, nil
}

// writeFile atomically and durably replaces path with data, with mode 0600.
func writeFile[T any](path string, data T) error {
	text, err := json.Marshal(versioned[T]{Version: formatVersion, Data: data})
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := renameio.WriteFile(path, append(text, '\n'), 0o600, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	directory, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer directory.Close()
	return directory.Sync()
}

// ReadRoots reads a PEM file of CAs to trust.
func ReadRoots(path string) (*x509.CertPool, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the CA: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s contains no PEM certificate", path)
	}
	return roots, nil
}
