package cli

import (
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"panacea/controller/api"
)

func newCA() *cobra.Command {
	cmd := newQueryCommand("ca", "Show the site's certificate authority, or replace it", api.GetCAs, printCAs)
	cmd.AddCommand(
		newQueryCommand("rotate", "Create a new CA; agents switch to it automatically", api.RotateCA, printCAs),
		newQueryCommand("retire", "Complete a rotation: stop trusting the old CA, and delete its key", api.RetireCA, printCAs))
	return cmd
}

func printCAs(w io.Writer, all api.CAs) error {
	rows := [][]string{{"CA", "STATE", "KEY", "CREATED", "EXPIRES", "AGENTS"}}
	for i, ca := range all.CAs {
		state := "trusted until `panaceactl ca retire`"
		if i == len(all.CAs)-1 {
			state = "signing"
		}
		rows = append(rows, []string{strconv.Itoa(ca.Generation), state, ca.Key, formatLocalTime(ca.Created),
			formatLocalTime(ca.Expires), strconv.Itoa(ca.Agents)})
	}
	return printTable(w, rows)
}
