package plan

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// remoteUtilization is the utilization up to which a site is given remote requests while alternatives
	// exist. maxUtilization applies when the only alternative is a site too distant to meet the objective.
	remoteUtilization = 0.9
	maxUtilization    = 1.1
	// The remote share increases faster than it decreases. Both rates are in share per second.
	rampUpRate   = 0.25
	rampDownRate = 0.05
	// shareResolution is the granularity of a share.
	shareResolution = 0.001
	// maxSpareSites is how many unused sites are offered to each site for a surge.
	maxSpareSites = 4
)

// Input is what the manager knows of one pool.
type Input struct {
	// Reports holds the fresh reports only, by site.
	Reports   map[string]Report
	Evacuated map[string]bool
	Pins      Rows
}

// ComputeNext moves a pool's plan toward the target allocation, rate-limited by elapsed, and returns it with
// the guidance for each site.
func ComputeNext(previous Rows, s Input, elapsed time.Duration) (Rows, map[string]Guidance) {
	a := computeAllocation(s)
	rows, guidance := Rows{}, map[string]Guidance{}
	for _, site := range a.sites {
		pin, pinned := s.Pins[site]
		row := a.filterShares(site, pin)
		if !pinned {
			target := a.targetShares(site)
			row = interpolateShares(a.initialShares(site, previous[site], target), target, elapsed)
		}
		if len(row) > 0 {
			rows[site] = row
		}
		guidance[site] = Guidance{
			Shares: row, Pinned: pinned, Evacuated: s.Evacuated[site], Allowances: a.computeAllowances(site),
		}
	}
	return rows, guidance
}

// initialShares returns the shares that a site's step starts from. An evacuated site's share to a site that is
// no longer usable is redistributed to the other sites, not served locally.
func (a *allocation) initialShares(site string, previous, target Shares) Shares {
	row := a.filterShares(site, previous)
	if lost := previous.RemoteShare() - row.RemoteShare(); lost > 0 && a.Evacuated[site] {
		for to, share := range target {
			row[to] += lost * share
		}
	}
	return row
}

// interpolateShares moves every share by the same fraction of its distance, so that their sum stays at most 1.
func interpolateShares(from, to Shares, elapsed time.Duration) Shares {
	sites := Shares{}
	maps.Copy(sites, from)
	maps.Copy(sites, to)
	remoteShare := to.RemoteShare() - from.RemoteShare()
	distance := math.Abs(remoteShare)
	for site := range sites {
		distance = max(distance, math.Abs(to[site]-from[site]))
	}
	speed := rampUpRate
	if remoteShare < -distance/2 {
		speed = rampDownRate
	}
	step := speed * elapsed.Seconds()
	if distance <= step {
		return to
	}
	next := Shares{}
	for site := range sites {
		if share := from[site] + (to[site]-from[site])*step/distance; share > 0 {
			next[site] = share
		}
	}
	return next
}

type route struct {
	from, to       string
	rttMs          float64
	meetsObjective bool
}

// An allocation is the target flow of requests for one set of reports.
type allocation struct {
	Input
	sites    []string
	routes   []route // nearest first
	capacity map[string]float64
	// load is the rate assigned to each site, and unassigned the part of each site's demand not yet assigned.
	load, unassigned map[string]float64
	flows            map[string]map[string]float64
}

func computeAllocation(s Input) *allocation {
	a := &allocation{
		Input: s, sites: slices.Sorted(maps.Keys(s.Reports)),
		load: map[string]float64{}, unassigned: map[string]float64{}, flows: map[string]map[string]float64{},
	}
	a.estimateCapacities()
	a.findRoutes()
	for _, site := range a.sites {
		a.flows[site], a.unassigned[site] = map[string]float64{}, a.demand(site)
		pin, pinned := s.Pins[site]
		row := a.filterShares(site, pin)
		for _, to := range slices.Sorted(maps.Keys(row)) {
			a.assignFlow(site, to, row[to]*a.demand(site))
		}
		if pinned || s.Reports[site].Untested && a.canServe(site) {
			a.assignFlow(site, site, a.unassigned[site])
		}
	}
	a.assignLocal(1)
	a.assignRemote(remoteUtilization, true)
	a.assignLocal(maxUtilization)
	a.assignRemote(maxUtilization, true)
	a.assignRemote(remoteUtilization, false)
	a.assignRemote(maxUtilization, false)
	a.assignOverflow()
	return a
}

// demand is never zero, so that an idle site that cannot serve still gets remote shares.
func (a *allocation) demand(site string) float64 { return max(a.Reports[site].Demand, 0.01) }

func (a *allocation) canServe(site string) bool {
	return !a.Evacuated[site] && a.Reports[site].Instances > 0
}

