package cli

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"panacea/cmd/panaceactl/internal/scaffold"
)

func newInit() *cobra.Command {
	cmd := &cobra.Command{
		Use: "init [DIR]", Short: "Create a site's CA and initial config files", Args: cobra.MaximumNArgs(1),
		Long: "Create a site's CA, and write controller.yaml and agent.yaml in DIR (default: the working directory). " +
			"No file is overwritten.",
	}
	var site scaffold.Site
	cmd.Flags().StringVar(&site.Name, "site", "main", "the site's `name`")
	cmd.Flags().StringVar(&site.Pool, "pool", "web", "the first pool's `name`")
	cmd.Flags().StringVar(&site.Listen, "listen", ":8080", "the `address` at which clients reach that pool")
	cmd.Flags().StringVar(&site.DataDir, "data-dir", "",
		"the controller's data `directory` (default: DIR/data, or /var/lib/panacea-controller if DIR is /etc/panacea)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		site.Dir = cmp.Or(getOptionalArg(args), ".")
		if err := site.Check(); err != nil {
			return exitError{err, exitUsage}
		}
		created, err := scaffold.Write(site)
		if err != nil {
			return err
		}
		controller, agent, which := "panacea-controller --config "+quoteShellArg(created.ControllerFile), "panacea-agent --config agent.yaml", ""
		if created.Packaged {
			controller, agent = "systemctl enable --now panacea-controller", "systemctl enable --now panacea-agent"
		}
		if created.DataDir != resolveLocalDataDir("") {
			which = " --data-dir " + quoteShellArg(created.DataDir)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), `Created site %s, with its CA in %s.

Next:
  1. Start the controller:   %s
  2. On each VM, put a copy of %s, and fill in the controller's address and your service.
  3. Next to each copy, save a separate join token as agent.token. This prints one:
                             panaceactl token%s
  4. Start each agent:       %s
  5. Watch them join:        panaceactl status%[5]s
`, site.Name, created.DataDir, controller, created.AgentFile, which, agent)
		return err
	}
	return cmd
}

var shellSafePattern = regexp.MustCompile(`^[\w./-]+$`)

// quoteShellArg quotes path for a POSIX shell, if necessary.
func quoteShellArg(path string) string {
	if shellSafePattern.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
