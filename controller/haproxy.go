package controller

import (
	"crypto/tls"
	"fmt"
	"reflect"

	"panacea/internal/config"
	"panacea/lb"
	"panacea/lb/haproxy"
	"panacea/lb/health"
	"panacea/lb/proxy"
)

// An adapter drives the HAProxies of one pool.
type adapter struct {
	*haproxy.Balancer
	settings config.HAProxy
	checker  *health.Checker
}

// adapters are keyed by pool.
type adapters map[string]adapter

// openAdapters keeps those whose settings are unchanged. New ones do nothing until they get a route.
func (c *Controller) openAdapters(pools []config.Pool) (adapters, error) {
	next := adapters{}
	for _, pool := range pools {
		if pool.HAProxy == nil {
			continue
		}
		a, err := c.openAdapter(pool)
		if err != nil {
			next.closeAllExcept(c.adapters)
			return nil, fmt.Errorf("pool %s: %w", pool.Name, err)
		}
		next[pool.Name] = a
	}
	return next, nil
}

func (c *Controller) openAdapter(pool config.Pool) (a adapter, err error) {
	var toInstances, toSockets *tls.Config
	if pool.InstanceTLS != nil {
		if toInstances, err = proxy.ClientTLS(*pool.InstanceTLS, pool.Protocol, c.log); err != nil {
			return a, fmt.Errorf("instance_tls: %w", err)
		}
	}
	a.settings, a.checker = *pool.HAProxy, health.NewChecker(pool.Forwarding, toInstances)
	if a.settings.AgentCheck != "" {
		if _, err := a.settings.AgentTokenFile.Read(); err != nil {
			return a, fmt.Errorf("haproxy.agent_token_file: %w", err)
		}
	}
	// An agent check's address could not be listened on twice.
	old := c.adapters[pool.Name]
	if reflect.DeepEqual(old.settings, a.settings) || old.settings.AgentCheck != "" && old.settings.AgentCheck == a.settings.AgentCheck {
		a.Balancer = old.Balancer
		return a, nil
	}
	if a.settings.TLS != nil {
		if toSockets, err = proxy.ClientTLS(*a.settings.TLS, config.TCP, c.log); err != nil {
			return a, fmt.Errorf("haproxy.tls: %w", err)
		}
	}
	a.Balancer, err = haproxy.New(haproxy.Options{HAProxy: a.settings, Secure: toSockets, Checker: a.checker, Logger: c.log.With("pool", pool.Name)})
	return a, err
}

func (all adapters) closeAllExcept(kept adapters) {
	for pool, a := range all {
		if kept[pool].Balancer != a.Balancer {
			_ = a.Close() // never fails
		}
	}
}

// configureBalancer applies a pool's new settings to its balancer, and returns the balancer.
func (c *Controller) configureBalancer(pool config.Pool, all adapters) lb.Balancer {
	a, found := all[pool.Name]
	if !found {
		return c.getProxyBalancer(pool.Name)
	}
	a.SetOptions(a.checker, a.settings.AgentTokenFile, pool.Sticky != "")
	return a.Balancer
}
