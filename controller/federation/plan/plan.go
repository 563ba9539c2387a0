// Package plan decides which site serves which share of a pool's requests. It does no IO.
//
// Each site's CapacityMeter converts counters into a Report. On the manager, ComputeNext converts all reports
// into a plan and Guidance for each site. On each site, ComputeShares converts that into the effective shares.
// Rates are requests per second.
package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Shares are the fractions, from 0 to 1, of a site's requests that are forwarded to each other site. The rest
// is served locally.
type Shares map[string]float64

// RemoteShare returns the fraction of requests that is forwarded.
func (s Shares) RemoteShare() float64 {
	var sum float64
	for _, site := range slices.Sorted(maps.Keys(s)) {
		sum += s[site]
	}
	return sum
}

// Describe formats the shares for display. It is empty if no request is forwarded.
func (s Shares) Describe() string {
	var parts []string
	for _, site := range slices.Sorted(maps.Keys(s)) {
		parts = append(parts, fmt.Sprintf("%.3g%% to %s", 100*s[site], site))
	}
	return strings.Join(parts, ", ")
}

// Version orders plans: by the term of the manager that made them, then by their number.
type Version struct {
	Term   uint64 `json:"term"`
	Number uint64 `json:"number"`
}

// Before reports whether s is older than other.
func (s Version) Before(other Version) bool {
	return s.Term < other.Term || s.Term == other.Term && s.Number < other.Number
}

// Rows are a pool's shares by the site that the requests arrive at. A site that keeps all its
// requests has no row.
type Rows map[string]Shares

// Equal reports whether two plans for a pool are the same.
func (r Rows) Equal(other Rows) bool { return maps.EqualFunc(r, other, maps.Equal) }

// Plan is the shares of every pool.
type Plan struct {
	Version
	Pools map[string]Rows `json:"pools,omitempty"`
}

// Report is a site's demand and capacity for one pool.
type Report struct {
	// Demand is from the site's own clients, wherever they are served.
	Demand float64 `json:"demand"`
	// Capacity is the rate that the site can serve within the objective, with rejuvenation keeping up.
	Capacity float64 `json:"capacity"`
	// Untested means that the pool has never been saturated, so Capacity is only a lower bound.
	Untested bool `json:"untested,omitempty"`
	// AgingLimited means that aging, not throughput, limits Capacity.
	AgingLimited bool `json:"worn,omitempty"`
	Instances    int  `json:"instances"`
	// LifeSeconds is the lowest time to failure among the instances, or 0 if no failure is predicted.
	LifeSeconds float64 `json:"life_seconds,omitempty"`
	// SlackMs is the round-trip time that can be added to a request within the objective, or 0 without an
	// objective.
	SlackMs float64 `json:"slack_ms,omitempty"`
	// SendTo holds the round trip in milliseconds to each site that the pool may use and can reach.
	SendTo     map[string]float64 `json:"send_to,omitempty"`
	AcceptFrom []string           `json:"accept_from,omitempty"`
}

// Guidance is the part of a plan that concerns one site and pool.
type Guidance struct {
	Shares    Shares `json:"shares,omitempty"`
	Pinned    bool   `json:"pinned,omitempty"`
	Evacuated bool   `json:"evacuated,omitempty"`
	// Allowances, best first, are where the site may send a surge before the next plan.
	Allowances []Allowance `json:"allowances,omitempty"`
}

// Allowance is the most that one site may send to another, its planned share included.
type Allowance struct {
	Site string  `json:"site"`
	Rate float64 `json:"rate"`
}
