package overlay

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"panacea/overlay/overlaytest"
)

func TestRotateKey_DoesNotInterruptGossip(t *testing.T) {
	withCluster(t, 5, WithinSite, func(t *testing.T, c *cluster) {
		c.waitUntil(time.Minute, "agreeing on a key", func() bool { return c.shareOneKey(c.names(), 0) })
		c.nodes["n0"].RotateKey()
		for range 60 {
			time.Sleep(time.Second)
			for name, node := range c.nodes {
				if alive := node.gossip.aliveMembers(); len(alive) != len(c.nodes) || node.gossip.list.GetHealthScore() > 0 {
					t.Fatalf("%s lost a probe, and gossips with %v", name, alive)
				}
			}
		}
		if !c.shareOneKey(c.names(), 1) {
			t.Error("the old key is still in use")
		}
	})
}

// While the old key is still accepted, the revoked member reports the members that it cannot probe as failed,
// and memberlist may accept that. Their links must keep them in the member list.
func TestExcludeRevoked_RemovesOnlyRevokedMember(t *testing.T) {
	withCluster(t, 5, WithinSite, func(t *testing.T, c *cluster) {
		trusted := c.names()[:4]
		for _, name := range trusted {
			c.nodes[name].config.Credentials.(*overlaytest.Identity).Revoke("n4")
			c.nodes[name].ExcludeRevoked()
		}
		c.waitUntil(3*time.Minute, "excluding", func() bool {
			excluded := c.shareOneKey(trusted, 1)
			for _, name := range trusted {
				var members []string
				for _, member := range c.nodes[name].Members() {
					members = append(members, member.Name)
				}
				if len(members) < 4 || !slices.Equal(members[:4], trusted) {
					t.Fatalf("%s has only the members %v", name, members)
				}
				excluded = excluded && len(members) == 4
			}
			return excluded
		})
		if c.nodes["n4"].KeyGeneration() != 0 {
			t.Error("the revoked member received the new key")
		}
	})
}

// shareOneKey reports whether the named nodes accept only one common key, of generation minGeneration or
// later.
func (c *cluster) shareOneKey(names []string, minGeneration uint64) bool {
	expected := c.nodes[names[0]].gossip.currentKey()
	return expected.generation >= minGeneration && !slices.ContainsFunc(names, func(name string) bool {
		keys := c.nodes[name].gossip.keyring.GetKeys()
		return len(keys) != 1 || !bytes.Equal(keys[0], expected.secret[:])
	})
}
