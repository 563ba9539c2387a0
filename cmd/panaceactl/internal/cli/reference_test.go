package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"panacea/internal/reference"
)

const cliIntro = `~panaceactl completion bash~ (or zsh, fish) prints a script for shell completion. Color is disabled when ~NO_COLOR~ is set.

| exit code | meaning |
|---|---|
| 0 | success |
| %d | refused, or failed |
| %d | bad arguments |
| %d | the controller cannot be reached, unless ~status~ got the last state from an agent |
| %d | ~status --check~ found a pool degraded |
| %d | ~--wait~ timed out |

Commands that call a controller discover the local one automatically. These flags select another:

`

func TestReference(t *testing.T) {
	example := new(cobra.Command)
	addConnectionFlags(example)
	page := reference.Heading("panaceactl") +
		fmt.Sprintf(strings.ReplaceAll(cliIntro, "~", "`"), exitFailed, exitUsage, exitUnreachable, exitDegraded, exitTimeout) +
		"```\n" + example.Flags().FlagUsages() + "```\n"
	var describe func(*cobra.Command)
	describe = func(cmd *cobra.Command) {
		if cmd.Runnable() {
			own := pflag.NewFlagSet("", pflag.ContinueOnError)
			cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
				if shared := example.Flags().Lookup(f.Name); shared == nil || shared.Usage != f.Usage {
					own.AddFlag(f)
				}
			})
			parts := slices.DeleteFunc([]string{cmd.UseLine(), own.FlagUsages(), cmd.Example},
				func(part string) bool { return part == "" })
			page += fmt.Sprintf("\n## %s\n\n%s\n\n```\n%s\n```\n", strings.TrimPrefix(cmd.CommandPath(), "panaceactl "),
				cmp.Or(cmd.Long, cmd.Short+"."), strings.TrimSpace(strings.Join(parts, "\n")))
		}
		for _, sub := range cmd.Commands() {
			describe(sub)
		}
	}
	describe(newRoot())
	reference.AssertFileMatches(t, "cli.md", page)
}
