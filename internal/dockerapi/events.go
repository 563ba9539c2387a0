package dockerapi

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

// Event is an entry of the engine's event log.
type Event struct {
	// Action is start, kill, oom or die.
	Action string
	// Actor.Attributes has "signal" for kill, and "exitCode" for die.
	Actor    struct{ Attributes map[string]string }
	TimeNano int64 `json:"timeNano"`
}

// ListEvents returns a container's events from since until now, oldest first. The engine retains
// only its latest 256 events.
func (c Client) ListEvents(ctx context.Context, name string, since time.Time) (events []Event, err error) {
	filters, err := json.Marshal(map[string][]string{
		"type": {"container"}, "container": {name}, "event": {"start", "kill", "oom", "die"},
	})
	if err != nil {
		return nil, err
	}
	query := url.Values{
		"filters": {string(filters)}, "since": {formatTimestamp(since)}, "until": {formatTimestamp(time.Now())},
	}
	response, err := c.doVersioned(ctx, http.MethodGet, "/events?"+query.Encode(), "application/json", nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	for decoder := json.NewDecoder(response.Body); decoder.More(); {
		var event Event
		if err := decoder.Decode(&event); err != nil {
			return nil, fmt.Errorf("docker: decode event: %w", err)
		}
		events = append(events, event)
	}
	return events, nil
}

func formatTimestamp(t time.Time) string { return fmt.Sprintf("%d.%09d", t.Unix(), t.Nanosecond()) }
