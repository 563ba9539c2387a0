package agentserver

import (
	"os"
	"path/filepath"
	"testing"

	"panacea/internal/config"
	"panacea/internal/pki"
	"panacea/internal/pki/pkitest"
	"panacea/internal/testutil"
	"panacea/internal/wire"
)

func TestRestore_ReadmitsOnlyUnrevokedAgents(t *testing.T) {
	t.Parallel()
	authorityDir, backupDir, agentsDir := t.TempDir(), t.TempDir(), t.TempDir()
	s := &testSite{Authority: pkitest.Open(t, authorityDir, "paris"), t: t, last: map[string]wire.Report{}}
	s.startServer(config.Agents{Listen: "127.0.0.1:0"})
	tokens, agents := map[string]string{}, map[string]*testAgent{}
	startAgent := func(name string) { agents[name] = s.startAgent(name, filepath.Join(agentsDir, name), tokens[name]) }
	joinAgent := func(name string) {
		tokens[name] = s.Token()
		startAgent(name)
		s.assertRoundTrip(agents[name])
	}
	joinAgent("old-revoked")
	testutil.Must(t, os.CopyFS(backupDir, os.DirFS(authorityDir)))
	joinAgent("new-revoked")
	joinAgent("new")
	testutil.Must(t, s.server.Revoke("old-revoked"))
	testutil.Must(t, s.server.Revoke("new-revoked"))
	identity, err := agents["new"].Identity(t.Context())
	testutil.Must(t, err)
	testutil.WaitUntil(t, waitTimeout, "both revocations", func() bool { return len(identity.Grant().Trust.Revoked) == 2 })
	for _, a := range agents {
		testutil.Must(t, a.Close())
	}
	testutil.Must(t, s.server.Close())

	s.Authority = pkitest.Open(t, backupDir, "paris")
	testutil.Must(t, s.MarkRestored())
	s.startServer(config.Agents{Listen: "127.0.0.1:0"})
	// The revoked agents connect first, and their tokens have not expired.
	for _, name := range []string{"old-revoked", "new-revoked", "new"} {
		startAgent(name)
	}
	s.assertRoundTrip(agents["new"])
	agents["old-revoked"].waitForProblem(t, "predates a restore")
	agents["new-revoked"].waitForProblem(t, "predates a restore")
	reopened := pkitest.Open(t, backupDir, "paris")
	if members := reopened.Agents(); len(members) != 1 || members[0].Name != "new" || members[0].Generation != 1 {
		t.Errorf("members %+v, expected only new", members)
	}
	if revoked := reopened.Trust().Revoked; len(revoked) != 2 || reopened.NeedsRevocations() {
		t.Errorf("revoked keys %v, NeedsRevocations %t", revoked, reopened.NeedsRevocations())
	}
}

func TestMergeRevocations_RejectsAlteredList(t *testing.T) {
	authority := pkitest.Site(t, "paris")
	authority.Agent("kept")
	authority.Agent("revoked")
	testutil.Must(t, authority.Revoke("revoked"))
	list := authority.Trust()
	list.Revoked = []pki.KeyID{authority.Agents()[0].Key}
	if _, err := authority.MergeRevocations(list); err == nil || authority.Revoked("kept") {
		t.Errorf("an altered list was accepted: %v", err)
	}
}
