package pki_test

import (
	"crypto/x509"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"panacea/internal/pki"
	"panacea/internal/pki/pkitest"
	"panacea/internal/testutil"
)

var rewrite = flag.Bool("rewrite", false, "make the fixture of the current format; only for a new version")

// The fixtureDir's keys protect nothing, and its certificates are dated at synctest's start time.
const fixtureDir = "testdata/v1"

func parseChain(t *testing.T, id *pki.Identity) (chain []*x509.Certificate) {
	for _, der := range id.Grant().Chain {
		cert, err := x509.ParseCertificate(der)
		testutil.Must(t, err)
		chain = append(chain, cert)
	}
	return chain
}

func assertRejected(t *testing.T, err error, reason string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), reason) {
		t.Errorf("got %v, expected an error containing %q", err, reason)
	}
}

func TestRenew_AcceptsExpiredCertificateWithinGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := pkitest.Site(t, "main")
		prompt, late := parseChain(t, site.Agent("prompt")), parseChain(t, site.Agent("late"))
		time.Sleep(pki.DefaultLifetime + pki.RenewalGrace - time.Minute)
		_, err := site.Controller().Verify(prompt)
		assertRejected(t, err, "expired")
		_, err = site.Renew(prompt[0])
		testutil.Must(t, err)
		time.Sleep(2 * time.Minute)
		_, err = site.Renew(late[0])
		assertRejected(t, err, "panaceactl token --name late")
	})
}

func TestRevoke_PersistsUntilAllCertificatesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := pkitest.Site(t, "main")
		long := parseChain(t, site.Agent("vm"))
		site.Lifetime = time.Hour
		for range 2 {
			_, err := site.Renew(long[0])
			testutil.Must(t, err)
		}
		testutil.Must(t, site.Revoke("vm"))
		time.Sleep(pki.DefaultLifetime - time.Hour)
		_, err := site.Agent("other").Verify(long)
		assertRejected(t, err, "revoked")

		time.Sleep(3 * time.Hour)
		site.Agent("next")
		testutil.Must(t, site.Revoke("next"))
		if site.Revoked("vm") || !site.Revoked("next") {
			t.Error("a revoked agent should be remembered until its certificates expire, and no longer")
		}
		_, err = site.Renew(long[0])
		assertRejected(t, err, "has not joined")
	})
}

func TestRotate_TrustsBothCAsUntilRetire(t *testing.T) {
	site := pkitest.Site(t, "main")
	controller, old, token := site.Controller(), site.Agent("old"), site.Token()
	testutil.Must(t, site.Rotate())
	fresh := site.Agent("fresh")
	for _, pair := range [][2]*pki.Identity{{old, fresh}, {fresh, old}, {old, controller}, {controller, old}} {
		_, err := pair[0].Verify(parseChain(t, pair[1]))
		testutil.Must(t, err)
	}
	testutil.Must(t, site.VerifyToken(token))
	testutil.Must(t, site.Retire())
	_, err := controller.Verify(parseChain(t, old))
	assertRejected(t, err, "unknown authority")
	assertRejected(t, site.VerifyToken(token), "current CA")

	for missed := 1; missed <= 6; missed++ {
		if _, err := old.Verify(parseChain(t, controller)); (err == nil) != (missed <= 5) {
			t.Errorf("after %d missed rotations: %v", missed, err)
		}
		testutil.Must(t, errors.Join(site.Rotate(), site.Retire()))
	}
}

func writeFixture(t *testing.T) {
	testutil.Must(t, os.RemoveAll(fixtureDir))
	authority, err := pki.CreateOrOpen(filepath.Join(fixtureDir, "pki"), "main")
	testutil.Must(t, err)
	site := pkitest.Wrap(t, authority)
	credentials, err := pki.OpenCredentialStore(fixtureDir)
	testutil.Must(t, err)
	key, err := credentials.JoinKey()
	testutil.Must(t, err)
	testutil.Must(t, credentials.CompleteJoin(site.Grant("vm", key)))
	site.Agent("gone")
	testutil.Must(t, errors.Join(site.Revoke("gone"), site.Rotate()))
}

func TestOpen_Format1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if *rewrite {
			writeFixture(t)
		}
		authority, err := pki.Open(filepath.Join(fixtureDir, "pki"))
		testutil.Must(t, err)
		credentials, err := pki.OpenCredentialStore(fixtureDir)
		testutil.Must(t, err)
		controller, err := authority.Identity()
		testutil.Must(t, err)
		chain := parseChain(t, credentials.Identity())
		_, err = controller.Verify(chain)
		testutil.Must(t, errors.Join(err, authority.Enrolled(chain[0])))
		if len(authority.CAs()) != 2 || len(authority.Agents()) != 1 || !authority.Revoked("gone") ||
			len(authority.Trust().Revoked) != 1 {
			t.Errorf("CAs %v, agents %v", authority.CAs(), authority.Agents())
		}
	})
}

func FuzzToken(f *testing.F) {
	site := pkitest.Site(f, "main")
	validToken := site.Token()
	expected, err := pki.ParseToken(validToken)
	testutil.Must(f, err)
	f.Add(validToken)
	f.Add("\ufeff" + validToken + "\r\n")
	f.Add(strings.Replace(validToken, ".agent..", ".controller.x.", 1))
	f.Fuzz(func(t *testing.T, text string) {
		actual, _ := pki.ParseToken(text)
		if site.VerifyToken(text) == nil && (actual.ID() != expected.ID() || actual.Role != expected.Role ||
			actual.Name != expected.Name || !actual.Expires.Equal(expected.Expires)) {
			t.Errorf("%q was accepted as valid", text)
		}
	})
}

func FuzzFiles(f *testing.F) {
	for _, name := range []string{"identity.json", "pki/authority.json", "pki/members/agent.gone.json"} {
		if data, err := os.ReadFile(filepath.Join(fixtureDir, name)); err == nil {
			f.Add(data)
		}
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, name := range []string{"identity.json", "authority.json"} {
			testutil.Must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		}
		if credentials, err := pki.OpenCredentialStore(dir); err == nil && credentials.Identity() != nil &&
			credentials.Identity().Expires().IsZero() {
			t.Error("an identity has no certificate")
		}
		if authority, err := pki.Open(dir); err == nil && len(authority.CAs()) == 0 {
			t.Error("an authority has no CA")
		}
	})
}
