package provisioner

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"panacea/controller/scaling/provider"
	"panacea/internal/config"
	"panacea/internal/fleet"
)

const stepInterval = 250 * time.Millisecond

// Site is the part of the controller that Run uses. It is safe for concurrent use.
type Site interface {
	// Consult calls p.Step with a snapshot, and returns it. From then on, the pool excludes the machines
	// in p.Terminating.
	Consult(p *Provisioner) PoolSnapshot
	Store(Inventory) error
	Announce(...fleet.Event)
	// Invite returns the config of a machine's agent, with a token of its own.
	Invite(p *config.Provider, machine Record) (string, error)
	// Expel ends the membership of a machine's agent, if it has any.
	Expel(name string) error
	Open(config.ProviderSpec) provider.Provider
}

// Run manages a pool's machines until ctx ends, which cancels the calls in progress as a crash would.
func Run(ctx context.Context, p *Provisioner, site Site) {
	var calls sync.WaitGroup
	defer calls.Wait()
	results := make(chan func())
	ticker := time.NewTicker(stepInterval)
	defer ticker.Stop()
	for {
		c := providerClient{site, site.Consult(p).Provider, p.owner}
		// The pool's loop reports store failures.
		if inventory, changed := p.Inventory(); changed && site.Store(inventory) == nil {
			p.MarkStored()
		}
		site.Announce(p.Events()...)
		report := func(result func()) {
			select {
			case results <- result:
			case <-ctx.Done():
			}
		}
		for _, machine := range p.Calls() {
			calls.Go(func() {
				err := c.createOrDestroy(ctx, machine)
				report(func() { p.Done(machine.Name, err) })
			})
		}
		if specs := p.BeginListing(); len(specs) > 0 {
			calls.Go(func() {
				results, err := c.listMachines(ctx, specs)
				report(func() { p.FinishListing(results, err) })
			})
		}
		select {
		case <-ticker.C:
		case result := <-results:
			if ctx.Err() != nil {
				return
			}
			result()
		case <-ctx.Done():
			return
		}
	}
}

type providerClient struct {
	site   Site
	config *config.Provider
	owner  string
}

func (c providerClient) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := config.DefaultCallTimeout.Std()
	if c.config != nil {
		timeout = c.config.CallTimeout.Std()
	}
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no response within %s", fleet.FormatDuration(timeout)))
}

func (c providerClient) createOrDestroy(ctx context.Context, machine Record) error {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	if machine.Stage == Terminating {
		// Expel comes last; otherwise the agent could still join after it.
		return errors.Join(c.site.Open(machine.Maker).Destroy(ctx, c.owner, machine.Name), c.site.Expel(machine.Name))
	}
	if c.config == nil {
		return errors.New("the provider was removed from the config")
	}
	agentConfig, err := c.site.Invite(c.config, machine)
	if err != nil {
		return err
	}
	order := provider.Order{Owner: c.owner, Name: machine.Name, AgentConfig: agentConfig}
	return c.site.Open(machine.Maker).Create(ctx, order)
}

func (c providerClient) listMachines(ctx context.Context, specs []config.ProviderSpec) (results []ListResult, err error) {
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	for _, spec := range specs {
		machines, failure := c.site.Open(spec).List(ctx, c.owner)
		if failure != nil {
			err = failure
		}
		for _, machine := range machines {
			results = append(results, ListResult{machine, spec})
		}
	}
	return results, err
}
