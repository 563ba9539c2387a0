package simulate

import (
	"panacea/controller/scaling"
	"panacea/internal/chart"
)

// Result is one policy's run.
type Result struct {
	Policy scaling.Policy `json:"policy"`
	Metrics
	Rows []Row `json:"-"`
}

// Chart draws the load, and each policy's instance count and time over the objective, as SVG.
func (p Plant) Chart(results []Result) ([]byte, error) {
	hours := chart.Axis{Label: "hours"}
	load := chart.Chart{Title: "Load", X: hours, Y: chart.Axis{Label: "requests/s", FromZero: true}}
	instances := chart.Chart{
		Title: "Instances paid for", X: hours, Y: chart.Axis{Label: "instances", FromZero: true, Whole: true},
	}
	late := chart.Chart{Title: "Time over the objective so far", X: hours, Y: chart.Axis{Label: "hours", FromZero: true}}
	load.Series = append(load.Series, downsample("", results[0].Rows, func(r Row) float64 { return r.Rate }))
	for _, result := range results {
		name, cumulativeHours := string(result.Policy), 0.0
		instances.Series = append(instances.Series, downsample(name, result.Rows, func(r Row) float64 {
			return float64(r.Ready + r.Starting)
		}))
		late.Series = append(late.Series, downsample(name, result.Rows, func(r Row) float64 {
			if r.Latency > p.Objective().Seconds() {
				cumulativeHours += Step.Hours()
			}
			return cumulativeHours
		}))
	}
	return chart.SVG(900, 720, load, instances, late)
}

// downsample averages rows into at most 400 points. It calls value for each row in order.
func downsample(name string, rows []Row, value func(Row) float64) chart.Series {
	series := chart.Series{Name: name, Style: chart.Line}
	span := 1 + len(rows)/400
	for i, row := range rows {
		if i%span == 0 {
			series.X, series.Y = append(series.X, float64(i)*Step.Hours()), append(series.Y, 0)
		}
		series.Y[i/span] += (value(row) - series.Y[i/span]) / float64(i%span+1)
	}
	return series
}
