package api

import (
	"net/http"

	"panacea/internal/fleet"
	"panacea/predictor/online"
)

// The endpoints for what pools have learned.
var (
	GetLeaks = Endpoint[PoolQuery, Leaks]{http.MethodGet, "/v1/leaks", "How fast each pool leaks, how often it is restarted, and what a release changed"}
	Forget   = Endpoint[Command, Affected]{http.MethodPost, "/v1/forget", "Drop what a pool has learned from its past runs"}
)

// Leaks has one report for each pool.
type Leaks struct {
	Pools []PoolLeaks `json:"pools"`
}

// PoolLeaks is one pool's leak report.
type PoolLeaks struct {
	Pool string `json:"pool"`
	online.Report
	// Notices name the runtimes that cannot be measured, whose leaks the report would miss.
	Notices []fleet.Notice `json:"notices,omitempty"`
}
