package overlay

import (
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"panacea/overlay/stream"
)

const (
	// rerouteTimeout is how long a stream waits for a new path.
	rerouteTimeout = 3 * time.Second
	// maxStreams is the stream count at which a node rejects inbound streams.
	maxStreams = 1 << 15
)

type streamKey struct {
	member string
	id     uint64
}

// A routedStream's other fields are guarded by the node's lock.
type routedStream struct {
	*stream.Conn
	initiator bool
	// path is nil while there is no route. The stream is then aborted at rerouteDeadline.
	path            []string
	rerouteDeadline time.Time
}

func (n *Node) openStream(member string) (*routedStream, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return nil, net.ErrClosed
	}
	rerouteDeadline := n.unreachableSince[member].Add(dialGracePeriod)
	if !n.router.Reaches(member) && (time.Now().After(rerouteDeadline) || n.advertisements[member].Left) {
		return nil, ErrUnreachable
	}
	return n.addStream(streamKey{member, rand.Uint64()}, true, rerouteDeadline), nil
}

func (n *Node) addStream(key streamKey, initiator bool, rerouteDeadline time.Time) *routedStream {
	route, _ := n.routeLocked(key.member)
	s := &routedStream{initiator: initiator, path: route.Path, rerouteDeadline: rerouteDeadline}
	s.Conn = stream.New(stream.Options{
		ID: key.id, Initiator: initiator, Local: Addr(n.config.Name), Remote: Addr(key.member),
		Send: func(segment stream.Segment) {
			n.mu.RLock()
			defer n.mu.RUnlock()
			n.sendSegment(s.path, segment)
		},
	})
	n.streams[key] = s
	return s
}

func (n *Node) sendSegment(path []string, segment stream.Segment) {
	if len(path) < 2 || len(path) > maxPathLength {
		return
	}
	if l := n.links[path[1]]; l != nil {
		l.sendFrame(packetFrame, func(b []byte) []byte { return segment.Append(appendPath(b, path)) })
	}
}

func (n *Node) handlePacket(from *link, body []byte) error {
	p, err := parsePacket(body)
	if err != nil || string(p.previous) != from.peer || string(p.current) != n.config.Name {
		return errMalformed
	}
	if p.next != nil {
		n.mu.RLock()
		defer n.mu.RUnlock()
		if l := n.links[string(p.next)]; l != nil {
			l.sendFrame(packetFrame, func(b []byte) []byte { return appendRelayed(b, body) })
		}
		return nil
	}
	segment, err := stream.Parse(p.segment)
	if err != nil {
		// The peer only relayed the segment, so the link stays open.
		n.log.Debug("dropped a packet", "member", string(p.source), "error", err)
		return nil
	}
	n.mu.RLock()
	s := n.streams[streamKey{string(p.source), segment.ID}]
	n.mu.RUnlock()
	if s == nil && segment.Flags&stream.Reset == 0 {
		s = n.acceptStream(streamKey{string(p.source), segment.ID}, segment.Flags)
	}
	if s != nil {
		s.Receive(segment)
	}
	return nil
}

// acceptStream handles a segment of an unknown stream: it opens the stream, or replies with a reset.
func (n *Node) acceptStream(key streamKey, flags stream.Flags) *routedStream {
	n.mu.Lock()
	defer n.mu.Unlock()
	if s := n.streams[key]; s != nil {
		return s
	}
	if flags&stream.Open == 0 || len(n.streams) >= maxStreams || n.ctx.Err() != nil {
		route, _ := n.routeLocked(key.member)
		n.sendSegment(route.Path, stream.Segment{ID: key.id, Flags: stream.Reset})
		return nil
	}
	s := n.addStream(key, false, time.Now().Add(rerouteTimeout))
	n.tasks.Go(func() { n.serveStream(s, key.member) })
	return s
}

// rerouteStreams returns the streams that it gave a new path.
func (n *Node) rerouteStreams() (rerouted []*routedStream) {
	for key, s := range n.streams {
		route, ok := n.router.Route(key.member)
		if slices.Equal(route.Path, s.path) {
			continue
		}
		s.path = route.Path
		if ok {
			rerouted = append(rerouted, s)
		} else {
			s.rerouteDeadline = time.Now().Add(rerouteTimeout)
		}
	}
	return rerouted
}

func (n *Node) tickStreams() {
	n.mu.RLock()
	streams := maps.Clone(n.streams)
	var expired []*routedStream
	for _, s := range streams {
		if s.path == nil && time.Now().After(s.rerouteDeadline) {
			expired = append(expired, s)
		}
	}
	n.mu.RUnlock()
	for _, s := range expired {
		s.Abort(ErrUnreachable)
	}
	for key, s := range streams {
		if !s.Tick() {
			n.mu.Lock()
			delete(n.streams, key)
			n.mu.Unlock()
		}
	}
}

func (n *Node) allStreams() []*routedStream {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return slices.Collect(maps.Values(n.streams))
}
