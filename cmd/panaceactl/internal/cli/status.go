package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"panacea/controller/api"
	"panacea/internal/fleet"
)

func newStatus() *cobra.Command {
	cmd := &cobra.Command{Use: "status [POOL]", Short: "Show pools and instances, with state and time left",
		Args: cobra.MaximumNArgs(1)}
	conn, output := addConnectionFlags(cmd), addOutputFlag(cmd, formatTable, formatJSON)
	fetchStatus := newStatusFetcher(cmd, conn)
	check := cmd.Flags().Bool("check", false,
		"exit with 4 if a pool has fewer active instances than desired, fails half of its requests, "+
			"or has a failing instance, an agent that is not reporting, or a problem")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		status, err := fetchStatus(getOptionalArg(args))
		if err != nil {
			return err
		}
		if *output == formatJSON {
			err = printJSON(cmd.OutOrStdout(), status)
		} else {
			err = printStatus(cmd.OutOrStdout(), status)
		}
		for _, pool := range status.Pools {
			if why := describeDegradation(pool); *check && why != "" {
				err = errors.Join(err, exitError{fmt.Errorf("pool %s is degraded: %s", pool.Name, why), exitDegraded})
			}
		}
		return err
	}
	return cmd
}

const degradedErrorRate = 0.5

// describeDegradation returns the reason that pool is degraded, or "". The agent of a drained instance need not
// report, because its machine may be powered off.
func describeDegradation(pool api.PoolStatus) string {
	if pool.Serving < pool.Desired {
		return fmt.Sprintf("%d of %d instances serve", pool.Serving, pool.Desired)
	}
	if pool.ErrorRate.Value >= degradedErrorRate {
		return formatErrorRate(pool.ErrorRate) + " of its requests failed in the last 30s"
	}
	for _, inst := range pool.Instances {
		if inst.Failure != "" {
			return sanitizeText(inst.ID + " is failing: " + inst.Failure)
		}
		if !inst.Reporting && !isCordoned(inst) {
			return "the agent of " + inst.ID + " is not reporting"
		}
	}
	return strings.Join(pool.Problems, "; ")
}

func isCordoned(inst api.InstanceStatus) bool {
	return inst.Request != nil && inst.Request.Goal == "park"
}

func printStatus(w io.Writer, status api.Status) error {
	if len(status.Pools) == 0 {
		fmt.Fprintf(w, "Site %s has no pools.\n", sanitizeText(status.Site))
	}
	for i, pool := range status.Pools {
		if i > 0 {
			fmt.Fprintln(w)
		}
		for _, line := range formatPoolSummary(pool, status.Time) {
			fmt.Fprintln(w, sanitizeText(line))
		}
		if len(pool.Instances) == 0 {
			fmt.Fprintln(w, "No agent has reported an instance of this pool yet.")
			continue
		}
		rows := [][]string{{"INSTANCE", "STATE", "HEALTH", "AGE", "REQ/S", "LATENCY", "ERRORS", "MEMORY", "TIME LEFT", "NOTE"}}
		for _, inst := range pool.Instances {
			rows = append(rows, buildInstanceRow(inst, status.Time))
		}
		if err := printTable(w, rows); err != nil {
			return err
		}
		printNotices(w, pool.Instances...)
	}
	return nil
}

func buildInstanceRow(inst api.InstanceStatus, now time.Time) []string {
	health, age, rate := formatHealthAgeRate(inst, now)
	return []string{
		inst.ID, string(inst.State), health, age, rate, formatReading(fleet.Latency, inst.Use[fleet.Latency].Used),
		formatErrorRate(inst.ErrorRate), formatMemory(inst), formatRemaining(inst.Remaining), formatInstanceNote(inst, now),
	}
}

// formatMemory shows the kind of memory that is nearest its limit, and names it unless it is the process's.
func formatMemory(inst api.InstanceStatus) string {
	resource := findFullestMemory(inst.Use)
	if resource == fleet.Memory {
		return formatUsage(resource, inst.Use[resource])
	}
	return fmt.Sprintf("%s (%s)", formatUsage(resource, inst.Use[resource]), resource)
}

func findFullestMemory(uses map[fleet.Resource]fleet.Use) fleet.Resource {
	return slices.MaxFunc([]fleet.Resource{fleet.Memory, fleet.Heap, fleet.Metaspace, fleet.DirectBuffers},
		func(a, b fleet.Resource) int {
			return cmp.Compare(uses[a].Share(), uses[b].Share())
		})
}
