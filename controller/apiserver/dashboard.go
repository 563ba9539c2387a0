package apiserver

import (
	"context"
	"math"
	"net/http"
	"time"

	"panacea/controller/api"
	"panacea/controller/history"
	"panacea/controller/web"
	"panacea/internal/fleet"
)

const maxPastRuns = 8

func (h *handlers) handleDashboard(s *api.Server) {
	for _, pattern := range web.Patterns {
		s.HandlePublic(pattern, http.HandlerFunc(web.Serve))
	}
	api.Handle(s, api.GetRole, func(ctx context.Context, _ api.None) (api.Caller, error) {
		return api.Caller{Role: api.GetCallerRole(ctx)}, nil
	})
	api.Handle(s, api.GetTrends, h.getTrends)
	api.Handle(s, api.GetSamples, h.getSamples)
}

func (h *handlers) getTrends(_ context.Context, q api.TrendQuery) (api.Trends, error) {
	if q.Seconds < 0 || q.Seconds > 24*3600 {
		return api.Trends{}, api.Invalid("seconds may be 1 to 86400")
	}
	pools, err := h.selectPools(q.Pool)
	trends := api.Trends{Pools: make([]api.Trend, len(pools))}
	for i, p := range pools {
		steps, step, err := p.ReadTrend(time.Duration(q.Seconds) * time.Second)
		if err != nil {
			return api.Trends{}, err
		}
		trends.Pools[i] = api.Trend{Pool: p.Name(), StepSeconds: step.Seconds(), Points: make([]api.TrendPoint, len(steps))}
		for j, totals := range steps {
			trends.Pools[i].Points[j] = convertTotals(totals)
		}
	}
	return trends, err
}

func convertTotals(t history.Totals) api.TrendPoint {
	ratio := func(sum, over float64) float64 { return math.Round(1e3*sum/over) / 1e3 }
	n := float64(t.Readings)
	point := api.TrendPoint{
		Time: t.Last.UnixMilli(), RequestsPerSecond: ratio(t.Rate, n), Serving: ratio(float64(t.Serving), n), Desired: ratio(float64(t.Desired), n),
	}
	if t.Rate > 0 {
		point.LatencyMs = fleet.Known(ratio(t.Busy, t.Rate))
	}
	return point
}

func (h *handlers) getSamples(_ context.Context, q api.SampleQuery) (api.Samples, error) {
	p, id, err := h.findInstance(q.Instance)
	if err != nil {
		return api.Samples{}, err
	}
	listTraces := p.ListLiveTraces
	if q.Past {
		listTraces = p.ListEndedTraces
	}
	traces, err := listTraces(id)
	traces = traces[max(len(traces)-maxPastRuns, 0):]
	samples := api.Samples{Runs: make([]api.SampledRun, len(traces))}
	for i, trace := range traces {
		samples.Runs[i] = api.SampledRun{Run: trace.Run, Times: trace.Times, Used: trace.Used()}
	}
	return samples, err
}
