package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"time"
)

const (
	caLifetime = 20 * 365 * 24 * time.Hour
	// clockSkew is how far behind the controller's a peer's clock may be.
	clockSkew = time.Hour
)

// NewKey generates a P-256 private key, the best curve that browsers accept.
func NewKey() (*ecdsa.PrivateKey, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

func parseKey(raw []byte) (*ecdsa.PrivateKey, error) {
	return ecdsa.ParseRawPrivateKey(elliptic.P256(), raw)
}

// A signer is one generation of a site's CA.
type signer struct {
	Key  []byte `json:"key"`
	Root []byte `json:"root"`

	key  *ecdsa.PrivateKey
	root *x509.Certificate
}

func newSigner(site string, generation int) (signer, error) {
	key, err := NewKey()
	if err != nil {
		return signer{}, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{site}, CommonName: fmt.Sprintf("Panacea CA %d", generation)},
		NotBefore:             time.Now().Add(-clockSkew),
		NotAfter:              time.Now().Add(caLifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	var s signer
	if s.Root, err = x509.CreateCertificate(rand.Reader, template, template, key.Public(), key); err != nil {
		return signer{}, err
	}
	if s.Key, err = key.Bytes(); err != nil {
		return signer{}, err
	}
	err = s.parse()
	return s, err
}

func (s *signer) parse() (err error) {
	if s.key, err = parseKey(s.Key); err != nil {
		return err
	}
	s.root, err = x509.ParseCertificate(s.Root)
	return err
}

// crossSign signs next's key, so that a peer that trusts only s accepts the certificates that next
// issues.
func (s signer) crossSign(next signer) ([]byte, error) {
	template := *next.root
	template.SerialNumber = nil
	return x509.CreateCertificate(rand.Reader, &template, s.root, next.key.Public(), s.key)
}

func (s signer) sign(peer Peer, key crypto.PublicKey, lifetime time.Duration, hosts []string) ([]byte, error) {
	template := &x509.Certificate{
		Subject:     peer.subject(),
		NotBefore:   time.Now().Add(-min(clockSkew, lifetime/4)),
		NotAfter:    time.Now().Add(lifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return x509.CreateCertificate(rand.Reader, template, s.root, key, s.key)
}

// computeMAC returns the HMAC of purpose and data under this generation's key.
func (s signer) computeMAC(purpose string, data []byte) []byte {
	mac := hmac.New(sha256.New, s.Key)
	mac.Write([]byte(purpose + "\x00"))
	mac.Write(data)
	return mac.Sum(nil)
}
