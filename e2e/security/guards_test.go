//go:build e2e

package security_test

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/agentclient"
	"panacea/internal/lab"
	"panacea/internal/pki"
	"panacea/internal/pki/pkitest"
)

// A fixture is a site with every authenticated listener enabled, one agent, and a load.
type fixture struct {
	*harness.Site
	h                           *harness.Harness
	overlay, agentPort, sites   string
	operator, reader, joinToken string
	member, revoked, foreign    *pki.Identity
}

func TestGuards(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	g, listen := &fixture{h: h, overlay: h.AllocateAddress(), agentPort: h.AllocateAddress()}, h.AllocateAddress()
	g.Site, g.sites = h.StartFederatedSite("main", fmt.Sprintf("overlay: {listen: %q}\npools: [{name: web, listen: %q}]",
		g.overlay, listen))
	g.operator, g.reader = readFile(h, g.DataDir, api.OperatorTokenFile), readFile(h, g.DataDir, api.ReadOnlyTokenFile)
	g.joinToken = g.MustRunCtl("token")
	startAgent(h, "vm", fmt.Sprintf("controller: %q\ntoken: %s\noverlay: {listen: %q}\n%s",
		g.Agents, g.joinToken, g.agentPort, formatInstances(h, 2)))
	g.WaitUntilSettled("web")
	g.member, g.revoked, g.foreign = g.enrollAgent("member"), g.enrollAgent("revoked"), pkitest.Site(t, "main").Agent("vm")
	g.MustRunCtl("agents", "revoke", "revoked")
	g.limitMemory()
	traffic := h.StartLoad(lab.Load{URL: "http://" + listen + "/", Rate: lab.Steady(20)})

	for _, check := range []func(*testing.T){
		g.checkAPI, g.checkAgentsPort, g.checkImpersonation, g.checkOverlays, g.checkSitesPort, g.checkTextEscaping,
		g.checkSizeLimits, g.checkSecrets,
	} {
		check(t)
	}
	h.AssertNoFailedRequests(traffic)
	if pool := g.Pool("web"); pool.Rejuvenations > 0 || !findAgent(g.Site, "vm").Connected {
		t.Errorf("expected no rejuvenation and a connected agent: %+v", pool)
	}
}

func (g *fixture) sendRequest(method, path, body string, headers ...string) *http.Response {
	g.h.T.Helper()
	request, err := http.NewRequest(method, "http://"+g.API+path, strings.NewReader(body))
	g.h.Must(err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	g.h.Must(err)
	response.Body.Close()
	return response
}

// checkAPI tries every path in the API's own description.
func (g *fixture) checkAPI(t *testing.T) {
	var description struct {
		Paths map[string]map[string]json.RawMessage
	}
	g.h.Must(json.Unmarshal([]byte(readFile(g.h, "../../docs/reference/openapi.json")), &description))
	if len(description.Paths) < 20 {
		t.Fatalf("the description has only %d paths", len(description.Paths))
	}
	for path, methods := range description.Paths {
		for method := range methods {
			method = strings.ToUpper(method)
			if path == "/healthz" || path == "/readyz" {
				continue
			}
			for description, headers := range map[string][]string{
				"no token":       nil,
				"a wrong token":  {"Authorization", "Bearer " + strings.ToLower(g.operator)},
				"a join token":   {"Authorization", "Bearer " + g.joinToken},
				"another origin": {"Origin", "https://other.example", "Content-Type", "text/plain", "Cookie", "token=" + g.operator},
			} {
				got := g.sendRequest(method, path+"?token="+g.operator, "{}", headers...)
				if got.StatusCode != http.StatusUnauthorized {
					t.Errorf("%s %s with %s: %s", method, path, description, got.Status)
				}
			}
			got := g.sendRequest(method, path, "{}", "Authorization", "Bearer "+g.reader)
			if (got.StatusCode == http.StatusForbidden) != (method != http.MethodGet) {
				t.Errorf("%s %s with the read-only token: %s", method, path, got.Status)
			}
			preflight := g.sendRequest(http.MethodOptions, path, "", "Origin", "https://other.example",
				"Access-Control-Request-Method", method)
			if preflight.Header.Get("Access-Control-Allow-Origin") != "" {
				t.Errorf("%s allows cross-origin requests", path)
			}
		}
	}
}

// newClientTLSConfig presents id's certificate, if id is not nil. It skips server verification, because the
// test starts all the servers.
func newClientTLSConfig(id *pki.Identity, protocols ...string) *tls.Config {
	config := &tls.Config{InsecureSkipVerify: true, NextProtos: protocols}
	if id != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return id.Certificate() }
	}
	return config
}

func (g *fixture) dial(address string, id *pki.Identity, protocols ...string) *tls.Conn {
	g.h.T.Helper()
	return g.dialWith(address, newClientTLSConfig(id, protocols...))
}

