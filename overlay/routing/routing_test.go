package routing

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"panacea/overlay/topology"
)

func (m Map) connect(a, b string, delay time.Duration) {
	for _, end := range [][2]string{{a, b}, {b, a}} {
		m.withdraw(end[0], end[1])
		advertisement := m[end[0]]
		advertisement.Edges = append(advertisement.Edges, Edge{To: end[1], Delay: delay})
		m[end[0]] = advertisement
	}
}

func (m Map) withdraw(from, to string) {
	advertisement := m[from]
	advertisement.Edges = slices.DeleteFunc(slices.Clone(advertisement.Edges), func(e Edge) bool { return e.To == to })
	m[from] = advertisement
}

// computeReferenceCosts runs the Bellman-Ford algorithm.
func computeReferenceCosts(r *Router) map[string]time.Duration {
	costs := map[string]time.Duration{r.self: 0}
	for changed := true; changed; {
		changed = false
		for from, cost := range costs {
			for _, edge := range r.linkState[from].Edges {
				link, isUp := r.linkState.Link(from, edge.To)
				if old, linkState := costs[edge.To]; isUp && (!linkState || cost+r.linkCost(from, link) < old) {
					costs[edge.To], changed = cost+r.linkCost(from, link), true
				}
			}
		}
	}
	return costs
}

func TestRouter_LoopFreeAndNearOptimalUnderRandomFaults(t *testing.T) {
	runSchedules(t, scheduleBatch{8, 1000}, scheduleBatch{64, 50}, scheduleBatch{1000, 1})
}

type scheduleBatch struct{ size, schedules int }

func runSchedules(t *testing.T, batches ...scheduleBatch) {
	for _, c := range batches {
		var members []string
		for i := range c.size {
			members = append(members, fmt.Sprint(i))
		}
		links := topology.Links(members)
		for seed := range c.schedules {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			linkState, router := Map{}, NewRouter(members[random.IntN(c.size)])
			delay := func() time.Duration { return time.Duration(random.IntN(200)) * time.Millisecond }
			for _, link := range links {
				linkState.connect(link.From, link.To, delay())
			}
			for faults := range 8 {
				router.Update(maps.Clone(linkState))
				if reached := checkRoutes(t, router, members); faults <= 3 && reached < c.size {
					t.Fatalf("size %d, seed %d: %d faults split the overlay", c.size, seed, faults)
				}
				switch link := links[random.IntN(len(links))]; random.IntN(3) {
				case 0:
					linkState.withdraw(link.From, link.To)
				case 1:
					linkState.connect(link.From, link.To, delay())
				default:
					linkState[link.To] = Advertisement{Edges: linkState[link.To].Edges, Avoid: true}
				}
			}
		}
	}
}

func checkRoutes(t *testing.T, router *Router, members []string) (reached int) {
	t.Helper()
	best := computeReferenceCosts(router)
	for _, member := range members {
		route, ok := router.Route(member)
		if _, expected := best[member]; ok != expected {
			t.Fatalf("%s reachable: %v, expected %v", member, ok, expected)
		}
		if !ok {
			continue
		}
		_, cost, isUp := router.evaluatePath(route.Path)
		distinct := slices.Compact(slices.Sorted(slices.Values(route.Path)))
		if !isUp || len(distinct) != len(route.Path) ||
			route.Path[len(route.Path)-1] != member || cost > best[member]*11/10 {
			t.Fatalf("route to %s is %v at %v; the best costs %v", member, route.Path, cost, best[member])
		}
	}
	return len(best)
}

func TestRouter_UsesAvoidedRelayOnlyWithoutAlternative(t *testing.T) {
	linkState, router := Map{"weak": {Avoid: true}}, NewRouter("a")
	linkState.connect("a", "weak", 0)
	linkState.connect("weak", "b", 0)
	linkState.connect("a", "b", time.Second)
	for _, expected := range [][]string{{"a", "b"}, {"a", "weak", "b"}} {
		router.Update(maps.Clone(linkState))
		if route, _ := router.Route("b"); !slices.Equal(route.Path, expected) {
			t.Errorf("path = %v, expected %v", route.Path, expected)
		}
		linkState.withdraw("b", "a")
	}
}

// countRouteChanges counts how often the route switches between two relays in an hour of heartbeats.
func countRouteChanges(onTick func(i int, relay string, monitor *LinkMonitor)) (changeCount int) {
	monitors, router := map[string]*LinkMonitor{"x": {}, "y": {}}, NewRouter("a")
	var last []string
	for i := range 8000 {
		linkState := Map{}
		for _, relay := range []string{"x", "y"} {
			monitors[relay].Tick()
			onTick(i, relay, monitors[relay])
			linkState.connect(relay, "b", 0)
			if edge, isUp := monitors[relay].Edge(relay); isUp {
				linkState.connect("a", relay, 0)
				linkState["a"].Edges[len(linkState["a"].Edges)-1] = edge
			}
		}
		router.Update(linkState)
		route, _ := router.Route("b")
		if i > 16 && !slices.Equal(route.Path, last) {
			changeCount++
		}
		last = route.Path
	}
	return changeCount
}

func TestRouter_StableUnderJitter(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	changeCount := countRouteChanges(func(_ int, _ string, monitor *LinkMonitor) {
		monitor.RecordHeartbeat()
		monitor.Observe(50*time.Millisecond + time.Duration(random.ExpFloat64()*float64(15*time.Millisecond)))
	})
	if changeCount > 1 {
		t.Errorf("the route moved %d times", changeCount)
	}
}

func TestRouter_FlappingLinkChangesRouteOnce(t *testing.T) {
	changeCount := countRouteChanges(func(i int, relay string, monitor *LinkMonitor) {
		if relay == "y" || i%30 < 20 {
			monitor.RecordHeartbeat()
			monitor.Observe(map[string]time.Duration{"x": time.Millisecond, "y": 80 * time.Millisecond}[relay])
		}
	})
	if changeCount != 1 {
		t.Errorf("the route moved %d times", changeCount)
	}
}
