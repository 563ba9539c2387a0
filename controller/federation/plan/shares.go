package plan

import "slices"

// Local is a site's own state, which is more recent than any plan.
type Local struct {
	Report
	// Backlog is the number of requests waiting beyond what the objective allows for.
	Backlog float64
	// Managed means that the guidance is from a recent response of the manager.
	Managed bool
}

// backlogSeconds is the target time to drain a backlog.
const backlogSeconds = 1.0

// ComputeShares returns the effective shares: the plan's, minus the sites that are unreachable or not in
// send_to, plus the demand that the site cannot currently serve.
func ComputeShares(g Guidance, l Local) Shares {
	shares := Shares{}
	for site, share := range g.Shares {
		if _, usable := l.SendTo[site]; usable && share > 0 {
			shares[site] = share
		}
	}
	demand := max(l.Demand, 0.01)
	excessShare := max(1-max(l.Capacity-l.Backlog/backlogSeconds, 0)/demand, 0)
	if l.Untested {
		excessShare = 0
	}
	remoteShare := shares.RemoteShare()
	switch {
	case l.Instances == 0:
		shares.addAll(1-remoteShare, g.Allowances, l, demand)
	case g.Pinned:
	case g.Evacuated && l.Managed:
		shares.addAll(g.Shares.RemoteShare()-remoteShare, g.Allowances, l, demand)
	case g.Evacuated:
		shares.addAll(1-remoteShare, g.Allowances, l, demand)
	case excessShare > remoteShare && (l.Backlog > 0 || (1-remoteShare)*demand > 1.01*maxUtilization*l.Capacity):
		shares.addWithinAllowances(excessShare-remoteShare, g.Allowances, l, demand)
	case excessShare < remoteShare && !l.Managed:
		// With no manager to reduce the shares, limit them to the current excess demand.
		shares.scale(excessShare / remoteShare)
	}
	if remoteShare := shares.RemoteShare(); remoteShare > 1 {
		shares.scale(1 / remoteShare)
	}
	return shares
}

func (s Shares) scale(factor float64) {
	for site := range s {
		s[site] *= factor
		if s[site] == 0 {
			delete(s, site)
		}
	}
}

// addWithinAllowances distributes extraShare within allowances, and returns the remainder.
func (s Shares) addWithinAllowances(extraShare float64, allowances []Allowance, l Local, demand float64) float64 {
	for _, allowance := range allowances {
		_, usable := l.SendTo[allowance.Site]
		if part := min(extraShare, allowance.Rate/demand-s[allowance.Site]); usable && part >= shareResolution {
			s[allowance.Site] += part
			extraShare -= part
		}
	}
	return extraShare
}

// addAll distributes all of extraShare, exceeding allowances if necessary.
func (s Shares) addAll(extraShare float64, allowances []Allowance, l Local, demand float64) {
	remainder := s.addWithinAllowances(extraShare, allowances, l, demand)
	isUsable := func(a Allowance) bool {
		_, ok := l.SendTo[a.Site]
		return ok
	}
	if remoteShare := s.RemoteShare(); remainder > 0 && remoteShare > 0 {
		s.scale((remoteShare + remainder) / remoteShare)
	} else if i := slices.IndexFunc(allowances, isUsable); remainder > 0 && i >= 0 {
		s[allowances[i].Site] = remainder
	}
}
