package report

import (
	"cmp"
	"fmt"
	"html/template"
	"math"
	"slices"

	"panacea/internal/chart"
	"panacea/internal/fleet"
	"panacea/predictor/training"
)

// These keep the page small whatever the size of the data.
const (
	maxDots    = 600
	maxLines   = 12
	maxPoints  = 60
	maxSignals = 18
)

// chartRenderer keeps the first error of several charts.
type chartRenderer struct{ err error }

func (d *chartRenderer) render(width, height float64, c chart.Chart) template.HTML {
	svg, err := chart.SVG(width, height, c)
	d.err = cmp.Or(d.err, err)
	return template.HTML(svg) //nolint:gosec // chart.SVG escapes its text
}

// selectTimeUnit returns the unit that suits times up to longest seconds.
func selectTimeUnit(longest float64) (name string, seconds float64) {
	switch {
	case longest > 4*86400:
		return "days", 86400
	case longest > 4*3600:
		return "hours", 3600
	case longest > 1800:
		return "minutes", 60
	}
	return "seconds", 1
}

// sampleIndexes returns at most n indices from zero to size-1, ends included.
func sampleIndexes(size, n int) []int {
	indices := make([]int, min(size, n))
	for i := range indices {
		indices[i] = i * (size - 1) / max(len(indices)-1, 1)
	}
	return indices
}

// renderFits plots predicted against true time for the best candidate of each learner.
func (d *chartRenderer) renderFits(result *training.Result) []template.HTML {
	var charts []template.HTML
	longest := slices.Max(result.Chosen.True)
	unit, scale := selectTimeUnit(longest)
	drawn := map[training.Learner]bool{}
	for _, c := range result.Candidates {
		if drawn[c.Learner] {
			continue
		}
		drawn[c.Learner] = true
		dots := chart.Series{Style: chart.Dots, Color: chart.Faint(chart.Palette[0], 0.4)}
		if c == result.Chosen {
			dots.Color = chart.Faint(chart.Palette[2], 0.5)
		}
		for _, i := range sampleIndexes(len(c.True), maxDots) {
			if !math.IsInf(c.Predicted[i], 1) {
				dots.X, dots.Y = append(dots.X, c.True[i]/scale), append(dots.Y, min(c.Predicted[i], longest)/scale)
			}
		}
		diagonal := []float64{0, longest / scale}
		charts = append(charts, d.render(215, 215, chart.Chart{
			Title: fmt.Sprintf("%s, %s", c.Learner, Percent(c.Errors.Late)),
			X:     chart.Axis{Label: "true, " + unit}, Y: chart.Axis{Label: "predicted, " + unit},
			Series: []chart.Series{dots, {X: diagonal, Y: diagonal, Style: chart.Dashed, Color: chart.Gray}},
		}))
	}
	return charts
}

// renderLassoPath plots the number of features, and the heaviest weights, against λ.
func (d *chartRenderer) renderLassoPath(result *training.Result, kept []weight) []template.HTML {
	var lambdas, counts []float64
	for _, step := range result.Path {
		lambdas, counts = append(lambdas, step.Lambda), append(counts, float64(len(step.Kept())))
	}
	chosen := func(low, high float64) chart.Series {
		return chart.Series{X: []float64{lambdas[result.Step], lambdas[result.Step]}, Y: []float64{low, high},
			Style: chart.Dashed, Color: chart.Gray}
	}
	var paths []chart.Series
	low, high := 0.0, 0.0
	for _, w := range kept[:min(len(kept), len(chart.Palette))] {
		path, j := chart.Series{X: lambdas}, slices.Index(result.Features, w.Feature)
		for _, step := range result.Path {
			path.Y = append(path.Y, step.Scaled[j])
		}
		paths, low, high = append(paths, path), min(low, slices.Min(path.Y)), max(high, slices.Max(path.Y))
	}
	axis := chart.Axis{Label: "λ", Log: true}
	return []template.HTML{
		d.render(430, 200, chart.Chart{
			Title: "Features kept", X: axis, Y: chart.Axis{Label: "features", Whole: true},
			Series: []chart.Series{{X: lambdas, Y: counts, Style: chart.Steps}, chosen(0, float64(len(result.Features)))},
		}),
		d.render(430, 200, chart.Chart{Title: "Weights, colored as in the table", X: axis,
			Y: chart.Axis{Label: "standardized weight"}, Series: append(paths, chosen(low, high))}),
	}
}

// renderSignals plots each signal of some runs against the time to their end.
func (d *chartRenderer) renderSignals(result *training.Result, runs []fleet.Run) []template.HTML {
	shown := slices.DeleteFunc(slices.Clone(runs), func(run fleet.Run) bool {
		return len(run.Samples) == 0 || result.Model.Failed > 0 && run.Ending == fleet.Censored
	})
	until := func(run fleet.Run, i int) float64 {
		return run.Samples[len(run.Samples)-1].Time.Sub(run.Samples[i].Time).Seconds()
	}
	picked, longest := sampleIndexes(len(shown), maxLines), 0.0
	for _, r := range picked {
		longest = max(longest, until(shown[r], 0))
	}
	unit, scale := selectTimeUnit(longest)
	var charts []template.HTML
	for _, signal := range result.Signals[:min(len(result.Signals), maxSignals)] {
		c := chart.Chart{Title: fmt.Sprintf("%.40s", signal), X: chart.Axis{Label: unit + " from the end of the run"},
			Y: chart.Axis{FromZero: true}}
		for n, r := range picked {
			line, values := chart.Series{Color: chart.Faint(chart.Palette[n%len(chart.Palette)],
				0.7)}, training.Signal(signal, shown[r])
			from := 0
			for _, to := range sampleIndexes(len(values), maxPoints) {
				line.X, line.Y = append(line.X, -until(shown[r], to)/scale), append(line.Y,
					computeMeanOfKnown(values[from:to+1]))
				from = to + 1
			}
			c.Series = append(c.Series, line)
		}
		charts = append(charts, d.render(290, 190, c))
	}
	return charts
}

func computeMeanOfKnown(values []float64) float64 {
	sum, n := 0.0, 0.0
	for _, value := range values {
		if !math.IsNaN(value) {
			sum, n = sum+value, n+1
		}
	}
	return sum / n
}
