package cli

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"panacea/controller/api"
)

// newQueryCommand returns a command that calls an endpoint with no input, and prints the response.
func newQueryCommand[Out any](use, short string, e api.Endpoint[api.None, Out], show func(io.Writer, Out) error) *cobra.Command {
	return configureQuery(&cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}, e,
		func(string) api.None { return api.None{} }, show)
}

// configureQuery configures cmd to call e with a request built from its optional argument, and to print the
// response.
func configureQuery[In, Out any](cmd *cobra.Command, e api.Endpoint[In, Out], buildRequest func(string) In,
	show func(io.Writer, Out) error) *cobra.Command {
	conn, output := addConnectionFlags(cmd), addOutputFlag(cmd, formatTable, formatJSON)
	if strings.Contains(cmd.Use, " ") {
		cmd.ValidArgsFunction = completeTargets(conn)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		out, err := callAPI(cmd, conn, e, buildRequest(getOptionalArg(args)))
		switch {
		case err != nil:
			return err
		case *output == formatJSON:
			return printJSON(cmd.OutOrStdout(), out)
		}
		return show(cmd.OutOrStdout(), out)
	}
	return cmd
}

func getOptionalArg(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

func completeTargets(conn *connection) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) (targets []string, _ cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		status, _ := callAPI(cmd, conn, api.GetStatus, api.PoolQuery{}) // on error there are no completions
		for _, pool := range status.Pools {
			targets = append(targets, pool.Name)
			for _, inst := range pool.Instances {
				targets = append(targets, inst.ID)
			}
		}
		return targets, cobra.ShellCompDirectiveNoFileComp
	}
}
