// Command panacea-provider-libvirt is the controller's plug-in for libvirt's virtual machines.
package main

import (
	"os"

	"panacea/controller/scaling/provider"
	"panacea/controller/scaling/provider/libvirt"
)

func main() { os.Exit(provider.Main(libvirt.Open)) }
