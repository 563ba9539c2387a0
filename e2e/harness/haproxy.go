package harness

import (
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"syscall"
	"time"

	"panacea/internal/lab/testenv"
)

// HAProxy is a real HAProxy, in master-worker mode, in front of a backend named web.
type HAProxy struct {
	*testenv.Process
	URL string
	// Master and Stats are the paths of its two sockets.
	Master, Stats string

	h         *Harness
	stateFile string
}

// FormatServerLines returns count HAProxy server lines for consecutive loopback ports, each named sPORT.
func FormatServerLines(port, count int, options string) (lines string) {
	for p := port; p < port+count; p++ {
		lines += fmt.Sprintf("  server s%d %s %s\n", p, testenv.Loopback(p), options)
	}
	return lines
}

// StartHAProxy starts HAProxy with the configuration from the manual. backend is the body of the backend
// section.
func (h *Harness) StartHAProxy(name, backend string) *HAProxy {
	h.T.Helper()
	h.RequirePrograms("haproxy")
	listen := h.AllocateAddress()
	p := &HAProxy{URL: "http://" + listen + "/", Master: h.Path(name + "-master.sock"), Stats: h.Path(name + ".sock"), h: h}
	p.stateFile = h.WriteFile(name+".state", "1\n")
	config := h.WriteFile(name+".cfg", fmt.Sprintf(`
global
  maxconn 2000
  stats socket %s level admin
  server-state-file %s
defaults
  mode http
  load-server-state-from-file global
  option redispatch 1
  timeout connect 5s
  timeout client 2m
  timeout server 2m
frontend clients
  bind %s
  option idle-close-on-response
  default_backend web
backend web
%s
`, p.Stats, p.stateFile, listen, backend))
	p.Process = h.Start(name, "haproxy", "-W", "-S", p.Master, "-f", config)
	h.WaitForListener(p.Stats)
	h.WaitForListener(listen)
	h.WaitUntil(DefaultTimeout, "HAProxy to load", func() bool { return p.countLoads() > 0 })
	return p
}

func (p *HAProxy) countLoads() int { return strings.Count(p.Output(), "Loading success") }

// RunCommand sends command to the current worker. The reply is empty if a reload interrupts it.
func (p *HAProxy) RunCommand(command string) string {
	conn, err := net.Dial("unix", p.Stats)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(DefaultTimeout))
	_, _ = io.WriteString(conn, command+"\n")
	reply, _ := io.ReadAll(conn)
	return string(reply)
}

// ReadStat returns one column of a server's statistics, or "" if the server does not exist.
func (p *HAProxy) ReadStat(server, column string) string {
	lines := strings.Split(p.RunCommand("show stat web 4 -1"), "\n")
	for i, name := range strings.Split(lines[0], ",") {
		for _, line := range lines {
			if name == column && strings.HasPrefix(line, "web,"+server+",") {
				return strings.Split(line, ",")[i]
			}
		}
	}
	return ""
}

// WaitForServersUp waits until n servers are in service, and have passed a check.
func (p *HAProxy) WaitForServersUp(n int) {
	p.h.T.Helper()
	passing := regexp.MustCompile(`,UP,.*,L[47]OK,`)
	p.h.WaitUntil(DefaultTimeout, "HAProxy's servers", func() bool {
		return len(passing.FindAllString(p.RunCommand("show stat web 4 -1"), -1)) >= n
	})
}

// Reload replaces the worker and waits for the new one. Unless keepState is set, server state set through the
// runtime API is lost.
func (p *HAProxy) Reload(keepState bool) {
	p.h.T.Helper()
	state := "1\n"
	if keepState {
		state = p.RunCommand("show servers state")
	}
	p.h.WriteFile(p.Name+".state", state)
	pid := func() string {
		_, rest, _ := strings.Cut(p.RunCommand("show info"), "\nPid: ")
		pid, _, _ := strings.Cut(rest, "\n")
		return pid
	}
	old, loads := pid(), p.countLoads()
	begun := func() int { return strings.Count(p.Output(), "Reloading HAProxy") }
	// The master ignores the signal for a moment after each load.
	var signalled time.Time
	p.h.WaitUntil(DefaultTimeout, "HAProxy to reload", func() bool {
		if begun() < loads && time.Since(signalled) > 2*time.Second {
			signalled = time.Now()
			p.Signal(syscall.SIGUSR2)
		}
		now := pid()
		return now != "" && now != old && p.countLoads() > loads
	})
}
