package overlay

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"time"

	"panacea/overlay/routing"
)

// MaxRecord is the most bytes that a member may publish under one topic.
const MaxRecord = 1 << 20

// advertisementTopic is reserved: Publish rejects it.
const advertisementTopic = ""

type recordKey struct{ member, topic string }

// A record is the latest value that a member published on a topic. Links are reliable and exchange all records
// when they open, so a record is sent only when it changes.
type record struct {
	// version is the publication time, so that it increases across restarts.
	version uint64
	data    []byte
}

func (r record) appender(key recordKey) func([]byte) []byte {
	return func(b []byte) []byte {
		b = appendName(appendName(b, key.member), key.topic)
		return append(binary.BigEndian.AppendUint64(b, r.version), r.data...)
	}
}

func parseRecord(body []byte) (recordKey, record, error) {
	f := frameDecoder{rest: body}
	key := recordKey{member: string(f.readName()), topic: string(f.readName())}
	version := f.readUint64()
	return key, record{version: version, data: f.rest}, f.err
}

// Publish replaces this member's record on topic, and floods it to every member if it changed. Empty data
// withdraws it. Records are not signed: any member could forge another's.
func (n *Node) Publish(topic string, data []byte) error {
	if topic == advertisementTopic || len(topic) > maxNameLength || len(data) > MaxRecord {
		return fmt.Errorf("publish %d bytes on %.80q: expected a topic of 1 to %d bytes and at most %d bytes of data",
			len(data), topic, maxNameLength, MaxRecord)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if !bytes.Equal(data, n.records[recordKey{n.config.Name, topic}].data) {
		n.publishLocked(topic, bytes.Clone(data), 0)
	}
	return nil
}

// Records returns each member's latest record on topic, including unreachable members. The data is read-only.
func (n *Node) Records(topic string) map[string][]byte {
	n.mu.RLock()
	defer n.mu.RUnlock()
	found := map[string][]byte{}
	for key, r := range n.records {
		if key.topic == topic && len(r.data) > 0 {
			found[key.member] = r.data
		}
	}
	return found
}

// Record returns one of Records, or nil.
func (n *Node) Record(member, topic string) []byte {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.records[recordKey{member, topic}].data
}

func (n *Node) publishLocked(topic string, data []byte, supersededVersion uint64) {
	key := recordKey{n.config.Name, topic}
	version := max(uint64(time.Now().UnixNano()), n.records[key].version+1, supersededVersion+1)
	n.storeAndFlood(key, record{version: version, data: data}, nil)
}

func (n *Node) handleRecord(from *link, body []byte) error {
	key, r, err := parseRecord(body)
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case r.version <= n.records[key].version:
	case key.member == n.config.Name:
		// The record predates a restart, or comes from a node with the same name. Republishing at the next
		// tick limits the rate at which two such nodes supersede each other's versions.
		n.conflictingVersions[key.topic] = max(n.conflictingVersions[key.topic], r.version)
	default:
		r.data = bytes.Clone(r.data)
		n.storeAndFlood(key, r, from)
	}
	return nil
}

func (n *Node) storeAndFlood(key recordKey, r record, from *link) {
	if key.topic == advertisementTopic {
		var advertisement routing.Advertisement
		if err := json.Unmarshal(r.data, &advertisement); err != nil {
			n.log.Warn("ignoring a malformed advertisement", "member", key.member, "error", err)
			return
		}
		// In a large site some delay is always changing and most members need no route, so recompute lazily.
		old, known := n.advertisements[key.member]
		if known && old.SameConnectivity(advertisement) && len(n.streams) == 0 {
			n.costsStale = true
		} else {
			n.routesStale = true
			n.requestRefresh()
		}
		n.advertisements[key.member] = advertisement
	}
	if key.topic != advertisementTopic || !n.routesStale {
		n.notifyChanged()
	}
	n.records[key] = r
	for _, l := range n.links {
		if l != from {
			l.sendFrame(recordFrame, r.appender(key))
		}
	}
}
