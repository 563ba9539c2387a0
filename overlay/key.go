package overlay

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"time"

	"panacea/internal/sleep"
)

// A new key is accepted immediately, and used for encryption after keyActivationDelay, when every member has
// it. Previous keys are accepted until keyOverlapPeriod has elapsed.
const (
	keyActivationDelay = 2 * time.Second
	keyOverlapPeriod   = 10 * time.Second
)

const revocationPropagationDelay = 10 * time.Second

// A gossipKey encrypts memberlist's packets. Every node generates one at startup, the two ends of each link
// exchange theirs, and all keep the one with the highest precedence. The key is therefore never configured or
// stored, and only a member with a valid certificate receives it.
type gossipKey struct {
	generation uint64
	createdAt  uint64 // in Unix nanoseconds
	secret     [32]byte
}

func newKey(generation uint64) gossipKey {
	key := gossipKey{generation: generation, createdAt: uint64(time.Now().UnixNano())}
	rand.Read(key.secret[:])
	return key
}

// supersedes reports whether k has precedence over other. Within a generation the older key does, so that a
// new member adopts the existing key.
func (k gossipKey) supersedes(other gossipKey) bool {
	return cmp.Or(
		cmp.Compare(k.generation, other.generation),
		cmp.Compare(other.createdAt, k.createdAt),
		bytes.Compare(k.secret[:], other.secret[:]),
	) > 0
}

func (k gossipKey) append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(b, k.generation)
	return append(binary.BigEndian.AppendUint64(b, k.createdAt), k.secret[:]...)
}

func parseKey(body []byte) (gossipKey, error) {
	f := frameDecoder{rest: body}
	key := gossipKey{generation: f.readUint64(), createdAt: f.readUint64(), secret: [32]byte(f.readBytes(32))}
	return key, f.err
}

// RotateKey replaces the gossip key on every member, and returns the new key's generation. Unreachable members
// receive it when they reconnect, if their certificates are still valid.
func (n *Node) RotateKey() uint64 {
	key := newKey(n.KeyGeneration() + 1)
	n.propagateKey(key)
	return key.generation
}

// ExcludeRevoked closes the links to members whose certificates are revoked, and rotates the gossip key after
// revocationPropagationDelay, when the other members have closed theirs.
func (n *Node) ExcludeRevoked() {
	n.VerifyPeers()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() == nil {
		n.tasks.Go(func() {
			if sleep.For(n.ctx, revocationPropagationDelay) {
				n.RotateKey()
			}
		})
	}
}

// KeyGeneration counts the rotations of the gossip key that this member holds.
func (n *Node) KeyGeneration() uint64 { return n.gossip.currentKey().generation }

func (n *Node) propagateKey(key gossipKey) {
	if n.gossip.offerKey(key) {
		for _, l := range n.allLinks() {
			l.sendFrame(keyFrame, key.append)
		}
	}
}

func (g *gossip) currentKey() gossipKey {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.key
}

// offerKey reports whether key replaced the current one.
func (g *gossip) offerKey(key gossipKey) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !key.supersedes(g.key) {
		return false
	}
	g.key, g.keyReceivedAt = key, time.Now()
	// The keyring rejects only a key of the wrong size, an unknown key, and removal of the primary key.
	_ = g.keyring.AddKey(key.secret[:])
	if len(g.members) <= 1 {
		_ = g.keyring.UseKey(key.secret[:])
	}
	return true
}

// advanceKeyRotation activates the current key and removes previous keys when their delays have elapsed.
func (g *gossip) advanceKeyRotation() {
	g.mu.Lock()
	defer g.mu.Unlock()
	keys, age, current := g.keyring.GetKeys(), time.Since(g.keyReceivedAt), g.key.secret
	if len(keys) == 1 || age < keyActivationDelay {
		return
	}
	_ = g.keyring.UseKey(current[:])
	if age > keyOverlapPeriod {
		// RemoveKey shifts the slice that readers may hold, unless the key is its last.
		for keys = g.keyring.GetKeys(); len(keys) > 1; keys = keys[:len(keys)-1] {
			_ = g.keyring.RemoveKey(keys[len(keys)-1])
		}
	}
}
