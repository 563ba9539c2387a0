// Package controller wires a site together: it starts, reloads, upgrades and stops its components.
package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"panacea/controller/agentserver"
	"panacea/controller/api"
	"panacea/controller/events"
	"panacea/controller/federation"
	"panacea/controller/pool"
	"panacea/controller/registry"
	"panacea/controller/store"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/pki"
	"panacea/internal/task"
	"panacea/internal/version"
	"panacea/lb"
	"panacea/lb/handover"
	"panacea/lb/proxy"
	"panacea/overlay/site"
)

// Options are the parameters of Start.
type Options struct {
	// Config must come from config.LoadController.
	Config config.Controller
	Logger *slog.Logger
	// Predecessor is the process that this one takes over from, if any.
	Predecessor *handover.Predecessor
}

// Controller is a running site.
type Controller struct {
	site        string
	log         *slog.Logger
	store       *store.Store
	authority   *pki.Authority
	keyring     *api.Keyring
	agentServer *agentserver.Server
	overlay     *site.Controller // nil if it is off
	proxy       *proxy.Server
	upgradeState
	registry *registry.Registry
	events   *events.Log
	pools    pool.Set
	// federation is nil unless the config has one.
	federation *federation.Federation
	// ready is closed once the site forwards, and leaving set once the shutdown has begun.
	ready    chan struct{}
	stopping atomic.Bool

	// mu orders reloads and the shutdown.
	mu       sync.Mutex
	config   config.Controller
	adapters adapters
	// closers stop the started components, in reverse order.
	closers []func() error
}

// Start resumes from the data directory, and returns once the site is forwarding.
func Start(o Options) (*Controller, error) {
	var listeners map[string]*os.File
	var routings map[string]lb.Routing
	if o.Predecessor != nil {
		listeners, routings = o.Predecessor.Listeners, o.Predecessor.Routings
	}
	inheritedAPI := listeners[formatAPIListenerKey(o.Config)]
	delete(listeners, formatAPIListenerKey(o.Config))
	return start(o, proxy.NewServer(proxy.Options{Logger: o.Logger, Inherited: listeners}), inheritedAPI, routings)
}

func start(o Options, forwarder *proxy.Server, inheritedAPI *os.File, routings map[string]lb.Routing) (*Controller, error) {
	c := &Controller{
		site: o.Config.Site, log: o.Logger, config: o.Config,
		registry: registry.New(), ready: make(chan struct{}), proxy: forwarder,
		predecessor: o.Predecessor, inheritedAPI: inheritedAPI, inheritedRoutings: routings,
	}
	c.events = events.NewLog(c.site, c.log, c.pools.ListUrgentConditions)
	steps := []func() error{
		c.startWebhooks, c.openStore, c.openCredentials, c.startOverlay, c.startAgentServer,
		c.startFederation, c.startPools, c.serveOverlay, c.startAPI,
	}
	for _, start := range steps {
		if err := start(); err != nil {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			return nil, errors.Join(err, c.Shutdown(ctx))
		}
	}
	c.proxy.TakeOver()
	close(c.ready)
	c.events.Record(fleet.Event{Kind: fleet.EventController, Message: fmt.Sprintf("controller %s started for site %s", version.Version, c.site)})
	return c, nil
}

// Shutdown lets requests in flight finish until ctx ends, and then stops. Services keep running.
func (c *Controller) Shutdown(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopping.Store(true)
	if c.federation != nil {
		c.federation.Leave(ctx)
	}
	// The pools keep running meanwhile, so that held requests get an instance.
	c.proxy.Shutdown(ctx)
	return c.closeComponents()
}

// closeComponents releases the data directory, and every port except those of the pools.
func (c *Controller) closeComponents() (err error) {
	for _, closer := range slices.Backward(c.closers) {
		err = errors.Join(err, closer())
	}
	c.closers = nil
	return err
}

// runInBackground runs loop until the shutdown.
func (c *Controller) runInBackground(loop func(context.Context)) {
	stop := task.Start(loop)
	c.closers = append(c.closers, func() error {
		stop()
		return nil
	})
}

func (c *Controller) openStore() (err error) {
	if c.store, err = store.Open(c.config.DataDir); err != nil {
		return err
	}
	c.closers = append(c.closers, c.store.Close)
	c.runInBackground(func(ctx context.Context) { c.events.Persist(ctx, c.store) })
	for _, repair := range c.store.Repairs {
		c.events.Record(fleet.Event{Kind: fleet.EventController, Warning: true, Message: repair})
	}
	return nil
}

// Reload applies a new config. After an error the previous one stays in effect.
func (c *Controller) Reload(next config.Controller) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	fixed := slices.DeleteFunc(c.config.ChangedKeys(next), func(key string) bool { return key == "pools" || key == "webhooks" })
	if len(fixed) > 0 {
		return fmt.Errorf("only pools and webhooks can change in a reload: restart the controller to change %s", strings.Join(fixed, " and "))
	}
	event, err := describeReload(c.config.Pools, next.Pools)
	if err != nil {
		return err
	}
	if err := c.configurePools(next.Pools); err != nil {
		return err
	}
	c.events.ConfigureWebhooks(next.Webhooks)
	c.config.Pools, c.config.Webhooks = next.Pools, next.Webhooks
	c.events.Record(event)
	return nil
}

// Warn records a problem from outside the controller, such as a config that could not be read.
func (c *Controller) Warn(message string) {
	c.events.Record(fleet.Event{Kind: fleet.EventController, Warning: true, Message: message})
}
