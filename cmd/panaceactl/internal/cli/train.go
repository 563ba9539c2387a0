package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"panacea/internal/fleet"
	"panacea/internal/recording"
	"panacea/predictor/training"
	"panacea/predictor/training/report"
)

type trainCommand struct {
	options     training.Options
	out, report string
}

func newTrain() *cobra.Command {
	var t trainCommand
	cmd := &cobra.Command{
		Use:   "train RECORDING... --out FILE",
		Short: "Train a model of the remaining time on recorded runs",
		Long: `Train a model of the remaining time on recorded runs of one service.

Every learner is cross-validated over whole runs, and the best is kept. Censored runs
are never counted as failures. One failed run is enough to learn an undeclared
limit; the learners need two, and do well from about five.`,
		Example: "  panaceactl train shop.csv --out shop.model --report shop.html",
		Args:    cobra.MinimumNArgs(1),
		RunE:    t.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&t.out, "out", "", "write the model to this `FILE`")
	flags.StringVar(&t.report, "report", "", "write an HTML report to this `FILE`")
	flags.DurationVar(&t.options.Window, "window", training.DefaultWindow, "aggregate samples over windows this long")
	flags.DurationVar(&t.options.Lead, "lead", 0, "evaluate decisions at this lead time (default: 5% of the median run duration)")
	addChoiceFlag(cmd, "learner", &t.options.Learner, training.Learners, "use this learner instead of the best")
	addChoiceFlag(cmd, "features", &t.options.Features, training.FeatureSets, "use these features instead of the better set")
	addChoiceFlag(cmd, "bound", &t.options.Bound, training.Bounds, "restart by this lower bound instead of the safest")
	cobra.CheckErr(cmd.MarkFlagRequired("out"))
	return cmd
}

func addChoiceFlag[T ~string](cmd *cobra.Command, name string, value *T, choices []T, usage string) {
	var words []string
	for _, choice := range choices {
		words = append(words, string(choice))
	}
	cmd.Flags().Func(name, usage+": `NAME` is one of "+strings.Join(words, ", "), func(word string) error {
		*value = T(strings.ToLower(word))
		return formatFlag{value: new(outputFormat), choices: words}.Set(string(*value))
	})
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

func (t *trainCommand) run(cmd *cobra.Command, paths []string) error {
	if err := t.validate(paths); err != nil {
		return exitError{err, exitUsage}
	}
	runs, notes, err := readRuns(paths)
	if err != nil {
		return err
	}
	t.options.Now, t.options.Progress = time.Now, newProgressPrinter(cmd.ErrOrStderr())
	result, err := training.Train(cmd.Context(), runs, t.options)
	if err != nil {
		return err
	}
	result.Notes = append(result.Notes, notes...)
	model, err := result.Model.Encode()
	if err != nil {
		return err
	}
	if err := writeFileAtomically(t.out, model); err != nil {
		return err
	}
	if t.report != "" {
		var page bytes.Buffer
		names := make([]string, len(paths))
		for i, path := range paths {
			names[i] = filepath.Base(path)
		}
		if err := report.Write(&page, result, runs, names); err != nil {
			return fmt.Errorf("generate the report: %w", err)
		}
		if err := writeFileAtomically(t.report, page.Bytes()); err != nil {
			return err
		}
	}
	return t.printResult(cmd.OutOrStdout(), result)
}

// writeFileAtomically replaces path atomically, because a controller may be reading it. Devices and pipes are
// written in place.
func writeFileAtomically(path string, data []byte) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, data, 0o644)
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := renameio.WriteFile(path, data, 0o644); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// validate rejects, before training, arguments that would fail or overwrite a recording after it.
func (t *trainCommand) validate(paths []string) error {
	if t.options.Window <= 0 || t.options.Lead < 0 {
		return errors.New("--window must be positive, and --lead cannot be negative")
	}
	if t.out == "" || filepath.Clean(t.out) == filepath.Clean(t.report) {
		return errors.New("--out must be non-empty and differ from --report")
	}
	for _, output := range []string{t.out, t.report} {
		if _, err := os.Stat(filepath.Dir(output)); err != nil {
			return fmt.Errorf("cannot write %s: %w", output, err)
		}
	}
	for i, path := range paths {
		if isSameFile(path, t.out) || isSameFile(path, t.report) {
			return fmt.Errorf("%s is a recording to train on, and would be overwritten", path)
		}
		for _, earlier := range paths[:i] {
			if isSameFile(path, earlier) {
				return fmt.Errorf("%s is given twice, so its runs would be validated against themselves", path)
			}
		}
	}
	return nil
}

func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func readRuns(paths []string) (runs []fleet.Run, notes []string, err error) {
	for _, path := range paths {
		recorded, err := recording.ReadFile(path)
		if err != nil {
			return nil, nil, err
		}
		runs = append(runs, recorded.Runs...)
		if recorded.Stride > 1 {
			notes = append(notes, fmt.Sprintf("%s was downsampled to 1 sample in %d, to bound memory.",
				filepath.Base(path), recorded.Stride))
		}
		if len(recorded.Ignored) > 0 {
			notes = append(notes, fmt.Sprintf("Columns of %s that contain text were ignored: %s.", filepath.Base(path),
				strings.Join(recorded.Ignored, ", ")))
		}
	}
	return runs, notes, nil
}

// newProgressPrinter rewrites one line on a terminal. Otherwise it writes at most one line per second.
func newProgressPrinter(w io.Writer) func(done, total int, step string) {
	file, isFile := w.(*os.File)
	terminal, last := isFile && term.IsTerminal(int(file.Fd())), time.Now()
	return func(done, total int, step string) {
		switch {
		case terminal && done == total:
			fmt.Fprint(w, "\r\x1b[K")
		case terminal:
			fmt.Fprintf(w, "\r\x1b[K[%d/%d] %s", done, total, step)
		case time.Since(last) >= time.Second:
			last = time.Now()
			fmt.Fprintf(w, "[%d/%d] %s\n", done, total, step)
		}
	}
}

func (t *trainCommand) printResult(w io.Writer, result *training.Result) error {
	model, lines := result.Model, report.DescribeLearned(result.Model)
	if result.Chosen != nil {
		rows := [][]string{{"", "LEARNER", "FEATURES", "ERROR", "MEAN", "MAX", "TRAINING"}}
		for _, c := range result.Candidates {
			row := []string{"", string(c.Learner), string(c.Features), report.Percent(c.Errors.Late),
				report.Seconds(c.Errors.Mean), report.Seconds(c.Errors.Max), report.Elapsed(c.Training)}
			if c == result.Chosen {
				row[0] = "*"
			}
			rows = append(rows, row)
		}
		if err := printTable(w, rows); err != nil {
			return err
		}
		fmt.Fprintln(w)
		d := result.Decided()
		lines = append(lines, report.DescribeDecision(model.Bound),
			fmt.Sprintf("On unseen runs, with a lead of %s: saved %d of %d, life wasted %s, bound held %s.",
				fleet.FormatDuration(result.Lead), d.Saved, model.Failed, report.Percent(d.Wasted), report.Percent(d.Held)))
	}
	lines = append(append(lines, result.Notes...), fmt.Sprintf("Wrote %s: %s.", t.out, model))
	if t.report != "" {
		lines = append(lines, fmt.Sprintf("Wrote %s.", t.report))
	}
	for _, line := range lines {
		fmt.Fprintln(w, sanitizeText(line))
	}
	return nil
}
