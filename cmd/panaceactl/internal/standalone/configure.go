package standalone

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/google/renameio/v2"
	"go.yaml.in/yaml/v3"

	"panacea/internal/config"
	"panacea/internal/pki"
)

const (
	siteName  = "local"
	agentName = "local"
	poolName  = "app"
	// The ports are below the kernel's ephemeral range, so that no outgoing connection takes one while its
	// process restarts.
	lowestPort, portRange = 12_000, 20_000
)

// The files of a run, within its data directory.
const (
	controllerFile = "run-controller.yaml"
	agentFile      = "run-agent.yaml"
	agentDir       = "agent"
)

// An allocation has the values in the configs that do not follow from Options.
type allocation struct {
	ports                            []int
	agentsAddress, apiAddress, token string
}

func formatInstanceName(index int) string { return fmt.Sprintf("%s-%d", poolName, index+1) }

// writeConfigs writes both daemons' configs.
func writeConfigs(o Options, dir string) error {
	// These listeners stay open so that no instance is allocated one of their ports.
	for _, given := range [][2]string{{"--listen", o.Listen}, {"--api", o.API}} {
		if given[1] == "" {
			continue
		}
		listener, err := reserveAddress(given[0], given[1])
		if err != nil {
			return err
		}
		defer listener.Close()
	}
	authority, err := pki.CreateOrOpen(pki.Dir(dir), siteName)
	if err != nil {
		return err
	}
	token, err := authority.IssueToken(pki.Invitation{Name: agentName})
	if err != nil {
		return err
	}
	ports, err := findFreePorts(o.Active + o.Standby + 2)
	if err != nil {
		return err
	}
	formatAddress := func(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
	files, err := renderConfigs(o, dir, allocation{ports[2:], formatAddress(ports[0]), formatAddress(ports[1]), token})
	for name, content := range files {
		err = errors.Join(err, renameio.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return err
}

// renderConfigs returns the content of both daemons' configs, by file name.
func renderConfigs(o Options, dir string, allocated allocation) (map[string][]byte, error) {
	workDir, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	if o.Model != "" && !filepath.IsAbs(o.Model) {
		o.Model = filepath.Join(workDir, o.Model)
	}
	controller := config.Controller{
		Site: siteName, DataDir: dir,
		Agents: config.Agents{Listen: allocated.agentsAddress},
		API:    config.API{Listen: cmp.Or(o.API, allocated.apiAddress)},
		Pools: []config.Pool{{
			Name: poolName, Active: o.Active, Standby: &o.Standby, SLO: config.Duration(o.SLO), Model: o.Model,
			Listen: o.Listen, Health: config.HealthCheck{Path: o.Health}, Worker: o.Worker,
		}},
	}
	agent := config.Agent{
		Name: agentName, DataDir: filepath.Join(dir, agentDir),
		Controller: controller.Agents.Listen, Token: allocated.token,
	}
	for index, port := range allocated.ports {
		instance := config.Instance{
			Name: formatInstanceName(index), Pool: poolName, Port: port, MemoryLimit: o.MemoryLimit, HeapMetrics: o.HeapMetrics,
			StopTimeout: config.Duration(o.StopTimeout), StopSignal: o.StopSignal,
			Process: &config.Process{Command: o.Command, Dir: workDir},
		}
		if o.Worker {
			// A running standby would take jobs.
			instance.Worker, instance.Port, instance.OnDemand = true, 0, index >= o.Active
		}
		if o.HealthCommand != "" {
			instance.HealthCheck = &config.WorkerCheck{Command: []string{"/bin/sh", "-c", o.HealthCommand}}
		}
		agent.Instances = append(agent.Instances, instance)
	}
	controllerYAML, controllerErr := yaml.Marshal(controller)
	agentYAML, agentErr := yaml.Marshal(agent)
	if err := errors.Join(controllerErr, agentErr); err != nil {
		return nil, err
	}
	const header = "# Written by `panaceactl run` at each start.\n"
	return map[string][]byte{controllerFile: append([]byte(header), controllerYAML...),
		agentFile: append([]byte(header), agentYAML...)}, nil
}

func findFreePorts(n int) ([]int, error) {
	var ports []int
	var lastErr error
	for _, offset := range rand.Perm(portRange)[:n+1000] {
		listener, err := net.Listen("tcp", ":"+strconv.Itoa(lowestPort+offset))
		if err != nil {
			lastErr = err
			continue
		}
		listener.Close()
		ports = append(ports, lowestPort+offset)
		if len(ports) == n {
			return ports, nil
		}
	}
	return nil, fmt.Errorf("find free ports: %w", lastErr)
}
