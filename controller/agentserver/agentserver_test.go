package agentserver

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"panacea/internal/agentclient"
	"panacea/internal/config"
	"panacea/internal/pki"
	"panacea/internal/pki/pkitest"
	"panacea/internal/testutil"
	"panacea/internal/wire"
)

const waitTimeout = 30 * time.Second

// testSite is a Server and the last report that it received from each agent.
type testSite struct {
	pkitest.Authority
	t      *testing.T
	server *Server
	link   config.Link

	mu   sync.Mutex
	last map[string]wire.Report
}

func newTestSite(t *testing.T) *testSite {
	s := &testSite{Authority: pkitest.Site(t, "paris"), t: t, last: map[string]wire.Report{}}
	s.startServer(config.Agents{Listen: "127.0.0.1:0"})
	return s
}

func (s *testSite) startServer(agents config.Agents) {
	h, err := Start(Options{Config: agents, Authority: s.Authority.Authority, OnReport: func(agent string, r wire.Report) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.last[agent] = r
	}})
	testutil.Must(s.t, err)
	s.t.Cleanup(func() { h.Close() })
	s.server, s.link = h, config.Link{NATS: agents.NATS}
	if agents.Listen != "" {
		s.link.Controller = h.Addr().String()
	}
}

func (s *testSite) lastReport(agent string) wire.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last[agent]
}

type testAgent struct {
	*agentclient.Link
	name     string
	commands chan wire.Command
	seq      uint64
}

func (s *testSite) openAgent(options agentclient.Options) *testAgent {
	a := &testAgent{name: options.Name, commands: make(chan wire.Command, 16)}
	options.Config.Controller, options.Config.NATS = s.link.Controller, s.link.NATS
	options.OnCommand = func(o wire.Command) { a.commands <- o }
	var err error
	a.Link, err = agentclient.Open(options)
	testutil.Must(s.t, err)
	s.t.Cleanup(func() { a.Close() })
	return a
}

func (s *testSite) startAgent(name, dir, token string) *testAgent {
	return s.openAgent(agentclient.Options{Name: name, Dir: dir, Config: config.Link{Token: token}})
}

// assertRoundTrip fails unless a new report reaches the server and a command reaches the agent.
func (s *testSite) assertRoundTrip(a *testAgent) {
	s.t.Helper()
	a.seq++
	expected := wire.Report{Session: time.Now().Format("150405.000000000"), Seq: a.seq}
	testutil.WaitUntil(s.t, waitTimeout, "a report from "+a.name, func() bool {
		a.Publish(expected)
		actual := s.lastReport(a.name)
		return actual.Session == expected.Session && actual.Seq == expected.Seq
	})
	command := wire.Command{Instance: "web", Action: wire.Restart}
	testutil.Must(s.t, s.server.Send(a.name, command))
	if actual := <-a.commands; actual != command {
		s.t.Fatalf("command = %+v", actual)
	}
}

func (a *testAgent) waitForProblem(t *testing.T, expected string) {
	t.Helper()
	defer func() { t.Logf("%s: %+v", a.name, a.Status()) }()
	testutil.WaitUntil(t, waitTimeout, expected, func() bool { return strings.Contains(a.Status().Problem, expected) })
}

func TestJoin_PersistsAcrossRestarts(t *testing.T) {
	s, dir := newTestSite(t), t.TempDir()
	a := s.startAgent("vm1", dir, s.Token())
	s.assertRoundTrip(a)
	a.Publish(wire.Report{Leaving: true})
	a.Close()
	testutil.WaitUntil(t, waitTimeout, "the last report", func() bool { return s.lastReport("vm1").Leaving })

	a = s.startAgent("vm1", dir, "")
	s.assertRoundTrip(a)
	s.server.Close()
	s.startServer(config.Agents{Listen: s.link.Controller})
	s.assertRoundTrip(a)
}

func TestJoin_ErrorsNameTheCause(t *testing.T) {
	s, dir := newTestSite(t), t.TempDir()
	token := s.Token()
	first := s.startAgent("vm1", dir, token)
	s.assertRoundTrip(first)
	s.startAgent("vm2", t.TempDir(), token).waitForProblem(t, "already used by vm1")
	s.startAgent("vm1", t.TempDir(), s.Token()).waitForProblem(t, "another agent has joined as vm1")
	s.startAgent("vm1", dir, "").waitForProblem(t, "is a clone")
	s.startAgent("vm3", dir, "").waitForProblem(t, "is that of vm1, not vm3")
	s.startAgent("vm4", t.TempDir(), "").waitForProblem(t, "there is no token")
	s.startAgent("vm5", t.TempDir(), token[:len(token)-4]).waitForProblem(t, "cut short")
	s.startAgent("vm6", t.TempDir(), pkitest.Site(t, "paris").Token()).waitForProblem(t, "made for another controller")
	s.assertRoundTrip(first)
}

