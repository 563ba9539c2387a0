package pki

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Trust is the roots and revocations with which a site's members verify each other.
type Trust struct {
	// Roots are the site's CAs in DER, oldest first. There are two during a rotation.
	Roots [][]byte `json:"roots"`
	// Revoked are the revoked keys whose certificates have not yet expired.
	Revoked []KeyID `json:"revoked,omitempty"`
	// RevokedMAC lets the authority verify Revoked when an agent reports it back after a restore.
	RevokedMAC []byte `json:"revoked_mac,omitempty"`
}

// Grant is the authority's response to a join or a renewal.
type Grant struct {
	// Chain is the certificate and then its issuers, in DER.
	Chain [][]byte `json:"chain"`
	Trust Trust    `json:"trust"`
}

// Identity is a certificate and its holder's trust store. Both may change at any time, with effect from
// the next handshake of every TLS config derived from it. It is safe for concurrent use.
type Identity struct {
	// reissue renews the certificate. It is set only for an identity in the authority's own process.
	reissue func() error

	mu      sync.RWMutex
	cert    *tls.Certificate
	trust   Trust
	roots   map[string]*x509.CertPool // by site
	signer  *x509.Certificate
	changed chan struct{}
}

// NewIdentity pairs a key with the grant that was issued for it.
func NewIdentity(key *ecdsa.PrivateKey, grant Grant) (*Identity, error) {
	id := newEmptyIdentity()
	if err := id.replaceCredentials(key, grant); err != nil {
		return nil, err
	}
	return id, nil
}

func newEmptyIdentity() *Identity {
	return &Identity{roots: map[string]*x509.CertPool{}, changed: make(chan struct{})}
}

// Update replaces the certificate and the trust in its own site.
func (id *Identity) Update(grant Grant) error {
	return id.replaceCredentials(id.currentCertificate().PrivateKey.(*ecdsa.PrivateKey), grant)
}

