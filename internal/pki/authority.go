package pki

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"panacea/internal/fleet"
)

// DefaultLifetime is the validity period of a certificate. It is renewed after half of it.
const DefaultLifetime = 14 * 24 * time.Hour

// maxLineage bounds the chain length, and so the number of rotations that an offline agent may miss.
const maxLineage = 5

// Dir returns the authority's directory in a controller's dataDir.
func Dir(dataDir string) string { return filepath.Join(dataDir, "pki") }

// BundleFile returns the PEM file of the site's CAs, for clients of the API.
func BundleFile(dir string) string { return filepath.Join(dir, "ca.crt") }

func authorityFile(dir string) string { return filepath.Join(dir, "authority.json") }

// Authority is a site's CA. Any process may open it to issue tokens, but only one, the controller,
// may admit, revoke or rotate. It is safe for concurrent use.
type Authority struct {
	// Lifetime is the validity period of new certificates. Change it only before the first is issued.
	Lifetime time.Duration

	dir, site string

	mu              sync.RWMutex
	state           authorityState
	members         map[Peer]memberRecord
	restore         restoreState
	controller      *Identity
	localIdentities []*Identity

	// writeMu serializes changes, so that handshakes, which take only mu, do not wait for the disk. Its
	// holder may read without mu.
	writeMu sync.Mutex
}

type authorityState struct {
	Site       string `json:"site"`
	Generation int    `json:"generation"`
	// Signers are oldest first, and the last one signs.
	Signers []signer `json:"signers"`
	// Lineage is the newest CA, then the one before it and so on, each signed by the next.
	Lineage [][]byte `json:"lineage"`
}

func (s authorityState) currentSigner() signer { return s.Signers[len(s.Signers)-1] }

// CreateOrOpen opens the authority of site in dir, creating it if it does not exist.
func CreateOrOpen(dir, site string) (*Authority, error) {
	if err := fleet.CheckName(site); err != nil {
		return nil, err
	}
	if err := createIfMissing(dir, site); err != nil {
		return nil, fmt.Errorf("create the site's CA: %w", err)
	}
	a, err := Open(dir)
	if err != nil {
		return nil, err
	}
	if a.site != site {
		return nil, fmt.Errorf("the CA in %s belongs to site %q, not %q: restore the name, or use another data_dir",
			dir, a.site, site)
	}
	return a, a.state.writeBundle(dir)
}

func createIfMissing(dir, site string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	if _, err := os.Stat(authorityFile(dir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	first, err := newSigner(site, 1)
	if err != nil {
		return err
	}
	state := authorityState{Site: site, Generation: 1, Signers: []signer{first}, Lineage: [][]byte{first.Root}}
	return writeFile(authorityFile(dir), state)
}

// Open opens the authority in dir. The error wraps fs.ErrNotExist if there is none.
func Open(dir string) (*Authority, error) {
	state, err := readFile[authorityState](authorityFile(dir))
	if err != nil {
		return nil, fmt.Errorf("open the site's CA: %w", err)
	}
	if len(state.Signers) == 0 {
		return nil, fmt.Errorf("%s is damaged: it contains no CA", authorityFile(dir))
	}
	for i := range state.Signers {
		if err := state.Signers[i].parse(); err != nil {
			return nil, fmt.Errorf("%s is damaged: %w", authorityFile(dir), err)
		}
	}
	a := &Authority{Lifetime: DefaultLifetime, dir: dir, site: state.Site, state: state}
	if a.members, err = readMembers(dir, state.Site); err != nil {
		return nil, fmt.Errorf("read the site's members: %w", err)
	}
	if a.restore, err = readRestoreState(dir); err != nil {
		return nil, err
	}
	return a, nil
}

func (s authorityState) writeBundle(dir string) error {
	var bundle []byte
	for _, signer := range s.Signers {
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signer.Root})...)
	}
	if old, _ := os.ReadFile(BundleFile(dir)); bytes.Equal(old, bundle) {
		return nil
	}
	return renameio.WriteFile(BundleFile(dir), bundle, 0o644, renameio.WithTempDir(dir))
}

// Site returns the name of the authority's site.
func (a *Authority) Site() string { return a.site }

// Trust returns the site's current roots and revocations.
func (a *Authority) Trust() Trust {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.computeTrust()
}

func (a *Authority) computeTrust() Trust {
	var trust Trust
	for _, signer := range a.state.Signers {
		trust.Roots = append(trust.Roots, signer.Root)
	}
	now := time.Now()
	addUnexpired := func(keys map[KeyID]time.Time) {
		for key, expires := range keys {
			if now.Before(expires.Add(clockSkew)) {
				trust.Revoked = append(trust.Revoked, key)
			}
		}
	}
	addUnexpired(a.restore.RevokedKeys)
	for _, member := range a.members {
		addUnexpired(member.RevokedKeys)
	}
	slices.Sort(trust.Revoked)
	if len(trust.Revoked) > 0 {
		// The oldest signer is the one most likely to be in a backup.
		trust.RevokedMAC = a.state.Signers[0].computeRevocationMAC(trust.Revoked)
	}
	return trust
}

// newGrant signs a certificate for peer's key. The caller must hold a.mu or a.writeMu.
func (a *Authority) newGrant(peer Peer, key crypto.PublicKey, hosts []string) (Grant, error) {
	leaf, err := a.state.currentSigner().sign(peer, key, a.Lifetime, hosts)
	if err != nil {
		return Grant{}, fmt.Errorf("sign a certificate for %s: %w", peer, err)
	}
	return Grant{Chain: append([][]byte{leaf}, a.state.Lineage...), Trust: a.computeTrust()}, nil
}

// Identity returns the controller's identity, the same one each time. It renews itself.
func (a *Authority) Identity() (*Identity, error) {
	a.writeMu.Lock()
	defer a.writeMu.Unlock()
	var err error
	if a.controller == nil {
		a.controller, err = a.newLocalIdentity(ControllerOf(a.site), nil)
	}
	return a.controller, err
}

// APIServerTLS returns a config that serves hosts (names or IP addresses) with a self-renewing
// certificate. Its role is roleAPI, so no agent accepts it as its controller's.
func (a *Authority) APIServerTLS(hosts []string) *tls.Config {
	a.writeMu.Lock()
	defer a.writeMu.Unlock()
	id, err := a.newLocalIdentity(Peer{Site: a.site, Role: roleAPI, Name: a.site}, hosts)
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if err != nil {
				return nil, err
			}
			return id.Certificate()
		},
	}
}

// newLocalIdentity creates an identity whose key exists only in this process. The caller must hold
// a.writeMu.
func (a *Authority) newLocalIdentity(peer Peer, hosts []string) (*Identity, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	id := newEmptyIdentity()
	id.reissue = func() error {
		a.mu.RLock()
		defer a.mu.RUnlock()
		grant, err := a.newGrant(peer, key.Public(), hosts)
		if err != nil {
			return err
		}
		return id.replaceCredentials(key, grant)
	}
	if err := id.reissue(); err != nil {
		return nil, err
	}
	a.localIdentities = append(a.localIdentities, id)
	return id, nil
}

// reissueLocalIdentities propagates a change of trust. The caller must hold a.writeMu.
func (a *Authority) reissueLocalIdentities() error {
	var err error
	for _, id := range a.localIdentities {
		err = errors.Join(err, id.reissue())
	}
	return err
}
