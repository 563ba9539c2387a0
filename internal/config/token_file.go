package config

import (
	"crypto/subtle"
	"fmt"
	"os"
	"regexp"
	"strings"
)

// TokenFile is the path of a file with the token that a listener's callers must present. It is read
// at each use, so a new token needs no reload.
type TokenFile string

const tokenFileHint = "create one with `(umask 077; openssl rand -hex 16 > FILE)`"

var tokenPattern = regexp.MustCompile(`^[!-~]{16,256}$`)

// Read returns the token.
func (f TokenFile) Read() (string, error) {
	text, err := os.ReadFile(string(f))
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(text))
	if !tokenPattern.MatchString(token) {
		return "", fmt.Errorf("%s must contain one token of 16 to 256 characters, with no spaces: %s", f, tokenFileHint)
	}
	return token, nil
}

// Authorizes reports whether presented equals the token. It is false while the file is missing or
// invalid.
func (f TokenFile) Authorizes(presented string) bool {
	token, err := f.Read()
	return err == nil && subtle.ConstantTimeCompare([]byte(token), []byte(presented)) == 1
}

// normalizeForListener requires the file if, and only if, the listener that it protects has an address.
func (f *TokenFile) normalizeForListener(at sourcePosition, listener, address string) {
	switch {
	case address != "" && *f == "":
		at.reject(fmt.Sprintf("is missing, and %s needs a token: %s", listener, tokenFileHint))
	case address == "" && *f != "":
		at.reject(fmt.Sprintf("has no effect without %s: set that, or remove it", listener))
	}
	at.resolvePath((*string)(f))
}
