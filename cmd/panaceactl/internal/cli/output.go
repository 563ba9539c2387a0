package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
)

// outputFormat is a value of --output.
type outputFormat string

const (
	formatTable outputFormat = "table"
	formatCSV   outputFormat = "csv"
	formatJSON  outputFormat = "json"
)

type formatFlag struct {
	value   *outputFormat
	choices []string
}

// addOutputFlag adds --output, with the first of choices as its default.
func addOutputFlag(cmd *cobra.Command, choices ...outputFormat) *outputFormat {
	flag := formatFlag{value: new(choices[0])}
	for _, choice := range choices {
		flag.choices = append(flag.choices, string(choice))
	}
	cmd.Flags().VarP(flag, "output", "o", "print as "+strings.Join(flag.choices, ", "))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output",
		cobra.FixedCompletions(flag.choices, cobra.ShellCompDirectiveNoFileComp)))
	return flag.value
}

func (f formatFlag) String() string { return string(*f.value) }
func (f formatFlag) Type() string   { return "format" }

func (f formatFlag) Set(value string) error {
	if !slices.Contains(f.choices, value) {
		return fmt.Errorf("use one of %s", strings.Join(f.choices, ", "))
	}
	*f.value = outputFormat(value)
	return nil
}

func printJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// printTable aligns rows, the first of which is usually the header.
func printTable(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = sanitizeText(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// sanitizeText replaces non-graphic characters in text with spaces, to prevent terminal escape injection.
func sanitizeText(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, text)
}
