package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"panacea/controller/api"
	"panacea/controller/federation/plan"
)

func newSites() *cobra.Command {
	const short = "Show the federation's sites, links and plan"
	cmd := newQueryCommand("sites", short, api.GetSites, printSites)
	cmd.AddCommand(newQueryCommand("show", short, api.GetSites, printSites), newSitesToken(), newEvacuate(),
		newSiteCommand("restore", "End a site's evacuation", "accepts requests again", api.RestoreSite),
		newSiteCommand("remove", "Remove a site from the federation, and stop trusting it", "removed", api.RemoveSite),
		newPin(), newUnpin())
	return cmd
}

func printSites(w io.Writer, s api.Sites) error {
	switch {
	case !s.Federated:
		fmt.Fprintf(w, "Site %s is in no federation. Add `federation: {}` to its config to create one.\n", sanitizeText(s.Self))
	case len(s.Sites) == 0:
		fmt.Fprintf(w, "Site %s has not joined yet.\n", sanitizeText(s.Self))
	default:
		fmt.Fprintf(w, "Seen from %s: the manager is %s; term %d, plan %d\n", sanitizeText(s.Self),
			sanitizeText(cmp.Or(s.Manager, "unreachable")), s.Term, s.Plan)
	}
	for _, problem := range s.Problems {
		fmt.Fprintln(w, "  problem:", sanitizeText(problem))
	}
	for _, rows := range [][][]string{buildSiteRows(s), buildLinkRows(s.Links), buildShareRows(s.Pools)} {
		if len(rows) > 1 {
			fmt.Fprintln(w)
			if err := printTable(w, rows); err != nil {
				return err
			}
		}
	}
	return nil
}

func buildSiteRows(s api.Sites) [][]string {
	rows := [][]string{{"SITE", "ADDRESS", "ROLE", "STATE", "ROUND TRIP", "VIA"}}
	for _, site := range s.Sites {
		role, state, roundTrip, via := "non-voter", "up", "-", "-"
		switch {
		case site.Name == s.Manager:
			role = "manager"
		case site.Voter:
			role = "voter"
		}
		if site.Witness {
			role += ", witness"
		}
		if !site.Reachable {
			state = "unreachable"
		} else if site.Name != s.Self {
			roundTrip, via = fmt.Sprintf("%.1f ms", site.RoundTripMs), "direct"
		}
		if site.Evacuated {
			state += ", evacuated"
		}
		if relays := slices.DeleteFunc(slices.Clone(site.Path),
			func(hop string) bool { return hop == s.Self || hop == site.Name }); len(relays) > 0 {
			via = strings.Join(relays, ", ")
		}
		rows = append(rows, []string{site.Name, cmp.Or(site.Address, "-"), role, state, roundTrip, via})
	}
	return rows
}

func buildLinkRows(links []api.SiteLink) [][]string {
	rows := [][]string{{"LINK", "ROUND TRIP"}}
	for _, link := range links {
		rows = append(rows, []string{link.From + " - " + link.To, fmt.Sprintf("%.1f ms", link.RoundTripMs)})
	}
	return rows
}

func buildShareRows(pools []api.SharedPool) [][]string {
	rows := [][]string{{"POOL", "SITE", "INSTANCES", "DEMAND/S", "CAPACITY/S", "TIME LEFT", "SENDS"}}
	for _, p := range pools {
		capacity, timeToFailure := fmt.Sprintf("%.0f", p.Capacity), "-"
		if p.Untested {
			capacity += " or more"
		} else if p.Worn {
			capacity += " (aging)"
		}
		if p.LifeSeconds > 0 {
			timeToFailure = formatSeconds(p.LifeSeconds)
		}
		sends := cmp.Or(plan.Shares(p.Shares).Describe(), "nothing")
		if p.Pinned {
			sends += " (pinned)"
		}
		rows = append(rows, []string{p.Pool, p.Site, fmt.Sprint(p.Instances), fmt.Sprintf("%.0f", p.Demand), capacity,
			timeToFailure, sends})
	}
	return rows
}
