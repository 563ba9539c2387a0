package federation

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"panacea/controller/federation/plan"
	"panacea/internal/testutil"
)

var schedules = flag.Int("schedules", 40, "fault schedules to simulate")

const faultFreeRounds = 24

// A simulation runs the real managers, replicas, voter selection and share computation, in rounds of
// planInterval. It replaces raft with a model of raft's guarantees only: one leader per term, which may not
// know that it is deposed, and one log, which each site applies with its own delay.
type simulation struct {
	t      *testing.T
	random *rand.Rand
	faulty bool
	// persistentFaults are few, and not repaired until the end, so that voters are replaced.
	persistentFaults bool
	nodes            []*node
	byName           map[string]*node
	log              []*raft.Log
	committed        replica
	servers          map[string]bool
	term             uint64
	leader           *node
	pendingResponses []pendingResponse
	// plans are those that took effect, and responders the site that sent responses in each term.
	plans      map[plan.Version]plan.Plan
	responders map[uint64]string
	counters   map[string]int
}

type node struct {
	*Federation
	partition, applied int
	down, frozen       bool
	// leaderTerm is the term in which the node considers itself leader, and knownLeader the node that it
	// considers leader.
	leaderTerm  uint64
	knownLeader *node
	localReport plan.Report
	saved       state
	newest      plan.Version
	shares      plan.Shares
}

// A pendingResponse is a reportResponse in flight.
type pendingResponse struct {
	reportResponse
	to *node
}

func (s *simulation) drawFault(p float64) bool { return s.faulty && s.random.Float64() < p }

func (s *simulation) randomNode() *node { return s.nodes[s.random.IntN(len(s.nodes))] }

func connected(a, b *node) bool { return !a.down && !b.down && a.partition == b.partition && !b.frozen }

func newSimulation(t *testing.T, seed uint64, count map[string]int) *simulation {
	s := &simulation{
		t: t, random: rand.New(rand.NewPCG(seed, 6)), byName: map[string]*node{}, servers: map[string]bool{},
		plans: map[plan.Version]plan.Plan{}, responders: map[uint64]string{}, counters: count,
	}
	size := int(math.Round(2 * math.Pow(32, s.random.Float64())))
	if seed%40 == 0 {
		size = 64
	}
	for i := range size {
		name := fmt.Sprint("s", i)
		n := &node{
			Federation:  &Federation{site: name},
			localReport: plan.Report{Demand: 100, Capacity: 200, Instances: 2, SendTo: map[string]float64{}},
		}
		s.nodes, s.byName[name], s.servers[name] = append(s.nodes, n), n, i < min(size-1+size%2, maxVoters)
		s.append(command{Verb: verbAdmit, Site: name, Member: member{Name: name}})
	}
	for _, n := range s.nodes {
		for range 3 {
			if other, ms := s.randomNode(), 5+100*s.random.Float64(); other != n {
				n.localReport.SendTo[other.site], other.localReport.SendTo[n.site] = ms, ms
			}
		}
	}
	for _, n := range s.nodes {
		n.localReport.AcceptFrom, n.saved = slices.Collect(maps.Keys(n.localReport.SendTo)), s.committed.currentState()
		s.restart(n)
	}
	return s
}

func (s *simulation) restart(n *node) {
	n.Federation = &Federation{
		site: n.site, replica: &replica{state: n.saved},
		hasRoute: func(site string) bool { return connected(n, s.byName[site]) },
	}
	n.manager = &manager{f: n.Federation}
	n.down, n.leaderTerm, n.knownLeader = false, 0, nil
	n.applied, n.newest = min(n.applied, int(n.saved.Index)), plan.Version{}
}

func (s *simulation) append(c command) {
	data, err := json.Marshal(c)
	testutil.Must(s.t, err)
	s.log = append(s.log, &raft.Log{Index: uint64(len(s.log) + 1), Term: s.term, Data: data})
	s.committed.Apply(s.log[len(s.log)-1])
	now := s.committed.currentState().Plan
	if known, taken := s.plans[now.Version]; taken && !maps.EqualFunc(known.Pools, now.Pools, plan.Rows.Equal) {
		s.t.Fatalf("two plans have the version %v", now.Version)
	}
	s.plans[now.Version] = now
}

func (s *simulation) applyLog(n *node, upTo int) {
	for ; n.applied < upTo; n.applied++ {
		if entry := s.log[n.applied]; entry.Index > n.replica.currentState().Index {
			n.replica.Apply(entry)
		}
	}
}

