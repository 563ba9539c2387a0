package pki

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"panacea/internal/fleet"
)

// RenewalGrace is how long after its certificate expired an agent may still renew it.
const RenewalGrace = 90 * 24 * time.Hour

// RejectionError is a permanent error, which a retry does not resolve. Its text may be sent to the
// rejected client.
type RejectionError string

func (r RejectionError) Error() string { return string(r) }

func rejectf(format string, args ...any) error {
	return RejectionError(fmt.Sprintf(format, args...))
}

// Member is an agent, or another site, that has joined. Its name is bound to its key.
type Member struct {
	Role Role   `json:"role"`
	Name string `json:"name"`
	// Key is empty once the member is revoked.
	Key    KeyID     `json:"key,omitempty"`
	Joined time.Time `json:"joined"`
	// Expires and Generation are those of the last certificate issued, and of its CA.
	Expires    time.Time `json:"expires"`
	Generation int       `json:"generation"`
}

// A memberRecord is the content of a member's file. The values of its maps are the entries' expiry
// times.
type memberRecord struct {
	Member
	// PreviousExpiry is when the key's earlier certificates expire. It is after Expires if the lifetime
	// was shortened.
	PreviousExpiry time.Time            `json:"outlived,omitzero"`
	UsedTokens     map[string]time.Time `json:"used_tokens,omitempty"`
	RevokedKeys    map[KeyID]time.Time  `json:"revoked_keys,omitempty"`
}

func (r *memberRecord) lastExpiry() time.Time {
	return slices.MaxFunc([]time.Time{r.Expires, r.PreviousExpiry}, time.Time.Compare)
}

func (r *memberRecord) revokeKey() {
	if r.Key != "" {
		r.RevokedKeys = withEntry(r.RevokedKeys, r.Key, r.lastExpiry())
	}
	r.Key = ""
}

// withEntry returns a copy of entries with key added, and without those that expired over RenewalGrace
// ago.
func withEntry[K comparable](entries map[K]time.Time, key K, until time.Time) map[K]time.Time {
	next := map[K]time.Time{key: until}
	maps.Copy(next, entries)
	maps.DeleteFunc(next, func(_ K, until time.Time) bool { return time.Since(until) > RenewalGrace })
	return next
}

func memberFile(dir string, m Member) string {
	return filepath.Join(dir, "members", fmt.Sprintf("%s.%s.json", m.Role, m.Name))
}

