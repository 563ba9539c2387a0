package api

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"
)

// The files in a controller's data directory that its clients need.
const (
	OperatorTokenFile = "operator.token"
	ReadOnlyTokenFile = "read-only.token"
	// URLFile says where the API listens.
	URLFile = "api.url"
	// CAFile holds what to trust when the API speaks TLS with a certificate from the site's CA.
	CAFile = "api-ca.pem"
)

// UnderRunVariable is set for a controller that `panaceactl run` supervises, by its pid.
const UnderRunVariable = "PANACEA_UNDER_RUN"

const shortestToken = 16

const (
	// retiringFile holds the tokens that were replaced, but are valid for a while yet.
	retiringFile    = "retiring-tokens.json"
	retiringVersion = 1
	maxRetiring     = 8
)

// Role says what the holder of a token may do.
type Role string

// The roles. Each has one current token, in a file of its name.
const (
	Operator Role = "operator"
	ReadOnly Role = "read-only"
)

type credential struct {
	Role  Role   `json:"role"`
	Token string `json:"token"`
	// Until is zero for a current token.
	Until time.Time `json:"until"`
}

type retiring struct {
	Version int          `json:"version"`
	Tokens  []credential `json:"tokens"`
}

// Keyring holds the API's tokens. It is safe for concurrent use.
type Keyring struct {
	dir      string
	rotating sync.Mutex
	all      atomic.Pointer[[]credential]
}

// OpenKeyring reads the tokens in dir, and makes those that are missing.
func OpenKeyring(dir string) (*Keyring, error) {
	k := &Keyring{dir: dir}
	var all []credential
	for _, role := range []Role{Operator, ReadOnly} {
		token, err := ensureToken(k.path(role))
		if err != nil {
			return nil, err
		}
		all = append(all, credential{Role: role, Token: token})
	}
	// A file that cannot be read only ends a grace early, which is no reason not to start.
	var old retiring
	if data, err := os.ReadFile(filepath.Join(dir, retiringFile)); err == nil && json.Unmarshal(data, &old) == nil && old.Version == retiringVersion {
		all = append(all, slices.DeleteFunc(old.Tokens, func(c credential) bool { return c.Until.IsZero() || len(c.Token) < shortestToken })...)
	}
	k.all.Store(&all)
	return k, nil
}

func (k *Keyring) path(role Role) string { return filepath.Join(k.dir, string(role)+".token") }

func (c credential) lapsed() bool { return !c.Until.IsZero() && !time.Now().Before(c.Until) }

// roleOf returns no role for a token that is not valid.
func (k *Keyring) roleOf(token string) Role {
	for _, c := range *k.all.Load() {
		if subtle.ConstantTimeCompare([]byte(token), []byte(c.Token)) == 1 && !c.lapsed() {
			return c.Role
		}
	}
	return ""
}

// Valid returns every token that is valid now.
func (k *Keyring) Valid() (tokens []string) {
	for _, c := range *k.all.Load() {
		if !c.lapsed() {
			tokens = append(tokens, c.Token)
		}
	}
	return tokens
}

// Rotate gives a role a new token. No earlier one of the role is valid beyond until.
func (k *Keyring) Rotate(role Role, until time.Time) (string, error) {
	if role != Operator && role != ReadOnly {
		return "", Invalid(fmt.Sprintf("%.40q is not a role: write %s or %s", role, Operator, ReadOnly))
	}
	k.rotating.Lock()
	defer k.rotating.Unlock()
	all := slices.Clone(*k.all.Load())
	for i, c := range all {
		if c.Role == role && (c.Until.IsZero() || c.Until.After(until)) {
			all[i].Until = until
		}
	}
	all = slices.DeleteFunc(all, credential.lapsed)
	old := slices.DeleteFunc(slices.Clone(all), func(c credential) bool { return c.Until.IsZero() })
	if len(old) > maxRetiring {
		return "", Conflict(fmt.Errorf("%d replaced tokens are still valid: wait, or rotate with no grace", maxRetiring))
	}
	data, err := json.Marshal(retiring{retiringVersion, old})
	token := rand.Text()
	// In this order, a crash between the two leaves the old token current.
	if err == nil {
		err = writeSecret(filepath.Join(k.dir, retiringFile), string(data))
	}
	if err == nil {
		err = writeSecret(k.path(role), token)
	}
	if err != nil {
		return "", fmt.Errorf("save the new token: %w", err)
	}
	all = append(all, credential{Role: role, Token: token})
	k.all.Store(&all)
	return token, nil
}

func writeSecret(path, line string) error {
	return renameio.WriteFile(path, []byte(line+"\n"), 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

func ensureToken(path string) (string, error) {
	token, err := readLine(path)
	if errors.Is(err, fs.ErrNotExist) {
		token = rand.Text()
		err = writeSecret(path, token)
	}
	if err != nil {
		return "", fmt.Errorf("API token: %w", err)
	}
	if len(token) < shortestToken {
		return "", fmt.Errorf("%s holds fewer than %d characters: delete it to have a new token made", path, shortestToken)
	}
	return token, nil
}

func readLine(path string) (string, error) {
	data, err := os.ReadFile(path)
	return trimLine(string(data)), err
}

// trimLine drops a byte order mark too, as editors on Windows add one.
func trimLine(text string) string { return strings.Trim(text, " \t\r\n\ufeff") }
