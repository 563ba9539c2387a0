package controller

import (
	"context"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"panacea/controller/api"
	"panacea/internal/config"
	"panacea/lb"
	"panacea/lb/handover"
)

// sitesTimeout is how long an upgrade waits for requests between sites, whose links it must close.
const sitesTimeout = 30 * time.Second

// reconnectTimeout is how long requests wait for a new process to get its shares of other sites.
const reconnectTimeout = 30 * time.Second

// upgradeState is what a controller keeps for upgrades of its binary.
type upgradeState struct {
	predecessor  *handover.Predecessor
	inheritedAPI *os.File
	// inheritedRoutings are by pool, and kept only for the start.
	inheritedRoutings map[string]lb.Routing
	apiListener       net.Listener
}

// formatAPIListenerKey names the API's listener among the pools'.
func formatAPIListenerKey(c config.Controller) string { return "api " + c.API.Listen }

func (c *Controller) listenAPI() (_ net.Listener, err error) {
	if c.inheritedAPI == nil {
		c.apiListener, err = net.Listen("tcp", c.config.API.Listen)
	} else {
		defer c.inheritedAPI.Close()
		c.apiListener, err = net.FileListener(c.inheritedAPI)
	}
	return c.apiListener, err
}

// getProxyBalancer returns a pool's built-in balancer, joined with that of a predecessor, whose requests a drain
// must wait for.
func (c *Controller) getProxyBalancer(pool string) lb.Balancer {
	c.proxy.OnExhaustion(c.Warn)
	if c.predecessor == nil {
		return c.proxy.Pool(pool)
	}
	return c.predecessor.Join(pool, c.proxy.Pool(pool))
}

// collectHandoverRoutings returns the routing of each stopped pool.
func (c *Controller) collectHandoverRoutings() map[string]lb.Routing {
	routings := map[string]lb.Routing{}
	for _, p := range c.pools.All() {
		routings[p.Name()] = p.HandoverRouting()
	}
	return routings
}

// resumeRouting comes before a pool's first step. With every instance unchecked, requests would
// have nowhere to go, and the arbiter would end drains early, as it does in an outage.
func (c *Controller) resumeRouting(pool string, balancer lb.Balancer) {
	routing, inherited := c.inheritedRoutings[pool]
	if own := c.proxy.Pool(pool); inherited && own != nil && c.federation != nil {
		own.HoldUntil(time.Now().Add(reconnectTimeout))
	}
	if len(routing.Targets) > 0 {
		balancer.Route(routing)
	}
}

// Upgrade transfers the site to a new process of the binary that is now on disk. If it returns a successor, call
// Retire. Otherwise an event gives the reason, and the site continues in the returned controller, which replaces
// c. After an error the site has stopped.
func (c *Controller) Upgrade() (*Controller, *handover.Successor, error) {
	const failed = "the upgrade failed, and the running controller carries on: "
	c.mu.Lock()
	defer c.mu.Unlock()
	if os.Getenv(api.UnderRunVariable) != "" {
		c.Warn(failed + "`panaceactl run` could neither watch nor stop a new process: restart `run` instead")
		return c, nil, nil
	}
	listeners, err := c.proxy.Listeners()
	if err != nil {
		c.Warn(failed + err.Error())
		return c, nil, nil
	}
	defer func() {
		for _, file := range listeners {
			file.Close()
		}
	}()
	var successor *handover.Successor
	if listeners[formatAPIListenerKey(c.config)], err = handover.Copy(c.apiListener.(syscall.Conn)); err == nil {
		successor, err = handover.Start(listeners)
	}
	if err != nil {
		c.Warn(failed + err.Error())
		return c, nil, nil
	}
	c.log.Info("handing over", "pid", successor.PID())
	c.leaveFederation()
	if err := c.closeComponents(); err != nil {
		c.log.Warn("cannot close all components", "error", err)
	}
	routings := c.collectHandoverRoutings()
	problem := successor.Yield(routings)
	if problem == nil {
		return c, successor, nil
	}
	options := Options{Config: c.config, Logger: c.log, Predecessor: c.predecessor}
	resumed, err := start(options, c.proxy, listeners[formatAPIListenerKey(c.config)], routings)
	if err != nil {
		return nil, nil, fmt.Errorf("resume after a failed upgrade (%w): %w", problem, err)
	}
	resumed.Warn(failed + problem.Error())
	return resumed, nil, nil
}

func (c *Controller) leaveFederation() {
	if c.federation == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), sitesTimeout)
	defer cancel()
	c.federation.Leave(ctx)
	for _, p := range c.pools.All() {
		p.RemoveRemotes(func() {
			if own := c.proxy.Pool(p.Name()); own != nil {
				own.HoldUntil(time.Now().Add(sitesTimeout + reconnectTimeout)) // the site may have no instance of its own
			}
		})
	}
	if c.proxy.WaitForRemoteDrain(ctx) != nil {
		c.Warn("the upgrade closes streams between sites that are still open after " + sitesTimeout.String())
	}
}

// Retire finishes the connections that the successor did not get, however long they last. If ctx
// or the successor ends first, requests in flight have the grace period left.
func (c *Controller) Retire(ctx context.Context, successor *handover.Successor, grace time.Duration) {
	defer successor.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	pools := map[string]lb.Balancer{}
	for _, p := range c.pools.All() {
		if own := c.proxy.Pool(p.Name()); own != nil {
			pools[p.Name()] = own
		}
	}
	go func() {
		defer stop()
		successor.Follow(pools, c.predecessor)
	}()
	c.proxy.Retire(ctx)
	if c.predecessor != nil { // its routing comes through this process
		select {
		case <-c.predecessor.Gone():
		case <-ctx.Done():
		}
	}
	last, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	c.proxy.Shutdown(last)
}
