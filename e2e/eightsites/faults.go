package eightsites

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/fleet"
)

// observationTime is how long the load continues in each tested state.
const observationTime = 4 * time.Second

// A fault is an injected failure. Requests that were in flight before it could be detected may fail.
type fault struct {
	description string
	injectedAt  time.Time
	// killedSite is a site whose own clients may fail until recoveredAt.
	killedSite  *site
	recoveredAt time.Time
}

// Faults injects faults into a Cluster, and records them for CheckRequests.
type Faults struct {
	*Cluster
	faults []fault
}

// NewFaults pins half of each site's requests to two other sites, one near and one far, so that every fault
// affects some requests.
func (w *Cluster) NewFaults() *Faults {
	f := &Faults{Cluster: w}
	for i := range w.sites {
		f.pinShares(i)
	}
	f.waitForPins()
	return f
}

func (f *Faults) pinShares(i int) {
	shares := map[string]float64{siteNames[(i+1)%len(siteNames)]: 0.25, siteNames[(i+4)%len(siteNames)]: 0.25}
	harness.Call(f.sites[i].Site, api.PinShares, api.Pin{Pool: pool, Site: siteNames[i], Shares: shares})
}

func (f *Faults) waitForPins() {
	f.h.T.Helper()
	for _, s := range f.sites {
		f.h.WaitUntil(harness.DefaultTimeout, "the pins of "+s.Name, func() bool { return len(s.Shares(pool)) == 2 })
	}
}

func (f *Faults) partitionSites(some, others []*site) {
	for _, a := range some {
		for _, b := range others {
			f.network.Cut(a.machine.Machine, b.machine.Machine)
		}
	}
}

// waitForElection waits until all of sites follow a manager among them, and returns the time from since to the
// last such event. It reads events because GetSites blocks on the unreachable manager.
func (f *Faults) waitForElection(sites []*site, since time.Time) (took time.Duration) {
	f.h.T.Helper()
	for _, s := range sites {
		f.h.WaitUntil(harness.DefaultTimeout, s.Name+" to follow a new manager", func() bool {
			for _, event := range s.Events(fleet.EventSites) {
				if event.Time.After(since) && slices.ContainsFunc(sites, func(m *site) bool {
					return strings.Contains(event.Message, m.Name+" is the manager")
				}) {
					took = max(took, event.Time.Sub(since))
					return true
				}
			}
			return false
		})
	}
	return took
}

// KillManager simulates a power failure of the manager: its links are cut first, so peers receive no TCP
// reset.
func (f *Faults) KillManager() {
	dead := f.waitForFederation()
	killed := time.Now()
	f.partitionSites([]*site{dead}, f.listSitesExcept(dead))
	dead.Controller.Kill()
	f.assertWithinLimit(f.limits.Election, f.waitForElection(f.listSitesExcept(dead), killed), "all sites followed a new manager")
	time.Sleep(observationTime)

	f.network.Heal()
	dead.Controller = f.h.Restart(dead.Controller)
	dead.WaitForAPI()
	f.h.WaitUntil(harness.DefaultTimeout, dead.Name+" to serve", func() bool { return dead.Pool(pool).Serving > 0 })
	f.faults = append(f.faults,
		fault{description: "killing the manager", injectedAt: killed, killedSite: dead, recoveredAt: time.Now()})
	f.waitForFederation()
	f.waitForPins()
}

// CutLinks cuts the manager's links to three of the four other voters, then three links that carry requests,
// and then one direction of a link.
func (f *Faults) CutLinks() {
	manager := f.waitForFederation()
	var toVoters [][2]*site
	for _, s := range manager.Sites().Sites {
		if s.Voter && s.Name != manager.Name {
			toVoters = append(toVoters, [2]*site{manager, f.findSite(s.Name)})
		}
	}
	f.runLinkFailure("three of the manager's links", false, toVoters[:3])
	f.runLinkFailure("three links under load", false,
		[][2]*site{{f.sites[6], f.sites[7]}, {f.sites[6], f.sites[2]}, {f.sites[6], f.sites[5]}})
	f.runLinkFailure("one direction of a link", true, toVoters[3:])
}

func (f *Faults) runLinkFailure(description string, oneWay bool, links [][2]*site) {
	manager := f.waitForFederation()
	term := manager.Sites().Term
	f.faults = append(f.faults, fault{description: "cutting " + description, injectedAt: time.Now()})
	for _, link := range links {
		f.network.CutOneWay(link[0].machine.Machine, link[1].machine.Machine)
		if !oneWay {
			f.network.CutOneWay(link[1].machine.Machine, link[0].machine.Machine)
		}
	}
	f.h.WaitUntil(harness.DefaultTimeout, "routes around "+description, func() bool {
		return !slices.ContainsFunc(links, func(link [2]*site) bool {
			return countHops(link[0], link[1]) < 2 || countHops(link[1], link[0]) < 2
		})
	})
	f.assertWithinLimit(f.limits.Detection, time.Since(f.faults[len(f.faults)-1].injectedAt), "routes avoided "+description)
	time.Sleep(observationTime)
	if now := f.waitForFederation(); now != manager || now.Sites().Term != term {
		f.h.T.Errorf("cutting %s moved the manager from %s in term %d to %s in term %d",
			description, manager.Name, term, now.Name, now.Sites().Term)
	}
	f.network.Heal()
	time.Sleep(observationTime / 2)
}

