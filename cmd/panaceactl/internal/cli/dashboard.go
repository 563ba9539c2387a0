package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newDashboard() *cobra.Command {
	cmd := &cobra.Command{Use: "dashboard", Short: "Print the dashboard's address, with your token in it", Args: cobra.NoArgs}
	conn := addConnectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := conn.newClient()
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), client.DashboardURL())
		}
		return err
	}
	return cmd
}
