package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"panacea/controller/api"
	"panacea/internal/config"
)

func newCredentials() *cobra.Command {
	roles := []string{string(api.Operator), string(api.ReadOnly)}
	rotate := &cobra.Command{
		Use: "rotate operator|read-only", Short: "Replace one of the API's tokens, and print the new one",
		Args: cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs), ValidArgs: roles,
	}
	conn, grace := addConnectionFlags(rotate), config.Duration(time.Hour)
	rotate.Flags().TextVar(&grace, "grace", grace,
		"how long earlier tokens stay valid, as a `duration` of at most 30d; 0s after a leak")
	rotate.RunE = func(cmd *cobra.Command, args []string) error {
		created, err := callAPI(cmd, conn, api.RotateToken,
			api.Rotation{Role: api.Role(args[0]), GraceSeconds: grace.Std().Seconds()})
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), sanitizeText(created.Token))
		}
		return err
	}
	cmd := &cobra.Command{Use: "credentials", Short: "Replace the API's tokens"}
	cmd.AddCommand(rotate)
	return cmd
}
