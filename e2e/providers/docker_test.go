//go:build e2e

// Package providers tests providers against real Docker and libvirt, both directly and through a controller.
package providers

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"panacea/controller/scaling/provider/docker"
	"panacea/controller/scaling/provider/providertest"
	"panacea/e2e/harness"
	"panacea/internal/config"
)

// An engine is a test's own Docker image and internal network, which can only reach the host.
type engine struct {
	*harness.Harness
	image, gateway string
}

func newEngine(h *harness.Harness) engine {
	e := engine{Harness: h, image: h.BuildImage(h.WriteFile("empty", ""))}
	h.Exec("docker", "network", "create", "--internal", e.image)
	h.T.Cleanup(func() {
		if containers := e.listContainers(); len(containers) > 0 {
			h.Exec(append([]string{"docker", "rm", "--force"}, containers...)...)
		}
		h.Exec("docker", "network", "rm", e.image)
	})
	e.gateway = h.Exec("docker", "network", "inspect", "--format", "{{(index .IPAM.Config 0).Gateway}}", e.image)
	return e
}

func (e engine) listContainers() []string {
	return strings.Fields(e.Exec("docker", "ps", "--all", "--format", "{{.Names}}", "--filter", "label=test="+e.image))
}

// startSite starts a controller whose pool has Docker containers that run `panacea-lab serve`. pool is the
// config up to the provider key.
func (e engine) startSite(pool string, serve ...string) *harness.Site {
	site := e.StartController("site", "pools: []")
	site.Controller.Stop()
	site.Agents = net.JoinHostPort(e.gateway, fmt.Sprint(e.AllocatePorts(1)))
	e.Must(site.WriteConfig(fmt.Sprintf(`%s
  provider:
    docker: {image: %s, network: %[2]s, memory: 96MiB, volumes: ["%[3]s:/lab:ro", "%[4]s:%[4]s"]}
    agent:
      controller: %s
      instances: [{port: 8080, process: {command: [/lab, serve, --host, 0.0.0.0, --ledger, %s, %s]}}]
`, pool, e.image, e.Bin("panacea-lab"), e.Ledger, site.Agents, e.Ledger, strings.Join(serve, ", "))))
	site.Controller = e.Restart(site.Controller)
	e.T.Cleanup(func() { site.Controller.Stop() }) // or it would replace the containers as they are removed
	site.WaitForAPI()
	return site
}

func TestDocker_Conformance(t *testing.T) {
	t.Parallel()
	e := newEngine(harness.New(t))
	good := config.DockerProviderSpec{
		Image: e.image, Network: e.image, AgentProgram: e.Bin("panacea-agent"), Socket: config.DockerSocket,
	}
	broken := good
	broken.Network = "no-such-network"
	providertest.Run(t, providertest.Subject{
		Provider: docker.New(good),
		Broken:   docker.New(broken),
		Foreign:  func(name string) { e.Exec("docker", "create", "--name", name, e.image, "/none") },
		Stop:     func(name string) { e.Exec("docker", "stop", name) },
		Exists:   func(name string) bool { return e.Command("docker", "container", "inspect", name).Run() == nil },
		AgentConfig: func(name string) string {
			return e.Exec("sh", "-c", `docker cp "$0":/etc/panacea/agent.yaml - | tar -xO`, name) + "\n"
		},
	})
}
