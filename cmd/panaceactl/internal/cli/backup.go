package cli

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"panacea/cmd/panaceactl/internal/scaffold"
	"panacea/controller/api"
	"panacea/controller/backup"
)

func newBackup() *cobra.Command {
	cmd := &cobra.Command{
		Use: "backup FILE", Short: "Save a running controller's CA, credentials, state, events and history",
		Args:    cobra.ExactArgs(1),
		Example: "  panaceactl backup site.tar.gz",
	}
	conn := addConnectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := conn.newClient()
		if err != nil {
			return err
		}
		err = writePrivateFile(args[0], func(w io.Writer) error {
			return api.Fetch(cmd.Context(), client,
				api.TakeBackup, api.None{}, w)
		})
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s. It contains the CA's private key: keep it secret.\n",
			sanitizeText(args[0]))
		return err
	}
	return cmd
}

func newRestore() *cobra.Command {
	cmd := &cobra.Command{Use: "restore FILE", Short: "Extract a backup into a controller's empty data directory",
		Args: cobra.ExactArgs(1)}
	var dir string
	addDataDirFlag(cmd, &dir)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir = resolveLocalDataDir(dir)
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		if err := backup.Restore(file, dir, backup.PrepareDataDir); err != nil {
			return fmt.Errorf("restore %s: %w", args[0], err)
		}
		if err := scaffold.ChownToOwner(dir); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Restored into %s. Start the controller.\n", sanitizeText(dir))
		return err
	}
	return cmd
}
