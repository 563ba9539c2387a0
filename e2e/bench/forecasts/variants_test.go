//go:build bench

package forecasts

import (
	"math/rand/v2"
	"slices"
	"time"

	"panacea/internal/fleet"
)

// A variant transforms a recording to simulate another collector or aging rate.
type variant struct {
	name string
	// timeScale multiplies times and the lead.
	timeScale time.Duration
	// gap, if set, gives the number of samples to the next one that is kept.
	gap  func(*rand.Rand) int
	edit func(*fleet.Sample, *rand.Rand)
}

var variants = []variant{
	{name: "every 5th sample", timeScale: 1, gap: func(*rand.Rand) int { return 5 }},
	{name: "every 15th sample", timeScale: 1, gap: func(*rand.Rand) int { return 15 }},
	{name: "every 60th sample", timeScale: 1, gap: func(*rand.Rand) int { return 60 }},
	{name: "gaps of 1 to 9 samples", timeScale: 1, gap: func(random *rand.Rand) int { return 1 + random.IntN(9) }},
	{name: "10,000 times slower", timeScale: 10_000},
	{name: "3% noise", timeScale: 1, edit: func(s *fleet.Sample, random *rand.Rand) {
		for r := range s.Use {
			s.Use[r].Used.Value *= 1 + 0.03*random.NormFloat64()
		}
	}},
	{name: "30% of readings lost", timeScale: 1, edit: func(s *fleet.Sample, random *rand.Rand) {
		for r := range s.Use {
			s.Use[r].Used.Known = s.Use[r].Used.Known && random.Float64() >= 0.3
		}
	}},
	{name: "no request rate", timeScale: 1, edit: func(s *fleet.Sample, _ *rand.Rand) { s.RequestsPerSecond = fleet.Reading{} }},
}

func (v variant) applyTo(runs []fleet.Run) []fleet.Run {
	random := rand.New(rand.NewPCG(1, 1))
	runs = slices.Clone(runs)
	for r, run := range runs {
		runs[r].Samples = nil
		start, next := run.Samples[0].Time, 0
		for i, sample := range run.Samples {
			if i < next && i < len(run.Samples)-1 { // the last sample says when the run ended
				continue
			}
			if v.gap != nil {
				next += v.gap(random)
			}
			if v.edit != nil {
				v.edit(&sample, random)
			}
			sample.Time = start.Add(sample.Time.Sub(start) * v.timeScale)
			runs[r].Samples = append(runs[r].Samples, sample)
		}
	}
	return runs
}
