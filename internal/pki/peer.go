// Package pki implements a site's certificate authority, its join tokens, and the identities with which
// agents and controllers authenticate each other.
package pki

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"fmt"
)

// Role is what the holder of a certificate may act as.
type Role string

// The roles.
const (
	RoleAgent      Role = "agent"
	RoleController Role = "controller"
	// roleAPI serves the API, and is never accepted as a peer.
	roleAPI Role = "api"
)

// Peer is the subject of a certificate. A controller's name is that of its site.
type Peer struct {
	Site string
	Role Role
	Name string
}

// ControllerOf returns the peer that controls site.
func ControllerOf(site string) Peer { return Peer{Site: site, Role: RoleController, Name: site} }

func (p Peer) String() string { return fmt.Sprintf("%s %q of site %q", p.Role, p.Name, p.Site) }

// Only returns an error unless other is p. Pass it as the accept argument of Identity.ClientTLS.
func (p Peer) Only(other Peer) error {
	if other != p {
		return fmt.Errorf("reached %s, not %s", other, p)
	}
	return nil
}

func (p Peer) subject() pkix.Name {
	return pkix.Name{Organization: []string{p.Site}, OrganizationalUnit: []string{string(p.Role)}, CommonName: p.Name}
}

// PeerOf returns the subject of the remote certificate. It is authenticated only if the handshake used
// ClientTLS, or once Verify has passed.
func PeerOf(state tls.ConnectionState) Peer {
	if len(state.PeerCertificates) == 0 {
		return Peer{}
	}
	return parsePeer(state.PeerCertificates[0])
}

func parsePeer(cert *x509.Certificate) Peer {
	subject := cert.Subject
	if len(subject.Organization) != 1 || len(subject.OrganizationalUnit) != 1 {
		return Peer{}
	}
	return Peer{Site: subject.Organization[0], Role: Role(subject.OrganizationalUnit[0]), Name: subject.CommonName}
}

// KeyID is the fingerprint of a public key.
type KeyID string

// KeyOf returns the fingerprint of a certificate's key.
func KeyOf(cert *x509.Certificate) KeyID {
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return KeyID(hex.EncodeToString(sum[:keyIDSize]))
}

const keyIDSize = 20
