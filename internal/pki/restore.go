package pki

import (
	"crypto/hmac"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"time"
)

// restoreState exists once the authority has been restored from a backup, which lacks the joins,
// spent tokens and revocations that followed it.
type restoreState struct {
	Time time.Time `json:"time"`
	// RevocationsCollected is set once agents have had time to report the revocations they know.
	RevocationsCollected bool `json:"revocations_collected,omitempty"`
	// RevokedKeys were reported by agents, and belong to no member on record. They are distributed
	// until the time in the map, when their certificates have expired.
	RevokedKeys map[KeyID]time.Time `json:"revoked_keys,omitempty"`
}

func restoreFile(dir string) string { return filepath.Join(dir, "restore.json") }

func readRestoreState(dir string) (restoreState, error) {
	state, err := readFile[restoreState](restoreFile(dir))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return state, err
}

// MarkRestored records that the authority comes from a backup. That invalidates all earlier join
// tokens, since it is unknown which were spent, and by agents that were revoked since.
func (a *Authority) MarkRestored() error {
	a.writeMu.Lock()
	defer a.writeMu.Unlock()
	return a.saveRestoreState(restoreState{Time: time.Now(), RevokedKeys: a.restore.RevokedKeys})
}

// saveRestoreState applies state even if it cannot be written. The caller must hold a.writeMu.
func (a *Authority) saveRestoreState(state restoreState) error {
	a.mu.Lock()
	a.restore = state
	a.mu.Unlock()
	return writeFile(restoreFile(a.dir), state)
}

// RestoredAt returns the time of the last restore, or zero.
func (a *Authority) RestoredAt() time.Time {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.restore.Time
}

// NeedsRevocations is true from a restore until FinishCollectingRevocations. Meanwhile the caller
// should pass agents' revocation lists to MergeRevocations, and admit no agent.
func (a *Authority) NeedsRevocations() bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return !a.restore.Time.IsZero() && !a.restore.RevocationsCollected
}

// FinishCollectingRevocations ends NeedsRevocations.
func (a *Authority) FinishCollectingRevocations() error {
	a.writeMu.Lock()
	defer a.writeMu.Unlock()
	state := a.restore
	state.RevocationsCollected = true
	return a.saveRestoreState(state)
}

func (s signer) computeRevocationMAC(keys []KeyID) []byte {
	var text []byte
	for _, key := range keys {
		text = fmt.Appendf(text, "%d:%s", len(key), key)
	}
	return s.computeMAC("revocations", text)
}

// MergeRevocations adds the revocations in a list that this authority once issued, and returns the
// agents that it revoked as a result. The list's MAC keeps an agent from revoking others.
func (a *Authority) MergeRevocations(list Trust) (agents []string, err error) {
	a.writeMu.Lock()
	defer a.writeMu.Unlock()
	isIssuer := func(s signer) bool { return hmac.Equal(list.RevokedMAC, s.computeRevocationMAC(list.Revoked)) }
	if !slices.ContainsFunc(a.state.Signers, isIssuer) {
		return nil, errors.New("the revocation list was not issued by a CA of this site")
	}
	unknownKeys := map[KeyID]time.Time{}
	// A certificate may have been renewed until the restore, with a lifetime that has changed since.
	lifetime := max(a.Lifetime, DefaultLifetime)
	for _, key := range list.Revoked {
		unknownKeys[key] = a.restore.Time.Add(lifetime)
	}
	for _, r := range a.members {
		if _, revoked := unknownKeys[r.Key]; revoked && r.Role == RoleAgent {
			r.PreviousExpiry = time.Now().Add(lifetime)
			r.revokeKey()
			err, agents = errors.Join(err, a.saveMember(r)), append(agents, r.Name)
		}
		for key := range r.RevokedKeys {
			delete(unknownKeys, key)
		}
	}
	state := a.restore
	maps.Copy(unknownKeys, state.RevokedKeys)
	if time.Since(state.Time) < lifetime && len(unknownKeys) > len(state.RevokedKeys) {
		state.RevokedKeys = unknownKeys
		err = errors.Join(err, a.saveRestoreState(state))
	} else if len(agents) == 0 {
		return nil, err
	}
	return agents, errors.Join(err, a.reissueLocalIdentities())
}

// Readmit records an agent that joined after the backup, and reports whether it did. The caller
// must have verified cert against the site's CAs and revocations.
func (a *Authority) Readmit(cert *x509.Certificate) (bool, error) {
	if a.RestoredAt().IsZero() || a.Enrolled(cert) == nil {
		return false, nil
	}
	a.writeMu.Lock()
	defer a.writeMu.Unlock()
	peer, key := parsePeer(cert), KeyOf(cert)
	r := a.members[peer]
	_, revokedOnRecord := r.RevokedKeys[key]
	_, revokedSinceBackup := a.restore.RevokedKeys[key]
	if peer.Role != RoleAgent || peer.Site != a.site || r.Key != "" || revokedOnRecord || revokedSinceBackup {
		return false, nil
	}
	r.Member = Member{Role: RoleAgent, Name: peer.Name, Key: key, Joined: time.Now(), Expires: cert.NotAfter}
	for i, s := range a.state.Signers {
		if cert.CheckSignatureFrom(s.root) == nil {
			r.Generation = a.state.Generation - (len(a.state.Signers) - 1 - i)
		}
	}
	err := a.saveMember(r)
	return err == nil, err
}
