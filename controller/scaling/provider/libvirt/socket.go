package libvirt

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// runtimeDirectory holds the sockets of libvirt's system daemons.
const runtimeDirectory = "/var/run/libvirt"

// selectSocket points a local qemu:///system URI at virtqemud's socket in directory, if that exists
// and libvirtd's does not. go-libvirt dials only the latter, which a host with modular daemons
// (RHEL 9, Fedora) lacks. virtqemud forwards storage calls to virtstoraged.
func selectSocket(uri *url.URL, directory string) {
	query := uri.Query()
	if strings.TrimSuffix(uri.Scheme, "+unix") != "qemu" || uri.Host != "" || uri.Path != "/system" || query.Has("socket") {
		return
	}
	for _, name := range []string{"libvirt-sock", "virtqemud-sock"} {
		path := filepath.Join(directory, name)
		if _, err := os.Stat(path); err == nil {
			query.Set("socket", path)
			uri.RawQuery = query.Encode()
			return
		}
	}
}
