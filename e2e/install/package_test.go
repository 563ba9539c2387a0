//go:build e2e

// Package install_test tests rejuvenation after each installation method, outside the checkout.
package install_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"panacea/e2e/harness"
)

const maskHostUnits = "systemctl mask systemd-sysctl systemd-modules-load systemd-binfmt systemd-random-seed getty.target"

// image is kept between test runs, because it is slow to build.
const image = "panacea-e2e-debian"

func findRepositoryRoot(h *harness.Harness) string {
	dir, err := filepath.Abs("../..")
	h.Must(err)
	return dir
}

// TestQuickStart runs the page's commands on three Debian machines with the real package and systemd.
func TestQuickStart(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.RequirePrograms("mmdebstrap", "docker")
	name := harness.UniqueName()
	debian := h.Start("debian", "sh", "-c", `docker image inspect --format '{{.Id}}' "$0" ||
		{ mmdebstrap --variant=essential --include=systemd --dpkgopt='path-exclude=/usr/share/locale/*' bookworm debian.tar && docker import debian.tar "$0"; }`, image)
	h.Exec("make", "-C", findRepositoryRoot(h), "package", "ARCHES=amd64", "WITHOUT_EC2=1", "DIST="+h.Dir)
	if debian.ExitCode() != 0 {
		t.Fatal("Debian's image could not be built")
	}
	h.Exec("docker", "network", "create", "--internal", name)
	t.Cleanup(func() { h.Exec("docker", "network", "rm", name) })
	machines := map[string]string{}
	for _, host := range []string{"controller", "vm1", "vm2"} {
		machines[host] = h.CreateSystemdContainer(maskHostUnits, "", "--hostname", host, "--network", name, "--network-alias",
			host, "--cap-add", "SYS_PTRACE", image)
		h.Exec("docker", "start", machines[host])
	}
	runOnHost := func(host, script string) string {
		t.Helper()
		return h.Exec("docker", "exec", "--workdir", h.Dir, machines[host], "bash", "-ec", "exec 2>&1\n"+script)
	}
	for host := range machines {
		h.WaitUntil(2*harness.DefaultTimeout, host+" to boot", func() bool {
			return slices.Contains([]string{"running", "degraded"}, runOnHost(host, "systemctl is-system-running || true"))
		})
	}
	t.Cleanup(func() {
		for host := range machines {
			if t.Failed() {
				t.Log(host, runOnHost(host, "journalctl --no-pager --lines 20"))
			}
		}
	})

	page, err := os.ReadFile(filepath.Join(findRepositoryRoot(h), "docs/quickstart.md"))
	h.Must(err)
	var tokenCommand, last string
	for _, block := range regexp.MustCompile("(?s)```sh ([a-z ]+)\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		for where := range strings.FieldsSeq(strings.Replace(block[1], "vm", "vm1 vm2", 1)) {
			script := block[2]
			if before, after, hasPlaceholder := strings.Cut(script, "PASTE-THE-TOKEN"); hasPlaceholder {
				script = before + runOnHost("controller", tokenCommand) + after
			}
			if where == "token" {
				tokenCommand = script
			} else {
				last = runOnHost(where, script)
			}
		}
	}
	t.Log(last)
	if !strings.Contains(last, " 0 failed") || strings.Count(last, "restarted after") < 2 {
		t.Error("expected no failed request, and two rejuvenations")
	}
	upgradeAndRestore(t, runOnHost)
}

func upgradeAndRestore(t *testing.T, runOnHost func(host, script string) string) {
	const waitUntilHealthy = `for try in $(seq 100); do [ $(panaceactl status | grep -v 'not reporting' | grep -c ' healthy ') = 2 ] && break; sleep 0.3; done
		panaceactl status --check
		`
	runOnHost("controller", "panaceactl hold shop --reason 'before the backup'; panaceactl rejuvenate shop --wait")
	runOnHost("vm1", "was=$(systemctl show -p MainPID shop); dpkg --install panacea_*.deb; systemctl reload panacea-agent; [ $was = $(systemctl show -p MainPID shop) ]")
	upgraded := runOnHost("controller", waitUntilHealthy+`was=$(systemctl show -p MainPID panacea-controller)
		panacea-lab load http://127.0.0.1:8080/ --rate 10 --duration 6s &
		dpkg --install panacea_*.deb
		wait $!
		for try in $(seq 100); do [ $was = $(systemctl show -p MainPID panacea-controller) ] || break; sleep 0.3; done
		[ $try -lt 100 ]
		`+waitUntilHealthy+"systemctl reload panacea-controller")
	if !strings.Contains(upgraded, " 0 failed") {
		t.Errorf("the upgrade failed requests:\n%s", upgraded)
	}
	restored := runOnHost("controller", `panaceactl backup /root/site.tar.gz
		systemctl stop panacea-controller
		find /var/lib/panacea-controller -mindepth 1 -delete
		panaceactl restore /root/site.tar.gz
		systemctl start panacea-controller
		`+waitUntilHealthy+`panaceactl rejuvenate shop --wait
		panaceactl events --kind operator --output json
		dpkg --remove panacea
		[ $(systemctl is-active panacea-controller) = inactive ]`)
	if !strings.Contains(restored, `"message":"on hold for 1h00m: before the backup"`) {
		t.Errorf("the restored controller has lost its events:\n%s", restored)
	}
}
