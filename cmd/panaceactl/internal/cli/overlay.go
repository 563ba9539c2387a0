package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"panacea/controller/api"
)

func newOverlay() *cobra.Command {
	cmd := newQueryCommand("overlay", "Show how the site's agents are linked to each other", api.GetOverlay, printOverlay)
	cmd.AddCommand(newRotateKey())
	return cmd
}

func printOverlay(w io.Writer, overlay api.Overlay) error {
	neighbors := map[string][]string{}
	for _, link := range overlay.Links {
		neighbors[link.From] = append(neighbors[link.From], fmt.Sprintf("%s %.1f ms", link.To, link.DelayMs))
		neighbors[link.To] = append(neighbors[link.To], fmt.Sprintf("%s %.1f ms", link.From, link.DelayMs))
	}
	rows := [][]string{{"MEMBER", "ADDRESS", "KEY", "LINKS", "NOTE"}}
	for _, m := range overlay.Members {
		rows = append(rows, []string{m.Name, m.Address, strconv.FormatUint(m.KeyGeneration, 10),
			strings.Join(neighbors[m.Name], ", "), formatMemberNote(m)})
	}
	return printTable(w, rows)
}

func formatMemberNote(m api.OverlayMember) string {
	var notes []string
	switch {
	case m.Path == nil:
		notes = append(notes, "unreachable")
	case m.Relayed && len(m.Path) > 2:
		notes = append(notes, "reports through "+strings.Join(m.Path[1:len(m.Path)-1], ", "))
	case m.Relayed:
		notes = append(notes, "reports over its link")
	}
	if m.Avoided {
		notes = append(notes, "routed around")
	}
	return strings.Join(notes, "; ")
}

func newRotateKey() *cobra.Command {
	cmd := &cobra.Command{Use: "rotate-key", Short: "Replace the gossip key on every member, with no downtime", Args: cobra.NoArgs}
	conn := addConnectionFlags(cmd)
	timeout := cmd.Flags().Duration("timeout", 30*time.Second, "how long to wait for every reachable member to have the new key")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		overlay, err := callAPI(cmd, conn, api.RotateGossipKey, api.None{})
		deadline := time.Now().Add(*timeout)
		for err == nil {
			outdated, unreachableCount := findMembersWithOldKey(overlay)
			if len(outdated) == 0 {
				fmt.Fprintf(cmd.OutOrStdout(),
					"%d of %d members have the gossip key of generation %d. The others receive it when they reconnect.\n",
					len(overlay.Members)-unreachableCount, len(overlay.Members), overlay.KeyGeneration)
				return nil
			}
			if time.Now().After(deadline) {
				return exitError{fmt.Errorf("the new key has not yet reached %s",
					sanitizeText(strings.Join(outdated, ", "))), exitTimeout}
			}
			time.Sleep(200 * time.Millisecond)
			overlay, err = callAPI(cmd, conn, api.GetOverlay, api.None{})
		}
		return err
	}
	return cmd
}

// findMembersWithOldKey names the reachable members that have an older key, and counts the unreachable ones.
func findMembersWithOldKey(overlay api.Overlay) (outdated []string, unreachableCount int) {
	for _, m := range overlay.Members {
		switch {
		case m.KeyGeneration >= overlay.KeyGeneration:
		case m.Path == nil:
			unreachableCount++
		default:
			outdated = append(outdated, m.Name)
		}
	}
	return outdated, unreachableCount
}
