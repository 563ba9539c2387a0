package federation

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	"golang.org/x/sync/semaphore"

	"panacea/controller/api"
	"panacea/controller/federation/plan"
)

const (
	reportInterval = 500 * time.Millisecond
	planInterval   = 500 * time.Millisecond
	// reportTTL is how long a report, or the manager's response, stays valid.
	reportTTL = 3 * time.Second
)

// A manager plans shares and manages raft's membership while its site is the raft leader.
type manager struct {
	f *Federation
	// membershipLock serializes membership changes.
	membershipLock *semaphore.Weighted

	mu sync.Mutex
	// term is the last raft term in which this site established leadership, at leaderSince.
	term        uint64
	leaderSince time.Time
	reports     map[string]receivedReport
	// responses, by site, are derived from a plan that was committed in this term.
	responses map[string]reportResponse
	plannedAt time.Time
}

type receivedReport struct {
	report
	// receivedAt is when the report arrived. The site has reported without a gap of reportTTL since
	// continuousSince.
	receivedAt, continuousSince time.Time
}

// activeLeader returns nil unless this site is the leader, and has applied the entries of previous terms.
func (m *manager) activeLeader() *consensus {
	c := m.f.consensus.Load()
	m.mu.Lock()
	defer m.mu.Unlock()
	if c == nil || c.State() != raft.Leader || c.CurrentTerm() != m.term {
		return nil
	}
	return c
}

func (m *manager) handleReport(_ context.Context, from string, r report) (reportResponse, error) {
	if m.activeLeader() == nil {
		return reportResponse{}, errNoManager
	}
	if err := r.validate(); err != nil {
		return reportResponse{}, err
	}
	return m.recordReport(from, r), nil
}

func (m *manager) recordReport(from string, r report) reportResponse {
	m.mu.Lock()
	defer m.mu.Unlock()
	h := receivedReport{r, time.Now(), m.reports[from].continuousSince}
	if h.receivedAt.Sub(m.reports[from].receivedAt) >= reportTTL {
		h.continuousSince = h.receivedAt
	}
	m.reports[from] = h
	return m.responses[from]
}

func (m *manager) freshReports(context.Context, string, api.None) (reportsBySite, error) {
	sites, fresh := m.f.replica.currentState().Sites, reportsBySite{}
	m.mu.Lock()
	defer m.mu.Unlock()
	for site, h := range m.reports {
		if _, member := sites[site]; member && time.Since(h.receivedAt) < reportTTL && m.f.isReachable(site) {
			fresh[site] = h.report
		}
	}
	return fresh, nil
}

func (m *manager) establishLeadership(c *consensus) {
	term := c.CurrentTerm()
	if c.State() != raft.Leader || c.Barrier(callTimeout).Error() != nil {
		return
	}
	if len(m.f.replica.currentState().Sites) == 0 {
		if err := c.commit(command{Verb: verbAdmit, Site: m.f.site, Member: m.f.buildLocalMember()}); err != nil {
			return
		}
	}
	m.beginTerm(term)
}

func (m *manager) beginTerm(term uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.term, m.leaderSince, m.plannedAt = term, time.Now(), time.Now()
	m.reports, m.responses = map[string]receivedReport{}, nil
}

func (m *manager) runPlanningStep() {
	if c := m.activeLeader(); c != nil {
		m.updatePlan(c.commit)
	} else {
		m.establishLeadership(m.f.consensus.Load())
	}
}

