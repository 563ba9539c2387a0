// Package cli holds panaceactl's commands, one to a file: flags, wiring and printing only.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"panacea/controller/api"
	"panacea/internal/config"
	"panacea/internal/version"
)

// Exit codes, which scripts rely on.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitUnreachable = 3
	exitDegraded    = 4
	exitTimeout     = 5
)

// exitError gives an error an exit code other than exitFailed.
type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

// Main runs the command line and returns the exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return execute(ctx, newRoot())
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "panaceactl",
		Short:         "Forecast when services will fail from aging, and restart them with no request lost",
		Version:       version.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	addCommands(root)
	return root
}

func execute(ctx context.Context, root *cobra.Command) int {
	for _, warning := range config.FindUnknownVariables(os.Environ()) {
		fmt.Fprintln(root.ErrOrStderr(), "panaceactl:", sanitizeText(warning))
	}
	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		parsed = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil && !cmd.Runnable() && cmd.HasParent() && cmd.Flags().NArg() > 0 {
		// Below the root, cobra prints help for an unknown command and returns no error.
		err = fmt.Errorf("unknown command %q for %q", cmd.Flags().Arg(0), cmd.CommandPath())
	}
	if err == nil {
		return 0
	}
	// Errors quote file names, arguments and other programs' output.
	for line := range strings.SplitSeq("panaceactl: "+err.Error(), "\n") {
		fmt.Fprintln(root.ErrOrStderr(), sanitizeText(line))
	}
	if !parsed {
		if cmd.Runnable() {
			fmt.Fprintln(root.ErrOrStderr(), "Usage:", cmd.UseLine())
		}
		fmt.Fprintf(root.ErrOrStderr(), "See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	if coded, ok := errors.AsType[exitError](err); ok {
		return coded.code
	}
	if errors.Is(err, api.ErrUnreachable) {
		return exitUnreachable
	}
	return exitFailed
}
