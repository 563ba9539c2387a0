//go:build e2e

package security_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/agentclient"
	"panacea/internal/fleet"
	"panacea/internal/pki"
	"panacea/internal/wire"
)

const unsafeText = "=1+1<script>\x1b[2J\r\nlevel=ERROR forged\u202e"

// checkTextEscaping sends markup, a formula and control characters from an agent and from an operator.
func (g *fixture) checkTextEscaping(t *testing.T) {
	nc, err := g.connectNATS("member")
	g.h.Must(err)
	defer nc.Close()
	var seq uint64
	g.h.WaitUntil(harness.DefaultTimeout, "the agent's report to be recorded", func() bool {
		sample := &fleet.Sample{Time: time.Now(), Features: map[string]float64{"=1+1": 1, "@SUM(A1)": 2}}
		sample.Use[fleet.Memory] = fleet.Use{Used: fleet.Known(1), Limit: fleet.Known(2), Source: unsafeText}
		for _, name := range []string{unsafeText, "web-1"} {
			seq++
			report, err := json.Marshal(wire.Report{Session: "s", Seq: seq, Instances: []wire.Instance{
				{Name: name, Pool: "web", Type: "=1+1", Phase: wire.Running, Problem: unsafeText, Sample: sample},
			}})
			g.h.Must(err)
			g.h.Must(nc.Publish(agentclient.ReportSubject+"member", report))
		}
		exported, _ := g.RunCtl("export", "web")
		return strings.Contains(exported, "member")
	})
	g.RunCtl("hold", "web", "--reason", unsafeText)
	g.RunCtl("hold", "vm", "--reason", "=1+1<script>")
	sendHello(g.dial(g.Agents, g.foreign), agentclient.Hello{Purpose: agentclient.Purpose(unsafeText), Name: unsafeText})
	outputs := map[string]string{"the log": g.Controller.Output()}
	for _, command := range [][]string{
		{"status"}, {"events"}, {"explain", "member"}, {"explain", unsafeText}, {"agents", "revoke", unsafeText},
		{"sites", "evacuate", unsafeText}, {"token", "--name", unsafeText},
	} {
		outputs[fmt.Sprintf("%q", command)], _ = g.RunCtl(command...)
	}
	for location, text := range outputs {
		if strings.ContainsAny(text, "\x1b\r\u202e") || strings.Contains(text, "\nlevel=ERROR forged") {
			t.Errorf("%s has control characters: %q", location, text)
		}
	}
	if !strings.Contains(outputs[`["status"]`], "=1+1<script>") {
		t.Error("the text was lost:", outputs[`["status"]`])
	}
	rows, err := csv.NewReader(strings.NewReader(g.MustRunCtl("export", "web"))).ReadAll()
	g.h.Must(err)
	for _, cell := range slices.Concat(rows...) {
		if _, err := strconv.ParseFloat(cell, 64); err != nil && strings.IndexAny(cell, "=+-@\t\r") == 0 {
			t.Errorf("a spreadsheet would run the cell %q", cell)
		}
	}
}

const memoryLimit = 512 << 20

func (g *fixture) limitMemory() {
	g.h.Must(unix.Prlimit(g.Controller.PID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryLimit, Max: memoryLimit}, nil))
}

type repeatReader byte

func (r repeatReader) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{byte(r)}, len(p))), nil
}

