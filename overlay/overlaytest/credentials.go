package overlaytest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"sync"
)

// Identity is a member's credentials for tests. Its key is derived from its name, so it needs no CA and is not
// secret.
type Identity struct {
	certificate func() (*tls.Certificate, error)
	revoked     sync.Map
}

// Credentials returns the identity of the member called name.
func Credentials(name string) *Identity {
	return &Identity{certificate: sync.OnceValues(func() (*tls.Certificate, error) {
		key := deriveKey(name)
		template := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
		der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
	})}
}

func deriveKey(name string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

// Revoke makes this identity refuse member.
func (i *Identity) Revoke(member string) { i.revoked.Store(member, true) }

// Certificate implements overlay.Credentials.
func (i *Identity) Certificate() (*tls.Certificate, error) { return i.certificate() }

// Verify implements overlay.Credentials.
func (i *Identity) Verify(chain []*x509.Certificate) (string, error) {
	name := chain[0].Subject.CommonName
	if _, revoked := i.revoked.Load(name); revoked {
		return "", fmt.Errorf("%s is revoked", name)
	}
	return name, nil
}