func (id *Identity) replaceCredentials(key *ecdsa.PrivateKey, grant Grant) error {
	chain, err := parseCertificates(grant.Chain)
	if err != nil {
		return fmt.Errorf("read certificate: %w", err)
	}
	if !key.PublicKey.Equal(chain[0].PublicKey) {
		return errors.New("the certificate is for another key")
	}
	roots, err := parseCertificates(grant.Trust.Roots)
	if err != nil {
		return fmt.Errorf("read CA: %w", err)
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.cert != nil {
		delete(id.roots, parsePeer(id.cert.Leaf).Site)
	}
	id.cert = &tls.Certificate{Certificate: grant.Chain, PrivateKey: key, Leaf: chain[0]}
	id.trust, id.signer = grant.Trust, roots[len(roots)-1]
	id.roots[parsePeer(chain[0]).Site] = newCertPool(roots)
	id.notifyChanged()
	return nil
}

// TrustSite accepts the controller of another site if its certificate chains to one of roots.
func (id *Identity) TrustSite(site string, roots [][]byte) error {
	if site == id.Peer().Site {
		return fmt.Errorf("%q is this site's own name", site)
	}
	parsed, err := parseCertificates(roots)
	if err != nil {
		return fmt.Errorf("read the CA of site %s: %w", site, err)
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	id.roots[site] = newCertPool(parsed)
	id.notifyChanged()
	return nil
}

// DistrustSite undoes TrustSite.
func (id *Identity) DistrustSite(site string) {
	if site == id.Peer().Site {
		return
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	delete(id.roots, site)
	id.notifyChanged()
}

func (id *Identity) notifyChanged() {
	close(id.changed)
	id.changed = make(chan struct{})
}

// Changed returns a channel that is closed at the next change of certificate or trust.
func (id *Identity) Changed() <-chan struct{} {
	id.mu.RLock()
	defer id.mu.RUnlock()
	return id.changed
}

// Grant returns the current certificate and trust. The caller must not change them.
func (id *Identity) Grant() Grant {
	id.mu.RLock()
	defer id.mu.RUnlock()
	return Grant{Chain: id.cert.Certificate, Trust: id.trust}
}

// Peer returns the subject of the certificate.
func (id *Identity) Peer() Peer { return parsePeer(id.currentCertificate().Leaf) }

// Expires returns the certificate's expiry time.
func (id *Identity) Expires() time.Time { return id.currentCertificate().Leaf.NotAfter }

// RenewalDue reports whether half the certificate's validity period has passed, or a newer CA is signing.
func (id *Identity) RenewalDue(now time.Time) bool {
	id.mu.RLock()
	defer id.mu.RUnlock()
	leaf := id.cert.Leaf
	return leaf.NotAfter.Sub(now) < now.Sub(leaf.NotBefore) || !slices.Equal(leaf.AuthorityKeyId, id.signer.SubjectKeyId)
}

func (id *Identity) currentCertificate() *tls.Certificate {
	id.mu.RLock()
	defer id.mu.RUnlock()
	return id.cert
}

// Certificate returns the certificate to present in a handshake.
func (id *Identity) Certificate() (*tls.Certificate, error) {
	if id.reissue != nil && id.RenewalDue(time.Now()) {
		if err := id.reissue(); err != nil {
			return nil, err
		}
	}
	return id.currentCertificate(), nil
}

// Verify checks the other end's certificate against the CA of the site that it names.
func (id *Identity) Verify(chain []*x509.Certificate) (Peer, error) {
	peer := PeerOf(tls.ConnectionState{PeerCertificates: chain})
	id.mu.RLock()
	roots, revoked, own := id.roots[peer.Site], id.trust.Revoked, parsePeer(id.cert.Leaf)
	id.mu.RUnlock()
	switch {
	case peer == Peer{}:
		return Peer{}, errors.New("the peer has no Panacea certificate")
	case roots == nil:
		return Peer{}, fmt.Errorf("site %.80q is not trusted here", peer.Site)
	case peer != ControllerOf(peer.Site) && (peer.Role != RoleAgent || peer.Site != own.Site):
		return Peer{}, fmt.Errorf("%.200s is not an allowed peer of %s", peer, own)
	case slices.Contains(revoked, KeyOf(chain[0])):
		return Peer{}, fmt.Errorf("%.200s was revoked", peer)
	}
	if err := verifyChain(chain, roots); err != nil {
		return Peer{}, fmt.Errorf("check the certificate of %.200s: %w", peer, err)
	}
	return peer, nil
}

// ClientTLS returns a config for mutual TLS with a trusted peer that accept, if not nil, allows.
func (id *Identity) ClientTLS(accept func(Peer) error) *tls.Config {
	config := newBaseTLS()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return id.Certificate() }
	config.VerifyConnection = func(state tls.ConnectionState) error {
		peer, err := id.Verify(state.PeerCertificates)
		if err != nil || accept == nil {
			return err
		}
		return accept(peer)
	}
	return config
}

// UnverifiedServerTLS proves only that a client holds the key of the certificate that it presents. It is
// for ports where unauthenticated clients join: the caller must authenticate the client.
func (id *Identity) UnverifiedServerTLS() *tls.Config {
	config := newBaseTLS()
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return id.Certificate() }
	config.ClientAuth = tls.RequireAnyClientCert
	return config
}

// newBaseTLS disables host name verification, since peers are identified by their certificates'
// subjects. Every client config derived from it must set VerifyConnection.
func newBaseTLS() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true, SessionTicketsDisabled: true}
}

func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: newCertPool(chain[1:])})
	return err
}

func newCertPool(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

func parseCertificates(ders [][]byte) ([]*x509.Certificate, error) {
	certs, err := x509.ParseCertificates(slices.Concat(ders...))
	if err == nil && len(certs) == 0 {
		err = errors.New("no certificate found")
	}
	return certs, err
}
