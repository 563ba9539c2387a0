package overlay

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"panacea/internal/sleep"
	"panacea/overlay/routing"
)

const (
	// linkTimeout is how long a link may receive nothing, or be unneeded, before it is closed.
	linkTimeout         = 3 * time.Second
	verifyPeersInterval = time.Minute
	// failureRetention is how long a failure of a link or an address is remembered.
	failureRetention = time.Minute
)

// A Node is one running member. Its methods are safe for concurrent use.
type Node struct {
	config           Config
	log              *slog.Logger
	linkTimeoutTicks int // linkTimeout in heartbeat intervals
	listener         net.Listener
	guests           *connQueue
	gossip           *gossip
	ctx              context.Context
	cancel           context.CancelFunc
	closeOnce        sync.Once
	tasks            sync.WaitGroup
	refreshRequests  chan struct{}

	// Lock order: a stream's lock, then mu, then a link's lock.
	mu               sync.RWMutex
	address          string
	detectingAddress bool // whether detectAddress may still replace address
	avoid            bool
	changed          chan struct{}

	seeds, bootstrapAddresses []string

	links       map[string]*link
	neededPeers map[string]bool
	attempts    map[string]*dialAttempt // by address
	timedOutAt  map[string]time.Time    // when a link to each member last had a heartbeat timeout

	records             map[recordKey]record
	conflictingVersions map[string]uint64 // own topics on which others hold a higher version
	advertisements      routing.Map
	routesStale         bool // whether advertisements changed since the last router.Update
	costsStale          bool // whether only costs changed, which is applied at the next route lookup
	router              *routing.Router
	unreachableSince    map[string]time.Time // since when each member in advertisements has had no route

	members, neighbors, spares []string
	// firstChange is zero unless members has changed since neighbors was computed.
	firstChange, lastChange time.Time
	lastSyncAt              time.Time // when memberlist last requested missing members from a neighbor

	services map[string]*connQueue
	streams  map[streamKey]*routedStream
}

// Start opens the listener and returns without waiting. The node joins its seeds when they become reachable.
func Start(config Config) (*Node, error) {
	if err := config.validateAndSetDefaults(); err != nil {
		return nil, fmt.Errorf("start overlay: %w", err)
	}
	listener, packets, err := config.Network.Listen(config.Listen)
	if err != nil {
		return nil, fmt.Errorf("start overlay: %w", err)
	}
	n := &Node{
		config: config, log: config.Logger, listener: listener, guests: newConnQueue(listener.Addr()),
		linkTimeoutTicks: max(int(linkTimeout/config.Heartbeat), 2*routing.DownAfterMisses),
		address:          config.Advertise, seeds: slices.Clone(config.Seeds),
		refreshRequests: make(chan struct{}, 1), changed: make(chan struct{}),
		links: map[string]*link{}, attempts: map[string]*dialAttempt{},
		timedOutAt: map[string]time.Time{},
		records:    map[recordKey]record{}, conflictingVersions: map[string]uint64{},
		advertisements: routing.Map{},
		router:         routing.NewRouter(config.Name), unreachableSince: map[string]time.Time{},
		services: map[string]*connQueue{}, streams: map[streamKey]*routedStream{},
	}
	if n.address == "" {
		n.detectingAddress = listener.Addr().(*net.TCPAddr).IP.IsUnspecified()
		if !n.detectingAddress {
			n.address = listener.Addr().String()
		}
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.gossip = newGossip(n, packets)
	n.refreshRoutes()
	n.tasks.Go(n.acceptConns)
	n.tasks.Go(n.run)
	n.tasks.Go(n.gossip.receivePackets)
	return n, nil
}

// Close advertises that this member is leaving, closes its connections and waits for its goroutines.
func (n *Node) Close() error {
	n.closeOnce.Do(func() {
		n.cancel()
		for _, s := range n.allStreams() {
			s.Abort(net.ErrClosed)
		}
		n.mu.Lock()
		n.publishAdvertisement(routing.Advertisement{Address: n.address, Left: true})
		for _, l := range n.links {
			_ = l.closeWithError(net.ErrClosed)
		}
		for _, service := range n.services {
			service.Close()
		}
		n.mu.Unlock()
		n.guests.Close()
		n.listener.Close()
		n.gossip.packets.Close()
		n.tasks.Wait()
		n.gossip.stop()
	})
	return nil
}

// Addr returns the address that the node listens on.
func (n *Node) Addr() string { return n.listener.Addr().String() }

// Guests returns the TLS connections made under Config.Guest.
func (n *Node) Guests() net.Listener { return n.guests }

// SetSeeds replaces the seeds.
func (n *Node) SetSeeds(addresses []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.seeds = slices.Clone(addresses)
	n.dialSeeds()
}

// SetBootstrapAddresses sets the addresses of previously known members. They are dialed until this member
// receives another member's advertisement.
func (n *Node) SetBootstrapAddresses(addresses []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.bootstrapAddresses = slices.Clone(addresses)
	n.dialSeeds()
}

// SetAvoid sets whether other members avoid this one as a relay. Connections are rerouted without loss, and
// those that terminate here are not affected.
func (n *Node) SetAvoid(avoid bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.avoid != avoid {
		n.avoid = avoid
		n.requestRefresh()
	}
}

func (n *Node) requestRefresh() {
	select {
	case n.refreshRequests <- struct{}{}:
	default:
	}
}

func (n *Node) run() {
	ticker := time.NewTicker(n.config.Heartbeat)
	defer ticker.Stop()
	isDue := func(interval time.Duration, tickCount int) bool {
		return tickCount%max(int(interval/n.config.Heartbeat), 1) == 0
	}
	n.rejoin()
	for tickCount := 0; ; {
		select {
		case <-n.ctx.Done():
			return
		case <-n.refreshRequests:
			// Changes arrive in bursts, and the cost of a refresh grows with the member count.
			members := n.refreshRoutes()
			sleep.For(n.ctx, min(time.Duration(members)*200*time.Microsecond, n.config.Heartbeat/4))
		case <-ticker.C:
			tickCount++
			n.tickLinks()
			n.refreshRoutes()
			n.tickStreams()
			if isDue(rejoinInterval, tickCount) {
				n.rejoin()
			}
			if isDue(verifyPeersInterval, tickCount) {
				n.tasks.Go(n.VerifyPeers)
			}
		}
	}
}

func (n *Node) tickLinks() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.reconcileLinks()
	for _, l := range n.links {
		l.tick(n.neededPeers[l.peer], n.linkTimeoutTicks)
	}
	for topic, version := range n.conflictingVersions {
		n.publishLocked(topic, n.records[recordKey{n.config.Name, topic}].data, version)
	}
	clear(n.conflictingVersions)
}

