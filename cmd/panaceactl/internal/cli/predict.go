package cli

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"panacea/controller/modelfile"
	"panacea/internal/fleet"
	"panacea/internal/recording"
	"panacea/predictor"
	"panacea/predictor/online"
)

func newPredict() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "predict RECORDING",
		Short: "Replay a recording through the forecaster, and show where it would have rejuvenated",
		Long: `Replay a recording, or a range from a Prometheus server, through the forecaster that the controller uses.

The table has one line for each run. CSV and JSON have one row for each row of the
recording, forecast from that row and the earlier rows of its run only. With --learn,
earlier runs count too, up to the point at which Panacea would have restarted them.`,
		Example: `  panaceactl predict shop.csv --lead 30s
  panaceactl predict --prometheus http://localhost:9090 --match 'job="shop"' --last 30d --memory-limit 2GiB`,
	}
	var replayed replay
	cmd.Flags().DurationVar(&replayed.lead, "lead", 15*time.Second, "the time that a safe switch to a standby needs")
	cmd.Flags().BoolVar(&replayed.learning, "learn", false,
		"learn online: forecast each run with the model learned from the earlier runs")
	modelPath := cmd.Flags().String("model", "", "forecast with the model in this `FILE`, from 'panaceactl train'")
	source, output := addSourceFlags(cmd), addOutputFlag(cmd, formatTable, formatCSV, formatJSON)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if replayed.lead < 0 {
			return exitError{errors.New("--lead cannot be negative"), exitUsage}
		}
		if *modelPath != "" {
			if replayed.model, _, err = modelfile.Read(*modelPath); err != nil {
				return err
			}
		}
		// A packed recording has no pointers to scan, so frequent collections are cheap, and keep the peak low.
		defer debug.SetGCPercent(debug.SetGCPercent(25))
		if replayed.Packed, err = source.readRecording(cmd, args); err != nil {
			return err
		}
		replayed.warnings = cmd.ErrOrStderr()
		return replayed.printResults(cmd.OutOrStdout(), *output)
	}
	return cmd
}

// prediction is one row of the output. The times and the cause are omitted if no failure is predicted.
type prediction struct {
	Run        string        `json:"run"`
	Time       string        `json:"time"`
	Remaining  fleet.Reading `json:"remaining_seconds"`
	Lower      fleet.Reading `json:"remaining_lower_seconds"`
	Cause      string        `json:"cause,omitempty"`
	Rejuvenate bool          `json:"rejuvenate"`
}

// predictRows replays the recording, and yields a prediction for each row in the file's order.
func (r *replay) predictRows(yield func(prediction) bool) {
	var forecasts [][]rowForecast
	r.forEachRun(true, func(_ replayedRun, rows []rowForecast) { forecasts = append(forecasts, rows) })
	seconds := func(d time.Duration) fleet.Reading { return fleet.Known(float64(d.Milliseconds()) / 1000) }
	for row := range r.Rows() {
		forecast := forecasts[row.Run][row.Sample]
		p := prediction{Run: r.Runs[row.Run].Label, Time: row.Time, Rejuvenate: forecast.due}
		if forecast.predicted {
			p.Remaining, p.Lower, p.Cause = seconds(forecast.median), seconds(forecast.lower), forecast.cause.String()
		}
		if !yield(p) {
			return
		}
	}
}

func (r *replay) printResults(w io.Writer, output outputFormat) error {
	switch output {
	case formatCSV:
		return r.printCSV(w)
	case formatJSON:
		return r.printJSON(w)
	default:
		return r.printRuns(w)
	}
}

// printJSON encodes the array one element at a time.
func (r *replay) printJSON(w io.Writer) error {
	out, separator := bufio.NewWriter(w), "["
	for p := range r.predictRows {
		element, err := json.MarshalIndent(p, "  ", "  ")
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s\n  %s", separator, element) // the writer keeps its first error for Flush
		separator = ","
	}
	fmt.Fprint(out, "\n]\n")
	return out.Flush()
}

