package pki

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/hmac"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"panacea/internal/fleet"
)

// The default and maximum TTL of a token.
const (
	DefaultTokenTTL = time.Hour
	MaxTokenTTL     = 7 * 24 * time.Hour
)

const (
	tokenPrefix = "panacea1"
	nonceSize   = 10
	macSize     = 16
	bodySize    = keyIDSize + nonceSize + 8 + macSize
)

// Invitation specifies who may join with a token.
type Invitation struct {
	// Role is RoleAgent, the default, or RoleController for another site.
	Role Role
	// Name, if set, is the only name that may join, and it replaces a member of that name.
	Name string
	// TTL is how long the token lasts; zero is DefaultTokenTTL.
	TTL time.Duration
}

// Token is a parsed join token, which only its authority can verify. Its format is
// panacea1.SITE.ROLE.NAME.BODY, and BODY ends in a MAC of the rest.
type Token struct {
	Site    string
	Role    Role
	Name    string
	Expires time.Time

	pinnedCA   KeyID
	nonce, mac []byte
}

// IssueToken returns a token that admits one member. It stores nothing.
func (a *Authority) IssueToken(invitation Invitation) (string, error) {
	if invitation.Name != "" {
		if err := fleet.CheckName(invitation.Name); err != nil {
			return "", err
		}
	}
	if invitation.TTL < 0 || invitation.TTL > MaxTokenTTL {
		return "", fmt.Errorf("a token cannot last %s: the maximum TTL is 7 days", invitation.TTL)
	}
	a.mu.RLock()
	signer, restoreTime := a.state.currentSigner(), a.restore.Time
	a.mu.RUnlock()
	t := Token{
		Site:     a.site,
		Role:     cmp.Or(invitation.Role, RoleAgent),
		Name:     invitation.Name,
		Expires:  time.Now().Add(cmp.Or(invitation.TTL, DefaultTokenTTL)),
		pinnedCA: KeyOf(signer.root),
		nonce:    make([]byte, nonceSize),
	}
	_, _ = rand.Read(t.nonce) // never fails
	t.mac = t.computeMAC(signer, restoreTime)
	return t.encode(), nil
}

func (t Token) encode() string {
	body, _ := hex.DecodeString(string(t.pinnedCA)) // a KeyID is always hexadecimal
	body = binary.BigEndian.AppendUint64(append(body, t.nonce...), uint64(t.Expires.UnixMilli()))
	encoded := base64.RawURLEncoding.EncodeToString(append(body, t.mac...))
	return strings.Join([]string{tokenPrefix, t.Site, string(t.Role), t.Name, encoded}, ".")
}

// computeMAC includes restoreTime, unless it is zero, so that a restore invalidates earlier tokens.
func (t Token) computeMAC(s signer, restoreTime time.Time) []byte {
	t.mac = nil
	purpose := "token"
	if !restoreTime.IsZero() {
		purpose = fmt.Sprint("token after restore ", restoreTime.UnixNano())
	}
	return s.computeMAC(purpose, []byte(t.encode()))[:macSize]
}

// ParseToken reads a token. Its errors never quote it.
func ParseToken(text string) (Token, error) {
	parts := strings.SplitN(strings.Trim(text, " \t\r\n\ufeff"), ".", 5)
	if len(parts) != 5 || parts[0] != tokenPrefix {
		return Token{}, RejectionError(
			"that is not a join token: `panaceactl token` prints one, which starts with " + tokenPrefix)
	}
	t := Token{Site: parts[1], Role: Role(parts[2]), Name: parts[3]}
	body, err := base64.RawURLEncoding.DecodeString(parts[4])
	hasValidNames := fleet.CheckName(t.Site) == nil && (t.Name == "" || fleet.CheckName(t.Name) == nil)
	if err != nil || len(body) != bodySize || !hasValidNames || t.Role != RoleAgent && t.Role != RoleController {
		return Token{}, RejectionError("the join token is damaged or cut short: copy all of it")
	}
	t.pinnedCA, body = KeyID(hex.EncodeToString(body[:keyIDSize])), body[keyIDSize:]
	t.nonce, body = body[:nonceSize], body[nonceSize:]
	t.Expires, t.mac = time.UnixMilli(int64(binary.BigEndian.Uint64(body))), body[8:]
	return t, nil
}

// ClientTLS returns a config that proves possession of key, and accepts only the controller whose CA
// issued the token, so that the token is never sent to another server.
func (t Token) ClientTLS(key *ecdsa.PrivateKey) (*tls.Config, error) {
	template := &x509.Certificate{NotAfter: t.Expires}
	selfSigned, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, fmt.Errorf("sign a request to join: %w", err)
	}
	config := newBaseTLS()
	config.Certificates = []tls.Certificate{{Certificate: [][]byte{selfSigned}, PrivateKey: key}}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		chain := state.PeerCertificates
		pinned := slices.IndexFunc(chain, func(cert *x509.Certificate) bool { return KeyOf(cert) == t.pinnedCA })
		if pinned < 1 {
			return errors.New("the token was made for another controller than the one at this address")
		}
		if err := verifyChain(chain, newCertPool(chain[pinned:pinned+1])); err != nil {
			return fmt.Errorf("check the controller's certificate: %w", err)
		}
		return ControllerOf(t.Site).Only(PeerOf(state))
	}
	return config, nil
}

// ID returns the token's unique identifier, which is not secret.
func (t Token) ID() string { return hex.EncodeToString(t.nonce) }

// VerifyToken checks that this authority issued the token in text, which may since have expired or been
// used.
func (a *Authority) VerifyToken(text string) error {
	token, err := ParseToken(text)
	if err != nil {
		return err
	}
	a.mu.RLock()
	defer a.mu.RUnlock()
	isIssuer := func(s signer) bool { return hmac.Equal(token.mac, token.computeMAC(s, a.restore.Time)) }
	if !slices.ContainsFunc(a.state.Signers, isIssuer) {
		return RejectionError("the token was not issued by this site's current CA, or predates a restore: create a new one")
	}
	return nil
}
