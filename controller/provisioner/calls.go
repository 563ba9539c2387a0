package provisioner

import (
	"reflect"
	"slices"
	"time"

	"panacea/controller/scaling/provider"
	"panacea/internal/config"
)

const (
	// maxCalls bounds the concurrent Create calls and, separately, the concurrent Destroy calls.
	maxCalls = 8
	// fastListInterval replaces listInterval while any machine is not reporting.
	listInterval, fastListInterval = 30 * time.Second, 5 * time.Second
	// maxRemovedSpecAttempts bounds the Destroy attempts for a machine whose ProviderSpec was removed from
	// the config.
	maxRemovedSpecAttempts = 5
)

// listingState holds the providers' latest list of machines.
type listingState struct {
	// succeededAt is the start time of the last successful listing, and attemptedAt of the last attempt.
	succeededAt, attemptedAt time.Time
	found                    map[string]provider.Machine
	running                  bool
	problem                  string
	// destroyed names the machines destroyed since attemptedAt, which that listing may still include.
	destroyed []string
}

// lookUpMachine returns m's listed state. Both results are false unless the listing started after
// m.lostAt.
func (s *listingState) lookUpMachine(m *machine) (down, absent bool) {
	found, exists := s.found[m.Name]
	fresh := s.succeededAt.After(m.lostAt)
	return fresh && found.Down, fresh && (!exists || found.Terminated)
}

// ListResult is a listed machine and the ProviderSpec that listed it.
type ListResult struct {
	provider.Machine
	Maker config.ProviderSpec
}

// Calls returns the machines to create or destroy now, according to their Stage. It returns none
// while the inventory has unstored changes. The caller passes each result to Done.
func (p *Provisioner) Calls() (calls []Record) {
	if p.unstored {
		return nil
	}
	running := map[Stage]int{}
	for _, m := range p.machines {
		if m.callInProgress {
			running[m.Stage]++
		}
	}
	for _, m := range p.machines {
		due := m.Stage == Creating && m.failure == "" ||
			m.Stage == Terminating && !p.snapshot.Now.Before(m.destroyRetry.until)
		if due && !m.callInProgress && running[m.Stage] < maxCalls {
			m.callInProgress, calls = true, append(calls, m.Record)
			running[m.Stage]++
		}
	}
	return calls
}

// Done records the result of a call that Calls returned.
func (p *Provisioner) Done(name string, err error) {
	m := p.findMachine(name)
	m.callInProgress = false
	switch {
	case m.Stage == Creating && err == nil:
		p.setStage(m, Booting)
	case m.Stage == Creating:
		m.failure = "creation failed: " + err.Error()
		p.failCreation(m, err.Error())
	case err == nil:
		p.emitEvent(false, "%s was destroyed", name)
		p.removeMachine(m)
	case m.destroyRetry.failureCount >= maxRemovedSpecAttempts && !containsSpec(p.listConfiguredSpecs(), m.Maker):
		// Invalid settings that have since been corrected would fail forever. If the machine exists under
		// the current settings, a listing finds it.
		p.emitEvent(true, "cannot destroy %s, whose provider settings were removed from the config; "+
			"not retrying, so destroy it manually if it exists: %v", name, err)
		p.removeMachine(m)
	default:
		if m.destroyRetry.failureCount == 0 {
			p.emitEvent(true, "cannot destroy %s, retrying: %v", name, err)
		}
		m.destroyRetry.recordFailure(p.snapshot.Now, maxDestroyRetryDelay, err.Error())
	}
}

func (p *Provisioner) findMachine(name string) *machine {
	if i := slices.IndexFunc(p.machines, func(m *machine) bool { return m.Name == name }); i >= 0 {
		return p.machines[i]
	}
	return nil
}

func (p *Provisioner) removeMachine(removed *machine) {
	p.machines = slices.DeleteFunc(p.machines, func(m *machine) bool { return m == removed })
	p.addTombstone(removed.Name)
	p.listing.destroyed, p.unstored = append(p.listing.destroyed, removed.Name), true
}

// BeginListing returns the provider specs to list, if a listing is due. The caller passes the result to
// FinishListing records the result of a listing. If err is not nil, results may be incomplete.
func (p *Provisioner) BeginListing() []config.ProviderSpec {
	s, interval := &p.listing, listInterval
	if slices.ContainsFunc(p.machines, func(m *machine) bool { return !m.lostAt.IsZero() && !m.kept }) {
		interval = fastListInterval
	}
	if s.running || p.snapshot.Now.Sub(s.attemptedAt) < interval {
		return nil
	}
	specs := p.listConfiguredSpecs()
	for _, m := range p.machines {
		if !containsSpec(specs, m.Maker) {
			specs = append(specs, m.Maker)
		}
	}
	s.running, s.attemptedAt, s.destroyed = len(specs) > 0, p.snapshot.Now, nil
	if !s.running {
		s.problem = ""
	}
	return specs
}

// FinishListing takes what the makers have listed. With an error, that may be only a part.
func (p *Provisioner) FinishListing(results []ListResult, err error) {
	s, found := &p.listing, map[string]provider.Machine{}
	for _, f := range results {
		found[f.Name] = f.Machine
		if m := p.findMachine(f.Name); m != nil {
			m.listed = true
		} else if isOwnedBy(p.owner, f.Name) && !f.Terminated && !slices.Contains(s.destroyed, f.Name) {
			p.recordUnlisted(f)
		}
	}
	s.running, p.awaitingListing = false, false
	if err != nil {
		s.problem = err.Error()
		return
	}
	s.succeededAt, s.found, s.problem = s.attemptedAt, found, ""
}

func (p *Provisioner) listConfiguredSpecs() (specs []config.ProviderSpec) {
	if settings := p.snapshot.Provider; settings != nil {
		specs = append(specs, settings.ProviderSpec)
		for _, spec := range settings.Types {
			if !containsSpec(specs, spec) {
				specs = append(specs, spec)
			}
		}
	}
	return specs
}

func containsSpec(specs []config.ProviderSpec, spec config.ProviderSpec) bool {
	return slices.ContainsFunc(specs, func(m config.ProviderSpec) bool { return reflect.DeepEqual(m, spec) })
}
