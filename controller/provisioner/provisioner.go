package provisioner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"panacea/internal/backoff"
	"panacea/internal/config"
	"panacea/internal/fleet"
)

const (
	// orphanGracePeriod is how long an orphan's agent has to report, as after a restore from an old
	// backup.
	orphanGracePeriod = 30 * time.Second
	// maxOwnerPrefix is the maximum length of the pool name prefix in an owner ID.
	maxOwnerPrefix    = 40
	initialRetryDelay = 2 * time.Second
	// The maximum delays before a failed provider call is retried.
	maxCreateRetryDelay  = 5 * time.Minute
	maxDestroyRetryDelay = time.Minute
)

// Provisioner decides which machines to create and destroy. It is not safe for concurrent use.
type Provisioner struct {
	owner    string
	machines []*machine
	random   func() string
	snapshot PoolSnapshot
	unstored bool
	events   []fleet.Event
	// createRetries is the back-off of each type.
	createRetries map[string]*retryState
	listing       listingState
	atLimit       bool

	tombstones      []string
	restoreTime     time.Time
	awaitingListing bool
	// ownerUnstored is set until a new owner id is stored, so that every backup has it.
	ownerUnstored bool
}

type machine struct {
	Record
	callInProgress bool
	// failure, if set, is why the creation is treated as failed.
	failure      string
	lostAt       time.Time
	destroyRetry retryState
	// listed means that a listing has included it, and kept that it is an orphan awaiting an operator.
	listed, kept bool
}

type retryState struct {
	failureCount int
	until        time.Time
	problem      string
}

// recordFailure extends the back-off, up to maxDelay. Failures before b.until count as one.
func (b *retryState) recordFailure(now time.Time, maxDelay time.Duration, problem string) {
	b.problem = problem
	if !now.Before(b.until) {
		b.until = now.Add(backoff.Compute(initialRetryDelay, maxDelay, b.failureCount))
		b.failureCount++
	}
}

// New returns a Provisioner that resumes from inventory, which is zero for a new pool. random returns
// eight or more random letters and digits.
func New(now time.Time, pool string, inventory Inventory, random func() string) *Provisioner {
	p := &Provisioner{
		owner: inventory.Owner, random: random, createRetries: map[string]*retryState{},
		tombstones: inventory.Tombstones, restoreTime: inventory.RestoreTime,
	}
	p.ownerUnstored = inventory.Version == 0
	if p.owner == "" {
		p.owner = fmt.Sprintf("%.*s-%.8s", maxOwnerPrefix, pool, random())
	}
	for _, r := range inventory.Records {
		if r.Since.After(now) { // the clock has been set back
			r.Since = now
		}
		p.machines = append(p.machines, &machine{Record: r, failure: "the controller stopped during its creation"})
	}
	return p
}

// Inventory returns what to store, and whether it has changed since MarkStored.
func (p *Provisioner) Inventory() (Inventory, bool) {
	inventory := Inventory{Version: inventoryVersion, Owner: p.owner, Tombstones: p.tombstones, RestoreTime: p.restoreTime}
	for _, m := range p.machines {
		inventory.Records = append(inventory.Records, m.Record)
	}
	return inventory, p.unstored
}

// MarkStored records that the latest Inventory was stored.
func (p *Provisioner) MarkStored() { p.unstored = false }

// Events returns and clears the events since the previous call.
func (p *Provisioner) Events() []fleet.Event {
	events := p.events
	p.events = nil
	return events
}

// Terminating returns the set of machines in stage Terminating, whose instances must not receive
// requests.
func (p *Provisioner) Terminating() map[string]bool {
	terminating := map[string]bool{}
	for _, m := range p.machines {
		if m.Stage == Terminating {
			terminating[m.Name] = true
		}
	}
	return terminating
}

