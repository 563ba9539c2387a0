package scaling

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"panacea/internal/fleet"
	"panacea/predictor/perf"
)

// Staging turns a recording of a load test into samples. Beside requests_per_second and
// latency_ms it needs instances, or instances_TYPE for each type. It may have queue, throughput,
// and share_CLASS and latency_ms_CLASS for each class.
func Staging(runs []fleet.Run, settings Settings) ([]perf.Sample, error) {
	var samples []perf.Sample
	needed := "instances"
	if len(settings.Types) > 1 {
		needed = "instances_" + settings.Types[0].Name
	}
	for _, run := range runs {
		for _, row := range run.Samples {
			if sample := parseStagingRow(row, settings); sample.Valid() {
				samples = append(samples, sample)
			}
		}
	}
	if len(samples) == 0 {
		return nil, fmt.Errorf("no row has requests_per_second, latency_ms and %s, all above zero", needed)
	}
	return samples, nil
}

func parseStagingRow(row fleet.Sample, settings Settings) perf.Sample {
	columns := map[string]float64{}
	for name, value := range row.Features {
		columns[strings.ToLower(name)] = max(value, 0)
	}
	s := perf.Sample{Rate: row.RequestsPerSecond.Value, Queue: columns["queue"], Time: row.Time}
	s.Latency[0], s.Throughput = row.Use[fleet.Latency].Used.Value/1000, cmp.Or(columns["throughput"], s.Rate)
	if len(settings.Types) <= 1 {
		s.Counts[0] = int(math.Round(columns["instances"]))
	}
	for i, t := range settings.Types {
		s.Counts[i] = cmp.Or(int(math.Round(columns["instances_"+strings.ToLower(t.Name)])), s.Counts[i])
	}
	for i, class := range settings.Classes {
		name := strings.ToLower(class.Name)
		s.Mix[i], s.Latency[1+i] = min(columns["share_"+name], 1), columns["latency_ms_"+name]/1000
	}
	return s
}
