package controller

import (
	"errors"
	"fmt"
	"slices"

	"panacea/controller/federation"
	"panacea/controller/pool"
	"panacea/internal/config"
	"panacea/internal/fleet"
)

func (c *Controller) startPools() error {
	c.closers = append(c.closers, func() error {
		for _, p := range c.pools.All() {
			p.Stop()
		}
		c.adapters.closeAllExcept(nil)
		return nil
	})
	return c.configurePools(c.config.Pools)
}

// describeReload returns the reload's event, which warns of removed pools. A file with no `pools` key is rejected
// as probably truncated.
func describeReload(old, next []config.Pool) (fleet.Event, error) {
	event := fleet.Event{Kind: fleet.EventController, Message: "the config was reloaded"}
	if next == nil && len(old) > 0 {
		return event, errors.New("the file lists no pools: if you mean to stop forwarding for all of them, write `pools: []`")
	}
	for _, previous := range old {
		if !slices.ContainsFunc(next, func(p config.Pool) bool { return p.Name == previous.Name }) {
			event.Warning = true
			event.Message += "; pool " + previous.Name + " is gone, and no longer served"
		}
	}
	return event, nil
}

// configurePools does all that can fail before it changes anything.
func (c *Controller) configurePools(configs []config.Pool) error {
	pools, settings, forwarding := map[string]*pool.Pool{}, map[string]pool.Settings{}, map[string]config.Forwarding{}
	for _, pc := range configs {
		var err error
		pools[pc.Name], settings[pc.Name], err = c.preparePool(pc)
		if err != nil {
			return fmt.Errorf("pool %s: %w", pc.Name, err)
		}
		if pc.HAProxy == nil && !pc.Worker {
			forwarding[pc.Name] = pc.Forwarding
		}
	}
	adapters, err := c.openAdapters(configs)
	if err != nil {
		return err
	}
	endWithdrawal := c.withdrawPoolsExcept(forwarding)
	defer endWithdrawal()
	if err := c.proxy.Configure(forwarding); err != nil {
		adapters.closeAllExcept(c.adapters)
		return err
	}
	c.adapters.closeAllExcept(adapters)
	c.adapters = adapters
	for _, pc := range configs {
		c.applySettings(pools[pc.Name], settings[pc.Name])
	}
	c.inheritedRoutings = nil
	c.replacePools(pools)
	return nil
}

// preparePool returns the running pool named in pc, or else loads it, and reads the files that pc names.
func (c *Controller) preparePool(pc config.Pool) (p *pool.Pool, settings pool.Settings, err error) {
	settings.Config = pc
	if settings.LivenessProbe, err = pool.NewLivenessProbe(pc, c.log); err != nil {
		return nil, settings, err
	}
	if settings.Staging, err = pool.ReadStaging(pc); err != nil {
		return nil, settings, err
	}
	if running := c.pools.Get(pc.Name); running != nil {
		return running, settings, nil
	}
	p, err = pool.New(pc.Name, pool.Dependencies{
		Store: c.store, Events: c.events, Agents: c.agentServer, Sessions: c.registry,
		Authority: c.authority, Federation: c.federation, Logger: c.log,
	})
	return p, settings, err
}

// applySettings connects p to its balancer and to other sites, and starts or reconfigures it.
func (c *Controller) applySettings(p *pool.Pool, settings pool.Settings) {
	pc := settings.Config
	if !pc.Worker {
		settings.Balancer = c.configureBalancer(pc, c.adapters)
		c.resumeRouting(pc.Name, settings.Balancer)
	}
	if pc.Share != nil {
		settings.Sharing = &federation.PoolOptions{Config: *pc.Share, Serve: c.proxy.Pool(pc.Name).ServeRemote}
	}
	if c.pools.Get(pc.Name) == nil {
		p.Start(settings)
	} else {
		p.Configure(settings)
	}
}

// replacePools publishes pools, and stops the running pools that are not among them.
func (c *Controller) replacePools(pools map[string]*pool.Pool) {
	previous := c.pools.All()
	c.pools.Replace(pools)
	warnings, err := c.pools.ListAbandonedMachines(c.store)
	c.events.Record(warnings...)
	if err != nil {
		c.Warn(err.Error())
	}
	for _, p := range previous {
		if pools[p.Name()] == nil {
			p.Stop()
			p.CloseSharing()
		}
	}
}

// withdrawPoolsExcept asks other sites to stop sending to the pools that are about to lose their balancer.
func (c *Controller) withdrawPoolsExcept(kept map[string]config.Forwarding) (end func()) {
	if c.federation == nil {
		return func() {}
	}
	var going []string
	for _, p := range c.pools.All() {
		if _, stays := kept[p.Name()]; !stays {
			going = append(going, p.Name())
		}
	}
	return c.federation.Withdraw(going)
}