// Problems lists the errors that prevent the pool from having the desired machines.
func (p *Provisioner) Problems() (problems []string) {
	for _, name := range slices.Sorted(maps.Keys(p.createRetries)) {
		problems = append(problems, "cannot add a machine: "+p.createRetries[name].problem)
	}
	if i := slices.IndexFunc(p.machines, func(m *machine) bool { return m.destroyRetry.failureCount > 0 }); i >= 0 {
		m := p.machines[i]
		problems = append(problems, fmt.Sprintf("cannot destroy %s: %s", m.Name, m.destroyRetry.problem))
	}
	if p.listing.problem != "" {
		problems = append(problems, "cannot list the machines: "+p.listing.problem)
	}
	if names := p.listKeptOrphans(); len(names) > 0 {
		problems = append(problems,
			fmt.Sprintf("orphaned machines: %d, such as %s; %s", len(names), names[0], describeOrphanOptions(names[0])))
	}
	if p.atLimit {
		problems = append(problems,
			fmt.Sprintf("machine limit reached (%d may exist): none is created until one is destroyed", len(p.machines)))
	}
	return problems
}

// Step updates each machine's Stage from snapshot, and plans the missing machines.
func (p *Provisioner) Step(snapshot PoolSnapshot) {
	p.snapshot = snapshot
	p.unstored, p.ownerUnstored = p.unstored || p.ownerUnstored, false
	instances := map[string]Instance{}
	for _, instance := range snapshot.Instances {
		instances[instance.Agent] = instance
	}
	for _, m := range p.machines {
		if m.Stage != Terminating && !m.callInProgress {
			p.updateMachine(m, instances[m.Name])
		}
	}
	p.atLimit = false
	if snapshot.Needed > 0 && snapshot.Provider != nil && !p.awaitingListing {
		p.planMissingMachines()
	} else {
		clear(p.createRetries)
	}
}

func (p *Provisioner) updateMachine(m *machine, instance Instance) {
	if instance.Condition == Lost {
		p.handleLostMachine(m)
		return
	}
	m.lostAt = time.Time{}
	if m.Stage == Orphaned && instance.Unreported {
		return
	}
	if m.Stage != Joined {
		p.emitEvent(false, "%s has joined after %s", m.Name, p.formatElapsed(m.Since))
		m.Type = cmp.Or(m.Type, instance.Type)
		delete(p.createRetries, m.Type)
		p.setStage(m, Joined)
	}
	if instance.Condition == Stopped {
		p.terminateMachine(m, false, "its instance is stopped and not needed")
	}
}

// handleLostMachine decides whether to terminate a machine whose instance is Lost.
func (p *Provisioner) handleLostMachine(m *machine) {
	now := p.snapshot.Now
	m.lostAt = cmp.Or(m.lostAt, now)
	joinTimeout := config.DefaultJoinTimeout.Std()
	if settings := p.snapshot.Provider; settings != nil {
		joinTimeout = settings.JoinTimeout.Std()
	}
	overdue := now.Sub(m.lostAt) > joinTimeout
	down, absent := p.listing.lookUpMachine(m)
	switch {
	case m.Stage == Creating && m.failure != "":
		p.terminateMachine(m, true, m.failure)
	case m.Stage == Orphaned:
		p.checkOrphan(m, absent)
	// A list may lag behind a creation, so absence counts only after the machine was listed.
	case m.Stage == Booting && (down || absent && m.listed || overdue):
		reason := "it stopped before it joined: " + cmp.Or(p.listing.found[m.Name].Reason, "see its console or log")
		if !down && (!absent || !m.listed) {
			reason = fmt.Sprintf("it has not joined within %s: check that its agent starts and can reach the controller",
				fleet.FormatDuration(joinTimeout))
		}
		p.failCreation(m, m.Name+": "+reason)
		p.terminateMachine(m, true, reason)
	case m.Stage != Joined || p.snapshot.Needed == 0:
	case down || absent:
		p.terminateMachine(m, true, strings.TrimSuffix("it is no longer running: "+p.listing.found[m.Name].Reason, ": "))
	case overdue && p.snapshot.Serving:
		p.terminateMachine(m, true, "it has not reported or responded for "+p.formatElapsed(m.lostAt))
	}
}

