package main

import (
	"os"
	"time"

	"github.com/spf13/cobra"

	"panacea/cmd/panacea-lab/internal/demo"
	"panacea/internal/lab"
)

func newDemo() *cobra.Command {
	var options demo.Options
	var fault string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Compare a leaking service under Panacea with the same service unprotected",
		Long: "Compare a leaking service under Panacea with the same service unprotected.\n\n" +
			"It runs the controller and agent from this program's directory, on loopback, " +
			"and removes its processes and files on exit.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.Fault = lab.Fault(fault)
			return demo.Run(cmd.Context(), options, os.Stdout)
		},
	}
	cmd.Flags().StringVar(&fault, "leak", string(lab.Memory), "memory, threads, fds or slow")
	cmd.Flags().DurationVar(&options.Duration, "duration", time.Minute, "how long to run")
	cmd.Flags().IntVar(&options.Sites, "sites", 1, "with 3 to 8, show sites that share their load, instead of a leak")
	return cmd
}