func TestRevoke_RequiresNewToken(t *testing.T) {
	s, file := newTestSite(t), filepath.Join(t.TempDir(), "token")
	testutil.Must(t, os.WriteFile(file, []byte(s.Token()+"\r\n"), 0o600))
	a := s.openAgent(agentclient.Options{Name: "vm1", Dir: t.TempDir(), Config: config.Link{TokenFile: file}})
	otherAgent := s.startAgent("vm2", t.TempDir(), s.Token())
	s.assertRoundTrip(a)
	s.assertRoundTrip(otherAgent)

	testutil.Must(t, s.server.Revoke("vm1"))
	a.waitForProblem(t, "revoked")
	id, err := otherAgent.Identity(t.Context())
	testutil.Must(t, err)
	testutil.WaitUntil(t, waitTimeout, "the revocation to reach another agent", func() bool {
		return len(id.Grant().Trust.Revoked) == 1
	})

	testutil.Must(t, os.WriteFile(file, []byte(s.Token()), 0o600))
	s.assertRoundTrip(a)
}

func TestBroker_RestrictsAgentToOwnSubjects(t *testing.T) {
	s := newTestSite(t)
	s.assertRoundTrip(s.startAgent("other", t.TempDir(), s.Token()))
	before := s.lastReport("other")
	s.server.mu.Lock()
	s.server.agents["vm1"] = &agentConn{ticket: "ticket"}
	s.server.mu.Unlock()

	if s.server.isValidTicket("other", "ticket") || s.server.isValidTicket("vm1", "") {
		t.Fatal("one agent's ticket worked for another")
	}
	denied := make(chan error, 2)
	nc, err := nats.Connect("", nats.InProcessServer(s.server.broker.server), nats.UserInfo("vm1", "ticket"),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { denied <- err }))
	testutil.Must(t, err)
	defer nc.Close()
	_, err = nc.SubscribeSync(agentclient.CommandSubject + "other")
	testutil.Must(t, err)
	testutil.Must(t, nc.Publish(agentclient.ReportSubject+"other", []byte(`{"seq":99}`)))
	testutil.Must(t, nc.Publish(agentclient.ReportSubject+"vm1", []byte(`{"seq":7}`)))
	testutil.WaitUntil(t, waitTimeout, "its own report", func() bool { return s.lastReport("vm1").Seq == 7 })
	for range 2 {
		if err := <-denied; !strings.Contains(err.Error(), "Permissions Violation") {
			t.Error(err)
		}
	}
	if s.lastReport("other").Seq != before.Seq {
		t.Error("a report was attributed to another agent")
	}
}

func TestRotation_KeepsConnectedAndOfflineAgents(t *testing.T) {
	s, lateDir := newTestSite(t), t.TempDir()
	a, late := s.startAgent("vm1", t.TempDir(), s.Token()), s.startAgent("late", lateDir, s.Token())
	s.assertRoundTrip(a)
	s.assertRoundTrip(late)
	late.Close()
	connection := s.server.findConn("vm1")
	for generation := 2; generation <= 3; generation++ {
		token := s.Token()
		testutil.Must(t, s.Rotate())
		s.assertRoundTrip(s.startAgent("new"+string(rune('0'+generation)), t.TempDir(), token))
		testutil.WaitUntil(t, waitTimeout, "a renewal", func() bool {
			all := s.Agents()
			return all[len(all)-1].Generation == generation
		})
		testutil.Must(t, s.Retire())
	}
	s.assertRoundTrip(a)
	if s.server.findConn("vm1") != connection {
		t.Error("the rotation closed a connection")
	}
	s.assertRoundTrip(s.startAgent("late", lateDir, ""))
}