func (g *fixture) dialWith(address string, config *tls.Config) *tls.Conn {
	g.h.T.Helper()
	raw, err := net.Dial("tcp", address)
	g.h.Must(err)
	g.h.T.Cleanup(func() { raw.Close() })
	g.h.Must(raw.SetDeadline(time.Now().Add(harness.DefaultTimeout)))
	return tls.Client(raw, config)
}

func sendHello(conn net.Conn, hello agentclient.Hello) agentclient.Welcome {
	hello.Version = agentclient.Version
	_ = agentclient.WriteFrame(conn, hello) // the read below reports a rejection
	welcome, err := agentclient.ReadFrame[agentclient.Welcome](conn, agentclient.MaxMessage)
	if err != nil {
		welcome.Problem = err.Error()
	}
	return welcome
}

func (g *fixture) enrollAgent(name string) *pki.Identity {
	text := g.MustRunCtl("token")
	token, err := pki.ParseToken(text)
	g.h.Must(err)
	key, err := pki.NewKey()
	g.h.Must(err)
	config, err := token.ClientTLS(key)
	g.h.Must(err)
	welcome := sendHello(g.dialWith(g.Agents, config), agentclient.Hello{Purpose: agentclient.Join, Name: name, Token: text})
	if welcome.Grant == nil {
		g.h.T.Fatal(welcome.Problem)
	}
	id, err := pki.NewIdentity(key, *welcome.Grant)
	g.h.Must(err)
	return id
}

func (g *fixture) untrustedIdentities() map[string]*pki.Identity {
	return map[string]*pki.Identity{"no certificate": nil, "a revoked certificate": g.revoked, "a foreign certificate": g.foreign}
}

// createInvalidTokens returns invalid join tokens, keyed by a substring of the expected error.
func (g *fixture) createInvalidTokens(t *testing.T, used string, own,
	other api.Endpoint[api.Invitation, api.JoinToken]) map[string]string {
	return map[string]string{
		"not a join token": g.operator,
		"already used":     used,
		"expired":          harness.Call(g.Site, own, api.Invitation{Seconds: 1e-6}).Token,
		"admits the role":  harness.Call(g.Site, other, api.Invitation{}).Token,
		"for the name":     harness.Call(g.Site, own, api.Invitation{Name: "another"}).Token,
		"not issued by":    pkitest.Site(t, "main").Token(),
	}
}

func (g *fixture) checkAgentsPort(t *testing.T) {
	tokens := g.createInvalidTokens(t, g.joinToken, api.InviteAgent, api.InviteSite)
	for route, open := range map[string]func(*pki.Identity) net.Conn{
		"directly": func(id *pki.Identity) net.Conn { return g.dial(g.Agents, id) },
		"through an agent": func(id *pki.Identity) net.Conn {
			return tls.Client(g.dial(g.agentPort, nil, "panacea-join/1"), newClientTLSConfig(id))
		},
	} {
		g.h.WaitUntil(harness.DefaultTimeout, "a member to renew "+route, func() bool {
			return sendHello(open(g.member), agentclient.Hello{Purpose: agentclient.Renew}).Grant != nil
		})
		for description, id := range g.untrustedIdentities() {
			for _, purpose := range []agentclient.Purpose{agentclient.Attach, agentclient.Renew} {
				w := sendHello(open(id), agentclient.Hello{Purpose: purpose, Name: "vm"})
				if w.Problem == "" || w.Grant != nil || w.Ticket != "" {
					t.Errorf("%s could %s %s", description, purpose, route)
				}
			}
		}
		for reason, token := range tokens {
			w := sendHello(open(g.foreign), agentclient.Hello{Purpose: agentclient.Join, Name: "new", Token: token})
			if !strings.Contains(w.Problem, reason) || w.Grant != nil {
				t.Errorf("joining %s gave %q, expected %q", route, w.Problem, reason)
			}
		}
	}
	w := sendHello(g.dial(g.Agents, g.foreign),
		agentclient.Hello{Purpose: agentclient.Join, Name: "vm", Token: g.MustRunCtl("token")})
	if w.Grant != nil {
		t.Error("a token for any name took one that is in use")
	}
}

type connDialer struct{ net.Conn }

func (e connDialer) Dial(string, string) (net.Conn, error) { return e.Conn, nil }

// connectNATS connects with the certificate of the agent "member", and logs in to NATS as user.
func (g *fixture) connectNATS(user string, options ...nats.Option) (*nats.Conn, error) {
	conn := g.dial(g.Agents, g.member)
	ticket := sendHello(conn, agentclient.Hello{Purpose: agentclient.Attach, Name: user}).Ticket
	return nats.Connect("nats://controller",
		append(options, nats.SetCustomDialer(connDialer{conn}), nats.SkipHostLookup(), nats.NoReconnect(),
			nats.UserInfo(user, ticket), nats.Timeout(harness.DefaultTimeout), nats.PingInterval(agentclient.PingInterval),
			nats.MaxPingsOutstanding(60))...)
}

