package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"panacea/controller/api"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/sleep"
)

// An operation is a command that sends one api.Command.
type operation struct {
	*cobra.Command
	conn    *connection
	request api.Command
	output  *outputFormat
	// successMessage is printed for each pool or instance that accepted the command.
	successMessage string
	// onAccepted runs after the controller has accepted the command.
	onAccepted func(context.Context, *api.Client, api.Affected) error
}

func newOperation(use, short, successMessage string, endpoint api.Endpoint[api.Command, api.Affected]) *operation {
	op := &operation{Command: &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(1)}, successMessage: successMessage}
	if strings.Contains(use, "[") {
		op.Args = cobra.MaximumNArgs(1)
	}
	op.conn = addConnectionFlags(op.Command)
	op.ValidArgsFunction = completeTargets(op.conn)
	op.output = addOutputFlag(op.Command, formatTable, formatJSON)
	op.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := op.conn.newClient()
		if err != nil {
			return err
		}
		op.request.Target = getOptionalArg(args)
		affected, err := api.Call(cmd.Context(), client, endpoint, op.request)
		if err != nil {
			return err
		}
		if *op.output == formatJSON {
			err = printJSON(cmd.OutOrStdout(), affected)
		} else {
			printAffected(cmd, op.successMessage, affected)
		}
		if err == nil && op.onAccepted != nil {
			err = op.onAccepted(cmd.Context(), client, affected)
		}
		if len(affected.Refused) > 0 {
			err = errors.Join(err, errors.New(sanitizeText(strings.Join(affected.Refused, "; "))))
		}
		return err
	}
	return op
}

func printAffected(cmd *cobra.Command, successMessage string, affected api.Affected) {
	for _, pool := range affected.Pools {
		fmt.Fprintf(cmd.OutOrStdout(), "pool %s: %s\n", sanitizeText(pool), successMessage)
	}
	for _, inst := range affected.Instances {
		line := inst.ID + ": " + successMessage
		if inst.Request != nil && inst.Request.Waiting != "" {
			line += " (" + inst.Request.Waiting + ")"
		}
		fmt.Fprintln(cmd.OutOrStdout(), sanitizeText(line))
	}
}

func (op *operation) withReason() *operation {
	op.Flags().StringVar(&op.request.Reason, "reason", "", "the reason to record in the event log")
	return op
}

func (op *operation) withExpiry() *operation {
	expiry := config.Duration(time.Hour)
	op.Flags().TextVar(&expiry, "for", expiry, "the time until it expires, as a `duration` such as 30m or 2d")
	op.PreRun = func(*cobra.Command, []string) {
		op.request.Seconds = expiry.Std().Seconds()
		op.successMessage += " for " + fleet.FormatDuration(expiry.Std())
	}
	return op
}

// withWarnings prints the result of listWarnings for each affected pool, after the command is accepted.
func (op *operation) withWarnings(listWarnings func(api.PoolStatus) []string) *operation {
	op.onAccepted = func(ctx context.Context, client *api.Client, affected api.Affected) error {
		for _, name := range affected.Pools {
			status, _ := api.Call(ctx, client, api.GetStatus, api.PoolQuery{Pool: name}) // the command itself has succeeded
			for _, pool := range status.Pools {
				for _, warning := range listWarnings(pool) {
					fmt.Fprintln(op.ErrOrStderr(), sanitizeText(warning))
				}
			}
		}
		return nil
	}
	return op
}

// A waitCondition reports whether an instance has reached the command's target state. before is its status
// when the command was accepted.
type waitCondition func(before, now api.InstanceStatus) (bool, error)

func (op *operation) withWait(usage, outcome string, isDone waitCondition) *operation {
	wait := op.Flags().Bool("wait", false, usage)
	timeout := op.Flags().Duration("timeout", 10*time.Minute, "the timeout of --wait, after which the exit code is 5")
	op.Args = cobra.MatchAll(op.Args, func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("timeout") && !*wait {
			return errors.New("--timeout needs --wait")
		}
		return nil
	})
	op.onAccepted = func(ctx context.Context, client *api.Client, affected api.Affected) error {
		if !*wait || len(affected.Instances) == 0 {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, *timeout)
		defer cancel()
		err := waitForInstances(ctx, client, slices.Clone(affected.Instances), isDone)
		if err == nil && *op.output == formatTable {
			for _, inst := range affected.Instances {
				fmt.Fprintln(op.OutOrStdout(), sanitizeText(inst.ID+": "+outcome))
			}
		}
		return err
	}
	return op
}

