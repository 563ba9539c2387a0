package routing

import (
	"slices"
	"time"
)

const (
	// DownAfterMisses is the number of heartbeat intervals with nothing received after which a link is down.
	DownAfterMisses = 4
	// SuspectIntervals is the number of heartbeat intervals for which a recovered link stays suspect.
	SuspectIntervals = 40

	// The advertised delay changes only when the measured one differs by more than 20% and minDelayChange.
	minDelayChange = 3 * time.Millisecond
)

// A LinkMonitor derives a stable Edge from a link's heartbeats. It counts intervals, not elapsed time, so a
// member that was itself paused does not mark its links down.
type LinkMonitor struct {
	rttSamples   [16]time.Duration
	sampleCount  int
	advertised   time.Duration
	missCount    int
	suspectTicks int
}

// RecordHeartbeat records that data was received.
func (m *LinkMonitor) RecordHeartbeat() { m.missCount = 0 }

// Observe records a round-trip time. The minimum of the recent samples is used, since queueing and CPU
// contention only add to the path's delay.
func (m *LinkMonitor) Observe(rtt time.Duration) {
	m.rttSamples[m.sampleCount%len(m.rttSamples)] = max(rtt, 0)
	m.sampleCount++
	minRTT := slices.Min(m.rttSamples[:min(m.sampleCount, len(m.rttSamples))])
	if m.sampleCount == 1 || (minRTT-m.advertised).Abs() > max(minDelayChange, m.advertised/5) {
		m.advertised = minRTT
	}
}

// Tick advances by one heartbeat interval, and returns the number of consecutive intervals with nothing
// received.
func (m *LinkMonitor) Tick() int {
	m.missCount++
	m.suspectTicks = max(m.suspectTicks-1, 0)
	if m.missCount >= DownAfterMisses {
		m.MarkSuspect()
	}
	return m.missCount
}

// MarkSuspect marks the link as suspect for SuspectIntervals.
func (m *LinkMonitor) MarkSuspect() { m.suspectTicks = SuspectIntervals }

// Edge returns the edge to advertise, and whether the link is up.
func (m *LinkMonitor) Edge(to string) (Edge, bool) {
	edge := Edge{To: to, Delay: m.advertised, Suspect: m.suspectTicks > 0}
	return edge, m.sampleCount > 0 && m.missCount < DownAfterMisses
}
