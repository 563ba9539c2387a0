package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/spf13/cobra"

	"panacea/controller/api"
	"panacea/internal/fleet"
	"panacea/internal/sleep"
)

const evidenceHelp = "Evidence stays on its agent's machine. Fetch it with `scp -r AGENT:DIRECTORY .`, " +
	"as root or the service's user."

func newEvents() *cobra.Command {
	cmd := &cobra.Command{
		Use: "events [POOL|AGENT|INSTANCE]", Short: "Show the event log: each action and its reason", Args: cobra.MaximumNArgs(1),
		Long: "Show the event log: each action and its reason, oldest first. " +
			"With --output json each event is one line.\n" + evidenceHelp,
	}
	conn, output := addConnectionFlags(cmd), addOutputFlag(cmd, formatTable, formatJSON)
	cmd.ValidArgsFunction = completeTargets(conn)
	var query api.EventQuery
	follow := cmd.Flags().BoolP("follow", "f", false, "stream new events")
	cmd.Flags().IntVarP(&query.Limit, "limit", "n", 50, "how many past events to show")
	cmd.Flags().StringVar((*string)(&query.Kind), "kind", "", "only events of this kind, such as rejuvenated or crashed")
	cmd.Flags().BoolVar(&query.Warnings, "warnings", false, "only warning events")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if query.Limit < 0 || query.Limit > api.MaxEventsPerPage {
			return exitError{fmt.Errorf("--limit must be from 0 to %d", api.MaxEventsPerPage), exitUsage}
		}
		client, err := conn.newClient()
		if err != nil {
			return err
		}
		shown, withEvidence := 0, false
		show := func(event fleet.Event) error {
			shown, withEvidence = shown+1, withEvidence || event.Evidence != ""
			if *output == formatJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(event)
			}
			return printEvent(cmd.OutOrStdout(), event)
		}
		query.Target = getOptionalArg(args)
		if query.Limit == 0 {
			query.After = new(uint64(math.MaxUint64))
		}
		next, err := showEvents(cmd.Context(), client, query, show)
		switch {
		case err != nil:
			return err
		case *follow:
			return followEvents(cmd.Context(), client, query, next, show)
		case *output == formatTable && shown == 0:
			fmt.Fprintln(cmd.ErrOrStderr(), "No event matches.")
		case *output == formatTable && withEvidence:
			fmt.Fprintln(cmd.ErrOrStderr(), evidenceHelp)
		}
		return nil
	}
	return cmd
}

func showEvents(ctx context.Context, client *api.Client, query api.EventQuery,
	show func(fleet.Event) error) (next uint64, err error) {
	page, err := api.Call(ctx, client, api.GetEvents, query)
	for _, event := range page.Events {
		if err := show(event); err != nil {
			return 0, err
		}
	}
	return page.Next, err
}

// followEvents calls show for each event whose sequence number exceeds after, until ctx is canceled. It
// retries while the controller is unreachable.
func followEvents(ctx context.Context, client *api.Client, query api.EventQuery, after uint64, show func(fleet.Event) error) error {
	query.After, query.Limit, query.WaitSeconds = &after, api.MaxEventsPerPage, api.MaxWaitSeconds/2
	for ctx.Err() == nil {
		switch next, err := showEvents(ctx, client, query, show); {
		case err == nil:
			after = next
		case errors.Is(err, api.ErrUnreachable):
			sleep.For(ctx, time.Second/2)
		default:
			return err
		}
	}
	return nil
}

func printEvent(w io.Writer, event fleet.Event) error {
	_, err := fmt.Fprintln(w, formatEvent(event, time.DateTime))
	return err
}

func formatEvent(event fleet.Event, timeLayout string) string {
	mark := " "
	if event.Warning {
		mark = "!"
	}
	return sanitizeText(fmt.Sprintf("%s %s %-11s %-14s %s", event.Time.Local().Format(timeLayout), mark, event.Kind,
		cmp.Or(event.Instance, event.Pool), event.Text()))
}
