package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"panacea/controller/api"
	"panacea/controller/federation/plan"
	"panacea/internal/sleep"
)

func newSitesToken() *cobra.Command {
	cmd := &cobra.Command{Use: "token", Short: "Print a token with which one site can join through this one", Args: cobra.NoArgs}
	conn, invitation := addConnectionFlags(cmd), addInvitationFlags(cmd, "admit only the site of this name")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		created, err := callAPI(cmd, conn, api.InviteSite, invitation())
		return outputToken(cmd, created, err)
	}
	return cmd
}

// callAndConfirm calls an endpoint that has no response body, and prints successMessage.
func callAndConfirm[In any](cmd *cobra.Command, conn *connection, e api.Endpoint[In, api.None], in In,
	successMessage string) error {
	_, err := callAPI(cmd, conn, e, in)
	if err == nil {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), sanitizeText(successMessage))
	}
	return err
}

func newSiteCommand(verb, short, successMessage string, endpoint api.Endpoint[api.SiteName, api.None]) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " SITE", Short: short, Args: cobra.ExactArgs(1)}
	conn := addConnectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return callAndConfirm(cmd, conn, endpoint, api.SiteName{Site: args[0]}, "site "+args[0]+": "+successMessage)
	}
	return cmd
}

func newEvacuate() *cobra.Command {
	cmd := &cobra.Command{
		Use: "evacuate SITE", Short: "Move a site's requests to other sites, until `sites restore`", Args: cobra.ExactArgs(1),
		Long: "Move a site's requests to other sites, until `sites restore`. Its controller continues to forward them, " +
			"and pools that are not shared are unaffected.",
	}
	conn := addConnectionFlags(cmd)
	wait := cmd.Flags().Bool("wait", false, "return once the instances of its shared pools have no requests in flight")
	timeout := cmd.Flags().Duration("timeout", 10*time.Minute, "the timeout of --wait, after which the exit code is 5")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		site := args[0]
		if err := callAndConfirm(cmd, conn, api.EvacuateSite, api.SiteName{Site: site},
			"site "+site+": evacuating"); err != nil || !*wait {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		var problems []string
		for ; ctx.Err() == nil; sleep.For(ctx, 200*time.Millisecond) {
			if sites, err := callAPI(cmd, conn, api.GetSites, api.None{}); err == nil && isSiteDrained(sites, site) {
				fmt.Fprintf(cmd.OutOrStdout(), "site %s: evacuated\n", site)
				return nil
			} else if err == nil {
				problems = sites.Problems
			}
		}
		return exitError{errors.New(sanitizeText(strings.Join(append([]string{"site " + site + " is not confirmed drained"}, problems...), "; "))), exitTimeout}
	}
	return cmd
}

// isSiteDrained requires a report from site, and from every site that could still route requests to it.
func isSiteDrained(s api.Sites, site string) bool {
	hasReported := slices.ContainsFunc(s.Pools, func(p api.SharedPool) bool { return p.Site == site })
	return hasReported && s.Manager != "" && !slices.ContainsFunc(s.Pools, func(p api.SharedPool) bool {
		return p.Shares[site] > 0 || p.Site == site && (plan.Shares(p.Shares).RemoteShare() < 1-1e-6 || p.InFlight > 0)
	})
}

func newPin() *cobra.Command {
	cmd := &cobra.Command{
		Use: "pin POOL SITE [TO=PERCENT...]", Short: "Fix the shares of a site's requests that other sites serve",
		Args: cobra.MinimumNArgs(2),
		Long: "Fix the shares of a site's requests that other sites serve, until `sites unpin`. " +
			"The remainder is served locally; with no shares, all requests are.",
		Example: "  panaceactl sites pin web paris dublin=30% frankfurt=10%",
	}
	conn := addConnectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		pin := api.Pin{Pool: args[0], Site: args[1], Shares: map[string]float64{}}
		for _, arg := range args[2:] {
			to, text, _ := strings.Cut(arg, "=")
			number, marked := strings.CutSuffix(text, "%")
			percent, err := strconv.ParseFloat(number, 64)
			if _, twice := pin.Shares[to]; err != nil || !marked || twice || !(percent >= 0 && percent <= 100) {
				return exitError{fmt.Errorf("%q is not a share: name each site once, like dublin=30%%", arg), exitUsage}
			}
			pin.Shares[to] = percent / 100
		}
		return callAndConfirm(cmd, conn, api.PinShares, pin, fmt.Sprintf("pool %s at %s: pinned", pin.Pool, pin.Site))
	}
	return cmd
}

func newUnpin() *cobra.Command {
	cmd := &cobra.Command{Use: "unpin POOL SITE", Short: "Return control of pinned shares to the manager", Args: cobra.ExactArgs(2)}
	conn := addConnectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return callAndConfirm(cmd, conn, api.UnpinShares, api.Pin{Pool: args[0], Site: args[1]},
			fmt.Sprintf("pool %s at %s: unpinned", args[0], args[1]))
	}
	return cmd
}
