package cli

import (
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"panacea/controller/api"
)

func newAgents() *cobra.Command {
	cmd := newQueryCommand("agents", "List the agents that have joined, with their certificates", api.GetAgents, printAgents)
	revoke := &cobra.Command{
		Use: "revoke AGENT", Short: "Revoke an agent's membership, and remove its instances from their pools",
		Args: cobra.ExactArgs(1),
		Long: "Revoke an agent's membership immediately. Its services keep running, " +
			"but are removed from their pools within seconds, " +
			"regardless of the budget: to decommission a machine gracefully, run `drain --wait` first.",
	}
	conn := addConnectionFlags(revoke)
	revoke.RunE = func(cmd *cobra.Command, args []string) error {
		return callAndConfirm(cmd, conn, api.RevokeAgent, api.AgentName{Agent: args[0]}, "agent "+args[0]+": revoked")
	}
	cmd.AddCommand(revoke)
	return cmd
}

func printAgents(w io.Writer, all api.Agents) error {
	if len(all.Agents) == 0 {
		_, err := fmt.Fprintln(w, "No agent has joined. Create a join token with `panaceactl token`.")
		return err
	}
	rows := [][]string{{"AGENT", "CONNECTED", "JOINED", "CERTIFICATE EXPIRES", "CA"}}
	for _, a := range all.Agents {
		connected, expires := "no", formatLocalTime(a.Expires)
		if a.Connected {
			connected = "yes"
		}
		if time.Now().After(a.Expires) {
			expires += " (expired)"
		}
		rows = append(rows, []string{a.Name, connected, formatLocalTime(a.Joined), expires, strconv.Itoa(a.CA)})
	}
	return printTable(w, rows)
}
