package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/spf13/cobra"

	"panacea/controller/api"
	"panacea/internal/config"
	"panacea/internal/pki"
)

func newToken() *cobra.Command {
	cmd := &cobra.Command{
		Use: "token", Short: "Print a token with which one agent can join", Args: cobra.NoArgs,
		Long: "Print a token with which one agent can join. With --api it asks the controller; " +
			"otherwise it uses the data directory, and the controller need not be running.",
	}
	conn := addConnectionFlags(cmd)
	invitation := addInvitationFlags(cmd, "admit only the agent of this name, replacing any existing agent of that name")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var created api.JoinToken
		if conn.resolveAccess().Address != "" {
			created, err = callAPI(cmd, conn, api.InviteAgent, invitation())
		} else {
			created.Token, err = issueTokenLocally(conn.dataDir, invitation())
		}
		return outputToken(cmd, created, err)
	}
	return cmd
}

// outputToken prints token, or writes it to the file that --out names.
func outputToken(cmd *cobra.Command, created api.JoinToken, err error) error {
	if err != nil {
		return err
	}
	write := func(w io.Writer) error {
		_, err := fmt.Fprintln(w, sanitizeText(created.Token))
		return err
	}
	if path := cmd.Flag("out").Value.String(); path != "" {
		return writePrivateFile(path, write)
	}
	return write(cmd.OutOrStdout())
}

func addInvitationFlags(cmd *cobra.Command, nameUsage string) func() api.Invitation {
	ttl := config.Duration(pki.DefaultTokenTTL)
	cmd.Flags().TextVar(&ttl, "ttl", ttl, "how long the token can be used, as a `duration` of at most 7d")
	name := cmd.Flags().String("name", "", nameUsage)
	cmd.Flags().String("out", "", "write the token to this `file`, which only you can read, and print nothing")
	cmd.Args = cobra.MatchAll(cmd.Args, func(*cobra.Command, []string) error {
		if ttl == 0 || ttl.Std() > pki.MaxTokenTTL {
			return errors.New("--ttl must be more than zero, and at most 7d")
		}
		return nil
	})
	return func() api.Invitation { return api.Invitation{Name: *name, Seconds: ttl.Std().Seconds()} }
}

// issueTokenLocally uses the CA in dataDir, or else that of the site set up on this machine.
func issueTokenLocally(dataDir string, in api.Invitation) (string, error) {
	dataDir = resolveLocalDataDir(dataDir)
	authority, err := pki.Open(pki.Dir(dataDir))
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%s contains no site CA: run `panaceactl init` first, or set --data-dir or --api", dataDir)
	} else if err != nil {
		return "", err
	}
	return authority.IssueToken(pki.Invitation{Name: in.Name, TTL: time.Duration(in.Seconds * float64(time.Second))})
}
