package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"panacea/controller/scaling"
	"panacea/internal/recording"
	"panacea/predictor/perf"
)

func newSimulateModels() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "models SAMPLES --slo DURATION",
		Short: "Compare the scaler's performance models on a pool's measurements",
		Long: `Compare how well each performance model predicts latency, by k-fold cross-validation.

SAMPLES is CSV with time, instances, requests_per_second and latency_ms, and optionally queue
and throughput: a load test, or the output of "simulate scaling --output csv". Latencies are
capped at three times the objective.`,
		Example: "  panaceactl simulate models staging.csv --slo 200ms",
		Args:    cobra.ExactArgs(1),
	}
	slo := cmd.Flags().Duration("slo", 0, "the latency objective")
	folds := cmd.Flags().Int("folds", 10, "the number of cross-validation folds, from 2 to 100")
	cobra.CheckErr(cmd.MarkFlagRequired("slo"))
	output := addOutputFlag(cmd, formatTable, formatJSON)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *slo <= 0 || *folds < 2 || *folds > 100 {
			return exitError{errors.New("--slo must be positive, and --folds from 2 to 100"), exitUsage}
		}
		scores, err := compareModels(args[0], scaling.Settings{Objective: *slo}, *folds)
		if err != nil {
			return err
		}
		if *output == formatJSON {
			return printJSON(cmd.OutOrStdout(), scores)
		}
		rows := [][]string{{"MODEL", "MAE", "RMSE", "MAPE", "TRAIN", "PREDICT"}}
		for _, s := range scores {
			rows = append(rows, []string{
				string(s.Learner), fmt.Sprintf("%.2f ms", 1000*s.MAE), fmt.Sprintf("%.2f ms", 1000*s.RMSE),
				fmt.Sprintf("%.1f%%", 100*s.MAPE),
				s.Train.Round(100 * time.Microsecond).String(), s.Predict.Round(10 * time.Nanosecond).String(),
			})
		}
		return printTable(cmd.OutOrStdout(), rows)
	}
	return cmd
}

func compareModels(path string, settings scaling.Settings, folds int) ([]perf.Score, error) {
	file, err := recording.ReadFile(path)
	if err != nil {
		return nil, err
	}
	samples, err := scaling.Staging(file.Runs, settings)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return perf.Compare(settings.Spec(), samples, folds, time.Now)
}