func readMembers(dir, site string) (map[Peer]memberRecord, error) {
	entries, err := os.ReadDir(filepath.Join(dir, "members"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	members := map[Peer]memberRecord{}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".json") {
			continue
		}
		r, err := readFile[memberRecord](filepath.Join(dir, "members", entry.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		members[Peer{site, r.Role, r.Name}] = r
	}
	return members, nil
}

// saveMember writes r and updates a.members. The caller must hold a.writeMu.
func (a *Authority) saveMember(r memberRecord) error {
	if err := writeFile(memberFile(a.dir, r.Member), r); err != nil {
		return fmt.Errorf("save %s %s: %w", r.Role, r.Name, err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.members[Peer{a.site, r.Role, r.Name}] = r
	return nil
}

// Agents returns the agents that have joined and are not revoked, by name.
func (a *Authority) Agents() []Member {
	a.mu.RLock()
	defer a.mu.RUnlock()
	var agents []Member
	for _, r := range a.members {
		if r.Role == RoleAgent && r.Key != "" {
			agents = append(agents, r.Member)
		}
	}
	slices.SortFunc(agents, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return agents
}

// Join redeems token for an agent that has proven it holds the key in cert. The same agent may repeat
// the call, in case the response was lost.
func (a *Authority) Join(token, name string, cert *x509.Certificate) (Grant, error) {
	a.writeMu.Lock()
	defer a.writeMu.Unlock()
	r, err := a.redeemToken(token, Peer{a.site, RoleAgent, name}, KeyOf(cert))
	if err != nil {
		return Grant{}, err
	}
	return a.issueCertificate(r, cert)
}

// AdmitSite redeems token for another site, which is identified by the key of its CA.
func (a *Authority) AdmitSite(token, site string, ca KeyID) error {
	a.writeMu.Lock()
	defer a.writeMu.Unlock()
	r, err := a.redeemToken(token, Peer{a.site, RoleController, site}, ca)
	if err != nil {
		return err
	}
	return a.saveMember(r)
}

// redeemToken validates the token in text, and returns peer's record with the token marked as used. It
// saves nothing.
func (a *Authority) redeemToken(text string, peer Peer, key KeyID) (memberRecord, error) {
	if err := fleet.CheckName(peer.Name); err != nil {
		return memberRecord{}, RejectionError(err.Error())
	}
	if err := a.VerifyToken(text); err != nil {
		return memberRecord{}, err
	}
	token, _ := ParseToken(text) // VerifyToken has parsed it
	retryHint := "create another with `panaceactl token`"
	if peer.Role == RoleController {
		retryHint = "create another with `panaceactl sites token`"
	}
	r, nonce := a.members[peer], token.ID()
	_, usedByPeer := r.UsedTokens[nonce]
	_, keyRevoked := r.RevokedKeys[key]
	switch tokenUser := a.findTokenUser(nonce); {
	case token.Role != peer.Role:
		return memberRecord{}, rejectf("the token admits the role %s, not %s", token.Role, peer.Role)
	case usedByPeer && r.Key == key && time.Now().Before(r.Expires):
		return r, nil
	case tokenUser != "":
		return memberRecord{}, rejectf("the token was already used by %s: %s", tokenUser, retryHint)
	case time.Now().After(token.Expires):
		return memberRecord{}, rejectf("the token expired at %s: %s", token.Expires.UTC().Format(time.RFC3339), retryHint)
	case token.Name != "" && token.Name != peer.Name:
		return memberRecord{}, rejectf("the token is for the name %s, not %s", token.Name, peer.Name)
	case keyRevoked:
		return memberRecord{}, rejectf("the key of %s was revoked: join with a new one", peer.Name)
	case peer.Role == RoleAgent && token.Name == "" && r.Key != "" && r.Key != key:
		return memberRecord{}, rejectf(
			"another agent has joined as %s: choose another name, or replace it with `panaceactl token --name %[1]s`",
			peer.Name)
	}
	if peer.Role == RoleAgent && r.Key != key {
		r.revokeKey()
	}
	r.Member = Member{Role: peer.Role, Name: peer.Name, Key: key, Joined: time.Now(), Expires: token.Expires}
	r.UsedTokens = withEntry(r.UsedTokens, nonce, token.Expires)
	return r, nil
}

func (a *Authority) findTokenUser(nonce string) string {
	for _, r := range a.members {
		if _, spent := r.UsedTokens[nonce]; spent {
			return r.Name
		}
	}
	return ""
}

// Renew issues a new certificate to an agent that has proven it holds the key in cert. Only the key is
// checked, so cert may have expired or come from a retired CA.
func (a *Authority) Renew(cert *x509.Certificate) (Grant, error) {
	a.writeMu.Lock()
	defer a.writeMu.Unlock()
	if err := a.Enrolled(cert); err != nil {
		return Grant{}, err
	}
	r := a.members[parsePeer(cert)]
	if time.Since(r.Expires) > RenewalGrace {
		return Grant{}, rejectf(
			"the certificate of %s expired more than 90 days ago: give it a token from `panaceactl token --name %[1]s`",
			r.Name)
	}
	return a.issueCertificate(r, cert)
}

// issueCertificate saves r and signs the key in cert. The caller must hold a.writeMu.
func (a *Authority) issueCertificate(r memberRecord, cert *x509.Certificate) (Grant, error) {
	peer := Peer{a.site, RoleAgent, r.Name}
	previous := a.members[peer].Key
	if previous == r.Key {
		r.PreviousExpiry = r.lastExpiry()
	}
	r.Expires, r.Generation = time.Now().Add(a.Lifetime), a.state.Generation
	if err := a.saveMember(r); err != nil {
		return Grant{}, err
	}
	if previous != "" && previous != r.Key {
		if err := a.reissueLocalIdentities(); err != nil {
			return Grant{}, err
		}
	}
	return a.newGrant(peer, cert.PublicKey, nil)
}

// Enrolled checks that the agent named in cert joined with that key, and is not revoked.
func (a *Authority) Enrolled(cert *x509.Certificate) error {
	peer := parsePeer(cert)
	a.mu.RLock()
	r, known := a.members[peer]
	a.mu.RUnlock()
	switch {
	case !known || peer.Role != RoleAgent:
		return rejectf("%.200s has not joined this site: give it a new token", peer)
	case r.Key != KeyOf(cert):
		return rejectf("agent %s was revoked or replaced: give it a new token", peer.Name)
	}
	return nil
}

// Revoked reports whether an agent was revoked, and has not joined again.
func (a *Authority) Revoked(agent string) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	r, known := a.members[Peer{a.site, RoleAgent, agent}]
	return known && r.Key == ""
}

// ErrUnknownAgent is wrapped by the error for a name that never joined.
var ErrUnknownAgent = errors.New("no such agent has joined")

// Revoke ends an agent's membership and frees its name. It may be repeated.
func (a *Authority) Revoke(agent string) error {
	a.writeMu.Lock()
	defer a.writeMu.Unlock()
	r, known := a.members[Peer{a.site, RoleAgent, agent}]
	if !known {
		return fmt.Errorf("revoke %.80q: %w", agent, ErrUnknownAgent)
	}
	r.revokeKey()
	if err := a.saveMember(r); err != nil {
		return err
	}
	a.pruneExpiredMembers()
	return a.reissueLocalIdentities()
}

// pruneExpiredMembers deletes the revoked members whose tokens and certificates have all expired, since
// an autoscaled pool creates them without bound. The caller must hold a.writeMu.
func (a *Authority) pruneExpiredMembers() {
	isUnexpired := func(until time.Time) bool { return time.Since(until) < clockSkew }
	for peer, r := range a.members {
		expiries := slices.AppendSeq(slices.Collect(maps.Values(r.UsedTokens)), maps.Values(r.RevokedKeys))
		if r.Key != "" || slices.ContainsFunc(expiries, isUnexpired) {
			continue
		}
		if os.Remove(memberFile(a.dir, r.Member)) == nil { // on failure, the next revocation retries
			a.mu.Lock()
			delete(a.members, peer)
			a.mu.Unlock()
		}
	}
}
