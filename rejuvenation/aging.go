package rejuvenation

import (
	"time"

	"panacea/internal/fleet"
)

// Aging is how fast a pool's active instances age. It is zero while no failure is predicted.
type Aging struct {
	// Ratio is the rate at which they become due divided by the rate at which the pool can rejuvenate them. Above
	// 1, restarts cannot keep up.
	Ratio float64
	// Lifetime is the whole time in service of the run that has the least time Left.
	Lifetime, Left time.Duration
}

// MeasureAging returns the pool's aging rate as of the last step.
func (p *Pool) MeasureAging() (aging Aging) {
	concurrency, cycle := p.input.Policy.Budget, p.cycleDuration()
	if p.hasStandbys() {
		concurrency = p.countInstances((*Instance).isReadyStandby) + p.countInstances(p.isAvailableSoon)
	}
	for _, inst := range p.instances {
		soonest := inst.view.Forecast.Soonest()
		if inst.State != fleet.Active || !inst.view.Measured || !soonest.Predicted {
			continue
		}
		lifetime := max(p.timeInService(inst)+soonest.Median, time.Second)
		aging.Ratio += cycle.Seconds() / lifetime.Seconds() / float64(max(concurrency, 1))
		if aging.Lifetime == 0 || soonest.Median < aging.Left {
			aging.Lifetime, aging.Left = lifetime, soonest.Median
		}
	}
	if aging.Lifetime > 0 {
		// The lead time at the end of every run is not usable.
		aging.Ratio += p.Lead().Seconds() / aging.Lifetime.Seconds()
	}
	return aging
}
