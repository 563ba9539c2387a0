// Package events sends a site's events to the process log, the metrics, the webhooks and the store.
package events

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"panacea/controller/metrics"
	"panacea/controller/state"
	"panacea/internal/fleet"
	"panacea/internal/sleep"
)

const (
	queueCapacity      = 1 << 14
	storeRetryInterval = time.Second
)

// Store persists events.
type Store interface {
	Apply(command state.Command) error
}

// Log distributes a site's events. It is safe for concurrent use, except for ConfigureWebhooks.
type Log struct {
	site       string
	logger     *slog.Logger
	listUrgent func() []fleet.Event
	queue      chan fleet.Event
	webhooks   atomic.Pointer[[]webhook]

	mu     sync.Mutex
	counts map[metrics.Topic]uint64
}

// NewLog returns a log with no webhooks. listUrgent returns the urgent conditions that still hold.
func NewLog(site string, logger *slog.Logger, listUrgent func() []fleet.Event) *Log {
	return &Log{
		site: site, logger: logger, listUrgent: listUrgent,
		queue: make(chan fleet.Event, queueCapacity), counts: map[metrics.Topic]uint64{},
	}
}

// Record publishes events and queues them for Persist. It never blocks.
func (l *Log) Record(events ...fleet.Event) {
	for _, event := range events {
		event.Time = cmp.Or(event.Time, time.Now())
		l.Publish(event)
		select {
		case l.queue <- event:
		default: // the queue is full because writes fail; the process log has the event
		}
	}
}

// Persist writes recorded events to destination in batches until ctx ends. It retries failed writes.
func (l *Log) Persist(ctx context.Context, destination Store) {
	var batch []fleet.Event
	for ctx.Err() == nil {
		if len(batch) == 0 {
			select {
			case event := <-l.queue:
				batch = append(batch, event)
			case <-ctx.Done():
			}
		}
		for len(l.queue) > 0 && len(batch) < cap(l.queue) {
			batch = append(batch, <-l.queue)
		}
		if len(batch) == 0 || destination.Apply(state.AppendEvents{Events: batch}) == nil {
			batch = nil
			continue
		}
		sleep.For(ctx, storeRetryInterval)
	}
}

// Publish logs and counts event, and sends it to the webhooks. It needs no disk, so a full disk is reported too.
func (l *Log) Publish(event fleet.Event) {
	logEvent(l.logger, event)
	l.mu.Lock()
	l.counts[metrics.Topic{Pool: event.Pool, Kind: event.Kind}]++
	l.mu.Unlock()
	for _, hook := range l.listWebhooks() {
		hook.Enqueue(event)
	}
}

func logEvent(log *slog.Logger, event fleet.Event) {
	level := slog.LevelInfo
	if event.Warning {
		level = slog.LevelWarn
	}
	attrs := []slog.Attr{slog.String("event", string(event.Kind))}
	for _, attr := range []slog.Attr{slog.String("pool", event.Pool), slog.String("instance", event.Instance), slog.String("evidence", event.Evidence)} {
		if attr.Value.String() != "" {
			attrs = append(attrs, attr)
		}
	}
	log.LogAttrs(context.Background(), level, event.Message, attrs...)
}

// Counts returns the number of published events by pool and kind.
func (l *Log) Counts() map[metrics.Topic]uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.counts)
}
