// Command panaceactl runs, inspects and operates Panacea.
package main

import (
	"os"

	"panacea/cmd/panaceactl/internal/cli"
)

func main() { os.Exit(cli.Main()) }