func (s *simulation) hasQuorum(n *node) bool {
	voters := listVoters(s.servers)
	isUnreachable := func(site string) bool { return !connected(n, s.byName[site]) }
	return 2*len(slices.DeleteFunc(slices.Clone(voters), isUnreachable)) > len(voters)
}

func (s *simulation) elect(n *node) {
	s.term++
	s.leader, n.leaderTerm = n, s.term
	s.counters["elections"]++
}

func (s *simulation) commitAt(n *node) func(command) error {
	return func(c command) error {
		if s.leader != n || !s.hasQuorum(n) {
			s.counters["plans of a deposed manager"]++
			return errNoManager
		}
		if s.drawFault(0.03) {
			s.elect(n) // leadership was lost and regained between computing and logging the plan
		}
		s.append(c)
		if s.drawFault(0.03) {
			s.leader = nil
			return errors.New("leadership was lost, with the outcome unknown")
		}
		s.applyLog(n, len(s.log))
		return nil
	}
}

func (s *simulation) injectFault() {
	n := s.randomNode()
	if s.leader != nil && s.random.IntN(2) == 0 {
		n = s.leader
	}
	switch s.random.IntN(9) {
	case 0:
		n.down = true
	case 1:
		n.frozen = true
	case 2:
		n.partition = 1 + s.random.IntN(2)
	case 3:
		for _, n := range s.nodes {
			n.partition = s.random.IntN(2)
		}
	case 4, 5:
		n.down = s.persistentFaults || n.down
		if !s.persistentFaults {
			s.repairFaults()
		}
	case 6:
		s.append(command{Verb: []verb{verbEvacuate, verbRestore}[s.random.IntN(2)], Site: n.site})
	case 7:
		n.localReport.Instances = s.random.IntN(3)
		n.localReport.Capacity = 100 * float64(n.localReport.Instances)
	case 8:
		s.leader = nil
	}
	s.randomNode().localReport.Demand = 400 * s.random.Float64()
}

func (s *simulation) repairFaults() {
	for _, n := range s.nodes {
		n.partition, n.frozen = 0, false
		if n.down {
			s.restart(n)
		}
	}
}

func (s *simulation) runRound() {
	time.Sleep(planInterval)
	if s.drawFault(0.4) && (!s.persistentFaults || s.drawFault(0.15)) {
		s.injectFault()
	}
	if s.leader == nil || s.leader.leaderTerm != s.term || s.leader.frozen || !s.hasQuorum(s.leader) {
		voters := listVoters(s.servers)
		if n := s.byName[voters[s.random.IntN(len(voters))]]; !n.frozen && s.hasQuorum(n) {
			s.elect(n)
		}
	}
	for _, i := range s.random.Perm(len(s.nodes)) {
		if n := s.nodes[i]; !n.down && !n.frozen {
			s.stepFollower(n)
			s.stepLeader(n)
			s.updateShares(n)
		}
	}
	s.random.Shuffle(len(s.pendingResponses), func(i, j int) {
		s.pendingResponses[i], s.pendingResponses[j] = s.pendingResponses[j], s.pendingResponses[i]
	})
	s.pendingResponses = slices.DeleteFunc(s.pendingResponses, func(l pendingResponse) bool {
		if s.drawFault(0.3) {
			return s.drawFault(0.3) // lost, or else late
		}
		if l.Term > 0 && l.Term < max(l.to.lastResponse.Term, l.to.replica.currentState().Plan.Term) {
			s.counters["stale responses"]++
		}
		l.to.applyResponse(l.reportResponse, time.Now())
		return !s.drawFault(0.1) // or else repeated
	})
}

func (s *simulation) stepFollower(n *node) {
	if s.leader != nil && connected(n, s.leader) && !s.drawFault(0.4) {
		n.knownLeader = s.leader
		if n != s.leader {
			n.leaderTerm = 0
		}
		s.applyLog(n, len(s.log))
	}
	if other := s.randomNode(); connected(n, other) && s.drawFault(0.1) {
		n.replica.replaceIfNewer(other.replica.currentState())
	}
	if !s.drawFault(0.5) {
		n.saved = n.replica.currentState()
	}
}

func (s *simulation) stepLeader(n *node) {
	switch {
	case n.leaderTerm == 0:
	case n.manager.term == n.leaderTerm:
		n.manager.updatePlan(s.commitAt(n))
		if s.leader == n && s.hasQuorum(n) {
			s.reconcileVoters(n)
		}
	case s.leader == n && s.hasQuorum(n):
		s.applyLog(n, len(s.log))
		n.manager.beginTerm(n.leaderTerm)
	}
}

