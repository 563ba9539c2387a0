package federation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

const (
	// raftTimeout exceeds the overlay's rerouting time, so a link failure causes no election.
	// startElectionIfDue replaces a failed manager sooner.
	raftTimeout = 2 * time.Second
	// A voter starts an election once the manager has been unreachable for electionDelay, plus electionStagger
	// for each reachable voter that sorts before it.
	electionDelay   = 600 * time.Millisecond
	electionStagger = 600 * time.Millisecond
)

// consensus is raft over the overlay. A server's ID and address are both its site's name.
type consensus struct {
	*raft.Raft
	self      string
	transport *raft.NetworkTransport
	store     storage
	// leaderlessSince is when a quorum became reachable without a reachable leader.
	leaderlessSince time.Time
}

func raftDir(dir string) string { return filepath.Join(dir, "raft") }

func (f *Federation) startConsensus(bootstrap bool) (_ *consensus, err error) {
	dir := raftDir(f.dir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// Log raft at debug level: it logs every failure to reach a site, which the events report once.
	debugLog := slog.NewLogLogger(f.log.Handler(), slog.LevelDebug)
	logger := hclog.FromStandardLogger(debugLog, &hclog.LoggerOptions{Name: "raft", Level: hclog.Info})
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, 2, logger)
	if err != nil {
		return nil, err
	}
	c := &consensus{self: f.site}
	c.store, err = openStorage(filepath.Join(dir, "log.db"))
	if err != nil {
		return nil, err
	}
	listener, err := f.overlay.Listen("raft")
	if err != nil {
		return nil, errors.Join(err, c.store.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	c.transport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: &streamLayer{
			Listener: listener, overlay: f.overlay, ctx: ctx, stop: stop, pendingDials: map[string][]*pendingDial{},
		},
		MaxPool: 3, MaxRPCsInFlight: 1, Timeout: callTimeout, Logger: logger,
	})
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = raft.ServerID(f.site), logger
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = raftTimeout, raftTimeout, raftTimeout
	config.CommitTimeout = 500 * time.Millisecond
	config.SnapshotThreshold, config.TrailingLogs = 512, 256
	config.ShutdownOnRemove = false
	if bootstrap {
		singleServer := raft.Configuration{Servers: []raft.Server{{ID: config.LocalID, Address: raft.ServerAddress(f.site)}}}
		err = raft.BootstrapCluster(config, c.store, c.store, snapshots, c.transport, singleServer)
		if errors.Is(err, raft.ErrCantBootstrap) {
			err = nil
		}
	}
	if err == nil {
		c.Raft, err = raft.NewRaft(config, f.replica, c.store, c.store, snapshots, c.transport)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start raft: %w", err), c.transport.Close(), c.store.Close())
	}
	return c, nil
}

func (c *consensus) close() error {
	// Close the transport first, since Shutdown waits for pending dials.
	err := c.transport.Close()
	err = errors.Join(err, c.Shutdown().Error(), c.store.Close())
	c.transport.CloseStreams()
	return err
}

func (c *consensus) commit(entry command) error {
	entry.Version = stateVersion
	data, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	future := c.Apply(data, callTimeout)
	err = future.Error()
	if errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrEnqueueTimeout) ||
		errors.Is(err, raft.ErrLeadershipTransferInProgress) {
		return errNoManager
	} else if err != nil {
		// After ErrLeadershipLost or a shutdown the entry may be in a log, for the next leader to commit.
		return errOutcomeUnknown
	}
	err, _ = future.Response().(error)
	return err
}

func (c *consensus) leader() string {
	_, id := c.LeaderWithID()
	return string(id)
}

// servers returns whether each server votes.
func (c *consensus) servers() map[string]bool {
	servers := map[string]bool{}
	for _, server := range c.GetConfiguration().Configuration().Servers {
		servers[string(server.ID)] = server.Suffrage == raft.Voter
	}
	return servers
}

// startElectionIfDue starts an election without waiting for raft's timer. Reachability in the overlay is
// transitive, so a voter that reaches a quorum but no leader knows that the quorum has none.
func (c *consensus) startElectionIfDue(now time.Time, reachable func(string) bool) {
	voters := listVoters(c.servers())
	reachableVoters := slices.DeleteFunc(slices.Clone(voters), func(site string) bool { return !reachable(site) })
	rank, leader := slices.Index(reachableVoters, c.self), c.leader()
	if rank < 0 || 2*len(reachableVoters) <= len(voters) || c.State() != raft.Follower || leader != "" && reachable(leader) {
		c.leaderlessSince = time.Time{}
		return
	}
	if c.leaderlessSince.IsZero() {
		c.leaderlessSince = now
	}
	if len(voters) == 1 || now.Sub(c.leaderlessSince) >= electionDelay+time.Duration(rank)*electionStagger {
		c.leaderlessSince = time.Time{}
		request := &raft.TimeoutNowRequest{ProtocolVersion: raft.ProtocolVersionMax}
		// If this fails, raft's election timer is the fallback.
		_ = c.transport.TimeoutNow(raft.ServerID(c.self), raft.ServerAddress(c.self), request, new(raft.TimeoutNowResponse))
	}
}
