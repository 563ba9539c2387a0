package rejuvenation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"panacea/internal/fleet"
)

// scaleInDelay keeps a flapping health check from moving traffic back and forth.
const scaleInDelay = 5 * time.Second

// A shortfall is the number of missing instances, in total and by desired type. A surplus is negative.
type shortfall struct {
	total  int
	byType map[string]int
}

func (p *Pool) computeShortfall(desiredCount int, counts func(*Instance) bool) shortfall {
	s := shortfall{total: desiredCount - p.countInstances(counts)}
	if p.Override.Active == 0 && len(p.input.Demand.ByType) > 0 {
		s.byType = map[string]int{}
		maps.Copy(s.byType, p.input.Demand.ByType)
		for _, inst := range p.filterInstances(counts) {
			s.byType[inst.view.Type]--
		}
	}
	return s
}

func (s *shortfall) exists() bool {
	for _, n := range s.byType {
		if n > 0 {
			return true
		}
	}
	return s.total > 0
}

func (s *shortfall) add(inst *Instance, n int) {
	s.total += n
	if s.byType != nil {
		s.byType[inst.view.Type] += n
	}
}

// fillFrom calls use on candidates, in order, until no instance is missing: the desired types first, then any.
func (s *shortfall) fillFrom(candidates []*Instance, use func(*Instance)) {
	var others []*Instance
	for _, inst := range candidates {
		if s.byType[inst.view.Type] > 0 {
			use(inst)
			s.add(inst, -1)
		} else {
			others = append(others, inst)
		}
	}
	for _, inst := range others[:min(len(others), max(0, s.total))] {
		use(inst)
		s.add(inst, -1)
	}
}

// scaleOut activates standbys up to the desired active count, and starts stopped instances up to the standby
// count.
func (p *Pool) scaleOut() {
	desiredCount := p.Desired()
	if missing := p.computeShortfall(desiredCount, (*Instance).countsAsActive); missing.exists() {
		candidates := p.filterInstances(func(i *Instance) bool { return i.isReadyStandby() || i.canReactivate() })
		slices.SortStableFunc(candidates, func(a, b *Instance) int {
			return cmp.Or(compareTrueFirst(a.view.Fresh, b.view.Fresh),
				compareTrueFirst(a.canReactivate(), b.canReactivate()), compareByAging(b, a))
		})
		missing.fillFrom(candidates, func(inst *Instance) {
			p.activateInstance(inst, p.formatActiveCount(desiredCount-missing.total))
		})
	}
	if p.input.StoreUnwritable {
		return
	}
	standbyCount := p.runningStandbyCount()
	isUsable := func(i *Instance) bool {
		return i.countsAsActive() ||
			i.State == fleet.Standby && i.view.Health != fleet.Unhealthy && !i.Ejected() && !i.isCordoned() ||
			p.isAvailableSoon(i) && !i.Operation.StayStopped
	}
	if missing := p.computeShortfall(desiredCount+standbyCount, isUsable); missing.exists() {
		missing.fillFrom(p.filterInstances((*Instance).isStartable), func(inst *Instance) {
			p.startInstance(inst, fmt.Sprintf("%d running; %s",
				desiredCount+standbyCount-missing.total, p.formatDesiredCounts(standbyCount)))
		})
	}
}

// scaleIn drains surplus active instances, the most aged first, and stops surplus standbys.
func (p *Pool) scaleIn() {
	missing := p.computeShortfall(p.Desired(), (*Instance).isServing)
	isRemovable := func(i *Instance) bool {
		return i.isEligible() && i.view.Measured && (!p.isOnHold(i) || p.Override.Active > 0)
	}
	if missing.total >= 0 {
		p.surplusSince = time.Time{}
	} else {
		p.surplusSince = cmp.Or(p.surplusSince, p.input.Now)
	}
	if missing.total < 0 && p.since(p.surplusSince) >= scaleInDelay {
		active := p.filterInstances(func(i *Instance) bool {
			return i.isServing() && isRemovable(i) && !p.isPeerRamping(i)
		})
		slices.SortStableFunc(active, compareByAging)
		for _, inst := range active {
			if missing.total < 0 && (missing.byType == nil || missing.byType[inst.view.Type] < 0) {
				missing.add(inst, 1)
				p.drainSurplus(inst, Standby, "scale-in of the most aged active instance"+p.formatDemandSource())
			}
		}
	}
	if p.input.Policy.Worker {
		p.stopSurplusWorkers()
		return
	}
	if !p.input.Demand.Elastic || missing.total > 0 {
		return
	}
	standbys := p.filterInstances(func(i *Instance) bool { return i.isReadyStandby() && isRemovable(i) })
	slices.SortStableFunc(standbys, compareByAging)
	for _, inst := range standbys[:max(0, len(standbys)-p.input.Policy.Standby)] {
		p.drainSurplus(inst, Stop, fmt.Sprintf("scale-in of the most aged of %d standbys; %s",
			len(standbys), p.formatDesiredCounts(p.input.Policy.Standby)))
	}
}

func (p *Pool) drainSurplus(inst *Instance, goal Goal, why string) {
	inst.Operation = Operation{Goal: goal, Cause: ByScaling, Reason: why, At: p.input.Now}
	p.startDrain(inst)
}

func (p *Pool) formatActiveCount(activeCount int) string {
	return fmt.Sprintf("%d/%d active%s", activeCount, p.Desired(), p.formatDemandSource())
}

func (p *Pool) formatDesiredCounts(standbyCount int) string {
	return fmt.Sprintf("desired: %d active and %d standby%s", p.Desired(), standbyCount, p.formatDemandSource())
}

// formatDemandSource names the source of the desired count, or returns an empty string for the config.
func (p *Pool) formatDemandSource() string {
	switch {
	case p.Override.Active > 0:
		return " (scaled by an operator)"
	case p.input.Demand.Active > 0:
		return " (" + p.input.Demand.Reason + ")"
	}
	return ""
}

// compareTrueFirst orders true before false.
func compareTrueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