// checkSizeLimits sends each listener oversized input, declared as twice memoryLimit, and expects the
// connection to be closed within maxSentBytes.
func (g *fixture) checkSizeLimits(t *testing.T) {
	const declaredBytes, maxSentBytes = 2 * memoryLimit, 64 << 20
	plain := func(address string) net.Conn { return g.dial(address, nil).NetConn() }
	post := func(path, headers string) string {
		return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: main\r\n%sContent-Length: %d\r\n\r\n", path, headers, declaredBytes)
	}
	operator := "Authorization: Bearer " + g.operator + "\r\n"
	attached := func() net.Conn {
		conn := g.dial(g.Agents, g.member)
		fmt.Fprintf(conn, "CONNECT {\"user\":\"member\",\"pass\":%q}\r\n",
			sendHello(conn, agentclient.Hello{Purpose: agentclient.Attach}).Ticket)
		return conn
	}
	for _, c := range []struct {
		name string
		open func() net.Conn
		head string
		fill repeatReader
	}{
		{"a header", func() net.Conn { return plain(g.API) }, "GET /v1/status HTTP/1.1\r\nX: ", 'a'},
		{"a body with no token", func() net.Conn { return plain(g.API) }, post("/v1/hold", ""), ' '},
		{"a long string", func() net.Conn { return plain(g.API) }, post("/v1/hold", operator) + `{"reason":"`, 'a'},
		{"deep nesting", func() net.Conn { return plain(g.API) }, post("/v1/sites/pin", operator), '['},
		{"a hello", func() net.Conn { return g.dial(g.Agents, g.foreign) }, "\x40\x00\x00\x00", ' '},
		{"a report", attached, fmt.Sprintf("PUB %smember %d\r\n", agentclient.ReportSubject, declaredBytes), ' '},
		{"a line of NATS", attached, "PUB ", 'a'},
		{"a site's application", func() net.Conn { return g.dial(g.sites, g.foreign) }, post("/v1/join", "") + `{"token":"`, 'a'},
		{"a frame", func() net.Conn { return g.dial(g.overlay, g.member, "panacea-link/1") }, "", 0xff},
		{"invalid TLS to agents", func() net.Conn { return plain(g.Agents) }, "", 0x16},
		{"invalid TLS to the overlay", func() net.Conn { return plain(g.overlay) }, "", 0x16},
		{"invalid TLS to an agent", func() net.Conn { return plain(g.agentPort) }, "", 0x16},
		{"invalid TLS to sites", func() net.Conn { return plain(g.sites) }, "", 0x16},
	} {
		conn := c.open()
		go func() { _, _ = io.Copy(io.Discard, conn) }() // the response is irrelevant
		began := time.Now()
		sent, err := io.Copy(conn, io.MultiReader(strings.NewReader(c.head), io.LimitReader(c.fill, maxSentBytes)))
		conn.Close()
		if err == nil || os.IsTimeout(err) {
			t.Errorf("%s was not refused: %d bytes, %v", c.name, sent, err)
		}
		t.Logf("%s was disconnected after %s", c.name, time.Since(began).Round(time.Millisecond))
	}
	got := g.sendRequest(http.MethodPost, "/v1/hold", strings.Repeat(" ", api.MaxBodyBytes+1), "Authorization",
		"Bearer "+g.operator)
	if got.StatusCode != http.StatusRequestEntityTooLarge {
		t.Errorf("a body just over the limit gave %s", got.Status)
	}
	t.Logf("the controller holds %d MiB", g.h.ReadUsage(g.Controller.PID()).ResidentBytes>>20)
}

func (g *fixture) checkSecrets(*testing.T) {
	assertNoSecretExposed(g.h, g.Site, g.DataDir, g.h.Path("vm"))
}

func TestRun_ExposesNoSecret(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	site := h.StartStandalone("--", h.Bin("panacea-lab"), "serve")
	assertNoSecretExposed(h, site, site.DataDir)
}

// assertNoSecretExposed searches for tokens and keys in logs, events, the arguments and environment of this
// test's processes, and every file under dirs with group or other permissions.
func assertNoSecretExposed(h *harness.Harness, site *harness.Site, dirs ...string) {
	var authority struct {
		Data struct{ Signers []struct{ Key string } }
	}
	h.Must(json.Unmarshal([]byte(readFile(h, pki.Dir(site.DataDir), "authority.json")), &authority))
	secrets := map[string]string{
		"the operator's token": readFile(h, site.DataDir, api.OperatorTokenFile),
		"the read-only token":  readFile(h, site.DataDir, api.ReadOnlyTokenFile),
		"the CA's key":         authority.Data.Signers[0].Key, "a join token": "panacea1.", "a private key": `{"key":"`,
	}
	exposed := map[string]string{
		"the events": site.MustRunCtl("events", "--output", "json"), "the status": site.MustRunCtl("status", "--output", "json"),
	}
	logs, _ := filepath.Glob(h.Path("*.log"))
	for _, path := range logs {
		exposed[path] = readFile(h, path)
	}
	for _, dir := range dirs {
		h.Must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
			if info, err := entry.Info(); err == nil && info.Mode().IsRegular() &&
				(info.Mode().Perm()&0o077 != 0 || filepath.Ext(path) == ".log") {
				data, _ := os.ReadFile(path) // it may have been temporary
				exposed[path] = string(data)
			}
			return nil
		}))
	}
	for pids := []string{strconv.Itoa(site.Controller.PID())}; len(pids) > 0; pids = pids[1:] {
		for _, file := range []string{"cmdline", "environ"} {
			data, _ := os.ReadFile(filepath.Join("/proc", pids[0], file))
			exposed["the "+file+" of process "+pids[0]] = string(data)
		}
		lists, _ := filepath.Glob(filepath.Join("/proc", pids[0], "task/*/children"))
		for _, list := range lists {
			children, _ := os.ReadFile(list)
			pids = append(pids, strings.Fields(string(children))...)
		}
	}
	for location, text := range exposed {
		for description, secret := range secrets {
			if strings.Contains(text, secret) {
				h.T.Errorf("%s is in %s", description, location)
			}
		}
	}
}