func (g *fixture) checkImpersonation(t *testing.T) {
	if nc, err := g.connectNATS("vm"); err == nil {
		nc.Close()
		t.Error("an agent logged in under another's name")
	}
	denied := make(chan error, 8)
	nc, err := g.connectNATS("member", nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { denied <- err }))
	g.h.Must(err)
	defer nc.Close()
	for _, subject := range []string{
		agentclient.ReportSubject + "vm", agentclient.CommandSubject + "vm", agentclient.TrustSubject + "vm",
	} {
		g.h.Must(nc.Publish(subject, []byte("{}")))
	}
	for _, subject := range []string{agentclient.CommandSubject + "vm", ">"} {
		_, err = nc.SubscribeSync(subject)
		g.h.Must(err)
	}
	g.h.WaitUntil(harness.DefaultTimeout, "five refusals", func() bool { return len(denied) == 5 })
}

// isRejectedWithAlert reports whether the server answered the handshake with an alert.
func isRejectedWithAlert(conn *tls.Conn) bool {
	defer conn.Close()
	_, _ = conn.Write([]byte(strings.Repeat("?", 32))) // the read below reports a rejection
	_, err := conn.Read(make([]byte, 1))
	return err != nil && strings.Contains(err.Error(), "remote error: tls")
}

func (g *fixture) checkOverlays(t *testing.T) {
	for listener, address := range map[string]string{
		"the controller's overlay": g.overlay, "an agent's overlay": g.agentPort, "the federation": g.sites,
	} {
		for _, protocol := range []string{"panacea-link/1", "panacea-gossip/1"} {
			for description, id := range g.untrustedIdentities() {
				g.h.WaitUntil(harness.DefaultTimeout, listener+" to refuse "+description, func() bool {
					return isRejectedWithAlert(g.dial(address, id, protocol))
				})
			}
		}
		if address == g.sites {
			g.h.WaitUntil(harness.DefaultTimeout, listener+" to refuse an agent", func() bool {
				return isRejectedWithAlert(g.dial(address, g.member, "panacea-link/1"))
			})
			continue
		}
		if isRejectedWithAlert(g.dial(address, g.member, "panacea-link/1")) {
			t.Errorf("%s refuses an agent of the site", listener)
		}
		fetchState := func(id *pki.Identity) string {
			conn := g.dial(address, id, "panacea-state/1")
			_, _ = conn.Write(make([]byte, 32)) // an invalid token proof
			reply, _ := io.ReadAll(conn)
			return string(reply)
		}
		g.h.WaitUntil(harness.DefaultTimeout, "a member to read the state", func() bool {
			return strings.Contains(fetchState(g.member), `"web"`)
		})
		for description, id := range g.untrustedIdentities() {
			if strings.Contains(fetchState(id), "web") {
				t.Errorf("%s sent its state to %s", listener, description)
			}
		}
	}
}

// callFederationAPI makes a call to the federation's port, as a site that has not joined.
func (g *fixture) callFederationAPI(path, body string) (status int, reply string) {
	conn := g.dial(g.sites, g.foreign)
	defer conn.Close()
	go fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: main\r\nContent-Length: %d\r\n\r\n%s", path, len(body), body)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	g.h.Must(err)
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func (g *fixture) checkSitesPort(t *testing.T) {
	join := func(name, token string) (int, string) {
		roots, err := json.Marshal(pkitest.Site(t, name).Trust().Roots)
		g.h.Must(err)
		return g.callFederationAPI("/v1/join", fmt.Sprintf(`{"token":%q,"member":{"name":%q,"roots":%s}}`, token, name, roots))
	}
	used := g.MustRunCtl("sites", "token")
	if status, reply := join("guest", used); status != http.StatusOK {
		t.Fatalf("a good token gave %d: %s", status, reply)
	}
	g.MustRunCtl("sites", "remove", "guest")
	for reason, token := range g.createInvalidTokens(t, used, api.InviteSite, api.InviteAgent) {
		if status, reply := join("new", token); status == http.StatusOK || !strings.Contains(reply, reason) {
			t.Errorf("joining gave %d, %q; expected %q", status, reply, reason)
		}
	}
	for _, path := range []string{"/v1/propose", "/v1/state", "/v1/report", "/v1/reports", "/v1/model"} {
		if status, _ := g.callFederationAPI(path, "{}"); status != http.StatusNotFound {
			t.Errorf("an unauthenticated call of %s gave %d", path, status)
		}
	}
	if sites := g.Sites().Sites; len(sites) != 1 {
		t.Errorf("sites = %+v", sites)
	}
}
