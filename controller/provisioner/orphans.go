package provisioner

import (
	"fmt"
	"regexp"
	"slices"
	"time"
)

// maxTombstones bounds Inventory.Tombstones.
const maxTombstones = 256

// InferOwner returns the owner id that begins the names of a pool's agents, for a pool whose inventory
// was lost. It returns "" unless there is exactly one.
func InferOwner(pool string, agents []string) (owner string) {
	if len(pool) >= maxOwnerPrefix { // another pool's name may be truncated to the same prefix
		return ""
	}
	pattern := regexp.MustCompile(`^(` + regexp.QuoteMeta(pool) + `-[a-z0-9]{8})-[a-z0-9]{8}$`)
	for _, agent := range agents {
		if match := pattern.FindStringSubmatch(agent); match != nil {
			if owner != "" && owner != match[1] {
				return ""
			}
			owner = match[1]
		}
	}
	return owner
}

// MarkRestored discards the stages in an inventory that predates restoreTime: a machine that was
// Creating or Booting at the backup may have served since. Each is Orphaned until its agent reports.
func (p *Provisioner) MarkRestored(now, restoreTime time.Time) {
	if restoreTime.IsZero() || restoreTime.Equal(p.restoreTime) {
		return
	}
	p.restoreTime = restoreTime
	for _, m := range p.machines {
		if m.Stage != Terminating {
			m.Stage, m.Since, p.unstored = Orphaned, now, true
		}
	}
	p.AwaitListing()
}

// AwaitListing delays creations until the providers have been asked which machines exist.
func (p *Provisioner) AwaitListing() { p.awaitingListing = true }

// checkOrphan handles an Orphaned machine whose agent does not report. It may be serving, or hold data,
// so it is kept unless the provider says that it no longer exists.
func (p *Provisioner) checkOrphan(m *machine, absent bool) {
	switch {
	case absent:
		p.terminateMachine(m, true, "the provider no longer lists it")
	case !m.kept && p.snapshot.Now.Sub(m.lostAt) > orphanGracePeriod:
		m.kept = true
		p.emitEvent(true, "keeping %s: it has this pool's owner tag, but its state is unknown "+
			"and its agent has not reported for %s; %s",
			m.Name, p.formatElapsed(m.lostAt), describeOrphanOptions(m.Name))
	}
}

func describeOrphanOptions(name string) string {
	return fmt.Sprintf("readmit it with a token from `panaceactl token --name %s`, or run `panaceactl machines destroy %[1]s`",
		name)
}

// isRejoining reports whether m is a running orphan whose agent may still reconnect, and which
// therefore needs no replacement yet.
func (p *Provisioner) isRejoining(m *machine) bool {
	listed, exists := p.listing.found[m.Name]
	return m.Stage == Orphaned && !m.kept && !m.lostAt.IsZero() && exists && !listed.Down
}

// DestroyOrphan terminates a machine at an operator's request. It ignores a machine that is not Orphaned.
func (p *Provisioner) DestroyOrphan(name string) {
	if m := p.findMachine(name); m != nil && m.Stage == Orphaned {
		p.terminateMachine(m, false, "requested by an operator")
	}
}

func (p *Provisioner) listKeptOrphans() (names []string) {
	for _, m := range p.machines {
		if m.kept {
			names = append(names, m.Name)
		}
	}
	return names
}

// recordUnlisted adds a machine that has the owner tag but is not in the inventory.
func (p *Provisioner) recordUnlisted(f ListResult) {
	m := &machine{Name: f.Name, Maker: f.Maker}
	p.machines = append(p.machines, m)
	if slices.Contains(p.tombstones, f.Name) {
		p.terminateMachine(m, true, "it appeared after its destruction was requested")
	} else {
		p.setStage(m, Orphaned)
	}
}

func (p *Provisioner) addTombstone(name string) {
	p.tombstones = append(p.tombstones[max(0, len(p.tombstones)+1-maxTombstones):], name)
}
