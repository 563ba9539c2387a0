// Package site runs the overlay among one site's agents and controller. It gives an agent a fallback path to
// its controller, and lets any agent serve the pools' last state when the controller is down.
//
// The overlay is only a fallback. If it fails, agents and controller continue over their direct connections.
package site

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"panacea/internal/config"
	"panacea/internal/loopback"
	"panacea/internal/pki"
	"panacea/internal/sleep"
	"panacea/overlay"
)

const (
	// ControllerName is the controller's name in the overlay. No agent can be called that.
	ControllerName = "(controller)"
	// agentServerService is the overlay service of the controller's agent server.
	agentServerService = "hub"
)

// credentials admit the members of one site only, although a controller trusts other sites too.
type credentials struct{ *pki.Identity }

func (c credentials) Verify(chain []*x509.Certificate) (string, error) {
	peer, err := c.Identity.Verify(chain)
	if err == nil && peer.Site != c.Peer().Site {
		err = fmt.Errorf("%s belongs to another site", peer)
	}
	return memberName(peer), err
}

func memberName(peer pki.Peer) string {
	if peer.Role == pki.RoleController {
		return ControllerName
	}
	return peer.Name
}

// A member is the overlay node and state common to Agent and Controller.
type member struct {
	*overlay.Node
	identity *pki.Identity
	log      *slog.Logger
	ctx      context.Context
	stop     context.CancelFunc
	tasks    sync.WaitGroup
}

type memberOptions struct {
	config config.Overlay
	// host and port are where to listen if the config does not say.
	host, port string
	dataDir    string
	identity   *pki.Identity
	log        *slog.Logger
}

func startMember(o memberOptions) (*member, error) {
	if loopback.Is(o.host) {
		o.port = "0"
	}
	settings := overlay.Config{
		Name: memberName(o.identity.Peer()), Credentials: credentials{o.identity}, Logger: o.log,
		Listen: cmp.Or(o.config.Listen, net.JoinHostPort(o.host, o.port)), Advertise: o.config.Advertise,
		Seeds: o.config.Seeds, SlowIdleHeartbeats: o.identity.Peer().Role == pki.RoleAgent,
		Guest: &tls.Config{
			MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, ClientAuth: tls.RequestClientCert,
			NextProtos:     []string{joinProtocol, stateProtocol},
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return o.identity.Certificate() },
		},
	}
	node, err := overlay.Start(settings)
	if errors.Is(err, syscall.EADDRINUSE) && o.config.Listen == "" {
		o.log.Warn("the overlay port is in use; using an ephemeral port (set overlay.listen if a firewall needs a fixed one)",
			"port", o.port)
		settings.Listen = net.JoinHostPort(o.host, "0")
		node, err = overlay.Start(settings)
	}
	if err != nil {
		return nil, err
	}
	o.log.Info("the overlay is listening", "address", node.Addr())
	m := &member{Node: node, identity: o.identity, log: o.log}
	m.ctx, m.stop = context.WithCancel(context.Background())
	// After a restart, the saved neighbors are the only known members until a link is up.
	known, err := ReadContacts(o.dataDir)
	if err != nil {
		o.log.Warn("cannot read the saved neighbor addresses", "error", err)
	}
	node.SetBootstrapAddresses(known.Neighbors)
	m.tasks.Go(m.serveGuests)
	m.tasks.Go(func() { m.persistContacts(o.dataDir, known.Neighbors) })
	return m, nil
}

// Close leaves the overlay.
func (m *member) Close() error {
	m.stop()
	err := m.Node.Close()
	m.tasks.Wait()
	return err
}

// watchTrust calls callback after each change of the certificate or the trusted CAs.
func (m *member) watchTrust(callback func()) {
	for changed := m.identity.Changed(); ; {
		select {
		case <-m.ctx.Done():
			return
		case <-changed:
		}
		changed = m.identity.Changed()
		callback()
	}
}

// watchOverlay calls callback immediately and after each change in the overlay, at most once per minInterval.
func (m *member) watchOverlay(minInterval time.Duration, callback func()) {
	for {
		changed := m.Changed()
		callback()
		if !sleep.For(m.ctx, minInterval) {
			return
		}
		select {
		case <-m.ctx.Done():
			return
		case <-changed:
		}
	}
}

func isSeed(c config.Overlay, address string) bool { return slices.Contains(c.Seeds, address) }
