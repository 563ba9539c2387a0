package cli

import (
	"encoding/csv"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"panacea/overlay/topology"
)

const maxSimulatedNodes = 10_000

func newSimulateOverlay() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "overlay --nodes N",
		Short: "Show the links that an overlay of N members would keep",
		Long: `Show the links that members named node-1 to node-N would keep.

The table has one line for each member. CSV has one row for each link.`,
		Example: "  panaceactl simulate overlay --nodes 8",
		Args:    cobra.NoArgs,
	}
	nodes := cmd.Flags().Int("nodes", 0, "the number of members")
	cobra.CheckErr(cmd.MarkFlagRequired("nodes"))
	output := addOutputFlag(cmd, formatTable, formatCSV, formatJSON)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *nodes < 1 || *nodes > maxSimulatedNodes {
			return exitError{fmt.Errorf("--nodes must be from 1 to %d", maxSimulatedNodes), exitUsage}
		}
		var simulated simulatedOverlay
		for i := range *nodes {
			simulated.Nodes = append(simulated.Nodes, fmt.Sprint("node-", i+1))
		}
		simulated.Links = append([]topology.Link{}, topology.Links(simulated.Nodes)...)
		if *output == formatCSV {
			return simulated.printCSV(cmd.OutOrStdout())
		}
		simulated.MaxHops, simulated.MeanHops = topology.Hops(simulated.Links)
		if *output == formatJSON {
			return printJSON(cmd.OutOrStdout(), simulated)
		}
		return simulated.printTable(cmd.OutOrStdout())
	}
	return cmd
}

type simulatedOverlay struct {
	Nodes    []string        `json:"nodes"`
	Links    []topology.Link `json:"links"`
	MaxHops  int             `json:"max_hops"`
	MeanHops float64         `json:"mean_hops"`
}

func (s simulatedOverlay) printCSV(w io.Writer) error {
	rows := [][]string{{"from", "to"}}
	for _, link := range s.Links {
		rows = append(rows, []string{link.From, link.To})
	}
	return csv.NewWriter(w).WriteAll(rows)
}

func (s simulatedOverlay) printTable(w io.Writer) error {
	neighbors := map[string][]string{}
	for _, link := range s.Links {
		neighbors[link.From] = append(neighbors[link.From], link.To)
		neighbors[link.To] = append(neighbors[link.To], link.From)
	}
	rows := [][]string{{"NODE", "NEIGHBOURS"}}
	for _, node := range s.Nodes {
		rows = append(rows, []string{node, strings.Join(neighbors[node], ", ")})
	}
	if err := printTable(w, rows); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "\nNodes: %d. Links: %d. Hops: at most %d, %.1f on average.\n", len(s.Nodes), len(s.Links),
		s.MaxHops, s.MeanHops)
	return err
}
