package cli

import (
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"panacea/controller/scaling"
	"panacea/controller/scaling/simulate"
	"panacea/internal/config"
	"panacea/internal/recording"
	"panacea/predictor/perf"
)

type scalingSimulation struct {
	plant          simulate.Plant
	settings       scaling.Settings
	violationPrice float64
	chart          string
}

func newSimulateScaling() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scaling TRACE",
		Short: "Replay a load trace through the scaler",
		Long: `Replay a load trace (CSV: time,requests_per_second) through the scaler, in steps of 15 s.

The scaler sees load, latency, backlog and instance counts, and is not told the capacity. The
objective is 2.5 service times. The table and JSON compare the policies; CSV has one row for
each step of one policy.`,
		Example: "  panaceactl simulate scaling load.csv --instance-rps 250 --boot 90s --chart scaling.svg",
		Args:    cobra.ExactArgs(1),
	}
	var s scalingSimulation
	flags := cmd.Flags()
	flags.Float64Var(&s.plant.InstanceRate, "instance-rps", 100, "requests per second that saturate one instance")
	flags.DurationVar(&s.plant.Boot, "boot", 2*time.Minute, "how long an instance takes to start")
	flags.Float64Var(&s.plant.Noise, "noise", 0, "noise in the measured latency, such as 0.1 for 10%")
	flags.IntVar(&s.settings.Min, "min", 1, "the minimum number of instances")
	flags.IntVar(&s.settings.Max, "max", 60, "the maximum number of instances")
	flags.StringVar((*string)(&s.settings.Policy), "policy", "", fmt.Sprintf("run only one of %v", scaling.Policies()))
	flags.StringVar((*string)(&s.settings.Learner), "model", string(perf.Combined),
		fmt.Sprintf("performance model: one of %v", perf.Learners()))
	flags.Float64Var(&s.settings.Utilization, "utilisation", scaling.DefaultUtilization, "the rule policy's target")
	flags.Float64Var(&s.violationPrice, "violation-price", 100,
		"in the total cost, the price in instances of always being 1 s late")
	flags.StringVar(&s.chart, "chart", "", "write a chart to this SVG `file`")
	output := addOutputFlag(cmd, formatTable, formatCSV, formatJSON)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := s.validate(); err != nil {
			return exitError{err, exitUsage}
		}
		policies := scaling.Policies()
		if s.settings.Policy != "" || *output == formatCSV {
			policies = []scaling.Policy{cmp.Or(s.settings.Policy, scaling.Predictive)}
		}
		results, err := s.simulatePolicies(cmd.Context(), args[0], policies)
		switch {
		case err != nil:
			return err
		case *output == formatCSV:
			return printScalingSteps(cmd.OutOrStdout(), results[0].Rows)
		case *output == formatJSON:
			return printJSON(cmd.OutOrStdout(), results)
		}
		return s.printTable(cmd.OutOrStdout(), results)
	}
	return cmd
}

func (s *scalingSimulation) validate() error {
	switch {
	case !(s.plant.InstanceRate >= 1e-3 && s.plant.InstanceRate <= 1e8):
		return errors.New("--instance-rps must be from 0.001 to 100000000")
	case s.plant.Boot < 0 || s.plant.Boot > scaling.MaxBootTime:
		return fmt.Errorf("--boot must be from 0s to %v", scaling.MaxBootTime)
	case !(s.plant.Noise >= 0 && s.plant.Noise <= 1):
		return errors.New("--noise must be from 0 to 1")
	case s.settings.Min < 1 || s.settings.Max < s.settings.Min || s.settings.Max > config.MaxScaled:
		return fmt.Errorf("--min and --max must be in that order, from 1 to %d", config.MaxScaled)
	case !(s.settings.Utilization >= 0.05 && s.settings.Utilization <= 0.9):
		return errors.New("--utilisation must be from 0.05 to 0.9")
	case !(s.violationPrice >= 0 && s.violationPrice <= 1e12):
		return errors.New("--violation-price must be from 0 to 1e12")
	case s.settings.Policy != "" && !slices.Contains(scaling.Policies(), s.settings.Policy):
		return fmt.Errorf("--policy must be one of %v", scaling.Policies())
	case !slices.Contains(perf.Learners(), s.settings.Learner):
		return fmt.Errorf("--model must be one of %v", perf.Learners())
	}
	return nil
}

func (s *scalingSimulation) simulatePolicies(ctx context.Context, path string,
	policies []scaling.Policy) ([]simulate.Result, error) {
	trace, err := recording.ReadTraceFile(path)
	if err != nil {
		return nil, err
	}
	rates, err := simulate.Rates(trace)
	if err != nil {
		return nil, err
	}
	results := make([]simulate.Result, len(policies))
	var group errgroup.Group
	for i, policy := range policies {
		group.Go(func() error {
			settings := s.settings
			settings.Policy = policy
			if policy == scaling.Fixed {
				settings.Min = s.plant.Enough(rates, settings.Min, settings.Max)
			}
			rows, err := s.plant.Run(ctx, rates, settings)
			if err == nil {
				results[i] = simulate.Result{Policy: policy, Metrics: s.plant.Measure(rows, s.violationPrice), Rows: rows}
			}
			return err
		})
	}
	if err := group.Wait(); err != nil || s.chart == "" {
		return results, err
	}
	svg, err := s.plant.Chart(results)
	if err != nil {
		return nil, err
	}
	return results, os.WriteFile(s.chart, svg, 0o644)
}

func (s *scalingSimulation) printTable(w io.Writer, results []simulate.Result) error {
	rows := [][]string{{"POLICY", "MEAN INSTANCES", "LATE STEPS", "MEAN EXCESS", "TOTAL COST", "CHANGES"}}
	for _, r := range results {
		rows = append(rows, []string{
			string(r.Policy), fmt.Sprintf("%.2f", r.Instances), fmt.Sprintf("%.2f%%", 100*r.Late),
			fmt.Sprintf("%.2f s", r.Excess), fmt.Sprintf("%.2f", r.Cost), strconv.Itoa(r.Changes),
		})
	}
	if err := printTable(w, rows); err != nil {
		return err
	}
	peak := slices.MaxFunc(results[0].Rows, func(a, b simulate.Row) int { return cmp.Compare(a.Rate, b.Rate) }).Rate
	if needed := peak / s.plant.InstanceRate; needed > float64(s.settings.Max) || needed < 1 {
		fmt.Fprintf(w, "\nThe peak of %.4g requests/s saturates %.3g instances: check --instance-rps and --max.\n", peak, needed)
	}
	return nil
}

func printScalingSteps(w io.Writer, rows []simulate.Row) error {
	table := csv.NewWriter(w)
	number := func(v float64) string { return strconv.FormatFloat(v, 'f', 3, 64) }
	// A failed write is kept by the writer, and reported at the end.
	_ = table.Write([]string{"time", "requests_per_second", "throughput", "latency_ms", "queue", "instances",
		"starting", "target", "expected_rps", "capacity_rps", "reason"})
	for i, r := range rows {
		_ = table.Write([]string{
			strconv.Itoa(i * int(simulate.Step.Seconds())), number(r.Rate), number(r.Throughput),
			number(1000 * r.Latency), number(r.Backlog),
			strconv.Itoa(r.Ready), strconv.Itoa(r.Starting), strconv.Itoa(r.Target), number(r.Expected),
			number(r.Capacity), r.Reason,
		})
	}
	table.Flush()
	return table.Error()
}
