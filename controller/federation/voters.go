package federation

import (
	"maps"
	"slices"
	"time"
)

const (
	maxVoters = 5
	// voterTimeout is how long a voter may send no report before another site replaces it.
	voterTimeout = 30 * time.Second
)

type voterAction uint8

const (
	noAction voterAction = iota
	addServer
	removeServer
	promoteServer
	demoteServer
)

// A voterStatus is the input of voter selection.
type voterStatus struct {
	manager string
	sites   map[string]member
	// servers says whether each of raft's servers votes.
	servers map[string]bool
	// ready sites have a fresh report and have caught up with the log; timedOut sites have not reported for
	// voterTimeout.
	ready, timedOut map[string]bool
}

func listVoters(servers map[string]bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(servers)), func(site string) bool { return !servers[site] })
}

// selectAction returns the next step toward a configuration in which every site is a server and an odd number
// vote. An even number would add a way to lose the quorum, and tolerate no more failures.
func (r voterStatus) selectAction() (voterAction, string) {
	for _, site := range slices.Sorted(maps.Keys(r.servers)) {
		if _, member := r.sites[site]; !member && site != r.manager {
			return removeServer, site
		}
	}
	var candidates, lost, notReady, healthy []string
	for _, site := range slices.Sorted(maps.Keys(r.sites)) {
		switch votes, server := r.servers[site]; {
		case !server:
			return addServer, site
		case !votes && r.ready[site]:
			candidates = append(candidates, site)
		case !votes || site == r.manager:
		case r.timedOut[site]:
			lost = append(lost, site)
		case !r.ready[site]:
			notReady = append(notReady, site)
		default:
			healthy = append(healthy, site)
		}
	}
	voters := len(listVoters(r.servers))
	switch even := voters%2 == 0; {
	case even && voters < maxVoters && len(candidates) > 0:
		return promoteServer, candidates[0]
	case even:
		return demoteServer, slices.Concat(lost, notReady, healthy)[0]
	case len(lost) > 0 && len(candidates) > 0:
		return demoteServer, lost[0]
	case voters < maxVoters && len(candidates) > 1:
		return promoteServer, candidates[0]
	}
	return noAction, ""
}
