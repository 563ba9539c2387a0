package apiserver

import (
	"context"
	"fmt"
	"slices"
	"time"

	"panacea/controller/api"
	"panacea/controller/pool"
	"panacea/predictor/perf"
)

// The dimensions of the grid of api.Surface.
const surfaceSizes, surfaceLoads = 16, 32

func (h *handlers) getScaling(_ context.Context, q api.PoolQuery) (api.Scaling, error) {
	p, err := h.findPool(q.Pool)
	if err != nil {
		return api.Scaling{}, err
	}
	snapshot := p.Snapshot()
	s := snapshot.Scaling
	if s == nil {
		return api.Scaling{}, api.Conflict(fmt.Errorf("pool %s is not scaled: give it `slo` and `scaling` in the controller's config", p.Name()))
	}
	observeOnly, override := s.IsObserveOnly(snapshot.Policy.Mode), snapshot.Override
	status := api.Scaling{
		Pool: p.Name(), Policy: s.Config.Policy, Model: s.Config.Model, ObserveOnly: observeOnly,
		Override: override.Active, OverriddenUntil: override.Until,
		Min: s.Config.Min, Max: s.Config.Max, ObjectiveMs: toMilliseconds(s.Settings.Objective), Steps: convertScalingSteps(s.Steps),
		Decision: api.ScalingDecision{Desired: s.Decision.Counts.Total(), Reason: s.Decision.Reason, Problem: s.Decision.Problem},
	}
	if len(s.Steps) > 0 {
		status.Decision.Time = s.Steps[len(s.Steps)-1].Time.Round(time.Millisecond)
	}
	if d := s.Decision; d.Ahead > 0 {
		status.Decision.Forecast = &api.LoadForecast{AheadSeconds: d.Ahead.Seconds(), Expected: d.Expected, High: d.High}
	}
	if len(s.Settings.Types) > 0 {
		status.Decision.ByType = s.Settings.Named(s.Decision.Counts)
	}
	if s.Models != nil {
		status.Surface = buildSurface(s)
	}
	return status, nil
}

// buildSurface covers 1.5 times the largest size that the pool has had, with request rates up to saturation.
func buildSurface(s *pool.Scaling) *api.Surface {
	settings := s.Settings
	q := s.Models.Queueing[0]
	surface := &api.Surface{ServiceMs: 1000 * q.Service, CapacityEach: s.InstanceCapacity}
	largest, commonest := s.Decision.Counts.Total(), s.Decision.Counts.MostCommon()
	for _, sample := range s.Models.Samples {
		largest = max(largest, sample.Counts.Total())
		surface.Samples = append(surface.Samples, api.SurfaceSample{
			Instances: sample.Counts.Total(), RequestsPerSecond: sample.Rate, LatencyMs: 1000 * sample.Latency[0],
		})
	}
	if len(settings.Types) > 0 {
		surface.Type = settings.Types[commonest].Name
	}
	at := perf.Point{Mix: s.Mix}
	at.Counts[commonest] = max(min(largest+largest/2+1, settings.Max), largest)
	for i := range surfaceSizes {
		surface.Instances = append(surface.Instances, 1+i*(at.Counts[commonest]-1)/(surfaceSizes-1))
	}
	surface.Instances = slices.Compact(surface.Instances)
	for i := range surfaceLoads {
		surface.RequestsPerSecond = append(surface.RequestsPerSecond, q.Supply(at.Counts, at.Mix)*float64(i+1)/surfaceLoads)
	}
	for _, at.Counts[commonest] = range surface.Instances {
		var row []api.SurfaceCell
		for _, at.Rate = range surface.RequestsPerSecond {
			e := s.Models.Latency[0].Predict(at)
			row = append(row, api.SurfaceCell{LatencyMs: 1000 * min(e.Value, q.Ceiling), LogStdDev: e.LogStdDev, FellBack: e.FellBack})
		}
		surface.Cells = append(surface.Cells, row)
	}
	return surface
}

func convertScalingSteps(steps []pool.ScalingStep) []api.ScalingStep {
	converted := make([]api.ScalingStep, len(steps))
	for i, step := range steps {
		converted[i] = api.ScalingStep{
			Time: step.Time, RequestsPerSecond: step.RequestsPerSecond, LatencyMs: step.LatencyMs,
			Serving: step.ServingCount, Aging: step.AgingCount, Desired: step.DesiredCount,
			Expected: step.ExpectedRate, Capacity: step.Capacity,
		}
	}
	return converted
}
