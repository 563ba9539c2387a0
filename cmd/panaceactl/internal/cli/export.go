package cli

import (
	"github.com/spf13/cobra"

	"panacea/controller/api"
)

func newExport() *cobra.Command {
	cmd := &cobra.Command{
		Use: "export [POOL]", Short: "Print a pool's history as a recording, for predict and train", Args: cobra.MaximumNArgs(1),
		Example: "  panaceactl export shop > shop.csv",
	}
	conn := addConnectionFlags(cmd)
	cmd.ValidArgsFunction = completeTargets(conn)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := conn.newClient()
		if err != nil {
			return err
		}
		return api.Fetch(cmd.Context(), client, api.GetRecording, api.PoolQuery{Pool: getOptionalArg(args)}, cmd.OutOrStdout())
	}
	return cmd
}
