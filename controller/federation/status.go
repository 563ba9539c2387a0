package federation

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"panacea/controller/api"
)

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Status returns the federation as this site sees it. It waits up to a second for the manager's reports.
func (f *Federation) Status(ctx context.Context) api.Sites {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	reports, _ := f.callManager(ctx, reportsRPC, api.None{}) // on failure, only this site's report is used
	return f.buildStatus(reports)
}

// LocalStatus makes no remote call, and so includes only this site's pools.
func (f *Federation) LocalStatus() api.Sites { return f.buildStatus(nil) }

func (f *Federation) buildStatus(reports reportsBySite) api.Sites {
	reports = copyWithKey(reports, f.site, f.buildReport())
	s := f.replica.currentState()
	status := api.Sites{
		Self: f.site, Federated: true, Manager: f.reachableManager(), Term: s.Plan.Term, Plan: s.Plan.Number,
		Sites: f.siteStatuses(s), Links: []api.SiteLink{}, Pools: []api.SharedPool{},
	}
	for _, link := range f.overlay.Links() {
		status.Links = append(status.Links, api.SiteLink{
			From: link.From, To: link.To, RoundTripMs: milliseconds(link.Delay),
		})
	}
	for site, r := range reports {
		for pool, reported := range r.Pools {
			_, pinned := s.Pins[pool][site]
			status.Pools = append(status.Pools, api.SharedPool{
				Pool: pool, Site: site, Demand: reported.Demand, Capacity: reported.Capacity,
				Untested: reported.Untested, Worn: reported.AgingLimited, Instances: reported.Instances,
				LifeSeconds: reported.LifeSeconds, Shares: reported.EffectiveShares, Pinned: pinned,
				InFlight: reported.InFlight,
			})
		}
	}
	slices.SortFunc(status.Pools, func(a, b api.SharedPool) int {
		return cmp.Or(cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Site, b.Site))
	})
	status.Problems = f.listProblems(s, reports, status.Manager != "")
	return status
}

func (f *Federation) siteStatuses(s state) []api.Site {
	var votes map[string]bool
	if c := f.consensus.Load(); c != nil {
		votes = c.servers()
	}
	sites := []api.Site{}
	for _, name := range slices.Sorted(maps.Keys(s.Sites)) {
		route, _ := f.overlay.Route(name)
		sites = append(sites, api.Site{
			Name: name, Address: s.Sites[name].Address, Voter: votes[name], Witness: s.Sites[name].Witness,
			Evacuated: s.Evacuated[name], Reachable: f.isReachable(name),
			Path: route.Path, RoundTripMs: milliseconds(route.Delay),
		})
	}
	return sites
}

func (f *Federation) listProblems(s state, reports reportsBySite, managed bool) []string {
	f.mu.Lock()
	problems := slices.Collect(maps.Values(f.problems))
	f.mu.Unlock()
	if len(s.Sites) == 0 {
		return problems
	}
	if !managed {
		problems = append(problems, errNoManager.Message)
	}
	for name, p := range f.sharedPools() {
		options, _ := p.snapshot()
		for _, site := range options.Config.SendTo {
			remote, hasReport := reports[site]
			switch _, member := s.Sites[site]; {
			case site == f.site:
			case !member:
				problems = append(problems, fmt.Sprintf("pool %s lists site %s in send_to, which has not joined", name, site))
			case hasReport && !slices.Contains(remote.Pools[name].AcceptFrom, f.site):
				problems = append(problems,
					fmt.Sprintf("pool %s lists site %s in send_to, which does not accept it from this site", name, site))
			}
		}
	}
	for site := range s.Evacuated {
		for pool, reported := range reports[site].Pools {
			usable := func(to string) bool {
				remote := reports[to].Pools[pool]
				return !s.Evacuated[to] && remote.Instances > 0 && slices.Contains(remote.AcceptFrom, site)
			}
			if managed && !slices.ContainsFunc(slices.Collect(maps.Keys(reported.SendTo)), usable) {
				problems = append(problems,
					fmt.Sprintf("site %s is evacuated, but still serves pool %s: no other site can accept it", site, pool))
			}
		}
	}
	slices.Sort(problems)
	return problems
}