// refreshRoutes updates the advertisement, routes, neighbors and stream paths, and returns the member count.
func (n *Node) refreshRoutes() int {
	n.mu.Lock()
	if n.ctx.Err() == nil {
		n.publishAdvertisement(n.buildAdvertisement())
	}
	var rerouted []*routedStream
	membershipChanged := n.gossip.changed.Swap(false)
	if n.routesStale || membershipChanged {
		n.routesStale, n.costsStale = false, false
		n.router.Update(maps.Clone(n.advertisements))
		n.updateMembers()
		n.reconcileLinks()
		rerouted = n.rerouteStreams()
		n.notifyChanged()
	}
	members := len(n.members)
	n.mu.Unlock()
	for _, s := range rerouted {
		s.HandleReroute()
	}
	return members
}

// routeLocked is Route for callers that hold mu.
func (n *Node) routeLocked(member string) (Route, bool) {
	if n.costsStale && !n.routesStale {
		n.costsStale = false
		n.router.Update(maps.Clone(n.advertisements))
	}
	return n.router.Route(member)
}

func (n *Node) buildAdvertisement() routing.Advertisement {
	advertisement := routing.Advertisement{Address: n.address, Avoid: n.avoid, Key: n.KeyGeneration()}
	for _, l := range n.links {
		if edge, isUp := l.edge(); isUp {
			advertisement.Edges = append(advertisement.Edges, edge)
		}
	}
	slices.SortFunc(advertisement.Edges, func(a, b routing.Edge) int { return strings.Compare(a.To, b.To) })
	return advertisement
}

func (n *Node) publishAdvertisement(advertisement routing.Advertisement) {
	old, ok := n.advertisements[n.config.Name]
	if ok && old.Address == advertisement.Address && old.Avoid == advertisement.Avoid && old.Left == advertisement.Left &&
		old.Key == advertisement.Key && slices.Equal(old.Edges, advertisement.Edges) {
		return
	}
	data, _ := json.Marshal(advertisement) // cannot fail for this type
	n.publishLocked(advertisementTopic, data, 0)
}

func (n *Node) allLinks() []*link {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return slices.Collect(maps.Values(n.links))
}
