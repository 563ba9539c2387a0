// Package pkitest creates sites and identities for tests.
package pkitest

import (
	"crypto/ecdsa"
	"crypto/x509"
	"testing"

	"panacea/internal/pki"
	"panacea/internal/testutil"
)

// Authority is a site's CA whose methods fail the test on an error.
type Authority struct {
	*pki.Authority
	t testing.TB
}

// Site creates a CA in a temporary directory.
func Site(t testing.TB, name string) Authority {
	t.Helper()
	return Open(t, t.TempDir(), name)
}

// Open opens the CA in dir, or creates one there.
func Open(t testing.TB, dir, name string) Authority {
	t.Helper()
	authority, err := pki.CreateOrOpen(dir, name)
	testutil.Must(t, err)
	return Wrap(t, authority)
}

// Wrap returns an Authority for an existing CA.
func Wrap(t testing.TB, authority *pki.Authority) Authority { return Authority{authority, t} }

// Controller returns the identity of the site's controller.
func (a Authority) Controller() *pki.Identity {
	a.t.Helper()
	id, err := a.Identity()
	testutil.Must(a.t, err)
	return id
}

// Token issues a token for an agent of any name.
func (a Authority) Token() string {
	a.t.Helper()
	token, err := a.IssueToken(pki.Invitation{})
	testutil.Must(a.t, err)
	return token
}

// Agent joins an agent to the site and returns its identity.
func (a Authority) Agent(name string) *pki.Identity {
	a.t.Helper()
	key, err := pki.NewKey()
	testutil.Must(a.t, err)
	id, err := pki.NewIdentity(key, a.Grant(name, key))
	testutil.Must(a.t, err)
	return id
}

// Grant joins the agent name with key, and returns its grant.
func (a Authority) Grant(name string, key *ecdsa.PrivateKey) pki.Grant {
	a.t.Helper()
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	testutil.Must(a.t, err)
	grant, err := a.Join(a.Token(), name, &x509.Certificate{PublicKey: key.Public(), RawSubjectPublicKeyInfo: public})
	testutil.Must(a.t, err)
	return grant
}
