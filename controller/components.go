package controller

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"time"

	"panacea/controller/agentserver"
	"panacea/controller/api"
	"panacea/controller/apiserver"
	"panacea/controller/federation"
	"panacea/internal/pki"
	"panacea/internal/wire"
)

// startWebhooks comes first, so that the hooks get every event from the start to the shutdown.
func (c *Controller) startWebhooks() error {
	c.events.ConfigureWebhooks(c.config.Webhooks)
	c.closers = append(c.closers, func() error {
		c.events.ConfigureWebhooks(nil)
		return nil
	})
	return nil
}

func (c *Controller) openCredentials() (err error) {
	if c.authority, err = pki.CreateOrOpen(pki.Dir(c.config.DataDir), c.site); err != nil {
		return err
	}
	c.authority.Lifetime = cmp.Or(c.config.Agents.CertificateLifetime.Std(), pki.DefaultLifetime)
	c.keyring, err = api.OpenKeyring(c.config.DataDir)
	return err
}

func (c *Controller) startAgentServer() (err error) {
	c.agentServer, err = agentserver.Start(agentserver.Options{
		Config: c.config.Agents, Authority: c.authority, Logger: c.log,
		OnReport: c.handleReport, OnEvent: c.events.Record, Ready: c.ready, OverlaySeed: c.getOverlaySeed(),
	})
	if err != nil {
		return err
	}
	c.closers = append(c.closers, c.agentServer.Close)
	c.runInBackground(func(ctx context.Context) { c.registry.Run(ctx, c.events.Record) })
	return nil
}

// handleReport validates the agent's session and enqueues each entry of report.Instances in its pool.
func (c *Controller) handleReport(agent string, report wire.Report) {
	now := time.Now()
	admitted, sessionEvents := c.registry.Admit(now, agent, report)
	c.events.Record(sessionEvents...)
	if !admitted {
		return
	}
	for _, name := range c.pools.Deliver(now, agent, report) {
		c.events.Record(c.registry.WarnUnknownPool(agent, name)...)
	}
}

func (c *Controller) startFederation() (err error) {
	if c.config.Federation == nil {
		return nil
	}
	c.federation, err = federation.Start(federation.Options{
		Config: *c.config.Federation, Authority: c.authority, Dir: filepath.Join(c.config.DataDir, "federation"),
		Logger: c.log, PublishEvent: c.events.Record,
	})
	if err == nil {
		c.closers = append(c.closers, c.federation.Close)
	}
	return err
}

func (c *Controller) startAPI() error {
	listener, err := c.listenAPI()
	if err != nil {
		return fmt.Errorf("api.listen: %w", err)
	}
	server, err := apiserver.Start(listener, apiserver.Options{
		Site: c.site, DataDir: c.config.DataDir, Config: c.config.API, Logger: c.log,
		Pools: &c.pools, Store: c.store, Events: c.events, Authority: c.authority, Keyring: c.keyring,
		Agents: c.agentServer, Registry: c.registry, Overlay: c.overlay, Federation: c.federation, IsStopping: c.stopping.Load,
	})
	if err == nil {
		c.closers = append(c.closers, server.Close)
	}
	return err
}
