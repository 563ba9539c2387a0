package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"panacea/controller/modelfile"
	"panacea/internal/config"
)

func newCheck() *cobra.Command {
	cmd := &cobra.Command{Use: "check CONFIG...", Short: "Check a controller's or an agent's config file",
		Args: cobra.MinimumNArgs(1)}
	output := addOutputFlag(cmd, formatTable, formatJSON)
	cmd.RunE = func(cmd *cobra.Command, files []string) error {
		type checkResult struct {
			File  string `json:"file"`
			Valid bool   `json:"valid"`
			Error string `json:"error,omitempty"`
		}
		var results []checkResult
		var problems error
		for _, file := range files {
			summary, err := config.Check(file)
			if err == nil {
				err = checkModels(file)
			}
			v := checkResult{File: file, Valid: err == nil}
			if err != nil {
				v.Error = err.Error()
			} else if *output == formatTable {
				fmt.Fprintln(cmd.OutOrStdout(), sanitizeText(file+" is valid: "+summary))
			}
			results, problems = append(results, v), errors.Join(problems, err)
		}
		if *output == formatJSON {
			problems = errors.Join(problems, printJSON(cmd.OutOrStdout(), results))
		}
		return problems
	}
	return cmd
}

// checkModels opens the model files that a valid config names. An agent's has none.
func checkModels(file string) (problems error) {
	site, _ := config.LoadController(file)
	checked := map[string]bool{}
	for _, pool := range site.Pools {
		if pool.Model == "" || checked[pool.Model] {
			continue
		}
		checked[pool.Model] = true
		if _, _, err := modelfile.Read(pool.Model); err != nil {
			problems = errors.Join(problems, fmt.Errorf("%s: the model of pool %s: %w", file, pool.Name, err))
		}
	}
	return problems
}
