package training

import (
	"gonum.org/v1/gonum/stat"

	"panacea/internal/fleet"
)

// Response estimates response time from generation time: a machine that is slow to answer is
// also slow to take its samples.
type Response struct {
	// The estimate is Intercept + Slope * generation time, both in milliseconds.
	Intercept float64 `json:"intercept"`
	Slope     float64 `json:"slope"`
	RSquared  float64 `json:"r_squared"`
	// Generation is the observed range. A value above twice its maximum is treated as a gap in the data.
	Generation Range `json:"generation"`
}

// fitResponse returns nil unless generation time explains most of the measured latency.
func fitResponse(runs []fleet.Run) *Response {
	const minPairs, minRSquared = 30, 0.5
	var generations, latencies []float64
	seen := emptyRange
	for _, run := range runs {
		for i := range run.Samples {
			generation, latency := generationTime(&run.Samples[i],
				gapBefore(run.Samples, i)), run.Samples[i].Use[fleet.Latency].Used
			if isUsable(generation) && isUsable(latency) {
				generations, latencies, seen = append(generations, generation.Value), append(latencies,
					latency.Value), seen.extend(generation.Value)
			}
		}
	}
	if len(generations) < minPairs {
		return nil
	}
	r := &Response{Generation: seen}
	r.Intercept, r.Slope = stat.LinearRegression(generations, latencies, nil, false)
	r.RSquared = stat.RSquared(generations, latencies, nil, r.Intercept, r.Slope)
	if r.Slope > 0 && r.RSquared >= minRSquared {
		return r
	}
	return nil
}

// fillLatency gives a sample that has no latency the estimate.
func (r *Response) fillLatency(sample *fleet.Sample, gap float64) {
	if r == nil || sample.Use[fleet.Latency].Used.Known {
		return
	}
	if generation := generationTime(sample, gap); isUsable(generation) && generation.Value <= 2*r.Generation.Max {
		sample.Use[fleet.Latency].Used = fleet.Known(max(r.Intercept+r.Slope*generation.Value, 0))
	}
}
