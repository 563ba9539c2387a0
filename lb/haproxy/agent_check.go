package haproxy

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"panacea/internal/config"
)

// Each reply is the whole state, because HAProxy keeps whatever a reply leaves out. The weight
// is a share of the configured one, which for the default of 1 rounds anything less down to 0.
var agentReplies = map[adminState]string{stateReady: "up ready 100%", stateDrain: "up drain 100%",
	stateMaint: "up maint 100%"}

const (
	maxAgentChecks  = 256
	maxAgentRequest = 512
)

func (b *Balancer) serveAgentChecks() {
	slots := make(chan struct{}, maxAgentChecks)
	for {
		conn, err := b.agentListener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(slowPollInterval)
			continue
		}
		slots <- struct{}{}
		b.running.Go(func() {
			defer func() { <-slots }()
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(commandTimeout))
			line, err := bufio.NewReader(io.LimitReader(conn, maxAgentRequest)).ReadString('\n')
			if token, name, _ := strings.Cut(strings.TrimSpace(line), " "); err == nil && b.tokenFile().Authorizes(token) {
				_, _ = io.WriteString(conn, b.buildAgentReply(name)+"\n")
			}
		})
	}
}

func (b *Balancer) tokenFile() config.TokenFile {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.options.AgentTokenFile
}

// buildAgentReply answers about an instance's ID or address. An empty reply changes nothing.
func (b *Balancer) buildAgentReply(name string) string {
	desired, _ := b.computeDesiredServers()
	address, _ := netip.ParseAddrPort(name)
	i := slices.IndexFunc(desired, func(w desiredServer) bool {
		return name == w.ID || name == w.Address || slices.Contains(w.addresses, address)
	})
	if i < 0 {
		return ""
	}
	w, now := desired[i], time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.targets[w.ID]
	if t == nil || t.modeGeneration != w.modeGeneration {
		return ""
	}
	t.lastAgentCheckAt = now
	if w.state == stateReady {
		t.reportedReady = true
	}
	// Each server is asked about on its own timer, so the successor may not have been yet.
	if w.state == stateDrain && !t.reportedDrain && !b.isReadyServerReported(desired) {
		return ""
	}
	t.reportedDrain = w.state == stateDrain
	if w.isPastDeadline(now) {
		w.state, t.reportedMaint = stateMaint, true
	}
	return agentReplies[w.state]
}

// isReadyServerReported reports whether an agent check was answered with "ready", or no server should be ready.
func (b *Balancer) isReadyServerReported(desired []desiredServer) bool {
	needsReadyServer := false
	for _, w := range desired {
		if t := b.targets[w.ID]; t != nil && w.state == stateReady {
			needsReadyServer = true
			if t.reportedReady {
				return true
			}
		}
	}
	return !needsReadyServer
}
