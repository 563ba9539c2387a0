package notify

import (
	"context"
	"maps"
	"slices"
	"time"

	"panacea/internal/fleet"
)

// Alertmanager resolves an alert at its endsAt and forgets it in a restart, so it expects clients to
// resend alerts for as long as they are active.
const (
	resendInterval = time.Minute
	// minFiringDuration keeps a warning firing through the group_interval in which it arrived, for
	// intervals up to three times the default. Alertmanager would otherwise deliver it only as resolved.
	minFiringDuration = 15 * time.Minute
)

// computeEndTime returns the endsAt of an item's alert.
func computeEndTime(item Item) time.Time {
	end := item.QuietUntil.Add(alertGracePeriod)
	if earliest := item.Time.Add(minFiringDuration); item.Warning && end.Before(earliest) {
		return earliest
	}
	return end
}

// An alertTracker holds the alerts that Alertmanager should have.
type alertTracker struct {
	firing map[topic]Item
	// previouslyActive are the conditions at the last call of update.
	previouslyActive map[topic]bool
}

func (a *alertTracker) add(items []Item) {
	for _, item := range items {
		a.firing[topicOf(item.Event)] = item
	}
}

// update extends the alerts of active conditions, and returns all alerts that have not ended. A
// condition with no alert, as after a restart of the controller, gets one when seen twice in a row.
func (a *alertTracker) update(now time.Time, active []fleet.Event) []Item {
	current := map[topic]bool{}
	for _, event := range active {
		key := topicOf(event)
		current[key] = true
		item, exists := a.firing[key]
		if !exists {
			event.Time = now
			item = Item{Event: event, Count: 1, Since: now}
		}
		item.QuietUntil = now
		if exists || a.previouslyActive[key] {
			a.firing[key] = item
		}
	}
	a.previouslyActive = current
	maps.DeleteFunc(a.firing, func(_ topic, item Item) bool { return !now.Before(computeEndTime(item)) })
	return slices.Collect(maps.Values(a.firing))
}

// resendAlerts posts the alerts that are firing, if resendInterval has passed since it last succeeded.
func (h *Hook) resendAlerts(ctx context.Context) error {
	now := time.Now()
	if h.alerts == nil || now.Sub(h.resentAt) < resendInterval {
		return nil
	}
	var active []fleet.Event
	if h.ListActive != nil {
		active = h.ListActive()
	}
	for items := range slices.Chunk(h.alerts.update(now, active), maxItemsPerPost) {
		body, err := encodeAlertmanager(Message{h.site, items})
		if err == nil {
			err = h.post(ctx, body)
		}
		if err != nil {
			return err
		}
	}
	h.resentAt = now
	return nil
}
