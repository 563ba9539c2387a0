package site

import (
	"context"
	"crypto/x509"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/pki"
	"panacea/internal/pki/pkitest"
	"panacea/internal/testutil"
	"panacea/internal/wire"
)

const token = "the-read-only-token"

var discardLogger = slog.New(slog.DiscardHandler)

type testSite struct {
	*Controller
	t         *testing.T
	authority pkitest.Authority
}

func startSite(t *testing.T) testSite {
	t.Parallel()
	authority := pkitest.Site(t, "paris")
	c, err := StartController(ControllerOptions{
		Agents: config.Agents{Listen: "127.0.0.1:0"}, DataDir: t.TempDir(), Identity: authority.Controller(),
		Logger: discardLogger,
		Tokens: func() []string { return []string{token} },
	})
	testutil.Must(t, err)
	t.Cleanup(func() { c.Close() })
	return testSite{c, t, authority}
}

func (s testSite) startAgent(name string, instances ...config.Instance) *Agent {
	seeds := []string{s.Addr()}
	a := NewAgent(config.Agent{
		Name: name, DataDir: s.t.TempDir(), Controller: seeds[0], Overlay: config.Overlay{Seeds: seeds}, Instances: instances,
	}, discardLogger)
	identity := s.authority.Agent(name)
	s.t.Cleanup(a.Start(func(context.Context) (*pki.Identity, error) { return identity, nil }))
	s.waitUntil(name+" to join", func() bool { return a.memberWithRoute() != nil })
	return a
}

func (s testSite) waitUntil(description string, isDone func() bool) {
	s.t.Helper()
	testutil.WaitUntil(s.t, time.Minute, description, isDone)
}

func (s testSite) roots() *x509.CertPool {
	roots := x509.NewCertPool()
	for _, der := range s.authority.Controller().Grant().Trust.Roots {
		root, _ := x509.ParseCertificate(der)
		roots.AddCert(root)
	}
	return roots
}

func TestFetchState_RequiresAuthorizationWithControllerDown(t *testing.T) {
	s := startSite(t)
	a := s.startAgent("a")
	a.PublishReport(wire.Report{Instances: []wire.Instance{{Name: "web", Pool: "web", Phase: wire.Running}}})
	s.Share([]Pool{{Name: "web", Desired: 1}}, Intents{"a": {"web": {State: fleet.Active}}})
	m := a.member.Load()
	s.waitUntil("the state to propagate", func() bool { return len(m.buildState().Intents) > 0 })
	s.Close()
	s.waitUntil("the controller to become unreachable", func() bool { return !m.buildState().ControllerUp })

	other := pkitest.Site(t, "paris")
	for name, c := range map[string]struct {
		Reader
		allowed bool
	}{
		"a member":              {Reader{Identity: s.authority.Agent("b")}, true},
		"a token":               {Reader{Token: token, Roots: s.roots()}, true},
		"a wrong token":         {Reader{Token: "wrong", Roots: s.roots()}, false},
		"a token with no CA":    {Reader{Token: token, Roots: x509.NewCertPool()}, false},
		"another site's member": {Reader{Identity: other.Agent("b")}, false},
	} {
		state, err := c.FetchFromAny(t.Context(), Contacts{Self: s.Addr(), Neighbors: []string{m.Addr()}})
		isComplete := state.Intents["a"]["web"].State == fleet.Active && len(state.Agents["a"].Instances) == 1
		if (err == nil) != c.allowed || c.allowed && !isComplete {
			t.Errorf("%s got %+v, %v", name, state, err)
		}
	}
}

func TestAgent_SetsAvoidWhenFailingOrRebooting(t *testing.T) {
	s := startSite(t)
	s.startAgent("restarts")
	s.startAgent("reboots", config.Instance{Reboot: new(config.Reboot)})
	for _, c := range []struct {
		intent   Intent
		expected []string
	}{
		{Intent{State: fleet.Active, Failing: true}, []string{"reboots", "restarts"}},
		{Intent{State: fleet.Draining}, []string{"reboots"}},
		{Intent{State: fleet.Standby}, nil},
	} {
		s.Share(nil, Intents{"restarts": {"web": c.intent}, "reboots": {"web": c.intent}})
		s.waitUntil("avoiding only "+strings.Join(c.expected, " and "), func() bool {
			var avoided []string
			for _, m := range s.Members() {
				if m.Avoid {
					avoided = append(avoided, m.Name)
				}
			}
			return slices.Equal(avoided, c.expected)
		})
	}
}

func TestDialer_TunnelsNewAgentThroughSeed(t *testing.T) {
	s := startSite(t)
	seed := s.startAgent("a").member.Load().Addr()
	go func() {
		if conn, err := s.AgentServer.Accept(); err == nil {
			_, _ = io.WriteString(conn, "hub")
			conn.Close()
		}
	}()
	newAgent := NewAgent(config.Agent{Controller: seed, Overlay: config.Overlay{Seeds: []string{seed}}}, discardLogger)
	conn, err := newAgent.Dialer()(t.Context())
	testutil.Must(t, err)
	defer conn.Close()
	if got, _ := io.ReadAll(conn); string(got) != "hub" {
		t.Errorf("read %q", got)
	}
}

func TestReadContacts_AcceptsOnlyVersion1(t *testing.T) {
	if c, err := ReadContacts("testdata"); err != nil || c.Self != "127.0.0.1:7402" || len(c.Neighbors) != 2 {
		t.Errorf("read %+v, %v", c, err)
	}
	for text, expected := range map[string]string{`{"version":2}`: "upgrade", `{"vers`: "corrupt"} {
		dir := t.TempDir()
		testutil.Must(t, os.WriteFile(filepath.Join(dir, contactsFile), []byte(text), 0o600))
		if _, err := ReadContacts(dir); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}
