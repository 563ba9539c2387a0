//go:build e2e

package install_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/e2e/harness"
	"panacea/internal/lab"
	"panacea/internal/lab/testenv"
)

// TestGoInstall tests the last commit, not the working tree.
func TestGoInstall(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Exec("git", "clone", "--quiet", "--depth", "1", "file://"+findRepositoryRoot(h), "clone")
	h.Exec("env", "GOBIN="+h.Path("gobin"), "CGO_ENABLED=0", "go", "install", "-C", "clone", "-trimpath", "./cmd/...")
	h.Exec("rm", "-rf", "clone")
	listen, run := h.AllocateAddress(), &testenv.Site{Name: "run", DataDir: h.Path("run")}
	run.Controller = h.Start("run", h.Path("gobin/panaceactl"), "run", "--listen", listen, "--memory-limit", "128MiB",
		"--data-dir", run.DataDir,
		"--", h.Path("gobin/panacea-lab"), "serve", "--leak", "memory", "--per-request", "200KiB", "--limit", "128MiB")
	site := h.Attach(run)
	site.WaitUntilSettled("")
	traffic := h.StartLoad(lab.Load{URL: "http://" + listen, Rate: lab.Steady(30)})
	site.WaitForRejuvenations("", 2, 3*time.Minute)
	h.AssertNoFailedRequests(traffic)
}

func TestCompose(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.RequirePrograms("docker-compose")
	name, port := harness.UniqueName(), h.AllocatePorts(1)
	h.Exec("mkdir", "bin")
	h.Exec("cp", h.Bin("panacea-controller"), h.Bin("panacea-agent"), h.Bin("panaceactl"), h.Bin("panacea-lab"), "bin")
	h.Exec("cp", "-r", filepath.Join(findRepositoryRoot(h), "deploy"), filepath.Join(findRepositoryRoot(h), "LICENSE"),
		filepath.Join(findRepositoryRoot(h), ".dockerignore"), ".")
	h.Exec("chmod", "-R", "a+rX", "bin", "deploy")
	compose := func(arguments ...string) []string {
		return append([]string{"env", "PANACEA_IMAGE=" + name, fmt.Sprint("PANACEA_PORT=", port), "COMPOSE_HTTP_TIMEOUT=300",
			"DOCKER_BUILDKIT=0",
			"docker-compose", "--project-name", name, "--file", "deploy/compose/compose.yaml"}, arguments...)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(h.Exec(compose("logs", "--no-color", "--tail", "10")...))
		}
		h.Exec(compose("down", "--volumes", "--timeout", "1")...)
		h.Exec("docker", "rmi", name)
	})
	h.Exec(compose("up", "--build", "--detach")...)
	paris := h.Exec(compose("ps", "--quiet", "paris")...)
	h.WaitUntil(4*harness.DefaultTimeout, "three sites that each have an instance serving", func() bool {
		sites := queryController[api.Sites](paris, "sites")
		return sites.Manager != "" && len(sites.Pools) == 3 && !slices.ContainsFunc(sites.Pools, func(p api.SharedPool) bool {
			return p.Instances == 0
		})
	})
	traffic := h.StartLoad(lab.Load{URL: "http://" + testenv.Loopback(port), Rate: lab.Steady(10)})
	before := queryController[api.Status](paris, "status").Pools[0]
	h.WaitUntil(4*harness.DefaultTimeout, "a rejuvenation", func() bool {
		return queryController[api.Status](paris, "status").Pools[0].Rejuvenations > before.Rejuvenations
	})
	if result := traffic.Stop(); result.Failed > 0 || result.Sent == 0 {
		t.Error(result)
	}
}

// queryController returns the zero value while the controller is not up.
func queryController[T api.Sites | api.Status](container, command string) (result T) {
	time.Sleep(time.Second)
	if output, err := exec.Command("docker", "exec", container, "panaceactl", command, "--output", "json").Output(); err == nil {
		_ = json.Unmarshal(output, &result)
	}
	return result
}
