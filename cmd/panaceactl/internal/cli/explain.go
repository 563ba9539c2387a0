package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"panacea/controller/api"
	"panacea/internal/fleet"
)

func newExplain() *cobra.Command {
	cmd := &cobra.Command{Use: "explain INSTANCE",
		Short: "Show the measurements, limits and reasoning behind an instance's forecast", Args: cobra.ExactArgs(1)}
	return configureQuery(cmd, api.GetExplanation,
		func(instance string) api.InstanceQuery { return api.InstanceQuery{Instance: instance} }, printExplanation)
}

func printExplanation(w io.Writer, e api.Explanation) error {
	inst, run := e.Instance, "none"
	if !inst.StartedAt.IsZero() {
		run = fmt.Sprintf("pid %d, %d requests served, currently %.0f req/s", inst.Run.PID, inst.Requests, inst.RequestsPerSecond)
	}
	err := printTable(w, [][]string{
		{"Instance", fmt.Sprintf("%s of pool %s, at %s", inst.ID, e.Pool, inst.Address)},
		{"State", strings.TrimSuffix(fmt.Sprintf("%s, %s; %s", inst.State, inst.Health,
			formatInstanceNote(inst, time.Now())), "; ")},
		{"Run", run},
		{"Time to crash", formatForecast(e.Crash)},
		{"Time to threshold", formatForecast(e.Threshold)},
		{"Lead", formatSeconds(e.LeadSeconds)},
		{"Learned", cmp.Or(strings.Join(e.Learned, "; "), "nothing yet")},
		{"Decision", e.Decision},
	})
	printNotices(w, inst)
	if err != nil || len(e.Forecasts) == 0 {
		return err
	}
	rows := [][]string{{"RESOURCE", "USED", "LIMIT", "LIMIT FROM", "REASONING"}}
	for _, c := range e.Forecasts {
		rows = append(rows, []string{c.Resource.String(), formatReading(c.Resource, c.Use.Used),
			formatReading(c.Resource, c.Use.Limit), cmp.Or(c.Use.Source, "-"), c.Reason})
	}
	fmt.Fprintln(w)
	if err := printTable(w, rows); err != nil || len(e.Features) == 0 {
		return err
	}
	rows = [][]string{{"ALSO MEASURED", ""}}
	for _, name := range slices.Sorted(maps.Keys(e.Features)) {
		value := humanize.FtoaWithDigits(e.Features[name], 1)
		if strings.HasSuffix(name, "_bytes") {
			value = fleet.Memory.Format(e.Features[name])
		}
		rows = append(rows, []string{name, value})
	}
	fmt.Fprintln(w)
	return printTable(w, rows)
}

func formatForecast(r *api.Remaining) string {
	if r == nil {
		return "none predicted"
	}
	return formatRemaining(r)
}
