package notify

import (
	"cmp"
	"slices"
	"time"

	"panacea/internal/backoff"
	"panacea/internal/fleet"
)

// The first event of a topic is sent immediately, and later ones at exponentially growing intervals. An
// urgent event is never delayed, and has a separate topic for each instance.
const (
	minQuietPeriod = time.Minute
	maxQuietPeriod = time.Hour
)

type topic struct {
	pool    string
	kind    fleet.EventKind
	warning bool
	// instance is set for urgent events only.
	instance string
}

// An Item aggregates the events of one kind and pool since the last message about them.
type Item struct {
	// Event is the latest of them.
	fleet.Event
	Count int       `json:"count"`
	Since time.Time `json:"since"`
	// QuietUntil is the earliest time at which the topic's next item is sent.
	QuietUntil time.Time `json:"quiet_until"`
}

// digest aggregates events into items. It holds one item per topic, however long a webhook is down.
type digest map[topic]*topicState

type topicState struct {
	Item
	quietPeriod time.Duration
}

func topicOf(e fleet.Event) topic {
	t := topic{pool: e.Pool, kind: e.Kind, warning: e.Warning}
	if e.Urgent {
		t.instance = e.Instance
	}
	return t
}

func (d digest) add(e fleet.Event) {
	t := d[topicOf(e)]
	if t == nil || t.Count == 0 && e.Time.Sub(t.QuietUntil) > maxQuietPeriod {
		t = new(topicState)
		d[topicOf(e)] = t
	}
	t.Count++
	if t.Count == 1 {
		t.Since = e.Time
	}
	t.Event = e
}

func (t *topicState) nextQuietPeriod() time.Duration {
	if t.Urgent {
		return 0
	}
	return backoff.Next(t.quietPeriod, minQuietPeriod, maxQuietPeriod)
}

// listDue returns the items that may be sent at now, or all unsent items if all is set, highest priority
// first.
func (d digest) listDue(now time.Time, all bool) (items []Item) {
	for _, t := range d {
		if t.Count > 0 && (all || !now.Before(t.QuietUntil)) {
			item := t.Item
			item.QuietUntil = now.Add(t.nextQuietPeriod())
			items = append(items, item)
		}
	}
	slices.SortFunc(items, func(a, b Item) int {
		return cmp.Or(computePriority(b)-computePriority(a), a.Time.Compare(b.Time))
	})
	return items
}

// markSent subtracts items from the digest. Events added while they were being posted stay counted.
func (d digest) markSent(items []Item) {
	for _, item := range items {
		t := d[topicOf(item.Event)]
		t.Count -= item.Count
		t.Since, t.QuietUntil, t.quietPeriod = t.Time, item.QuietUntil, t.nextQuietPeriod()
		if t.Urgent && t.Count == 0 {
			delete(d, topicOf(item.Event))
		}
	}
}

func computePriority(item Item) int {
	switch {
	case item.Urgent:
		return 2
	case item.Warning:
		return 1
	}
	return 0
}
