package pool

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"panacea/controller/provisioner"
	"panacea/controller/store"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/wire"
	"panacea/rejuvenation"
)

const inventories store.Bucket[provisioner.Inventory] = "machines"

// machineState is the pool goroutine's copy of the provisioner's state.
type machineState struct {
	provisioner *provisioner.Provisioner
	// terminating has the names of the machines in stage Terminating.
	terminating map[string]bool
	problems    []string
	records     []provisioner.Record
	// destroyRequests name the orphaned machines that an operator has asked to destroy.
	destroyRequests []string
}

func (p *Pool) loadInventory(now time.Time) error {
	inventory, err := inventories.Get(p.deps.Store, p.name)
	if err = errors.Join(err, inventory.Check()); err != nil {
		return err
	}
	inferred := false
	if inventory.Owner == "" {
		var agents []string
		for _, member := range p.deps.Authority.Agents() {
			agents = append(agents, member.Name)
		}
		inventory.Owner = provisioner.InferOwner(p.name, agents)
		inferred = inventory.Owner != ""
	}
	machines := provisioner.New(now, p.name, inventory, func() string { return strings.ToLower(rand.Text()) })
	machines.MarkRestored(now, p.deps.Authority.RestoredAt())
	if inferred {
		machines.AwaitListing()
	}
	p.machines = machineState{provisioner: machines, terminating: machines.Terminating()}
	return nil
}

// ListAbandonedMachines returns a warning for each pool that is not in s but has stored machines.
// These may still serve requests, so they are not destroyed.
func (s *Set) ListAbandonedMachines(documents store.Documents) (warnings []fleet.Event, err error) {
	names, err := inventories.Keys(documents)
	for _, name := range names {
		inventory, readErr := inventories.Get(documents, name)
		err = errors.Join(err, readErr)
		if s.Get(name) == nil && len(inventory.Records) > 0 {
			warnings = append(warnings, fleet.Event{Kind: fleet.EventProvider, Pool: name, Warning: true, Message: fmt.Sprintf(
				"the pool has left the config, but may still have %d machines named %s-*: destroy them yourself, or put the pool back",
				len(inventory.Records), inventory.Owner)})
		}
	}
	return warnings, err
}

// DestroyOrphan queues the named machine for destruction if it is orphaned, and returns its stage.
func (p *Pool) DestroyOrphan(name string) (stage provisioner.Stage, found bool) {
	p.callIfRunning(func() {
		index := slices.IndexFunc(p.machines.records, func(r provisioner.Record) bool { return r.Name == name })
		if index < 0 {
			return
		}
		stage, found = p.machines.records[index].Stage, true
		if stage == provisioner.Orphaned {
			p.machines.destroyRequests = append(p.machines.destroyRequests, name)
		}
	})
	return stage, found
}

// requestProvisionerStep runs the provisioner's decision on the pool's goroutine. On a published
// snapshot, it could destroy the machine of an instance that the arbiter has since started.
func (p *Pool) requestProvisionerStep(k *provisioner.Provisioner) (input provisioner.PoolSnapshot) {
	p.callIfRunning(func() {
		input = p.stepProvisioner(k)
		p.publishSummary()
	})
	return input
}

// isProvisioning reports whether machines are created and destroyed.
func (p *Pool) isProvisioning() bool {
	observing := p.scaling.IsObserveOnly(p.policy.Mode)
	return p.config.Provider != nil && (!observing || p.arbiter.Override.Active > 0)
}

// dropTerminatingReports removes reports from machines in stage Terminating, so that they are not added to the
// routing.
func (p *Pool) dropTerminatingReports(reports map[string]receivedReport) {
	maps.DeleteFunc(reports, func(id string, _ receivedReport) bool { return p.machines.terminating[getAgentName(id)] })
}

// removeTerminatingInstances removes the instances of machines in stage Terminating.
func (p *Pool) removeTerminatingInstances() {
	if len(p.machines.terminating) == 0 {
		return
	}
	for id := range p.instances {
		if p.machines.terminating[getAgentName(id)] {
			p.removeInstance(id)
		}
	}
}

func getAgentName(instanceID string) string {
	agent, _ := fleet.SplitInstanceID(instanceID)
	return agent
}

func (p *Pool) stepProvisioner(k *provisioner.Provisioner) provisioner.PoolSnapshot {
	s := &p.machines
	now := time.Now()
	if len(s.terminating) > 0 {
		p.step(now) // a terminating machine may be destroyed before the pool's next step
	}
	if p.config.Provider == nil && k.Idle() {
		s.terminating, s.problems, s.records = nil, nil, nil
		return provisioner.PoolSnapshot{Now: now}
	}
	input := p.buildProvisionerInput(now)
	k.Step(input)
	for _, name := range s.destroyRequests {
		k.DestroyOrphan(name)
	}
	inventory, _ := k.Inventory()
	s.terminating, s.problems, s.records, s.destroyRequests = k.Terminating(), k.Problems(), inventory.Records, nil
	return input
}

func (p *Pool) buildProvisionerInput(now time.Time) provisioner.PoolSnapshot {
	c := provisioner.PoolSnapshot{Now: now, Provider: p.config.Provider, DefaultType: p.scaling.resolveType(""), Serving: p.arbiter.CountServing() > 0}
	// No machine counts as missing until the arbiter has stepped and each agent has had time to report.
	isComplete := p.routed
	for _, inst := range p.arbiter.Instances() {
		w := p.instances[inst.ID]
		c.Instances = append(c.Instances, provisioner.Instance{
			Agent: getAgentName(inst.ID), Type: p.scaling.resolveType(w.Type), Condition: p.classifyInstance(now, inst, w), Unreported: !w.hasReported,
		})
		isComplete = isComplete && (w.hasReported || now.Sub(w.reportedAt) > rejuvenation.StaleAfter)
	}
	if !isComplete || !p.isProvisioning() || p.storeErr != nil {
		return c
	}
	c.Needed = p.arbiter.Desired() + p.policy.Standby
	if p.arbiter.Override.Active == 0 {
		c.ByType = p.demand.ByType
	}
	largest := c.Needed
	if p.config.Scaling != nil {
		largest = max(largest, p.config.Scaling.Max+p.policy.Standby)
	}
	c.Limit = 2 * min(largest, config.MaxScaled)
	return c
}

func (p *Pool) classifyInstance(now time.Time, inst *rejuvenation.Instance, w *instanceState) provisioner.Condition {
	rebooting := inst.State == fleet.Rejuvenating && now.Sub(inst.Since) < p.policy.StartTimeout
	held := now.Before(inst.Hold.Until) || now.Before(p.arbiter.Hold.Until)
	switch {
	case inst.Operation.Goal == rejuvenation.Cordon:
		return provisioner.Reserved
	case w.Fresh && inst.State == fleet.Stopped && w.Phase == wire.Stopped && !held && p.storeErr == nil:
		return provisioner.Stopped
	case now.Sub(w.reportedAt) <= rejuvenation.StaleAfter || w.Health == fleet.Healthy && inst.State != fleet.Stopped || rebooting:
		return provisioner.Usable
	case held:
		return provisioner.Reserved
	}
	return provisioner.Lost
}
