package rejuvenation

import (
	"cmp"
	"net/http"
	"time"

	"panacea/internal/fleet"
)

// clientTimeout is how long the simulated clients wait for a response.
const clientTimeout = 5 * time.Second

// behavior is how a simulated run treats requests.
type behavior struct {
	errorRatio float64
	// A hung run answers nothing. With longPolls it answers only probes, and clients wait.
	hung, longPolls bool
	exitAfter       time.Duration
	// A deadlocked run answers only probes, and clients give up. An overloaded one does so after clientTimeout of load.
	deadlocked, overloaded bool
	// With stallsBodies, 96% of responses stall after their headers until the client gives up. Probes are answered.
	stallsBodies bool
}

type requestModel struct {
	behavior
	loadedSince, unansweredSince, probeSentAt, longRequestEnd time.Time
	// Until busyUntil, one request occupies the run, which answers nothing else. That request then succeeds.
	busyUntil time.Time
}

// serveRequests fills in the request outcomes and the probe result of m's view for one tick.
func (w *simulation) serveRequests(m *fakeInstance) {
	requestCount, errorRatio := float64(m.NewRequests), max(m.errorRatio, w.dependencyErrorRatio)
	m.NewOutcomes, m.NewCutCount, m.PendingCount, m.UnansweredFor = Outcomes{}, 0, 0, 0
	m.loadedSince = cmp.Or(m.loadedSince, w.now)
	if requestCount == 0 {
		m.loadedSince = w.now
	}
	timesOut := m.hung || m.deadlocked || m.overloaded && w.now.Sub(m.loadedSince) > clientTimeout
	m.NewAbandonedCount = 0
	switch {
	case m.Health != fleet.Healthy:
	case w.now.Before(m.busyUntil):
		m.unansweredSince, m.PendingCount, m.NewRequests = cmp.Or(m.unansweredSince, w.now), 1, 0
	case !m.busyUntil.IsZero():
		m.NewOutcomes.Succeeded, m.unansweredSince, m.busyUntil = 1, time.Time{}, time.Time{}
	case m.stallsBodies && requestCount > 0:
		m.NewOutcomes.Succeeded, m.NewRequests = 1, 1
		stalledFor := min(w.now.Sub(m.loadedSince), clientTimeout)
		m.PendingCount = int(requestCount-1) * int(stalledFor/tick)
		if stalledFor == clientTimeout {
			m.NewOutcomes.Failed, m.NewAbandonedCount = requestCount-1, uint64(requestCount-1)
		}
	case !timesOut && !m.longPolls:
		m.NewOutcomes, m.unansweredSince = Outcomes{Succeeded: requestCount * (1 - errorRatio),
			Failed: requestCount * errorRatio}, time.Time{}
	case requestCount > 0:
		m.unansweredSince, m.PendingCount, m.NewRequests = cmp.Or(m.unansweredSince, w.now), int(requestCount), 0
		if timesOut && w.now.Sub(m.unansweredSince) > clientTimeout {
			m.NewOutcomes.Failed, m.NewAbandonedCount = requestCount, uint64(requestCount)
		}
	}
	if !m.unansweredSince.IsZero() {
		m.UnansweredFor = w.now.Sub(m.unansweredSince)
	}
	if w.now.Before(m.longRequestEnd) {
		m.PendingCount++
		if m.Drained {
			m.NewCutCount, m.longRequestEnd = 1, time.Time{}
		}
	}
	switch {
	case m.probeSentAt.IsZero():
	case m.hung || w.now.Before(m.busyUntil):
		m.Probe.UnansweredFor = w.now.Sub(m.probeSentAt)
	default:
		m.Probe, m.probeSentAt = Probe{AnsweredAt: w.now, Latency: w.now.Sub(m.probeSentAt),
			Status: http.StatusOK}, time.Time{}
		if errorRatio == 1 {
			m.Probe.Status = http.StatusInternalServerError
		}
	}
}
