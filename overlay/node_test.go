package overlay

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"panacea/internal/testutil"
	"panacea/overlay/topology"
)

func TestConn_SurvivesThreeLinkFailures(t *testing.T) {
	withCluster(t, 8, BetweenSites, func(t *testing.T, c *cluster) {
		neighbors, _ := topology.Candidates(c.names(), "n0")
		conn := c.dial("n0", neighbors[0])
		for _, neighbor := range neighbors[:3] {
			c.Cut("n0", neighbor)
		}
		if stall := measureRoundTrip(t, conn); stall > 600*time.Millisecond {
			t.Errorf("stalled for %v", stall)
		}
	})
}

func TestLink_OneWayFailureDetectedAtBothEnds(t *testing.T) {
	withCluster(t, 4, WithinSite, func(t *testing.T, c *cluster) {
		conn := c.dial("n1", "n2")
		c.CutOneWay("n1", "n2")
		c.waitUntil(1900*time.Millisecond, "rerouting", func() bool {
			return len(c.routePath("n1", "n2")) == 3 && len(c.routePath("n2", "n1")) == 3
		})
		time.Sleep(time.Minute)
		measureRoundTrip(t, conn)
		if got := len(c.nodes["n2"].Members()); got != 4 {
			t.Errorf("%d members are left", got)
		}
		c.Heal()
		c.waitUntil(30*time.Second, "restoring the direct route", func() bool { return len(c.routePath("n1", "n2")) == 2 })
		measureRoundTrip(t, conn)
	})
}

func TestConn_PreservesOrderWhenRelaysCrash(t *testing.T) {
	withCluster(t, 5, BetweenSites, func(t *testing.T, c *cluster) {
		for _, name := range c.names() {
			c.SetDelay("n0", name, 20*time.Millisecond)
		}
		c.Cut("n0", "n1")
		time.Sleep(time.Second)
		conn := c.dial("n0", "n1")
		sent := make([]byte, 6<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
		go func() {
			_, _ = conn.Write(sent)
			_ = conn.(serviceConn).CloseWrite()
		}()
		var got bytes.Buffer
		for range 2 {
			if _, err := io.CopyN(&got, conn, 1<<20); err != nil {
				t.Fatal(err)
			}
			c.crashNode(c.routePath("n0", "n1")[1])
		}
		if _, err := io.Copy(&got, conn); err != nil || !bytes.Equal(got.Bytes(), sent) {
			t.Fatalf("got %d of %d bytes, or the wrong ones: %v", got.Len(), len(sent), err)
		}
	})
}

func TestRoute_DirectUnlessRelayIsFaster(t *testing.T) {
	withCluster(t, 8, BetweenSites, func(t *testing.T, c *cluster) {
		_, nonNeighbors := topology.Candidates(c.names(), "n0")
		far := nonNeighbors[0]
		conn := c.dial("n0", far)
		c.waitUntil(time.Second, "selecting the direct route", func() bool { return len(c.routePath("n0", far)) == 2 })
		c.SetDelay("n0", far, 50*time.Millisecond)
		c.waitUntil(5*time.Second, "relaying", func() bool { return len(c.routePath("n0", far)) == 3 })
		if rtt := measureRoundTrip(t, conn); rtt >= 50*time.Millisecond {
			t.Errorf("a round trip takes %v", rtt)
		}
		conn.Close()
		c.waitUntil(10*time.Second, "closing the extra link", c.isConverged)
	})
}

func TestSetAvoid_RelayCrashCausesNoStall(t *testing.T) {
	withCluster(t, 4, WithinSite, func(t *testing.T, c *cluster) {
		c.Cut("n0", "n1")
		conn := c.dial("n0", "n1")
		relay := c.routePath("n0", "n1")[1]
		c.nodes[relay].SetAvoid(true)
		time.Sleep(100 * time.Millisecond)
		measureRoundTrip(t, c.dial("n0", relay))
		c.crashNode(relay)
		if stall := measureRoundTrip(t, conn); stall > 0 {
			t.Errorf("stalled for %v", stall)
		}
	})
}

func TestLongPartition_HealsWithoutSeeds(t *testing.T) {
	withCluster(t, 8, WithinSite, func(t *testing.T, c *cluster) {
		for _, node := range c.nodes {
			node.SetSeeds(nil)
		}
		conn := c.dial("n0", "n7")
		c.isolateNodes("n0", "n1", "n2")
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, ErrUnreachable) {
			t.Errorf("reading across the partition: %v", err)
		}
		time.Sleep(3 * time.Minute)
		if _, err := c.nodes["n0"].Dial(t.Context(), "n7", "echo"); !errors.Is(err, ErrUnreachable) {
			t.Errorf("dialing across the partition: %v", err)
		}
		if small, large := len(c.nodes["n0"].Members()), len(c.nodes["n7"].Members()); small != 3 || large != 5 {
			t.Errorf("the sides have %d and %d members", small, large)
		}
		c.Heal()
		c.waitUntil(5*time.Second, "healing", c.isFullyReachable)
		c.waitUntil(time.Minute, "convergence", c.isConverged)
	})
}

