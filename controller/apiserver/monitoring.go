package apiserver

import (
	"time"

	"panacea/controller/api"
	"panacea/controller/metrics"
	"panacea/internal/daemon"
	"panacea/internal/version"
)

// stallTimeout is how long a pool's loop may be blocked before /healthz fails.
const stallTimeout = 30 * time.Second

func (h *handlers) handleMonitoring(s *api.Server) {
	s.HandleAuthenticated("GET /metrics", metrics.Handler(h.collectMetrics))
	s.HandlePublic("GET /healthz", daemon.Probe(h.arePoolsResponsive, "a pool's loop has stalled"))
	isReady := func() bool { return !h.IsStopping() && h.arePoolsResponsive() }
	s.HandlePublic("GET /readyz", daemon.Probe(isReady, "the controller is stopping, or has stalled"))
}

func (h *handlers) arePoolsResponsive() bool {
	for _, p := range h.Pools.All() {
		if time.Since(p.Snapshot().PublishedAt) > stallTimeout {
			return false
		}
	}
	return true
}

func (h *handlers) collectMetrics() metrics.Site {
	site := metrics.Site{Name: h.Site, Version: version.Version, Events: h.Events.Counts(), WebhookFailures: h.Events.WebhookFailures()}
	if h.Federation != nil {
		site.Federation = h.Federation.LocalStatus()
	}
	site.ReportingAgents, site.SilentAgents = h.Registry.CountAgents()
	for _, p := range h.Pools.All() {
		snapshot := p.Snapshot()
		site.Pools = append(site.Pools, metrics.Pool{
			PoolStatus: convertPool(snapshot), Traffic: snapshot.Observation, Leaks: p.LeakReport().Leaks,
		})
	}
	return site
}