// planMissingMachines plans the missing machines: first those that ByType requires, then DefaultType.
func (p *Provisioner) planMissingMachines() {
	c := p.snapshot
	counts, total := p.countInstances()
	missingTypes := map[string]bool{}
	add := func(instanceType string) {
		missingTypes[instanceType] = true
		reason := fmt.Sprintf("%d instances usable or starting, %d needed including standbys", total, c.Needed)
		p.planMachine(instanceType, reason)
		total++
	}
	// An orphan's type is unknown until its agent reports, so it counts toward any type.
	untypedCount := 0
	for _, m := range p.machines {
		if m.Type == "" && p.isRejoining(m) {
			untypedCount++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.ByType)) {
		for range c.ByType[name] - counts[name] {
			untypedCount--
			if untypedCount >= 0 {
				continue
			}
			add(name)
		}
	}
	for range min(c.Needed-total, c.Limit) {
		add(c.DefaultType)
	}
	maps.DeleteFunc(p.createRetries, func(name string, _ *retryState) bool {
		return !missingTypes[name] &&
			!slices.ContainsFunc(p.machines, func(m *machine) bool { return m.Type == name && m.isStarting() })
	})
}

func (m *machine) isStarting() bool { return m.Stage == Creating || m.Stage == Booting }

// countInstances returns the number of usable or pending instances, by type and in total.
func (p *Provisioner) countInstances() (byType map[string]int, total int) {
	byType, handled := map[string]int{}, map[string]bool{}
	for _, m := range p.machines {
		pending := m.isStarting() || p.isRejoining(m)
		handled[m.Name] = pending || m.Stage == Terminating
		if pending {
			byType[m.Type]++
			total++
		}
	}
	for _, instance := range p.snapshot.Instances {
		if !handled[instance.Agent] && (instance.Condition == Usable || instance.Condition == Stopped) {
			byType[instance.Type]++
			total++
		}
	}
	return byType, total
}

// planMachine records a machine to create, unless the limit or a back-off prevents it.
func (p *Provisioner) planMachine(instanceType, reason string) {
	p.atLimit = len(p.machines)-len(p.listKeptOrphans()) >= p.snapshot.Limit
	if p.atLimit {
		return
	}
	if b := p.createRetries[instanceType]; b != nil {
		// After a failure, only one Create call of this type runs at a time.
		isCreating := func(m *machine) bool { return m.Type == instanceType && m.Stage == Creating }
		if p.snapshot.Now.Before(b.until) || slices.ContainsFunc(p.machines, isCreating) {
			return
		}
	}
	m := &machine{
		Name: fmt.Sprintf("%s-%.8s", p.owner, p.random()), Type: instanceType,
		Maker: p.snapshot.Provider.SpecForType(instanceType),
	}
	p.machines = append(p.machines, m)
	p.setStage(m, Creating)
	if instanceType != "" {
		reason += fmt.Sprintf("; its type is %s", instanceType)
	}
	p.emitEvent(false, "creating %s; %s", m.Name, reason)
}

func (p *Provisioner) failCreation(m *machine, reason string) {
	if p.createRetries[m.Type] == nil {
		p.createRetries[m.Type] = &retryState{}
	}
	p.createRetries[m.Type].recordFailure(p.snapshot.Now, maxCreateRetryDelay, reason)
}

func (p *Provisioner) terminateMachine(m *machine, warning bool, reason string) {
	p.setStage(m, Terminating)
	p.emitEvent(warning, "destroying %s: %s", m.Name, reason)
}

func (p *Provisioner) setStage(m *machine, stage Stage) {
	if stage != Booting { // the reported join time includes Creating
		m.Since = p.snapshot.Now
	}
	m.Stage, m.lostAt, m.kept, p.unstored = stage, time.Time{}, false, true
}

func (p *Provisioner) emitEvent(warning bool, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	p.events = append(p.events, fleet.Event{Kind: fleet.EventProvider, Warning: warning, Message: message})
}

func (p *Provisioner) formatElapsed(t time.Time) string {
	return fleet.FormatDuration(p.snapshot.Now.Sub(t))
}

// Idle reports whether the inventory is empty.
func (p *Provisioner) Idle() bool { return len(p.machines) == 0 }
