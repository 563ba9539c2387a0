// Command panacea-provider-ec2 is the controller's plug-in for Amazon EC2's instances.
package main

import (
	"os"

	"panacea/controller/scaling/provider"
)

func main() { os.Exit(provider.Main(openProvider)) }
