package pool

import (
	"sync"
	"time"

	"panacea/internal/wire"
)

// An inbox keeps each instance's latest report until the pool's next step, so that a slow step blocks no other
// pool and the queue stays bounded.
type inbox struct {
	// changed signals a report that needs a step at once.
	changed chan struct{}

	mu      sync.Mutex
	reports map[string]receivedReport
}

type receivedReport struct {
	at time.Time
	wire.Instance
}

func newInbox() *inbox {
	return &inbox{changed: make(chan struct{}, 1), reports: map[string]receivedReport{}}
}

func (b *inbox) put(id string, l receivedReport) {
	urgent := l.Sample == nil && l.Phase != wire.Stopped
	b.mu.Lock()
	if unread := b.reports[id]; l.Sample == nil && unread.Run == l.Run {
		l.Sample = unread.Sample
	}
	b.reports[id] = l
	b.mu.Unlock()
	if urgent {
		select {
		case b.changed <- struct{}{}:
		default:
		}
	}
}

func (b *inbox) takeAll() map[string]receivedReport {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.reports) == 0 {
		return nil
	}
	reports := b.reports
	b.reports = make(map[string]receivedReport, len(reports))
	return reports
}

func (b *inbox) contains(id string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, held := b.reports[id]
	return held
}