// estimateCapacities assumes that an untested site's instances have the mean capacity of the tested ones.
func (a *allocation) estimateCapacities() {
	var tested, instances float64
	for _, site := range a.sites {
		if r := a.Reports[site]; !r.Untested && !r.AgingLimited {
			tested, instances = tested+r.Capacity, instances+float64(r.Instances)
		}
	}
	a.capacity = map[string]float64{}
	for _, site := range a.sites {
		switch r := a.Reports[site]; {
		case !a.canServe(site):
		case r.Untested && instances > 0:
			a.capacity[site] = max(r.Capacity, tested/instances*float64(r.Instances))
		case r.Untested:
			a.capacity[site] = max(2*r.Capacity, float64(r.Instances))
		default:
			a.capacity[site] = r.Capacity
		}
	}
}

func (a *allocation) canForward(from, to string) bool {
	_, named := a.Reports[from].SendTo[to]
	return named && from != to && a.Reports[to].Instances > 0 && slices.Contains(a.Reports[to].AcceptFrom, from)
}

func (a *allocation) findRoutes() {
	for _, from := range a.sites {
		report := a.Reports[from]
		for to, ms := range report.SendTo {
			if a.canForward(from, to) && a.canServe(to) {
				a.routes = append(a.routes, route{from, to, ms, report.SlackMs == 0 || ms <= report.SlackMs})
			}
		}
	}
	slices.SortFunc(a.routes, func(x, y route) int {
		return cmp.Or(cmp.Compare(x.rttMs, y.rttMs), cmp.Compare(x.from, y.from), cmp.Compare(x.to, y.to))
	})
}

// filterShares drops the shares that can no longer be served. Shares to an evacuated site are kept, so that
// they ramp down, unless they are pinned.
func (a *allocation) filterShares(from string, row Shares) Shares {
	_, pinned := a.Pins[from]
	kept := Shares{}
	for to, share := range row {
		if share > 0 && a.canForward(from, to) && (!pinned || a.canServe(to)) {
			kept[to] = share
		}
	}
	return kept
}

func (a *allocation) assignFlow(from, to string, rate float64) {
	if rate > 0 {
		a.flows[from][to] += rate
		a.load[to] += rate
		a.unassigned[from] -= rate
	}
}

func (a *allocation) spareCapacity(site string, utilization float64) float64 {
	return max(utilization*a.capacity[site]-a.load[site], 0)
}

func (a *allocation) assignLocal(utilization float64) {
	for _, site := range a.sites {
		a.assignFlow(site, site, min(a.unassigned[site], a.spareCapacity(site, utilization)))
	}
}

func (a *allocation) assignRemote(utilization float64, meetsObjective bool) {
	for _, r := range a.routes {
		if r.meetsObjective == meetsObjective {
			a.assignFlow(r.from, r.to, min(a.unassigned[r.from], a.spareCapacity(r.to, utilization)))
		}
	}
}

// assignOverflow assigns the demand that exceeds all capacity. An overloaded site keeps it, to avoid a
// cascading overload; an evacuated site, or one with no instances, distributes it in proportion to capacity.
func (a *allocation) assignOverflow() {
	total := map[string]float64{}
	for _, r := range a.routes {
		total[r.from] += a.capacity[r.to]
	}
	remainder := maps.Clone(a.unassigned)
	for _, r := range a.routes {
		if !a.canServe(r.from) && total[r.from] > 0 {
			a.assignFlow(r.from, r.to, remainder[r.from]*a.capacity[r.to]/total[r.from])
		}
	}
}

// targetShares converts flows to shares. It rounds the cumulative sum, so that shares that sum to 1 still do.
func (a *allocation) targetShares(from string) Shares {
	row := Shares{}
	var sum, given float64
	for _, to := range slices.Sorted(maps.Keys(a.flows[from])) {
		if to == from {
			continue
		}
		sum += a.flows[from][to] / a.demand(from)
		if steps := math.Round(sum/shareResolution) - given; steps > 0 {
			row[to], given = steps/(1/shareResolution), given+steps
		}
	}
	return row
}

func (a *allocation) computeAllowances(from string) []Allowance {
	var all []Allowance
	spare := 0
	for _, r := range a.routes {
		if r.from != from {
			continue
		}
		flow, spareCapacity := a.flows[from][r.to], a.spareCapacity(r.to, 1)
		if flow == 0 && spareCapacity > 0 {
			spare++
		}
		if flow > 0 || spareCapacity > 0 && spare <= maxSpareSites {
			all = append(all, Allowance{r.to, flow + spareCapacity})
		}
	}
	return all
}