func (s *simulation) reconcileVoters(n *node) {
	if action, site := n.manager.buildVoterStatus(s.servers, uint64(n.applied)).selectAction(); action != noAction {
		s.servers[site] = action == promoteServer
		s.counters["changes of voter"]++
	}
	if voters := listVoters(s.servers); len(voters) > maxVoters || !s.servers[n.site] {
		s.t.Fatalf("%s leads the voters %v", n.site, voters)
	}
}

func (s *simulation) updateShares(n *node) {
	local := plan.Local{Report: n.localReport}
	local.SendTo = maps.Clone(local.SendTo)
	maps.DeleteFunc(local.SendTo, func(site string, _ float64) bool { return !n.isReachable(site) })
	var g plan.Guidance
	g, local.Managed = n.latestGuidance("web", time.Now())
	n.shares = plan.ComputeShares(g, local)

	version := n.lastResponse.Version
	if replicated := n.replica.currentState().Plan.Version; version.Before(replicated) {
		version = replicated
	}
	if committed, ok := s.plans[version]; !ok || !maps.Equal(g.Shares, committed.Pools["web"][n.site]) {
		s.t.Fatalf("%s follows %v, which is not its part of plan %v", n.site, g.Shares, version)
	}
	if version.Before(n.newest) {
		s.t.Fatalf("%s went back from plan %v to %v", n.site, n.newest, version)
	}
	n.newest = version
	for site, share := range n.shares {
		if _, usable := local.SendTo[site]; !usable || !(share > 0) || n.shares.RemoteShare() > 1+1e-9 {
			s.t.Fatalf("%s sends %v, and may use %v", n.site, n.shares, local.SendTo)
		}
	}
	m := n.knownLeader
	if m != nil && connected(n, m) && m.leaderTerm > 0 && m.manager.term == m.leaderTerm && !s.drawFault(0.1) {
		r := report{Applied: uint64(n.applied), Pools: map[string]poolReport{"web": {Report: local.Report}}}
		s.send(m, n, m.manager.recordReport(n.site, r))
	}
}

func (s *simulation) send(from, to *node, a reportResponse) {
	if first, taken := s.responders[a.Term]; taken && first != from.site && a.Term > 0 {
		s.t.Fatalf("both %s and %s sent responses in term %d", first, from.site, a.Term)
	}
	s.responders[a.Term], s.pendingResponses = from.site, append(s.pendingResponses, pendingResponse{a, to})
}

func (s *simulation) checkConverged() {
	committed := s.committed.currentState()
	for _, n := range s.nodes {
		if n.newest.Term != s.term || n.newest.Number+2 < committed.Plan.Number {
			s.t.Fatalf("%s follows plan %v, and the newest is %v", n.site, n.newest, committed.Plan.Version)
		}
		hasHost := slices.ContainsFunc(n.localReport.AcceptFrom, func(site string) bool {
			return !committed.Evacuated[site] && s.byName[site].localReport.Instances > 0
		})
		if committed.Evacuated[n.site] && hasHost && n.shares.RemoteShare() < 1-1e-6 {
			s.t.Fatalf("%s is evacuated, and sends only %v", n.site, n.shares)
		}
	}
}

func TestSimulation_PlansConsistentUnderRandomFaults(t *testing.T) {
	count := map[string]int{}
	for seed := range uint64(*schedules) {
		synctest.Test(t, func(t *testing.T) {
			s := newSimulation(t, seed, count)
			defer func() {
				if t.Failed() {
					t.Logf("seed %d, with %d sites", seed, len(s.nodes))
				}
			}()
			faultyRounds := 60
			s.persistentFaults = seed%4 == 1
			if s.persistentFaults {
				faultyRounds, s.nodes[1].down = 100, true
			}
			for round := range faultyRounds + faultFreeRounds {
				s.faulty = round < faultyRounds
				if round == faultyRounds {
					s.repairFaults()
				}
				s.runRound()
			}
			s.checkConverged()
			count["plans"] += len(s.plans)
		})
	}
	t.Log(*schedules, "schedules:", count)
	if count["plans of a deposed manager"] == 0 || count["stale responses"] == 0 || count["changes of voter"] == 0 {
		t.Error("the faults never deposed a manager, or never replaced a voter")
	}
}
