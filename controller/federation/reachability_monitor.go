package federation

import "time"

// eventDebounce is how long a site or the manager must be unreachable before an event is published, so that
// startup and elections cause none.
const eventDebounce = 5 * time.Second

// A reachabilityMonitor publishes events when a site's reachability or the manager changes.
type reachabilityMonitor struct {
	f       *Federation
	manager string
	// reportedDown is whether each site was reported unreachable, and lastReachableAt when it was last
	// reachable.
	reportedDown    map[string]bool
	lastReachableAt map[string]time.Time
	managerSeenAt   time.Time
}

func (l *reachabilityMonitor) publishChanges() {
	now, s := time.Now(), l.f.replica.currentState()
	for site := range s.Sites {
		reachable := l.f.isReachable(site)
		if reachable || l.lastReachableAt[site].IsZero() {
			l.lastReachableAt[site] = now
		}
		if lost := now.Sub(l.lastReachableAt[site]) >= eventDebounce; lost && !l.reportedDown[site] {
			l.f.publishSiteEvent(true, "site %s is unreachable; no requests are forwarded to it", site)
			l.reportedDown[site] = true
		} else if reachable && l.reportedDown[site] {
			l.f.publishSiteEvent(false, "site %s is reachable again", site)
			l.reportedDown[site] = false
		}
	}
	manager := l.f.reachableManager()
	if manager != "" || l.managerSeenAt.IsZero() {
		l.managerSeenAt = now
	}
	switch {
	case manager != "" && manager != l.manager:
		l.f.publishSiteEvent(false, "site %s is the manager, in term %d", manager, l.f.consensus.Load().CurrentTerm())
		l.manager = manager
	case now.Sub(l.managerSeenAt) >= eventDebounce && l.manager != "":
		l.f.publishSiteEvent(true, "no manager is reachable; this site computes its shares locally")
		l.manager = ""
	}
}
