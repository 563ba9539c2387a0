package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"panacea/controller/api"
	"panacea/internal/fleet"
)

func newScale() *cobra.Command {
	op := newOperation("scale POOL [N|auto]",
		"Show a pool's scaler, or override the number of active instances temporarily", "scaled", api.Scale).withReason().withExpiry().
		withWarnings(func(pool api.PoolStatus) []string {
			if pool.Desired <= len(pool.Instances) {
				return nil
			}
			return []string{fmt.Sprintf("%d instances are desired, but agents have only %d: add instances, "+
				"unless the pool's provider creates them", pool.Desired, len(pool.Instances))}
		})
	op.Args = cobra.MatchAll(cobra.RangeArgs(1, 2), func(cmd *cobra.Command, args []string) (err error) {
		switch {
		case len(args) == 1 && (cmd.Flags().Changed("for") || cmd.Flags().Changed("reason")):
			return errors.New("--for and --reason need a number of instances")
		case len(args) == 1:
			return nil
		case args[1] == "auto":
			op.successMessage, op.PreRun = "no longer scaled by an operator", nil // nothing is left to expire
			return nil
		}
		op.request.Active, err = strconv.Atoi(args[1])
		if err != nil || op.request.Active < 1 {
			return fmt.Errorf("%q is not a number of instances: specify 1 or more, or auto to end the override", args[1])
		}
		op.successMessage = "scaled to " + args[1]
		return nil
	})
	override := op.RunE
	op.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 2 {
			return override(cmd, args)
		}
		s, err := callAPI(cmd, op.conn, api.GetScaling, api.PoolQuery{Pool: args[0]})
		switch {
		case err != nil:
			return err
		case cmd.Flag("output").Value.String() == string(formatJSON):
			return printJSON(cmd.OutOrStdout(), s)
		}
		return printScaling(cmd.OutOrStdout(), s)
	}
	return op.Command
}

func printScaling(w io.Writer, s api.Scaling) error {
	var last api.ScalingStep
	if len(s.Steps) > 0 {
		last = s.Steps[len(s.Steps)-1]
	}
	rows := [][]string{
		{"Pool", fmt.Sprintf("%s: %d to %d instances, within %s, by the %s policy", s.Pool, s.Min, s.Max,
			fleet.Latency.Format(s.ObjectiveMs), s.Policy)},
		{"Target", formatScalingTarget(s)},
		{"Reason", s.Decision.Reason},
		{"Now", formatScalingStep(last)},
		{"Forecast", formatLoadForecast(s.Decision.Forecast)},
		{"Model", formatPerformanceModel(s)},
	}
	if s.Decision.Problem != "" {
		rows = append(rows, []string{"Problem", s.Decision.Problem})
	}
	return printTable(w, rows)
}

func formatScalingTarget(s api.Scaling) string {
	target := "none yet"
	if s.Decision.Desired > 0 {
		target = strconv.Itoa(s.Decision.Desired)
	}
	var types []string
	for _, name := range slices.Sorted(maps.Keys(s.Decision.ByType)) {
		types = append(types, fmt.Sprint(s.Decision.ByType[name], " ", name))
	}
	if len(types) > 0 && s.Decision.Desired > 0 {
		target += " (" + strings.Join(types, ", ") + ")"
	}
	switch {
	case s.Override > 0:
		target += fmt.Sprintf(", but an operator has set %d until %s", s.Override, formatLocalTime(s.OverriddenUntil))
	case s.ObserveOnly:
		target += ", but the scaler only observes"
	}
	return target
}

func formatScalingStep(step api.ScalingStep) string {
	if !step.RequestsPerSecond.Known {
		return "not measured"
	}
	now := fmt.Sprintf("%.0f req/s on %d instances", step.RequestsPerSecond.Value, step.Serving)
	if step.Aging > 0 {
		now += fmt.Sprintf(" (%d aging)", step.Aging)
	}
	if step.LatencyMs.Known {
		now += ", in " + fleet.Latency.Format(step.LatencyMs.Value)
	}
	return now
}

func formatLoadForecast(f *api.LoadForecast) string {
	if f == nil {
		return "none"
	}
	return fmt.Sprintf("%.0f req/s in %s (90th percentile %.0f)", f.Expected, formatSeconds(f.AheadSeconds), f.High)
}

func formatPerformanceModel(s api.Scaling) string {
	if s.Surface == nil {
		return s.Model + ", not trained yet"
	}
	capacity := "capacity is not measured, because no saturation was observed"
	if s.Surface.CapacityEach > 0 {
		capacity = fmt.Sprintf("capacity %.0f req/s per instance", s.Surface.CapacityEach)
	}
	return fmt.Sprintf("%s, from %d samples: idle latency %s; %s", s.Model, len(s.Surface.Samples),
		fleet.Latency.Format(s.Surface.ServiceMs), capacity)
}