// updatePlan computes the next plan. It is sent to sites only after it is committed.
func (m *manager) updatePlan(commit func(command) error) {
	s := m.f.replica.currentState()
	reports, _ := m.freshReports(m.f.ctx, "", api.None{})
	m.mu.Lock()
	term, elapsed := m.term, min(time.Since(m.plannedAt), 2*planInterval)
	m.plannedAt = time.Now()
	m.mu.Unlock()
	if m.hasPendingReports(reports) {
		return
	}
	next, responses := s.computePlan(term, reports, elapsed)
	if next.Version != s.Plan.Version {
		err := commit(command{Verb: verbReplan, Plan: next})
		if err != nil || m.f.replica.currentState().Plan.Version != next.Version {
			return
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.responses = responses
}

// hasPendingReports reports whether an imminent report would change the plan: a new manager has no report yet
// from a reachable site, or a site has returned from a partition before a site that it forwards to. Planning
// then would remove shares that are still valid.
func (m *manager) hasPendingReports(reports reportsBySite) bool {
	sites := m.f.replica.currentState().Sites
	m.mu.Lock()
	defer m.mu.Unlock()
	for site := range sites {
		if _, hasReport := reports[site]; hasReport {
			continue
		}
		if time.Since(m.leaderSince) < reportTTL && m.f.isReachable(site) {
			return true
		}
		for other, r := range reports {
			if time.Since(m.reports[other].continuousSince) < reportTTL && r.sendsTo(site) {
				return true
			}
		}
	}
	return false
}

// computePlan returns the plan that follows s.Plan, with a new version if it differs, and each site's
// response.
func (s state) computePlan(
	term uint64, reports reportsBySite, elapsed time.Duration,
) (plan.Plan, map[string]reportResponse) {
	byPool := map[string]map[string]poolReport{}
	all := map[string]reportResponse{}
	for site, r := range reports {
		all[site] = reportResponse{Pools: map[string]plan.Guidance{}, Models: map[string]modelOffer{}}
		for pool, reported := range r.Pools {
			if byPool[pool] == nil {
				byPool[pool] = map[string]poolReport{}
			}
			byPool[pool][site] = reported
		}
	}
	next := plan.Plan{Version: s.Plan.Version, Pools: map[string]plan.Rows{}}
	for pool, bySite := range byPool {
		input := plan.Input{Reports: map[string]plan.Report{}, Evacuated: s.Evacuated, Pins: s.Pins[pool]}
		for site, reported := range bySite {
			input.Reports[site] = reported.Report
		}
		rows, guidance := plan.ComputeNext(s.Plan.Pools[pool], input, elapsed)
		if len(rows) > 0 {
			next.Pools[pool] = rows
		}
		for site := range bySite {
			all[site].Pools[pool] = guidance[site]
			if offer := selectBestModel(site, bySite); offer.Digest != "" {
				all[site].Models[pool] = offer
			}
		}
	}
	s.retainOverrides(next, reports)
	if s.Plan.Term != term || !maps.EqualFunc(next.Pools, s.Plan.Pools, plan.Rows.Equal) {
		next.Version = plan.Version{Term: term, Number: s.Plan.Number + 1}
	}
	for site, a := range all {
		a.Version = next.Version
		all[site] = a
	}
	return next, all
}

// retainOverrides copies to next the shares of evacuated or pinned sites that have no report, so that a
// partition does not undo an evacuation or a pin.
func (s state) retainOverrides(next plan.Plan, reports reportsBySite) {
	for pool, rows := range s.Plan.Pools {
		for site, row := range rows {
			_, pinned := s.Pins[pool][site]
			if _, hasReport := reports[site]; !hasReport && (pinned || s.Evacuated[site]) {
				next.Pools[pool] = copyWithKey(next.Pools[pool], site, row)
			}
		}
	}
}

func (m *manager) currentVoterStatus(c *consensus) voterStatus {
	return m.buildVoterStatus(c.servers(), c.AppliedIndex())
}

func (m *manager) buildVoterStatus(servers map[string]bool, applied uint64) voterStatus {
	r := voterStatus{
		manager: m.f.site, sites: m.f.replica.currentState().Sites, servers: servers,
		ready: map[string]bool{}, timedOut: map[string]bool{},
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for site := range r.sites {
		h := m.reports[site]
		// Allow for a few log entries in flight.
		r.ready[site] = time.Since(h.receivedAt) < reportTTL && m.f.isReachable(site) &&
			h.Applied > 0 && h.Applied+32 > applied
		r.timedOut[site] = min(time.Since(h.receivedAt), time.Since(m.leaderSince)) > voterTimeout
	}
	return r
}

// reconcileVoters applies membership changes until none is due. It stops at the first failure, since it runs
// periodically.
func (m *manager) reconcileVoters() {
	if m.membershipLock.Acquire(m.f.ctx, 1) != nil {
		return
	}
	defer m.membershipLock.Release(1)
	for c := m.activeLeader(); c != nil; c = m.activeLeader() {
		action, site := m.currentVoterStatus(c).selectAction()
		id, address := raft.ServerID(site), raft.ServerAddress(site)
		var future raft.IndexFuture
		switch action {
		case addServer:
			future = c.AddNonvoter(id, address, 0, callTimeout)
		case removeServer:
			future = c.RemoveServer(id, 0, callTimeout)
		case promoteServer:
			future = c.AddVoter(id, address, 0, callTimeout)
		case demoteServer:
			future = c.DemoteVoter(id, 0, callTimeout)
		case noAction:
			if m.f.config.Witness {
				m.transferLeadership()
			}
			return
		}
		if future.Error() != nil {
			return
		}
	}
}

// transferLeadership transfers leadership to a ready voter that is not a witness, if there is one. Raft's own
// choice ignores health.
func (m *manager) transferLeadership() {
	c := m.activeLeader()
	if c == nil {
		return
	}
	r := m.currentVoterStatus(c)
	candidates := slices.DeleteFunc(listVoters(r.servers), func(site string) bool {
		return site == r.manager || !r.ready[site] || r.sites[site].Witness
	})
	if len(candidates) > 0 {
		// If this fails, an election follows when this site stops.
		_ = c.LeadershipTransferToServer(raft.ServerID(candidates[0]), raft.ServerAddress(candidates[0])).Error()
	}
}
