//go:build bench

package forecasts

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/recording"
	"panacea/predictor"
)

type service struct {
	name string
	runs []fleet.Run
}

func loadServices(t *testing.T, directory string) (all []service) {
	t.Helper()
	for _, path := range harness.ListDataFiles(t, directory) {
		recorded, err := recording.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, service{strings.TrimSuffix(filepath.Base(path), ".csv"), recorded.Runs})
	}
	return all
}

// ctl drives the real panaceactl.
type ctl struct{ *harness.Harness }

func (c ctl) saveRuns(runs []fleet.Run) string {
	var file bytes.Buffer
	c.Must(recording.Write(&file, runs))
	return c.WriteFile("runs.csv", file.String())
}

// trainModel returns the flag that gives predict a model of runs.
func (c ctl) trainModel(runs []fleet.Run) string {
	model := c.WriteFile("model", "")
	c.Exec(c.Bin("panaceactl"), "train", c.saveRuns(runs), "--out", model)
	return "--model=" + model
}

// scoreRuns runs predict on runs with their endings removed, and adds the result to each of scores.
func (c ctl) scoreRuns(runs []fleet.Run, lead time.Duration, flags []string, scores ...*predictor.Score) {
	var unlabelled []fleet.Run
	for _, run := range runs {
		unlabelled = append(unlabelled, fleet.Run{Label: run.Label, Samples: run.Samples})
	}
	var rows []struct {
		Median     fleet.Reading `json:"remaining_seconds"`
		Lower      fleet.Reading `json:"remaining_lower_seconds"`
		Rejuvenate bool          `json:"rejuvenate"`
	}
	command := append([]string{c.Bin("panaceactl"), "predict", c.saveRuns(unlabelled), "--lead", lead.String(), "--output",
		"json"}, flags...)
	c.Must(json.Unmarshal([]byte(c.Exec(command...)), &rows))
	for _, run := range runs {
		forecasts := make([]predictor.Forecast, len(run.Samples))
		for i, row := range rows[:len(forecasts)] {
			forecasts[i].Crash = predictor.Estimate{
				Predicted: row.Median.Known, Median: seconds(row.Median.Value), Lower: seconds(row.Lower.Value),
				Unproven: !row.Rejuvenate,
			}
		}
		rows = rows[len(forecasts):]
		for _, score := range scores {
			score.Add(run, forecasts, lead)
		}
	}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
