package overlay

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"panacea/overlay/topology"
)

func TestNode_SurvivesRandomFaults(t *testing.T) {
	for seed := range uint64(4) {
		runFaultSchedule(t, seed, 6+2*int(seed))
	}
}

// runFaultSchedule uses a connection through three random faults, then partitions the overlay and heals it.
func runFaultSchedule(t *testing.T, seed uint64, size int) {
	t.Run(fmt.Sprintf("seed %d, %d nodes", seed, size), func(t *testing.T) {
		withCluster(t, size, BetweenSites, func(t *testing.T, c *cluster) {
			random := rand.New(rand.NewPCG(seed, 0))
			names := c.names()
			random.Shuffle(size, func(i, j int) { names[i], names[j] = names[j], names[i] })
			for _, link := range c.nodes["n0"].Links() {
				c.SetDelay(link.From, link.To, time.Duration(random.IntN(15))*time.Millisecond)
			}
			conn := c.dial(names[0], names[1])
			for range 3 {
				path := c.routePath(names[0], names[1])
				switch hop := 1 + random.IntN(len(path)-1); {
				case hop < len(path)-1 && random.IntN(2) == 0:
					c.crashNode(path[hop])
				case random.IntN(2) == 0:
					c.CutOneWay(path[hop], path[hop-1])
				default:
					c.Cut(path[hop], path[hop-1])
				}
				if stall := measureRoundTrip(t, conn); stall > time.Second {
					t.Errorf("stalled for %v", stall)
				}
				time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
				c.checkNoLoops()
			}
			c.isolateNodes(names[:1+random.IntN(size-1)]...)
			time.Sleep(time.Duration(1+random.IntN(30)) * time.Second)
			c.checkNoLoops()
			c.Heal()
			c.waitUntil(10*time.Second, "healing", c.isFullyReachable)
		})
	})
}

func (c *cluster) checkNoLoops() {
	for from := range c.nodes {
		for to := range c.nodes {
			if path := c.routePath(from, to); len(slices.Compact(slices.Sorted(slices.Values(path)))) != len(path) {
				c.t.Fatalf("the path %v has a loop", path)
			}
		}
	}
}

// measureIdleTraffic returns the mean bytes per second sent by a node, TLS included.
func measureIdleTraffic(t *testing.T, size int, warmUp, duration time.Duration) (perNode float64) {
	withEmptyCluster(t, WithinSite, func(_ *testing.T, c *cluster) {
		c.startLinked(size)
		total := func() (sum int64) {
			for name := range c.nodes {
				sum += c.Host(name).BytesSent()
			}
			return sum
		}
		time.Sleep(warmUp)
		before := total()
		time.Sleep(duration)
		perNode = float64(total()-before) / float64(size) / duration.Seconds()
		node := c.nodes["n0"]
		if len(node.Links()) != size*topology.Degree/2 || len(node.gossip.aliveMembers()) < size*9/10 {
			t.Errorf("%d links and %d members in memberlist", len(node.Links()), len(node.gossip.aliveMembers()))
		}
	})
	t.Logf("%d nodes: each sends %.0f bytes a second", size, perNode)
	return perNode
}

// startLinked seeds each node with its neighbors, as after a restart. In one process, neighbor discovery would
// dominate the run time.
func (c *cluster) startLinked(size int) {
	var names []string
	for i := range size {
		names = append(names, fmt.Sprint("n", i))
		c.startNode(names[i], names[i])
	}
	neighbors := map[string][]string{}
	for _, link := range topology.Links(names) {
		neighbors[link.From] = append(neighbors[link.From], c.Host(link.To).Address())
	}
	for name, node := range c.nodes {
		node.SetSeeds(neighbors[name])
	}
}

func TestIdleTraffic_IndependentOfNodeCount(t *testing.T) {
	small := measureIdleTraffic(t, 6, 20*time.Second, time.Minute)
	large := measureIdleTraffic(t, 24, 20*time.Second, time.Minute)
	if large > 1.3*small {
		t.Errorf("traffic per node grew from %.0f to %.0f bytes a second", small, large)
	}
}