func waitForInstances(ctx context.Context, client *api.Client, pending []api.InstanceStatus, isDone waitCondition) error {
	latest := map[string]api.InstanceStatus{pending[0].ID: pending[0]}
	for ; ctx.Err() == nil; sleep.For(ctx, 100*time.Millisecond) {
		status, err := api.Call(ctx, client, api.GetStatus, api.PoolQuery{})
		if errors.Is(err, api.ErrUnreachable) {
			continue // the command is persisted across a controller restart
		} else if err != nil {
			return err
		}
		clear(latest)
		for _, pool := range status.Pools {
			for _, inst := range pool.Instances {
				latest[inst.ID] = inst
			}
		}
		pending = slices.DeleteFunc(pending, func(before api.InstanceStatus) bool {
			now, exists := latest[before.ID]
			if !exists {
				err = errors.Join(err, fmt.Errorf("%s was removed from its pool", before.ID))
				return true
			}
			done, failure := isDone(before, now)
			err = errors.Join(err, failure)
			return done
		})
		if err != nil || len(pending) == 0 {
			return err
		}
	}
	inst := latest[pending[0].ID]
	return exitError{errors.New(sanitizeText(fmt.Sprintf("timed out waiting, the operation continues: %s is %s; %s",
		pending[0].ID, inst.State, formatInstanceNote(inst, time.Now())))), exitTimeout}
}

func newDrain() *cobra.Command {
	return newOperation("drain INSTANCE|AGENT", "Take instances out of service until they are released",
		"drain requested", api.Drain).withReason().
		withWait("return once nothing is in flight, and the instance can be stopped safely", "drained",
			func(_, now api.InstanceStatus) (bool, error) {
				if !isCordoned(now) {
					return false, fmt.Errorf("%s was returned to service during the wait", now.ID)
				}
				return now.Drained, nil
			}).Command
}

func newRejuvenate() *cobra.Command {
	return newOperation("rejuvenate INSTANCE|AGENT|POOL", "Restart instances with no request lost, within the budget",
		"rejuvenation requested", api.Rejuvenate).withReason().
		withWait("return once the new runs are healthy and have stayed up; fail if one crashes or fails requests",
			"rejuvenated", isRejuvenated).Command
}

// isRejuvenated is the waitCondition of `rejuvenate --wait`. A worker that has been replaced stays stopped.
func isRejuvenated(before, current api.InstanceStatus) (bool, error) {
	problem := ""
	switch {
	case current.State == fleet.Stopped:
		return current.StartedAt.IsZero(), nil
	case current.Run == before.Run && current.Request == nil && !current.StartedAt.IsZero():
		problem = "was canceled"
	case current.Run == before.Run:
		return false, nil
	case current.Exited:
		problem = "failed because a run exited unexpectedly"
	case current.Failure != "":
		problem = "failed: " + sanitizeText(current.Failure)
	default:
		return current.Health == fleet.Healthy && current.State != fleet.Starting && !current.Probation, nil
	}
	return false, fmt.Errorf("the rejuvenation of %s %s: see `panaceactl events %[1]s`", current.ID, problem)
}

func newApprove() *cobra.Command {
	return newOperation("approve [POOL|AGENT|INSTANCE]", "Allow the rejuvenations that are due", "approved", api.Approve).Command
}

func newHold() *cobra.Command {
	return newOperation("hold [POOL|AGENT|INSTANCE]", "Suspend automatic rejuvenation and scale-in temporarily",
		"on hold", api.Hold).withReason().withExpiry().Command
}

func newRelease() *cobra.Command {
	return newOperation("release [POOL|AGENT|INSTANCE]",
		"End a pool's hold and back-off, or an instance's hold and drain", "released", api.Release).
		withWarnings(func(pool api.PoolStatus) (warnings []string) {
			for _, inst := range pool.Instances {
				if isCordoned(inst) || inst.Hold != nil {
					warnings = append(warnings,
						fmt.Sprintf("%s has an instance-level drain or hold: remove it with `panaceactl release %[1]s`", inst.ID))
				}
			}
			return warnings
		}).Command
}
