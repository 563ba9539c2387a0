package harness

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"panacea/internal/testutil"
)

// UniqueName returns a random name for a Docker image, container or network.
func UniqueName() string { return "panacea-e2e-" + strings.ToLower(rand.Text()[:10]) }

// BuildImage builds a from-scratch Docker image with static programs in its root, and returns its name.
func (h *Harness) BuildImage(programs ...string) string {
	h.T.Helper()
	if err := exec.Command("docker", "version").Run(); err != nil {
		testutil.RequirePrerequisite(h.T, fmt.Errorf("docker version: %w", err))
	}
	name := UniqueName()
	h.WriteFile(name+"/Dockerfile", "FROM scratch\nLABEL test="+name+"\nCOPY . /\n")
	h.Exec(slices.Concat([]string{"cp"}, programs, []string{name})...)
	h.Exec("docker", "build", "--quiet", "--tag", name, name)
	h.T.Cleanup(func() { h.Exec("docker", "rmi", "--force", name) })
	return name
}

// CreateContainer runs `docker create` with the arguments, and returns the container's name. The test's
// directory is mounted at its own path, and LEDGER is set.
func (h *Harness) CreateContainer(arguments ...string) string {
	h.T.Helper()
	name := UniqueName()
	h.Exec(append([]string{"docker", "create", "--name", name, "--volume", h.Dir + ":" + h.Dir, "--env", "LEDGER"},
		arguments...)...)
	h.T.Cleanup(func() { h.Exec("docker", "rm", "--force", name) })
	return name
}

// CreateSystemdContainer creates a container that runs script and then boots systemd with flags. The last of
// arguments is the image.
func (h *Harness) CreateSystemdContainer(script, flags string, arguments ...string) string {
	h.T.Helper()
	// The container's cgroups are its own subtree, which systemd needs to write to.
	const ownCgroups = `for dir in /sys/fs/cgroup /sys/fs/cgroup/*; do mount -n -o remount,bind,rw "$dir" 2>/dev/null; done`
	return h.CreateContainer(slices.Concat(
		[]string{
			"--cgroupns", "private", "--cap-add", "SYS_ADMIN", "--security-opt", "apparmor=unconfined", "--tmpfs", "/run",
			"--env", "container=docker",
		},
		arguments, []string{"/bin/sh", "-c", ownCgroups + "\n" + script + "\nexec /lib/systemd/systemd " + flags})...)
}
