package pool

import (
	"time"

	"panacea/controller/history"
	"panacea/internal/fleet"
	"panacea/lb"
	"panacea/rejuvenation"
)

// countOutcomes classifies traffic's finished requests. Failed includes most ServerErrors.
func countOutcomes(traffic lb.Traffic) rejuvenation.Outcomes {
	return rejuvenation.Outcomes{
		Succeeded: float64(traffic.Requests - min(traffic.Requests, traffic.ServerErrors)),
		Failed:    float64(max(traffic.Failed, traffic.ServerErrors) + traffic.Abandoned),
	}
}

// computeIncrease returns the outcomes between two readings of a counter that may have been reset.
func computeIncrease(before, after rejuvenation.Outcomes) rejuvenation.Outcomes {
	return rejuvenation.Outcomes{Succeeded: max(0, after.Succeeded-before.Succeeded), Failed: max(0, after.Failed-before.Failed)}
}

const errorRateInterval = 5 * time.Second

// An errorRateMeter gives the error rate over the last 25 to 30 s.
type errorRateMeter struct {
	// snapshots of the cumulative counts are errorRateInterval apart, oldest first.
	snapshots  [6]rejuvenation.Outcomes
	snapshotAt time.Time
	latest     rejuvenation.Outcomes
}

func (m *errorRateMeter) record(now time.Time, cumulative rejuvenation.Outcomes) {
	if cumulative.Total() < m.latest.Total() {
		*m = errorRateMeter{} // the balancer was replaced
	}
	if now.Sub(m.snapshotAt) >= errorRateInterval {
		copy(m.snapshots[:], m.snapshots[1:])
		m.snapshots[len(m.snapshots)-1], m.snapshotAt = m.latest, now
	}
	m.latest = cumulative
}

// readRate is unknown if no request has finished in the period.
func (m *errorRateMeter) readRate() fleet.Reading {
	recent := computeIncrease(m.snapshots[0], m.latest)
	return fleet.Reading{Value: recent.ErrorRatio(), Known: recent.Total() > 0}
}

// recordErrorRate counts the balancer's own refusals as failed requests.
func (p *Pool) recordErrorRate(now time.Time) {
	outcomes := countOutcomes(p.observation.Served)
	outcomes.Failed += float64(p.observation.Refused)
	p.errorRate.record(now, outcomes)
}

// truncateTrace drops the samples after end. It keeps the first in any case.
func truncateTrace(trace *history.Trace, end time.Time) {
	sampleCount := len(trace.Times)
	for sampleCount > 1 && trace.Times[sampleCount-1] > end.UnixMilli() {
		sampleCount--
	}
	trace.Times = trace.Times[:sampleCount]
	for index, column := range trace.Columns {
		trace.Columns[index] = column[:min(len(column), sampleCount)]
	}
}
