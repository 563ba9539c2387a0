package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"panacea/controller/api"
)

func newMachines() *cobra.Command {
	cmd := newQueryCommand("machines", "List the machines that providers have created", api.GetMachines, printMachines)
	destroy := &cobra.Command{
		Use: "destroy MACHINE", Short: "Destroy an orphaned machine", Args: cobra.ExactArgs(1),
		Long: "Destroy an orphaned machine: one that has a pool's tag, but whose agent has not reported since a restore or " +
			"the loss of state. To readmit it instead, give its agent a token from `panaceactl token --name MACHINE`.",
	}
	conn := addConnectionFlags(destroy)
	destroy.RunE = func(cmd *cobra.Command, args []string) error {
		return callAndConfirm(cmd, conn, api.DestroyMachine, api.MachineName{Machine: args[0]}, "machine "+args[0]+": terminating")
	}
	cmd.AddCommand(destroy)
	return cmd
}

func printMachines(w io.Writer, all api.Machines) error {
	if len(all.Machines) == 0 {
		_, err := fmt.Fprintln(w, "No provider has created a machine.")
		return err
	}
	rows := [][]string{{"MACHINE", "POOL", "TYPE", "STATE", "SINCE"}}
	for _, m := range all.Machines {
		rows = append(rows, []string{m.Name, m.Pool, cmp.Or(m.Type, "-"), m.State, formatLocalTime(m.Since)})
	}
	return printTable(w, rows)
}
