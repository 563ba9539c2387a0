package apiserver

import (
	"context"
	"fmt"
	"time"

	"panacea/controller/api"
	"panacea/controller/pool"
	"panacea/internal/fleet"
	"panacea/rejuvenation"
)

func (h *handlers) explainInstance(_ context.Context, q api.InstanceQuery) (api.Explanation, error) {
	p, id, err := h.findInstance(q.Instance)
	if err != nil {
		return api.Explanation{}, err
	}
	explanation, err := p.Explain(id)
	if err != nil {
		return api.Explanation{}, err
	}
	inst, snapshot, lead := explanation.Instance, explanation.Snapshot, explanation.Lead
	if inst == nil {
		return api.Explanation{}, api.NotFound("instance", id)
	}
	e := api.Explanation{
		Pool: p.Name(), Instance: convertInstance(snapshot, inst), LeadSeconds: lead.Round(time.Millisecond).Seconds(),
		Forecasts: []api.Course{}, Decision: describeDecision(inst, snapshot.Policy.Mode, lead),
	}
	e.Learned = explanation.Prior.Describe()
	if !inst.Measured {
		return e, nil
	}
	e.Crash, e.Threshold, e.Features = api.NewRemaining(inst.Forecast.Crash), api.NewRemaining(inst.Forecast.Threshold), inst.Sample.Features
	for _, course := range explanation.Resources {
		e.Forecasts = append(e.Forecasts, api.Course{
			Resource: course.Resource, Use: course.Use, PerSecond: course.PerSecond, PerRequest: course.PerRequest,
			Remaining: api.NewRemaining(course.Estimate), Reason: course.Reason,
		})
	}
	return e, nil
}

// describeDecision returns one sentence on what the arbiter is doing about inst.
func describeDecision(inst *pool.Instance, mode rejuvenation.Mode, lead time.Duration) string {
	soonest := inst.Forecast.Soonest()
	switch request := inst.Operation; {
	case inst.State == fleet.Stopped:
		return "It is stopped, and will be started when the pool needs it."
	case request.Goal == rejuvenation.Cordon && inst.Waiting == "":
		return "It is kept out of service until released, because " + request.Reason + "."
	case inst.Waiting != "":
		return fmt.Sprintf("It is due (%s), but not acted on: %s.", request.Reason, inst.Waiting)
	case request.Goal != "":
		return "It is being taken out of service: " + request.Reason + "."
	case !inst.Measured:
		return "No action is taken, because there is no recent sample."
	case mode == rejuvenation.Collect:
		return "It is left to fail, as the pool collects runs for training."
	case soonest.Predicted:
		return fmt.Sprintf("A restart is due when the lower bound (now %s) reaches the lead time (%s).", fleet.FormatDuration(soonest.Lower), fleet.FormatDuration(lead))
	default:
		return "No failure is predicted, so no action is taken."
	}
}