func (r *replay) printCSV(w io.Writer) error {
	out := csv.NewWriter(w)
	// The writer keeps its first error for the end.
	_ = out.Write([]string{"run", "time", "remaining_seconds", "remaining_lower_seconds", "cause", "rejuvenate"})
	for p := range r.predictRows {
		cells := []string{recording.Text(p.Run), p.Time, "", "", p.Cause, "0"}
		if p.Remaining.Known {
			cells[2], cells[3] = strconv.FormatFloat(p.Remaining.Value, 'f', -1, 64), strconv.FormatFloat(p.Lower.Value,
				'f', -1, 64)
		}
		if p.Rejuvenate {
			cells[5] = "1"
		}
		_ = out.Write(cells)
	}
	out.Flush()
	return out.Error()
}

// maxSummarizedRuns is how many of the last runs go into the leak report. Each costs milliseconds,
// and an online.PoolModel retains fewer than this.
const maxSummarizedRuns = 1000

func (r *replay) printRuns(w io.Writer) error {
	rows := [][]string{{"RUN", "LASTED", "ENDED", "REJUVENATE AFTER", "CAUSE", "OUTCOME"}}
	var score predictor.Score
	var recorded online.PoolModel
	limited := false
	r.forEachRun(false, func(run replayedRun, _ []rowForecast) {
		score.Add(run.Run, run.forecasts, r.lead)
		rows = append(rows, r.describeRun(run.Run, run.forecasts))
		limited = limited || hasLimit(run.Run)
		if len(rows)-1 > len(r.Runs)-maxSummarizedRuns {
			recorded.AddNext(run.Run)
		}
	})
	if err := printTable(w, rows); err != nil {
		return err
	}
	if score.Failing > 0 {
		fmt.Fprintf(w, "\nWith a lead of %s: %s.\n", fleet.FormatDuration(r.lead), score)
	}
	switch {
	case !r.learning && len(recorded.Prior.Ceilings) > 0 && score.Saved < score.Failing:
		fmt.Fprintf(w, "\nThe controller would learn that %s. See its effect with --learn.\n", recorded.Prior.Ceilings[0])
	case !limited && score.Saved == 0:
		fmt.Fprintln(w, "\nThe recording has no limit to forecast against. Add one, such as memory_limit_bytes, "+
			"or for Prometheus --memory-limit.")
		if further := r.FeatureNames(); len(further) > 0 {
			fmt.Fprintf(w, "These columns are not recognized, and only a trained model can use them: %s.\n",
				sanitizeText(strings.Join(further, ", ")))
		}
	}
	fmt.Fprintln(w)
	for _, message := range r.learningLog {
		fmt.Fprintln(w, sanitizeText(message))
	}
	return printTable(w, buildLeakRows(recorded.Report(online.Count{})))
}

func hasLimit(run fleet.Run) bool {
	for _, sample := range run.Samples {
		for _, use := range sample.Use {
			if use.Used.Known && use.Limit.Known {
				return true
			}
		}
	}
	return false
}

func (r *replay) describeRun(run fleet.Run, forecasts []predictor.Forecast) []string {
	since := func(i int) time.Duration { return run.Samples[i].Time.Sub(run.Samples[0].Time) }
	last := len(run.Samples) - 1
	ended, after, cause, outcome := string(run.Ending), "-", "-", "missed"
	first := predictor.FirstDue(forecasts, r.lead)
	if first >= 0 {
		after, cause = fleet.FormatDuration(since(first)), forecasts[first].Soonest().Cause.String()
		warning := since(last) - since(first)
		outcome = "saved, "
		if warning < r.lead {
			outcome = "too late, "
		}
		outcome += fleet.FormatDuration(warning) + " before the end"
	}
	if run.Ending == fleet.Censored {
		ended, outcome = "-", "not restarted"
		if final := forecasts[last].Soonest(); first >= 0 {
			outcome = "restarted"
		} else if final.Predicted {
			cause, outcome = final.Cause.String(), "not restarted, about "+fleet.FormatDuration(final.Median)+" left"
		}
	}
	return []string{run.Label, fleet.FormatDuration(since(last)), ended, after, cause, outcome}
}
