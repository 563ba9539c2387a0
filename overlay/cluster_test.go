package overlay

import (
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"panacea/internal/testutil"
	"panacea/overlay/overlaytest"
	"panacea/overlay/topology"
)

// A cluster is a set of real nodes, named n0 and up, on an in-memory network. Each serves "echo".
type cluster struct {
	*overlaytest.Network
	t         *testing.T
	heartbeat time.Duration
	nodes     map[string]*Node
}

// withCluster starts nodes one by one, each knowing a single seed.
func withCluster(t *testing.T, size int, heartbeat time.Duration, test func(*testing.T, *cluster)) {
	withEmptyCluster(t, heartbeat, func(t *testing.T, c *cluster) {
		for i := range size {
			c.startNode(fmt.Sprint("n", i), fmt.Sprint("n", i/2))
			time.Sleep(37 * time.Millisecond)
		}
		c.waitUntil(30*time.Second, "convergence", c.isConverged)
		test(t, c)
	})
}

func withEmptyCluster(t *testing.T, heartbeat time.Duration, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{Network: overlaytest.NewNetwork(), t: t, heartbeat: heartbeat, nodes: map[string]*Node{}}
		defer func() {
			for name := range c.nodes {
				c.stopNode(name)
			}
			time.Sleep(time.Minute) // memberlist's probes outlive its shutdown
		}()
		test(t, c)
	})
}

func (c *cluster) startNode(name, seed string) *Node {
	node, err := Start(Config{
		Name: name, Seeds: []string{c.Host(seed).Address()}, Heartbeat: c.heartbeat,
		SlowIdleHeartbeats: c.heartbeat == WithinSite,
		Credentials:        overlaytest.Credentials(name), Network: c.Host(name),
	})
	testutil.Must(c.t, err)
	c.nodes[name] = node
	serveEcho(c.t, node)
	return node
}

func serveEcho(tb testing.TB, node *Node) {
	listener, err := node.Listen("echo")
	testutil.Must(tb, err)
	go echoAll(listener)
}

func echoAll(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}()
	}
}

func (c *cluster) stopNode(name string) {
	c.nodes[name].Close()
	delete(c.nodes, name)
}

// crashNode stops a node without its leave advertisement reaching any peer.
func (c *cluster) crashNode(name string) {
	c.isolateNodes(name)
	c.stopNode(name)
}

// isolateNodes partitions the named nodes from all others.
func (c *cluster) isolateNodes(names ...string) {
	for _, name := range names {
		for other := range c.nodes {
			if !slices.Contains(names, other) {
				c.Cut(name, other)
			}
		}
	}
}

func (c *cluster) names() []string { return slices.Sorted(maps.Keys(c.nodes)) }

// waitUntil polls isDone, fails the test after timeout, and returns the elapsed time.
func (c *cluster) waitUntil(timeout time.Duration, description string, isDone func() bool) time.Duration {
	c.t.Helper()
	start := time.Now()
	for synctest.Wait(); !isDone(); synctest.Wait() {
		if time.Since(start) > timeout {
			c.t.Fatalf("%s took more than %v", description, timeout)
		}
		time.Sleep(max(timeout/100, 10*time.Millisecond))
	}
	return time.Since(start)
}

// isFullyReachable reports whether every node reaches every other.
func (c *cluster) isFullyReachable() bool {
	for _, node := range c.nodes {
		for name := range c.nodes {
			if _, ok := node.Route(name); !ok {
				return false
			}
		}
	}
	return true
}

// isConverged reports whether every node sees exactly the topology's links, and memberlist agrees.
func (c *cluster) isConverged() bool {
	expected := topology.Links(c.names())
	sameEndpoints := func(a Link, b topology.Link) bool { return a.From == b.From && a.To == b.To }
	for _, node := range c.nodes {
		if !slices.EqualFunc(node.Links(), expected, sameEndpoints) || len(node.gossip.aliveMembers()) < len(c.nodes) {
			return false
		}
	}
	return true
}

func (c *cluster) routePath(from, to string) []string {
	route, _ := c.nodes[from].Route(to)
	return route.Path
}

func (c *cluster) dial(from, to string) net.Conn {
	c.t.Helper()
	conn, err := c.nodes[from].Dial(c.t.Context(), to, "echo")
	testutil.Must(c.t, err)
	return conn
}

// measureRoundTrip returns the duration of one echo on conn.
func measureRoundTrip(tb testing.TB, conn net.Conn) time.Duration {
	tb.Helper()
	start, reply := time.Now(), make([]byte, 5)
	if _, err := conn.Write([]byte("hello")); err != nil {
		tb.Fatal(err)
	}
	if _, err := io.ReadFull(conn, reply); err != nil || string(reply) != "hello" {
		tb.Fatalf("echo = %q, %v", reply, err)
	}
	return time.Since(start)
}