func TestExternalNATS_CarriesOnlyCiphertext(t *testing.T) {
	cluster, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: -1, NoSigs: true, NoLog: true, Username: "u", Password: "p",
	})
	testutil.Must(t, err)
	cluster.Start()
	t.Cleanup(cluster.Shutdown)
	testutil.WaitUntil(t, waitTimeout, "NATS", func() bool { return cluster.ReadyForConnections(time.Second) })
	url := "nats://u:p@" + cluster.Addr().String()
	observer, err := nats.Connect(url)
	testutil.Must(t, err)
	defer observer.Close()
	seen := make(chan *nats.Msg, 4096)
	_, err = observer.ChanSubscribe(">", seen)
	testutil.Must(t, err)
	testutil.Must(t, observer.Flush())

	s, agents := newTestSite(t), config.Agents{NATS: &config.NATS{URLs: []string{url}}}
	s.server.Close()
	s.startServer(agents)
	a := s.startAgent("vm1", t.TempDir(), s.Token())
	s.assertRoundTrip(a)
	s.server.Close()
	s.startServer(agents)
	s.assertRoundTrip(a)

	testutil.Must(t, observer.Flush())
	if len(seen) == 0 {
		t.Fatal("nothing crossed the cluster")
	}
	for range len(seen) {
		if m := <-seen; strings.Contains(string(m.Data), "session") || strings.Contains(string(m.Data), "panacea1") {
			t.Fatalf("plain text on %s", m.Subject)
		}
	}
}

// fakeNetwork is an in-memory network that can delay all data, as a partition does.
type fakeNetwork struct {
	mu     sync.Mutex
	healed chan struct{}
}

func (c *fakeNetwork) partition() (heal func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.healed = make(chan struct{})
	return sync.OnceFunc(func() { close(c.healed) })
}

func (c *fakeNetwork) forwardData(to, from net.Conn) {
	queue := make(chan []byte, 1024)
	go func() {
		defer to.Close()
		for data := range queue {
			c.mu.Lock()
			healed := c.healed
			c.mu.Unlock()
			if healed != nil {
				<-healed
			}
			_, _ = to.Write(data)
		}
	}()
	defer close(queue)
	for {
		buffer := make([]byte, 4096)
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		queue <- buffer[:n]
	}
}

func (c *fakeNetwork) dial(h *Server) agentclient.DialFunc {
	return func(context.Context) (net.Conn, error) {
		agentEnd, left := net.Pipe()
		right, serverEnd := net.Pipe()
		go c.forwardData(left, right)
		go c.forwardData(right, left)
		go h.ServeConn(serverEnd)
		return agentEnd, nil
	}
}

func newInMemorySite(t *testing.T, lifetime time.Duration) (*testSite, *fakeNetwork, agentclient.Options) {
	s := &testSite{Authority: pkitest.Site(t, "paris"), t: t, last: map[string]wire.Report{}}
	s.Lifetime = lifetime
	s.startServer(config.Agents{})
	c := new(fakeNetwork)
	return s, c, agentclient.Options{
		Name: "vm1", Dir: t.TempDir(), Config: config.Link{Token: s.Token()}, Dial: c.dial(s.server),
	}
}

// runInBubble keeps the timers that nats.go pools from crossing the synctest bubble's boundary, which is
// fatal. Two garbage collections empty a sync.Pool.
func runInBubble(t *testing.T, test func(*testing.T)) {
	emptyPools := func() {
		runtime.GC()
		runtime.GC()
	}
	emptyPools()
	defer emptyPools()
	synctest.Test(t, test)
}

func TestPartition_IsDetectedAndDropsStaleMessages(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		s, c, options := newInMemorySite(t, pki.DefaultLifetime)
		a := s.openAgent(options)
		s.assertRoundTrip(a)
		heal := c.partition()
		defer heal()
		a.Publish(wire.Report{Seq: 99})
		testutil.Must(t, s.server.Send("vm1", wire.Command{Action: wire.Stop}))
		time.Sleep(agentclient.SilenceTimeout + time.Millisecond)
		if a.Status().Connected || s.server.Connected("vm1") {
			t.Fatal("the loss went unnoticed")
		}
		a.Publish(wire.Report{Seq: 99})
		time.Sleep(time.Minute)
		heal()
		time.Sleep(5 * time.Second)
		if s.lastReport("vm1").Seq == 99 || len(a.commands) > 0 {
			t.Fatal("a stale message arrived")
		}
		s.assertRoundTrip(a)
	})
}

func TestCertificate_IsRenewedBeforeAndAfterExpiry(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		s, _, options := newInMemorySite(t, time.Minute)
		a := s.openAgent(options)
		id, err := a.Identity(t.Context())
		testutil.Must(t, err)
		for range 15 {
			time.Sleep(10 * time.Second)
			if time.Until(id.Expires()) < 20*time.Second {
				t.Fatalf("only %s left", time.Until(id.Expires()))
			}
		}
		a.Close()
		time.Sleep(time.Hour)
		options.Config.Token = ""
		s.assertRoundTrip(s.openAgent(options))
	})
}
