package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"panacea/controller/api"
	"panacea/controller/store"
	"panacea/internal/fleet"
)

func (h *handlers) listEvents(ctx context.Context, q api.EventQuery) (api.Events, error) {
	if q.Limit < 0 || q.Limit > api.MaxEventsPerPage || q.WaitSeconds < 0 || q.WaitSeconds > api.MaxWaitSeconds {
		return api.Events{}, api.Invalid(fmt.Sprintf("limit may be 1 to %d, and wait_seconds 0 to %d", api.MaxEventsPerPage, api.MaxWaitSeconds))
	}
	q.Kind = fleet.EventKind(strings.ToLower(string(q.Kind)))
	if q.Kind != "" && !slices.Contains(fleet.EventKinds, q.Kind) {
		return api.Events{}, api.Invalid(fmt.Sprintf("%.80q is not a kind of event: use one of %v", q.Kind, fleet.EventKinds))
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(q.WaitSeconds)*time.Second)
	defer cancel()
	query := store.EventQuery{After: q.After, Limit: cmp.Or(q.Limit, 100), Filter: func(e fleet.Event) bool {
		return (q.Kind == "" || e.Kind == q.Kind) && (e.Warning || !q.Warnings) &&
			(q.Target == "" || e.Pool == q.Target || matchesInstance(q.Target, e.Instance))
	}}
	for {
		added := h.Store.NewEvent()
		events, next, err := h.Store.Events(query)
		if err != nil || len(events) > 0 {
			return api.Events{Events: events, Next: next}, err
		}
		select {
		case <-added:
			query.After = &next
		case <-ctx.Done():
			return api.Events{Events: events, Next: next}, nil
		}
	}
}

// matchesInstance reports whether target is id, or the agent name or instance name in id.
func matchesInstance(target, id string) bool {
	agent, name := fleet.SplitInstanceID(id)
	return target == id || target == agent || target == name
}
