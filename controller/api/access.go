package api

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"panacea/internal/loopback"
	"panacea/internal/pki"
)

// Access says how to reach a controller. What is left empty is read from DataDir.
type Access struct {
	DataDir string
	// Address is a URL, or a host:port: plain HTTP on loopback and TLS elsewhere.
	Address string
	// TokenFile, if set, is read in place of Token.
	Token, TokenFile string
	CAFile           string
}

// HasToken reports whether a token is given, so that none is needed from DataDir.
func (a Access) HasToken() bool { return a.Token != "" || a.TokenFile != "" }

// Credentials returns the token that is given, and the CAs of CAFile or nil for the system's.
func (a Access) Credentials() (token string, roots *x509.CertPool, err error) {
	if token = trimLine(a.Token); a.TokenFile != "" {
		if token, err = readLine(a.TokenFile); err != nil {
			return "", nil, fmt.Errorf("read the token: %w", err)
		}
	}
	if token == "" || strings.ContainsFunc(token, unicode.IsControl) {
		return "", nil, fmt.Errorf("%s is not a token: that is the one line in %s or %s, in the controller's data_dir",
			cmp.Or(a.TokenFile, "what was given"), OperatorTokenFile, ReadOnlyTokenFile)
	}
	if a.CAFile != "" {
		roots, err = pki.ReadRoots(a.CAFile)
	}
	return token, roots, err
}

func (a *Access) applyDefaults() (err error) {
	if a.DataDir == "" {
		return nil
	}
	if a.Address == "" {
		if a.Address, err = readLine(filepath.Join(a.DataDir, URLFile)); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%w: none is running with the data directory %s", ErrUnreachable, a.DataDir)
		}
	}
	if err == nil && !a.HasToken() {
		a.Token, err = readLine(filepath.Join(a.DataDir, OperatorTokenFile))
	}
	if err != nil {
		return fmt.Errorf("%w: run this as the controller's user, or give --api and --token-file", err)
	}
	if _, err := os.Stat(filepath.Join(a.DataDir, CAFile)); err == nil {
		a.CAFile = cmp.Or(a.CAFile, filepath.Join(a.DataDir, CAFile))
	}
	return nil
}

func parseAddress(address string) (string, error) {
	if host, port, err := net.SplitHostPort(address); err == nil && !strings.Contains(address, "://") {
		host = cmp.Or(host, "127.0.0.1")
		address = "https://" + net.JoinHostPort(host, port)
		if loopback.Is(host) {
			address = "http://" + net.JoinHostPort(host, port)
		}
	}
	parsed, err := url.Parse(address)
	switch {
	case err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https":
		return "", fmt.Errorf("%q is not an API address: write host:port or an https:// URL", address)
	case parsed.Scheme == "http" && !loopback.Is(parsed.Hostname()):
		return "", fmt.Errorf("%s would send the token unencrypted: use https://", address)
	}
	return strings.TrimRight(address, "/"), nil
}