// countHops returns the path length between two sites, or -1 if there is no path.
func countHops(from, to *site) int {
	for _, s := range from.Sites().Sites {
		if s.Name == to.Name {
			return len(s.Path) - 1
		}
	}
	return -1
}

// PartitionNetwork splits the sites into two groups of four for duration, with the manager in the group that
// has no quorum.
func (f *Faults) PartitionNetwork(duration time.Duration) {
	manager := f.waitForFederation()
	minority, votes := []*site{manager}, 1
	for _, s := range manager.Sites().Sites {
		if s.Name != manager.Name && len(minority) < len(siteNames)/2 && (!s.Voter || votes < voterCount/2) {
			minority = append(minority, f.findSite(s.Name))
			if s.Voter {
				votes++
			}
		}
	}
	majority, split := f.listSitesExcept(minority...), time.Now()
	f.faults = append(f.faults, fault{description: "the partition", injectedAt: split})
	f.partitionSites(minority, majority)
	f.assertWithinLimit(f.limits.Election, f.waitForElection(majority, split), "the half with a quorum had a manager")
	time.Sleep(time.Until(split.Add(duration)))

	served := map[*site]int{}
	for _, o := range f.listOutcomes(split.Add(f.limits.Detection), time.Now()) {
		if o.Err == nil {
			served[o.from]++
		}
	}
	if len(served) < len(siteNames) {
		f.h.T.Errorf("only %d sites served during the partition", len(served))
	}
	for _, s := range minority {
		for to := range s.Shares(pool) {
			if !slices.Contains(minority, f.findSite(to)) {
				f.h.T.Errorf("%s still forwards to %s, which it cannot reach", s.Name, to)
			}
		}
	}
	healed := time.Now()
	f.network.Heal()
	f.waitForFederation()
	f.waitForPins()
	f.assertWithinLimit(f.limits.Recovery, time.Since(healed), fmt.Sprintf("recovered from a partition of %v", duration))
}

// EvacuateSite empties a site that both sends and receives requests, and then restores it.
func (f *Faults) EvacuateSite() {
	const evacuated = 3
	s, began := f.sites[evacuated], time.Now()
	s.MustRunCtl("sites", "unpin", pool, s.Name)
	f.sites[7].MustRunCtl("sites", "evacuate", s.Name, "--wait", "--timeout", "1m")
	emptied := time.Now()
	time.Sleep(observationTime)
	f.h.T.Logf("%s was empty after %v\n%s", s.Name, emptied.Sub(began).Round(10*time.Millisecond), s.MustRunCtl("sites"))
	for _, o := range f.listOutcomes(emptied, time.Now()) {
		if o.Instance == s.Name {
			f.h.T.Errorf("%s served a request of %s after it was evacuated", s.Name, o.from.Name)
			break
		}
	}
	s.MustRunCtl("sites", "restore", s.Name)
	f.pinShares(evacuated)
	f.waitForPins()
}

// CheckRequests stops the load. A request may only have failed because of a fault that was not yet detected,
// and no POST may have been served twice.
func (f *Faults) CheckRequests() {
	for _, s := range f.sites {
		s.traffic.Stop()
		audit, err := s.traffic.Audit(f.h.Ledger)
		f.h.Must(err)
		if audit.RepeatedPosts+audit.Unrecorded > 0 {
			f.h.T.Errorf("of the requests of %s: %+v", s.Name, audit)
		}
	}
	slices.Reverse(f.faults) // attribute each failure to the latest fault that explains it
	failureCounts, latest, remoteCount := map[string]int{}, map[string]time.Duration{}, 0
	all := f.listOutcomes(time.Time{}, time.Now())
	for _, o := range all {
		i := slices.IndexFunc(f.faults, func(x fault) bool {
			return o.Due.Add(o.Latency).After(x.injectedAt) &&
				(o.Due.Before(x.injectedAt.Add(f.limits.Detection)) || o.from == x.killedSite && o.Due.Before(x.recoveredAt))
		})
		switch {
		case o.Err == nil && o.Instance != o.from.Name:
			remoteCount++
		case o.Err == nil:
		case i < 0:
			f.h.T.Errorf("a request at %s, due at %s, failed after %v: %v", o.from.Name, o.Due.Format(time.StampMilli),
				o.Latency, o.Err)
		case o.from != f.faults[i].killedSite:
			x := f.faults[i]
			failureCounts[x.description], latest[x.description] = failureCounts[x.description]+1,
				max(latest[x.description], o.Due.Sub(x.injectedAt).Round(time.Millisecond))
		}
	}
	f.h.T.Logf("%d requests, of which %d were served at another site", len(all), remoteCount)
	for _, x := range f.faults {
		f.h.T.Logf("%s at %s: %d failed, the last of them sent %v after it",
			x.description, x.injectedAt.Format(time.StampMilli), failureCounts[x.description], latest[x.description])
	}
}
