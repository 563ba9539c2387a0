// Package report formats the result of training as text, and as one self-contained HTML page.
package report

import (
	"cmp"
	_ "embed"
	"html/template"
	"io"
	"math"
	"slices"

	"github.com/dustin/go-humanize"

	"panacea/internal/fleet"
	"panacea/predictor/training"
)

//go:embed report.html
var source string

func parseTemplate() (*template.Template, error) {
	return template.New("report").Funcs(template.FuncMap{
		"percent": Percent, "seconds": Seconds, "elapsed": Elapsed, "decides": DescribeDecision, "duration": fleet.FormatDuration,
		"count": func(n int) string { return humanize.Comma(int64(n)) },
		"bar":   func(share float64) int { return int(100 * min(math.Abs(share), 1)) },
	}).Parse(source)
}

type pageData struct {
	*training.Result
	Sources                []string
	Samples, CensoredCount int
	Learned                []string
	Untrained              *training.Candidate
	Lambda                 float64
	Weights                []weight
	Fits, Lasso, Series    []template.HTML
}

type weight struct {
	Feature     string
	Scaled, Raw float64
	// Relative is Scaled as a share of the largest.
	Relative float64
}

// Write writes the page for a result that was trained on runs, which came from the named sources.
func Write(w io.Writer, result *training.Result, runs []fleet.Run, sources []string) error {
	v := pageData{Result: result, Sources: sources, Learned: DescribeLearned(result.Model),
		CensoredCount: result.Model.Runs - result.Model.Failed}
	for _, run := range runs {
		v.Samples += len(run.Samples)
	}
	var d chartRenderer
	v.Series = d.renderSignals(result, runs)
	if result.Chosen != nil {
		v.Untrained = result.Candidates[slices.IndexFunc(result.Candidates, func(c *training.Candidate) bool {
			return c.Learner == training.Untrained
		})]
		v.Lambda, v.Weights = result.Path[result.Step].Lambda, listWeights(result)
		v.Fits, v.Lasso = d.renderFits(result), d.renderLassoPath(result, v.Weights)
	}
	if d.err != nil {
		return d.err
	}
	t, err := parseTemplate()
	if err != nil {
		return err
	}
	return t.Execute(w, v)
}

// listWeights lists the features that the Lasso keeps, heaviest first.
func listWeights(result *training.Result) []weight {
	var kept []weight
	step := result.Path[result.Step]
	for _, j := range step.Kept() {
		kept = append(kept, weight{Feature: result.Features[j], Scaled: step.Scaled[j], Raw: step.Model.Weights[j]})
	}
	slices.SortStableFunc(kept, func(a, b weight) int { return cmp.Compare(math.Abs(b.Scaled), math.Abs(a.Scaled)) })
	for i := range kept {
		kept[i].Relative = kept[i].Scaled / math.Abs(kept[0].Scaled)
	}
	return kept
}