func TestReconcileLinks_UsesSparesWhenNeighborsFail(t *testing.T) {
	withCluster(t, 10, WithinSite, func(t *testing.T, c *cluster) {
		neighbors, _ := topology.Candidates(c.names(), "n3")
		for _, neighbor := range neighbors {
			c.Cut("n3", neighbor)
		}
		time.Sleep(15 * time.Second)
		if !c.isFullyReachable() {
			t.Error("n3 is still partitioned")
		}
		c.waitUntil(2*time.Minute, "finding four spares", func() bool {
			return len(c.nodes["n3"].allLinks()) >= topology.Degree
		})
	})
}

func TestTopology_ConvergesAfterLeaveCrashAndRestart(t *testing.T) {
	withCluster(t, 9, WithinSite, func(t *testing.T, c *cluster) {
		conn := c.dial("n0", "n4")
		c.stopNode("n4")
		if _, err := conn.Read(make([]byte, 1)); err == nil {
			t.Error("a connection outlived its member")
		}
		c.waitUntil(6*time.Second, "repair after a leave", c.isConverged)
		c.crashNode("n5")
		c.waitUntil(40*time.Second, "repair after a crash", c.isConverged)
		c.Heal()
		c.startNode("n5", "n0")
		c.waitUntil(20*time.Second, "rejoining", c.isConverged)
		measureRoundTrip(t, c.dial("n1", "n5"))
	})
}

func TestRecords_ReachNewMembersAfterPublisherLeaves(t *testing.T) {
	withCluster(t, 3, WithinSite, func(t *testing.T, c *cluster) {
		for _, text := range []string{"old", "new"} {
			testutil.Must(t, c.nodes["n1"].Publish("news", []byte(text)))
		}
		c.stopNode("n1")
		late := c.startNode("n9", "n2")
		c.waitUntil(time.Second, "record replication", func() bool { return string(late.Records("news")["n1"]) == "new" })
		c.startNode("n1", "n0")
		c.waitUntil(time.Second, "withdrawing the record from before the restart", func() bool {
			return len(late.Records("news")) == 0
		})
		if late.Publish("news", make([]byte, MaxRecord+1)) == nil {
			t.Error("an oversized record was accepted")
		}
	})
}

func TestDial_AuthenticatesPeerAndRejectsUnknownTargets(t *testing.T) {
	withCluster(t, 2, WithinSite, func(t *testing.T, c *cluster) {
		self := c.dial("n0", "n0")
		defer self.Close()
		measureRoundTrip(t, self)
		listener, err := c.nodes["n1"].Listen("who")
		testutil.Must(t, err)
		if _, err := c.nodes["n0"].Dial(t.Context(), "n1", "who"); err != nil {
			t.Fatal(err)
		}
		if conn, err := listener.Accept(); err != nil || conn.RemoteAddr().String() != "n0" {
			t.Errorf("accepted %v, %v", conn, err)
		}
		listener.Close()
		_, err = c.nodes["n0"].Dial(t.Context(), "n1", "who")
		if err == nil || !strings.Contains(err.Error(), "no application protocol") {
			t.Errorf("dialing a closed service: %v", err)
		}
		if _, err := c.nodes["n0"].Dial(t.Context(), "nobody", "echo"); !errors.Is(err, ErrUnreachable) {
			t.Errorf("dialing an unknown member: %v", err)
		}
	})
}

func TestRoundTrip_UsesProbeWithoutDirectLink(t *testing.T) {
	withCluster(t, 8, WithinSite, func(t *testing.T, c *cluster) {
		far := c.names()[slices.IndexFunc(c.names(), func(name string) bool { return len(c.routePath("n0", name)) > 2 })]
		for _, neighbor := range c.nodes["n0"].Neighbors() {
			c.SetDelay("n0", neighbor.Name, 50*time.Millisecond)
		}
		c.SetDelay("n0", far, 5*time.Millisecond)
		time.Sleep(70 * time.Second)
		if rtt, ok := c.nodes["n0"].RoundTrip(far); !ok || rtt != 10*time.Millisecond || len(c.routePath("n0", far)) < 3 {
			t.Errorf("round trip = %v, %v, by %v", rtt, ok, c.routePath("n0", far))
		}
	})
}

func TestIdleLink_DetectsFailureFasterOnceUsed(t *testing.T) {
	withCluster(t, 3, WithinSite, func(t *testing.T, c *cluster) {
		time.Sleep(time.Minute)
		changed := c.nodes["n0"].Changed()
		time.Sleep(time.Minute)
		select {
		case <-changed:
			t.Error("slow heartbeats changed the link state")
		default:
		}
		c.Cut("n0", "n1")
		c.waitUntil(10*WithinSite, "idle failure detection", func() bool { return len(c.routePath("n0", "n1")) == 3 })
		c.Heal()
		time.Sleep(2 * time.Minute)
		c.Cut("n0", "n2")
		start := time.Now()
		measureRoundTrip(t, c.dial("n0", "n2"))
		if time.Since(start) > 6*WithinSite {
			t.Errorf("a connection took %v to be rerouted", time.Since(start))
		}
	})
}
