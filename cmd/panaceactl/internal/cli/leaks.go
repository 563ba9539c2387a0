package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"panacea/controller/api"
	"panacea/predictor/online"
)

func newLeaks() *cobra.Command {
	cmd := &cobra.Command{
		Use: "leaks [POOL]", Short: "Show each pool's leak rates, and whether a release increased them",
		Args: cobra.MaximumNArgs(1),
	}
	return configureQuery(cmd, api.GetLeaks, func(pool string) api.PoolQuery { return api.PoolQuery{Pool: pool} }, printLeaks)
}

func newForget() *cobra.Command {
	return newOperation("forget [POOL]", "Reset a pool's learned model, such as a limit learned from a crash not caused by aging", "learned model reset", api.Forget).withReason().Command
}

func printLeaks(w io.Writer, leaks api.Leaks) error {
	var rows [][]string
	for i, pool := range leaks.Pools {
		if i > 0 {
			rows = append(rows, nil)
		}
		rows = append(rows, []string{"Pool", pool.Pool},
			[]string{"Rejuvenations", fmt.Sprintf("%.1f a day (%d in the last %s)", pool.RejuvenationsPerDay,
				pool.Rejuvenations, formatSeconds(pool.CountedSeconds))},
			[]string{"Crashes", fmt.Sprintf("%.1f a day (%d)", pool.CrashesPerDay, pool.Crashes)})
		rows = append(rows, buildLeakRows(pool.Report)...)
		for _, notice := range pool.Notices {
			rows = append(rows, []string{"Not measured", notice.Message})
		}
		for _, phrase := range pool.Learned {
			rows = append(rows, []string{"Learned", phrase})
		}
	}
	return printTable(w, rows)
}

func buildLeakRows(report online.Report) (rows [][]string) {
	for _, leak := range report.Leaks {
		text := fmt.Sprintf("%s, %s", leak.Resource, leak.Rates())
		if share := leak.LimitSharePerHour; share.Known {
			text += ": 100% of the limit in " + formatSeconds(min(time.Hour.Seconds()/share.Value, 1e9))
		}
		rows = append(rows, []string{"Leak", text})
	}
	switch {
	case report.Runs == 0:
		return [][]string{{"Leak", "unknown: no run is long enough"}}
	case len(rows) == 0:
		rows = append(rows, []string{"Leak", "none"})
	}
	release := "no change detected"
	if r := report.Release; r != nil {
		release = fmt.Sprintf("%s: %s", r.Verdict, r.Detail)
		if report.CountedSeconds > 0 { // a recording's timestamps may have any origin
			release += ", since " + formatLocalTime(r.Since)
		}
	}
	return append(rows, []string{"Runs measured", fmt.Sprint(report.Runs)}, []string{"Release", release})
}
