//go:build e2e

package providers

import (
	"encoding/base64"
	"flag"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/digitalocean/go-libvirt"

	"panacea/controller/scaling/provider"
	"panacea/controller/scaling/provider/providertest"
	"panacea/e2e/harness"
)

var qemu = flag.Bool("qemu", false,
	"test libvirt with qemu too, which needs root, qemu-system-x86, qemu-utils and dnsmasq-base")

// startLibvirtd runs a daemon of its own through a wrapper, and connects to one of its drivers.
func startLibvirtd(h *harness.Harness, driver, path string, wrapper ...string) (uri string, host *libvirt.Libvirt) {
	h.RequirePrograms("libvirtd", "systemd-tmpfiles")
	config := h.WriteFile("libvirtd.conf",
		fmt.Sprintf("unix_sock_dir = %q\nauth_unix_rw = \"none\"\nauth_unix_ro = \"none\"\n", h.Dir))
	h.Start("libvirtd", append(wrapper, "libvirtd", "--config", config, "--pid-file", h.Path("libvirtd.pid"))...)
	h.WaitForListener(h.Path("libvirt-sock"))
	address := &url.URL{Scheme: driver + "+unix", Path: path, RawQuery: "socket=" + h.Path("libvirt-sock")}
	host, err := libvirt.ConnectToURI(address)
	h.Must(err)
	h.T.Cleanup(func() { _ = host.Disconnect() })
	return address.String(), host
}

// The built-in test driver keeps its state for as long as one connection is open. No other is loaded.
func TestLibvirt_Conformance(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	uri, host := startLibvirtd(h, "test", "/default", "env", "LIBVIRT_DRIVER_DIR="+h.Dir, "XDG_RUNTIME_DIR="+h.Dir)
	pool, err := host.StoragePoolLookupByName("default-pool")
	h.Must(err)
	checkLibvirt(t, h, host, pool, provider.Settings{"uri": uri, "hypervisor": "test"}, "image")
}

// isolationScript gives libvirtd a network, settings and state of its own.
const isolationScript = `set -e
for dir in /run /etc/libvirt /var/lib/libvirt /var/log/libvirt /var/cache/libvirt; do mkdir -p $dir; mount -t tmpfs none $dir; done
printf '%s\n' 'user = "root"' 'group = "root"' 'security_driver = "none"' 'stdio_handler = "file"' \
	'cgroup_controllers = []' 'namespaces = []' >/etc/libvirt/qemu.conf
for file in passwd group; do # Debian's build looks this name up, even when told to use root
	{ cat /etc/$file; sed -n 's/^root:/libvirt-qemu:/p' /etc/$file; } >/run/$file; mount --bind /run/$file /etc/$file
done
"$@" & wait # as process 1, it must reap the guests`

// The guests' disks are empty, so they only boot their firmware.
func TestLibvirt_ConformanceWithQemu(t *testing.T) {
	if !*qemu {
		t.Skip("run with -qemu")
	}
	h := harness.New(t)
	uri, host := startLibvirtd(h, "qemu", "/system", "unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "sh",
		"-c", isolationScript, "sh")
	pool, err := host.StoragePoolCreateXML(
		"<pool type='dir'><name>disks</name><target><path>"+filepath.Dir(h.WriteFile("disks/empty",
			""))+"</path></target></pool>", 0)
	h.Must(err)
	_, err = host.NetworkCreateXML("<network><name>default</name></network>")
	h.Must(err)
	checkLibvirt(t, h, host, pool, provider.Settings{"uri": uri, "hypervisor": "qemu"}, "network")
}

// checkLibvirt runs the suite, with a broken provider that has one wrong setting.
func checkLibvirt(t *testing.T, h *harness.Harness, host *libvirt.Libvirt, pool libvirt.StoragePool,
	settings provider.Settings, invalidKey string) {
	_, err := host.StorageVolCreateXML(pool,
		"<volume><name>base</name><capacity unit='GiB'>1</capacity><allocation>0</allocation></volume>", 0)
	h.Must(err)
	maps.Copy(settings, provider.Settings{"storage_pool": pool.Name, "image": "base", "memory": "64MiB"})
	command, broken := []string{h.Bin("panacea-provider-libvirt")}, maps.Clone(settings)
	broken[invalidKey] = "missing"
	find := func(name string) libvirt.Domain {
		domain, err := host.DomainLookupByName(name)
		h.Must(err)
		return domain
	}
	providertest.Run(t, providertest.Subject{
		Provider: provider.Plugin{Command: command, Settings: settings},
		Broken:   provider.Plugin{Command: command, Settings: broken},
		Foreign: func(name string) {
			_, err := host.DomainDefineXML("<domain type='" + settings["hypervisor"] + "'><name>" + name + "</name><memory>8192</memory><os><type>hvm</type></os></domain>")
			h.Must(err)
		},
		Stop: func(name string) { h.Must(host.DomainDestroy(find(name))) },
		Exists: func(name string) bool {
			_, noDomain := host.DomainLookupByName(name)
			_, noDisk := host.StorageVolLookupByName(pool, name+".qcow2")
			return noDomain == nil || noDisk == nil
		},
		// The real systemd-tmpfiles does here what it would do in the guest.
		AgentConfig: func(name string) string {
			text, err := host.DomainGetXMLDesc(find(name), 0)
			h.Must(err)
			rule, err := base64.StdEncoding.DecodeString(regexp.MustCompile(`tmpfiles\.extra=([^<]*)`).FindStringSubmatch(text)[1])
			h.Must(err)
			h.WriteFile("guest/etc/tmpfiles.d/extra.conf", string(rule))
			h.Exec("systemd-tmpfiles", "--create", "--root", h.Path("guest"))
			written, err := os.ReadFile(h.Path("guest", provider.AgentConfigFile))
			h.Must(err)
			return string(written)
		},
	})
}
