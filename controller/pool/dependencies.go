package pool

import (
	"log/slog"
	"time"

	"panacea/controller/federation"
	"panacea/controller/history"
	"panacea/controller/store"
	"panacea/internal/fleet"
	"panacea/internal/pki"
	"panacea/internal/wire"
	"panacea/rejuvenation"
)

// Dependencies are the services that a pool uses. All must be safe for concurrent use.
type Dependencies struct {
	Store     Store
	Events    EventSink
	Agents    AgentServer
	Sessions  SessionRegistry
	Authority Authority
	// Federation is used only by a pool with Settings.Sharing.
	Federation Federation
	Logger     *slog.Logger
}

// Store persists a pool's state and the traces of its runs.
type Store interface {
	store.Documents
	LoadPool(pool string) (rejuvenation.PoolState, []rejuvenation.Instance, error)
	SaveTraces(pool string, traces []*history.Trace) error
	LiveTraces(pool string) ([]*history.Trace, error)
	EndedTraces(pool string) ([]*history.Trace, error)
}

// EventSink receives a pool's events. Its methods must not block.
type EventSink interface {
	// Publish distributes an event that the caller stores.
	Publish(event fleet.Event)
	// Record distributes events and stores them asynchronously.
	Record(events ...fleet.Event)
}

// AgentServer sends commands to agents and revokes them.
type AgentServer interface {
	Send(agent string, command wire.Command) error
	Revoke(agent string) error
}

// SessionRegistry tracks which agents are reporting.
type SessionRegistry interface {
	ReportingDuration(agent string, since time.Time) time.Duration
	Remove(agent string)
}

// Authority is the site's certificate authority.
type Authority interface {
	Agents() []pki.Member
	Revoked(agent string) bool
	RestoredAt() time.Time
	IssueToken(invitation pki.Invitation) (string, error)
}

// Federation exchanges a pool's requests with other sites.
type Federation interface {
	Share(pool string, options federation.PoolOptions) (*federation.Pool, error)
}
