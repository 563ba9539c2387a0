package apiserver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"panacea/controller/api"
	"panacea/controller/pool"
	"panacea/internal/fleet"
)

func (h *handlers) handleCommands(s *api.Server) {
	api.Handle(s, api.Rejuvenate, newCommandHandler(pool.Rejuvenate, h.resolveRejuvenate))
	api.Handle(s, api.Drain, newCommandHandler(pool.Drain, h.resolveDrain))
	api.Handle(s, api.Approve, newCommandHandler(pool.Approve, h.resolveTarget))
	api.Handle(s, api.Hold, newCommandHandler(pool.Hold, h.resolveTarget))
	api.Handle(s, api.Release, newCommandHandler(pool.Release, h.resolveTarget))
	api.Handle(s, api.Scale, newCommandHandler(pool.Scale, h.resolveTarget))
}

// resolveRejuvenate excludes a pool's stopped instances, whose next run is new in any case.
func (h *handlers) resolveRejuvenate(target string) ([]selection, error) {
	if p, err := h.findPool(target); err == nil {
		if ids := filterIDs(p, func(i *pool.Instance) bool { return i.State != fleet.Stopped }); len(ids) > 0 {
			return []selection{{p, ids}}, nil
		}
	}
	return h.resolveInstances(target)
}

// resolveDrain rejects a whole pool, since draining it would be an outage.
func (h *handlers) resolveDrain(target string) ([]selection, error) {
	found, err := h.resolveTarget(target)
	if err == nil && found[0].ids == nil {
		return nil, api.Invalid(fmt.Sprintf("%s is a whole pool: name an instance or an agent", found[0].pool.Name()))
	}
	return found, err
}

func parseDuration(cmd api.Command) (time.Duration, error) {
	if cmd.Seconds <= 0 || cmd.Seconds > api.MaxPause.Seconds() {
		return 0, api.Invalid("the duration must be more than zero, and at most a year")
	}
	return time.Duration(cmd.Seconds * float64(time.Second)), nil
}

// parseCommand validates in for action. ids is nil if the target is a pool.
func parseCommand(action pool.Action, ids []string, in api.Command) (pool.Command, error) {
	duration, durationErr := parseDuration(in)
	command := pool.Command{Action: action, InstanceIDs: ids, Reason: in.Reason, Duration: duration, ActiveCount: in.Active}
	isScale := action == pool.Scale
	switch {
	case isScale && ids != nil:
		return command, api.Invalid("only a pool can be scaled")
	case isScale && (in.Active < 0 || in.Active > api.MaxActive):
		return command, api.Invalid(fmt.Sprintf("the number of instances may be 1 to %d, or 0 to end the override", api.MaxActive))
	case isScale && in.Active > 0 || action == pool.Hold:
		return command, durationErr
	}
	return command, nil
}

type commandHandler = func(context.Context, api.Command) (api.Affected, error)

func newCommandHandler(action pool.Action, resolve func(target string) ([]selection, error)) commandHandler {
	return func(_ context.Context, in api.Command) (affected api.Affected, err error) {
		selections, err := resolve(in.Target)
		if err != nil {
			return affected, err
		}
		for _, s := range selections {
			command, err := parseCommand(action, s.ids, in)
			if err != nil {
				return affected, err
			}
			result, err := s.pool.Execute(command)
			if err != nil {
				message := "the command was rejected because it cannot be stored: " + err.Error()
				return affected, &api.Error{Status: http.StatusServiceUnavailable, Message: message}
			}
			appendResult(&affected, result)
		}
		if len(affected.Pools)+len(affected.Instances) == 0 && len(affected.Refused) > 0 {
			return affected, api.Conflict(errors.New(affected.Refused[0]))
		}
		return affected, nil
	}
}

func appendResult(affected *api.Affected, result pool.Result) {
	if result.AppliedToPool {
		affected.Pools = append(affected.Pools, result.Snapshot.Name)
	}
	for _, id := range result.AppliedIDs {
		if inst := result.Snapshot.Find(id); inst != nil {
			affected.Instances = append(affected.Instances, convertInstance(result.Snapshot, inst))
		}
	}
	affected.Refused = append(affected.Refused, result.Refusals...)
}
